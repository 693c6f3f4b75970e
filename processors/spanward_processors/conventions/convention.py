"""The form of a convention: what one family of instrumentations calls the things that the gateway reads."""

from typing import Literal

import pydantic

from spanward_processors.base.matching import Patterns
from spanward_processors.base.settings import Settings

Kind = Literal["model", "tool", "agent", "guardrail", "lookup", "other"]
"""What a span is. A lookup is an embedding or a retrieval: it may report tokens, but is no turn."""

MetadataField = Literal[
    # Of any span or its resource. `entity` names a span of any kind, and is taken for a tool's name on a tool's span.
    "service", "agent", "entity", "conversation", "event", "error_type", "http_status",
    # Of a model call. `attempt` marks one try inside a call.
    "provider", "host", "request_model", "response_model", "response_id", "finish_reason", "attempt",
    "input_tokens", "output_tokens", "cached_tokens", "total_tokens",
    # Of a tool call
    "tool", "call_id", "tool_status",
    # Of a guardrail or an evaluation. `triggered` and `passed` are true or false.
    "guardrail", "decision", "triggered", "passed", "inline", "evaluation", "label",
]  # fmt: skip
"""Their keys stay in a span's metadata, so that a pruned run can be counted again."""

PayloadField = Literal[
    # Of any span. `input` and `output` stand in for a tool's arguments and result.
    "user", "input", "output", "error_message",
    # Of a model call. Messages may also be spread over keys that go on from these, as in `llm.input_messages.0.role`.
    "system_instructions", "input_messages", "output_messages", "output_tool_calls", "invocation", "tool_definitions",
    # Of a tool call, or its events
    "arguments", "result", "tool_schema", "content", "message",
]  # fmt: skip

Field = MetadataField | PayloadField


class Convention(Settings):
    """In a key, `N` stands for an index, as in `gen_ai.completion.N.finish_reason`."""

    rank: int = 100
    """Where a span has two keys for one field, the lower rank wins, and then the key that is listed first."""
    kinds: dict[str, dict[Kind, Patterns]] = pydantic.Field({})
    """By the key that says what a span is, its values for each kind, in any letter case."""
    fields: dict[Field, Patterns] = pydantic.Field({})
    """The keys of each field."""
    metadata: Patterns = ()
    """More keys that stay in a span's metadata, though nothing is counted by them. `*` is a wildcard."""
    payload: Patterns = ()
    """More keys that are payload even when the value is a number. So is a field's key that is named here in full."""
