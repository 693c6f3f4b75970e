"""What the proxy needs to know of a model's API, and a reply in the terms that all of them share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from spanward_processors.conventions.convention import Field
from spanward_processors.conventions.messages import Part
from spanward_processors.otlp.values import as_text
from spanward_processors.proxy.bodies import Json, as_object, as_string


class Failure(NamedTuple):
    kind: str
    message: str = ""


@dataclass(slots=True)
class Reply:
    id: str = ""
    model: str = ""
    parts: list[Part] = field(default_factory=list)
    """Its tool calls are those that the agent is to answer, and not the provider's own."""
    finish_reason: str = ""
    tokens: dict[Field, int] = field(default_factory=dict)
    cost: float | None = None
    failure: Failure | None = None
    other_choices: list["Reply"] = field(default_factory=list)
    """The agent may go on with any of them."""

    @property
    def calls(self) -> list[Part]:
        return [part for part in self.parts if part.kind == "tool_call"]

    @property
    def text(self) -> str:
        return "".join(part.value for part in self.parts if part.kind == "text")


class Stream(ABC):
    """Puts a streamed reply together into the body that it would have had in one piece."""

    is_complete = False
    """It has said all that it will, though its usage may be still to come."""
    has_ended = False

    @abstractmethod
    def add(self, event: Json) -> None: ...

    @abstractmethod
    def whole(self) -> Json: ...


class Api(ABC):
    provider: ClassVar[str]
    history_key: ClassVar[str] = "messages"
    instructions_key: ClassVar[str] = ""
    keeps_history: ClassVar[bool] = False
    """A request may name an earlier reply by its id."""
    stream: ClassVar[type[Stream]]

    @abstractmethod
    def read_reply(self, body: Json) -> Reply:
        """Raises `UnreadableError` for a body that is no reply of this API."""

    def error_body(self, kind: str, message: str, code: str) -> Json:
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def failure_in(error: Any, otherwise: str) -> Failure:
    """From the `error` of any of the APIs. Its code says more than its type, unless it only repeats the status."""
    said = as_object(error)
    code = as_string(said.get("code"))
    kind = (code if not code.isdecimal() else "") or as_string(said.get("type")) or otherwise
    return Failure(kind, as_text(said.get("message", error)))


class Pieces:
    """Text that comes a token at a time. A list of the tokens would take twenty times the memory."""

    __slots__ = ("_bytes",)

    def __init__(self) -> None:
        self._bytes = bytearray()

    def add(self, piece: Any) -> None:
        if isinstance(piece, str):
            self._bytes += piece.encode()

    def ends_with(self, end: bytes) -> bool:
        return self._bytes.endswith(end)

    def __str__(self) -> str:
        return self._bytes.decode()
