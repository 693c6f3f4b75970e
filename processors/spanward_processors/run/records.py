"""The spool's records. Everything that the gateway knows of a run is a fold over them.

These are a stored format: the tags and the names of the fields are on disk. A field may be added with a default.
Any other change needs a new `FORMAT_VERSION`, so that an older release says why it cannot read the spool, and a
migration unless it only adds a kind of record.
"""

from enum import StrEnum
from operator import add

from msgspec import Struct
from msgspec.structs import astuple, replace

from spanward_processors.base.matching import USER
from spanward_processors.conventions.info import Pairs
from spanward_processors.otlp.signals import Signal
from spanward_processors.otlp.values import Attribute

FORMAT_VERSION = 3


class Totals(Struct, frozen=True, omit_defaults=True, gc=False):
    turns: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    tool_calls: int = 0
    tool_failures: int = 0
    cost: float = 0
    """Of the calls whose cost is known."""
    unpriced: int = 0
    """Above zero if there are others."""

    @property
    def known_cost(self) -> float | None:
        return None if self.unpriced else round(self.cost, 9)

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(*map(add, astuple(self), astuple(other)))


class EffectCounts(Struct, frozen=True, omit_defaults=True, gc=False):
    orphaned: int = 0
    rollbacks: int = 0
    failed_rollbacks: int = 0
    switches: int = 0
    """Abandoned branches."""
    unclean_switches: int = 0


class Counted(Struct, frozen=True, omit_defaults=True, gc=False):
    """How much of a run the metrics have had, so that a late span adds only itself."""

    spans: int = 0
    turns: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    as_run: bool = False
    effects: EffectCounts | None = None
    tool_calls: int = 0
    tool_failures: int = 0


class Form(StrEnum):
    """The ways in which a destination gets part of a run."""

    PRIORITY = "notice"
    """An abort or a lift, sent ahead of everything else."""
    METADATA = "metadata"
    FULL = "full"


class _Record(Struct, frozen=True, omit_defaults=True, gc=False):
    at: float
    """The time of receipt."""


class Spans(_Record, frozen=True, tag="spans"):
    count: int
    metadata: bytes
    payload: bytes = b""
    """The spans in full. Empty when the spool has given it up, or was not asked for it."""
    subjects: tuple[str, ...] = ()
    escalations: bytes = b""
    """Those among the spans with which the guard calls for a person."""
    size: int = 0
    """Of the payload as it came."""
    attributes: Pairs = ()
    """The run's, if these spans added to them. The metadata may lack them."""


class Logs(_Record, frozen=True, tag="logs"):
    count: int
    digest: bytes
    payload: bytes = b""
    subjects: tuple[str, ...] = ()


class Untraced(_Record, frozen=True, tag="untraced"):
    """Metrics, or logs of no trace, under an id of their own."""

    signal: Signal
    payload: bytes = b""
    subjects: tuple[str, ...] = ()


class Reservation(_Record, frozen=True, tag="reservation"):
    call_id: str = ""


class Release(_Record, frozen=True, tag="release"):
    call_id: str


class Named(_Record, frozen=True, tag="joined"):
    """A checkpoint has named the run's conversation, agents or attributes before any span did."""

    conversation: str
    agents: tuple[str, ...] = ()
    attributes: Pairs = ()

    @property
    def subjects(self) -> tuple[str, ...]:
        return tuple(value for key, value in self.attributes if key == USER)


class Trip(_Record, frozen=True, tag="trip"):
    rule: str
    limit: int | float
    observed: int | float
    message: str
    enforced: bool
    span: bytes


class AbortReported(_Record, frozen=True, tag="told"):
    """A checkpoint has answered with the abort."""


class AbortUnreported(_Record, frozen=True, tag="unheard"):
    """The run has ended, or gone on for long, and no checkpoint has answered with the abort."""


class Lift(_Record, frozen=True, tag="lift"):
    by: str
    reason: str
    span: bytes
    exempts: bool = False
    """From caps, since it was one of those that stopped the run."""


class Finding(_Record, frozen=True, tag="finding"):
    """Something went wrong, though nothing threw. A later one of the same name has more evidence, and replaces it."""

    name: str
    severity: str
    message: str
    span_ids: tuple[str, ...] = ()
    evidence: dict[str, Attribute] = {}


class Settle(_Record, frozen=True, tag="settle"):
    reasons: tuple[str, ...]
    new_spans: int
    passed_over: tuple[str, ...] = ()
    """The destinations that the policy denies those spans."""
    summary: bytes = b""
    blind: tuple[str, ...] = ()
    findings: tuple[str, ...] = ()
    """The names that no earlier summary had."""
    counted: Counted | None = None
    threshold: int | None = None
    """Of the sample, if a rate has set it."""
    dropped_by: str = ""
    """The rule that denies those spans to every workspace."""
    is_update: bool = False
    """The summary differs from the last one only in its figures."""


class ErrorDraw(_Record, frozen=True, tag="drawn"):
    """A rate applies to the run's errors."""

    errors: int
    """How many different ones have been counted."""
    threshold: int
    is_in: bool
    """Hot gets the run for its errors."""


class RemovedValues(_Record, frozen=True, tag="learned"):
    """Values that the scrubber removed by path or key, with their markers."""

    values: dict[str, str]
    read_to: int = 0
    """How far it has read ahead in a run too long to scrub at once."""
    caught_up: bool = False


class Delivered(_Record, frozen=True, tag="delivered"):
    """The records up to `upto` are in a destination's own durable queue, in this form."""

    destination: str
    form: Form
    upto: int
    removals: dict[str, int] = {}
    payloads_lost: bool = False
    reasons: tuple[str, ...] = ()


class DecisionRecord(_Record, frozen=True, tag="remembered"):
    """What outlives a run's other records."""

    reasons: tuple[str, ...]
    spent: Totals
    has_root: bool
    aborts: int = 0
    trip: Trip | None = None
    told: bool = False
    resource: bytes = b""
    conversation: str = ""
    conditions_met: tuple[tuple[str, tuple[str, ...]], ...] = ()
    known: dict[str, str] = {}
    findings: tuple[Finding, ...] = ()
    reserved: tuple[str, ...] = ()
    """The call id, if any, of each turn that a checkpoint admitted and no span has told of."""
    opened_at: float = 0
    lifted_at: float = 0
    started: int = 0
    """By the spans' clock."""
    attributes: Pairs = ()
    is_exempt: bool = False


class Charge(_Record, frozen=True, tag="charge"):
    """Tokens that a run took from a quota, or before format 3 from a conversation. Kept under the pool's id."""

    trace_id: bytes
    tokens: int


class PoolTotal(_Record, frozen=True, tag="total"):
    """What has been spent of a conversation's pool or a cap. It replaces the last one under the pool's id."""

    lasts: float = 0
    """For how long after `at`."""
    home: bytes = b""
    """The run that added to it, or the pool itself at its owner. On Kafka it is kept in the partition of that id."""
    shares: dict[str, float] = {}
    """By gateway or partition."""
    lifted: float = 0
    """What had been spent at the last lift."""
    reviewed: float = 0
    """What had been spent when its owner last had a report."""
    label: str = ""
    matched: tuple[int, ...] = ()
    """A checksum of each list of `values` that applied, since the value may be known only as a hash."""

    @property
    def spent(self) -> float:
        return round(sum(self.shares.values()), 9)

    @property
    def used(self) -> float:
        return max(round(self.spent - self.lifted, 9), 0)


class CapNear(_Record, frozen=True, tag="near"):
    """The run has taken a cap past its `near`."""

    span: bytes
    message: str


class Charged(_Record, frozen=True, tag="charged"):
    """What pools have been charged for a run with spans that were counted and not stored, so that those count once."""

    tokens: tuple[tuple[str, str, int], ...]
    """Each service and model, with its total."""
    conversation: str = ""
    attributes: Pairs = ()
    costs: tuple[float, ...] = ()
    """In the order of `tokens`."""


class Link(_Record, frozen=True, tag="link"):
    """A reply that the proxy passed, and its run. Kept under a key that the request which answers it will give."""

    span_id: bytes
    trace_id: bytes
    agent_span_id: bytes
    parent_id: bytes
    """Of the agent's span. Empty if that is the root."""
    run_started_at: float
    conversation: str
    until: float = 0
    tools: dict[str, str] = {}
    """The names of those that it calls, by the call's id."""
    is_final: bool = False
    task: int = 0
    """This and the next are digests of the first and last message of the request that it replied to."""
    last: int = 0
    items: int = 0
    had_words: bool = False
    """That request had a user's message after its tools' results."""
    lines: tuple[int, ...] = ()
    """Digests, if it is a summary that is to stand for the history."""
    answer: int = 0
    """A digest of the request that has answered it, if one has."""
    said: int = 0
    """A digest of what the user said in that."""
    is_refused: bool = False


class DeploymentModels(_Record, frozen=True, tag="served"):
    """The models that a deployment is known to answer with, the newest last. Kept under the deployment's id."""

    models: tuple[str, ...]


Telemetry = Spans | Logs | Untraced
Bookkeeping = (
    Untraced
    | Settle
    | ErrorDraw
    | RemovedValues
    | Delivered
    | DecisionRecord
    | Charge
    | PoolTotal
    | CapNear
    | Link
    | DeploymentModels
    | Finding
    | AbortUnreported
)
Record = Spans | Logs | Reservation | Release | Named | Charged | Trip | AbortReported | Lift | Bookkeeping


def shifted(record: Record, seconds: float) -> Record:
    """With its times by the gateway's clock moved on."""
    if not isinstance(record, DecisionRecord):
        return replace(record, at=record.at + seconds)
    opened_at, lifted_at = (at and at + seconds for at in (record.opened_at, record.lifted_at))
    return replace(record, at=record.at + seconds, opened_at=opened_at, lifted_at=lifted_at)
