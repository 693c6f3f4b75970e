"""A run, as the fold of its records."""

from collections import Counter
from typing import assert_never

from msgspec import Struct, field
from msgspec.structs import replace

from spanward_processors.base.matching import Condition
from spanward_processors.run import records
from spanward_processors.run.prices import Prices
from spanward_processors.run.records import Counted, DecisionRecord, Finding, Form, Record, Totals, Trip
from spanward_processors.run.tally import Tally
from spanward_processors.run.verdict import BREAKER, ESCALATION, WOULD_ABORT, gravest_first

_ENTRY_WEIGHT = 150
_LARGEST_OUTLINE, _LONGEST_OUTLINE = 64 << 10, 6


class PrioritySpans(Struct, frozen=True):
    """Spans that are not to wait behind any others."""

    position: int
    spans: bytes
    is_copy: bool = False
    """Of the agent's own, which hot and cold get with the rest."""


class ExportCursor(Struct, gc=False):
    """How far a destination has got through a run's records, in each form."""

    upto: dict[Form, int] = field(default_factory=dict.fromkeys(Form, 0).copy)
    removals: dict[str, int] = {}
    payloads_lost: bool = False


class Run(Struct, eq=False, gc=False):
    """Positions are the spool's sequence numbers. The facts in spans and logs go to `tally` directly.

    The garbage collector passes it by, so nothing in it may point back to it.
    """

    trace_id: bytes
    tally: Tally = field(default_factory=Tally)
    reasons: set[str] = set()
    opened_at: float = 0
    last_received_at: float = 0
    is_open: bool = False
    is_untraced: bool = False
    had_root: bool = False
    started_before: int = 0
    """The earliest start among the spans that the spool has let go of."""
    logs: int = 0
    log_digests: set[bytes] = set()

    trip: Trip | None = None
    """The abort that stands."""
    observed_trip: Trip | None = None
    calls_at_trip: int = 0
    aborts: int = 0
    told: bool = False
    is_unheard: bool = False
    lifted_at: float = 0
    priority_spans: list[PrioritySpans] = []
    unjudged_since: float = 0
    """The start of the earliest tool call that the breaker has not judged conclusively."""

    findings: dict[str, Finding] = {}
    unreported: tuple[str, ...] = ()
    """The findings that no summary has had."""
    counted: Counted = Counted()
    payload_bytes: int = 0
    metadata_bytes: int = 0

    latest: int = 0
    settled: int = 0
    passed_over: int = 0
    settlings: int = 0
    unsettled_spans: int = 0
    summarized: tuple[frozenset[str], bool] | None = None
    """The reasons, and whether there was a root, at the last summary."""
    outline: list[tuple[int, Record]] | None = []
    """The records that a pruned copy is made of, while they are few and small. It spares cold a read of the spool."""
    outline_bytes: int = 0
    had: dict[str, ExportCursor] = {}
    known: dict[str, str] = {}
    read_ahead: int = 0
    cleared: int = 0

    @property
    def has_root(self) -> bool:
        return self.had_root or bool(self.tally.root_id)

    @property
    def weight(self) -> int:
        entries = len(self.log_digests) + 2 * len(self.known) + len(self.tally.spending.reservations.call_ids)
        return self.tally.weight + self.outline_bytes + entries * _ENTRY_WEIGHT

    @property
    def _started(self) -> int:
        return min(self.started_before or self.tally.start, self.tally.start or self.started_before)

    def seconds_spent(self, now: float | None = None) -> float:
        """Of the present allowance: by the spans' clock, or by the gateway's if that shows more."""
        since = self.lifted_at * 1e9 or self._started
        by_spans = max(self.tally.end - since, 0) / 1e9 if since else 0
        began = self.lifted_at or self.opened_at
        return max(by_spans, now - began) if now and began else by_spans

    def used(self, prices: Prices, now: float, *, conclusive: bool = True) -> dict[str, float]:
        """Of the present allowance, by the keys of a budget."""
        spent = self.tally.spending.totals(prices, conclusive=conclusive)
        return {
            "turns": spent.turns + len(self.tally.spending.reservations),
            "tokens": spent.tokens,
            "tool_calls": spent.tool_calls,
            "duration": self.seconds_spent(now),
            "cost": spent.cost,
        }

    def decision(self, spent: Totals, now: float) -> DecisionRecord:
        tally, trip = self.tally, self.trip or self.observed_trip
        met = tuple(condition for condition, is_met in tally.outcomes.items() if is_met)
        return DecisionRecord(
            now, gravest_first(self.reasons), spent, self.has_root, self.aborts, trip, self.told,
            tally.resource, tally.conversation, met, self.known, tuple(self.findings.values()),
            tuple(tally.spending.reservations), self.opened_at, self.lifted_at, self._started,
        )  # fmt: skip

    def apply(self, position: int, record: Record, prices: Prices) -> None:
        spending = self.tally.spending
        match record:
            case records.Spans():
                self.unsettled_spans += record.count
                self.payload_bytes += record.size or len(record.payload)
                self.metadata_bytes += len(record.metadata)
                self.latest = position
                self._extend_outline(position, replace(record, payload=b""), len(record.metadata))
                if record.escalations:
                    self.reasons.add(ESCALATION)
                    self.priority_spans.append(PrioritySpans(position, record.escalations, is_copy=True))
            case records.Logs():
                self.log_digests.add(record.digest)
                self.logs += record.count
                self.payload_bytes += len(record.payload)
                self.latest = position
            case records.Reservation():
                spending.reservations.add(record.call_id)
            case records.Release():
                spending.reservations.release(record.call_id)
            case records.Charged():
                spending.charged = {(service, model): tokens for service, model, tokens in record.tokens}
                self.tally.conversation = record.conversation
            case records.JoinedConversation():
                self.tally.conversation = record.conversation
            case records.Trip(enforced=True):
                self.trip, self.told, self.is_unheard = record, False, False
                self.aborts += 1
                self.reasons.add(BREAKER)
                self.priority_spans.append(PrioritySpans(position, record.span))
            case records.Trip():
                self.observed_trip, self.calls_at_trip, self.latest = record, spending.calls, position
                self.reasons.add(WOULD_ABORT)
                self._extend_outline(position, record, len(record.span))
            case records.AbortReported():
                self.told = True
            case records.Lift():
                self.trip = self.observed_trip = None
                self.lifted_at = record.at
                self.tally.start_afresh(prices)
                self.priority_spans.append(PrioritySpans(position, record.span))
            case _:
                self._apply_bookkeeping(position, record)
                return
        self.is_open, self.last_received_at, self.opened_at = True, record.at, self.opened_at or record.at

    def _extend_outline(self, position: int, record: Record, size: int) -> None:
        self.outline_bytes += size + _ENTRY_WEIGHT
        if self.outline is not None and self.outline_bytes <= _LARGEST_OUTLINE and len(self.outline) < _LONGEST_OUTLINE:
            self.outline.append((position, record))
        else:
            self.outline, self.outline_bytes = None, 0

    def _apply_bookkeeping(self, position: int, record: records.Bookkeeping) -> None:
        """These records are no sign of life from the agent."""
        match record:
            case records.Untraced():
                self.is_untraced, self.latest, self.settled = True, position, position
            case records.Settle():
                self.is_open, self.unsettled_spans = False, 0
                self.settlings += 1
                self.counted, self.tally.lifted = record.counted or self.counted, ()
                self._extend_outline(position, record, len(record.summary))
                self.latest = self.settled = position
                self.reasons.update(record.reasons)
                if record.passed_over:
                    self.passed_over = position
                if record.summary:
                    self.summarized, self.unreported = (frozenset(record.reasons), self.has_root), ()
            case records.RemovedValues():
                self.known |= record.values
                self.read_ahead = max(self.read_ahead, record.read_to)
                if record.caught_up:
                    self.cleared = self.read_ahead
            case records.Delivered():
                had = self.had[record.destination] = self.had.get(record.destination) or ExportCursor()
                had.upto[record.form] = record.upto
                if record.form is Form.FULL:
                    had.upto[Form.METADATA] = max(had.upto[Form.METADATA], record.upto)
                if record.removals:
                    had.removals = Counter(had.removals) + Counter(record.removals)
                had.payloads_lost |= record.payloads_lost
                self.reasons.update(record.reasons)
            case records.DecisionRecord():
                self.reasons.update(record.reasons)
                self.tally.spending.carried = spent = record.spent
                self.counted = Counted(0, spent.turns, spent.input_tokens, spent.output_tokens, as_run=True)
                self.opened_at, self.lifted_at, self.started_before = record.opened_at, record.lifted_at, record.started
                for call_id in record.reserved:
                    self.tally.spending.reservations.add(call_id)
                self.is_unheard = not record.told
                self.tally.resource, self.tally.conversation = record.resource, record.conversation
                self.tally.outcomes |= {Condition(*met): True for met in record.conditions_met}
                self.known |= record.known
                self.findings = {finding.name: finding for finding in record.findings}
                self.had_root, self.aborts, self.told = record.has_root, record.aborts, record.told
                self.summarized = frozenset(record.reasons), record.has_root
                if record.trip and record.trip.enforced:
                    self.trip = record.trip
                else:
                    self.observed_trip = record.trip
            case records.Finding():
                self.unreported += () if record.name in self.findings else (record.name,)
                self.findings[record.name] = record
                self.reasons.add(record.name)
            case records.AbortUnreported():
                self.is_unheard = True
            case records.Charge() | records.DeploymentModels():
                pass
            case _:
                assert_never(record)
