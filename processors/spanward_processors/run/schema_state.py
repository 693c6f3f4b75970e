"""What a run holds while its tool calls are checked against their schemas."""

from collections import deque
from typing import TYPE_CHECKING

from msgspec import Struct, field

from spanward_processors.conventions.info import Definition, ToolCall, ToolContent

if TYPE_CHECKING:
    from spanward_processors.base.validation import Validator

_MOST_WITHOUT_ARGUMENTS = 64


class SchemaViolation(Struct, frozen=True, gc=False):
    tool: str
    part: str
    """`arguments` or `result`."""
    rule: str
    """Where in the schema the broken keyword is."""


class SchemaState(Struct, eq=False):
    definitions: dict[str, list[Definition]] = {}
    validators: dict[int, "Validator"] = {}
    """By the identity of a schema in `definitions` or in the policy."""
    undefined: dict[str, list[ToolContent]] = {}
    """Calls whose tool's definition may be yet to come."""
    without_arguments: deque[ToolCall] = field(default_factory=lambda: deque(maxlen=_MOST_WITHOUT_ARGUMENTS))
    """Calls whose arguments may be yet to come, in a model's messages."""
    violations: dict[bytes, SchemaViolation] = {}
    withheld: set[bytes] = set()
    """Spans whose payload is not to leave."""
    fingerprints: set[bytes] = set()
    """Text by which another span or a log record shows that it repeats such a payload."""
    weight: int = 0
    """Of the definitions."""
    held: int = 0
    """The bytes in `undefined`."""
