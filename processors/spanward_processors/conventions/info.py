"""What a span, an event or a log record says about its run, whichever convention it came in.

These are plain values, because a protobuf object would pin its whole request in memory.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

from msgspec import Struct

from spanward_processors.base.matching import Condition
from spanward_processors.otlp.wire import Envelope

Pairs = tuple[tuple[str, str], ...]

USER_KEY = "<user key>"
"""Beside a run's user, the key of the attribute that named them."""

PROXY_SCOPE = "spanward.proxy"
"""Of the spans that the model proxy makes."""
COUNTED_IN = "spanward.counted_in"
"""On an agent's own span of a call, the trace in which the proxy has counted that."""


class Usage(Struct, frozen=True, gc=False):
    input: int = 0
    output: int = 0
    cached: int = 0
    """The part of `input` that was read from a cache."""
    cost: float = 0
    """For `costed` of the tokens: in a span as it reports it, and in a run's tally at the price that applies."""
    costed: int = 0
    cache_writes: int = 0
    """The part of `input` that was written to a cache."""

    @property
    def tokens(self) -> int:
        return self.input + self.output

    @property
    def known_cost(self) -> float | None:
        return round(self.cost, 9) if self.costed >= self.tokens else None

    def plus(self, other: Self, sign: int = 1) -> "Usage":
        return Usage(
            self.input + sign * other.input, self.output + sign * other.output, self.cached + sign * other.cached,
            self.cost + sign * other.cost, self.costed + sign * other.costed,
            self.cache_writes + sign * other.cache_writes,
        )  # fmt: skip

    __add__ = plus

    def __sub__(self, other: Self) -> "Usage":
        return self.plus(other, -1)


NO_USAGE = Usage()


class Deployment(Struct, frozen=True, gc=False, cache_hash=True):
    """What a model call was sent to."""

    name: str = ""
    """The model as requested."""
    host: str = ""

    def __str__(self) -> str:
        return f"{self.name} at {self.host}" if self.host else self.name


class Call(Struct, gc=False):
    span_id: bytes
    parent_id: bytes
    start: int
    end: int

    def overlaps(self, other: "Call") -> bool:
        return self.start < other.end and other.start < self.end


class ModelCall(Call, gc=False):
    scope: str
    span_name: str
    service: str
    model: str
    response_id: str
    usage: Usage
    answered: bool
    agent: str = ""
    deployment: Deployment = Deployment()
    served_by: str = ""
    """The model that answered, if that says more than the request did."""
    is_bare: bool = False
    """It shows no usage and no answer, so it may be only a wrapper."""
    asks_for_tools: bool = False
    may_be_poll: bool = False
    """It shows no prompt, no usage and no answer."""
    provider: str = ""
    was_throttled: bool = False
    is_repeat: bool = False
    """Another span has told of the same call, and of its usage if this one does."""


class ToolCall(Call, gc=False, eq=False):
    scopes: tuple[str, ...]
    """Of the instrumentations that have described it."""
    name: str
    call_id: str
    arguments: bytes | None
    """JSON as a rule, with long values abridged; None when not recorded."""
    result: bytes | None
    """With its middle left out if it is long; None when not recorded."""
    error: str | None
    """None when the call worked; empty when it failed without a word."""
    service: str = ""
    agent: str = ""
    is_part: bool = False
    """Its span belongs to the call above it, if there is one."""
    task: int = 0
    """As in `MessageToolCall`."""

    @property
    def explains_itself(self) -> bool:
        """A bare type, such as `tool_error`, does not tell one failure from another."""
        return self.arguments is not None or " " in (self.error or "")


class ToolContent(Struct, frozen=True, gc=False):
    """A call's arguments and result in full, as text. Read only where a schema may apply."""

    call: ToolCall
    arguments: str
    result: str


class Definition(Struct, frozen=True):
    """The JSON Schemas that a trace gives for a tool."""

    tool: str
    arguments: Any
    result: Any = None


class Agent(Struct, frozen=True, order=True, gc=False):
    """An agent's own span. Of those in a run, the greatest is the outermost."""

    is_named: bool
    """Otherwise the span's name stands in."""
    nanoseconds: int
    name: str
    start: int = 0


class Check(Call, gc=False):
    """A guardrail that the run waited for."""

    name: str


class GuardSpan(Call, gc=False):
    """What the guard says of a run, a branch, an effect, a document or a lock."""

    kind: str
    """The span's name, after `spanward.`."""
    run: str = ""
    number: int = 0
    tool: str = ""
    key: str = ""
    effect: str = ""
    idempotent: str = ""
    reversibility: str = ""
    timing: str = ""
    state: str = ""
    landed: bool | None = None
    phase: str = ""
    branch: str = ""
    outcome: str = ""
    left: int = 0
    is_bound: bool = False
    acts_as: str = ""
    document: str = ""
    version: int = 0
    read_version: int | None = None
    lock: str = ""
    token: int = 0


class CountedElsewhere(Struct, frozen=True, gc=False):
    """A model call that bears `COUNTED_IN`."""


class MessageToolCall(Struct, frozen=True, gc=False):
    """A tool call as a model's messages tell it: the request for it, its result, or both."""

    call_id: str
    at: int
    """When the model was called."""
    name: str = ""
    arguments: bytes | None = None
    has_result: bool = False
    result: bytes | None = None
    error: str | None = None
    place: tuple[int, int] = (0, 0)
    """Of its message in the history, and of the call in that message."""
    task: int = 0
    """A hash of the request that opens the history. It tells apart agents that have no spans of their own."""


class Total(Struct, frozen=True, gc=False):
    """Usage reported away from a model span: on an agent's span, or in a log record."""

    id: bytes
    model: str
    usage: Usage
    end: int
    is_call: bool = False


class Origin(Struct, frozen=True, gc=False):
    """What a resource and a scope say about every item in them."""

    service: str = ""
    scope: str = ""
    subjects: tuple[str, ...] = ()
    outcomes: Sequence[tuple[Condition, bool]] = ()
    pruned: Envelope = Envelope()
    attributes: Pairs = ()


class SpanInfo(Struct, gc=False):
    origin: Origin
    span_id: bytes = b""
    """Empty for a log record."""
    parent_id: bytes = b""
    name: str = ""
    start: int = 0
    end: int = 0
    failed: bool = False
    guardrail: bool = False
    subjects: tuple[str, ...] = ()
    attributes: Pairs = ()
    """The user, in whichever convention, and the attributes that the reader was asked to keep."""
    randomness: int | None = None
    conversation: str = ""
    role: Agent | Check | GuardSpan | CountedElsewhere | None = None
    """Of a span that is no call."""
    content: ToolContent | None = None
    definitions: Sequence[Definition] = ()
    model_call: ModelCall | None = None
    tool_call: ToolCall | None = None
    total: Total | None = None
    mentions: Callable[[], Iterable[MessageToolCall]] | None = None
    """Reads its messages, which is slow and seldom needed."""
    outcomes: tuple[tuple[Condition, bool], ...] = ()
    error: int = 0
    """Of a failed span, a hash that is equal for two tellings of one error."""
    hints_at_model: bool = False
    """It seems to be about a model, and no convention knows it as a call."""
