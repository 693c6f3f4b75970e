"""A run: what results from applying its records in order."""

from typing import assert_never

from msgspec import Struct, field
from msgspec.structs import replace

from spanward_processors.base.matching import Condition
from spanward_processors.conventions.info import Usage
from spanward_processors.run import parts, records
from spanward_processors.run.records import Counted, DecisionRecord, Record, Totals
from spanward_processors.run.tally import Tally
from spanward_processors.run.verdict import BREAKER, ERROR, ESCALATION, SAMPLED, WOULD_ABORT, gravest_first

_MANY_SPANS, _HEAVY_CALLS = 1000, 512 << 10


class Run(Struct, eq=False, gc=False):
    """The garbage collector passes it by, so nothing in it may point back to it."""

    trace_id: bytes
    tally: Tally = field(default_factory=Tally.new)
    """What its spans and log records say. They are added to it directly, and not by `apply`."""
    reasons: frozenset[str] = frozenset()
    """Why it is kept in full. They give its verdict."""

    opened_at: float = 0
    last_received_at: float = 0
    is_open: bool = False
    is_untraced: bool = False
    settlings: int = 0
    unsettled_spans: int = 0
    summarized: tuple[frozenset[str], bool] | None = None
    """The reasons, and whether there was a root, at the last summary."""
    threshold: int | None = None
    """Of the sample, if a rate has set it."""
    error_draw: records.ErrorDraw | None = None
    dropped_by: str = ""
    """The rule that dropped it when it last settled. Any reason overrules that."""
    counted_weight: int = 0
    """Its `weight` when the cache of runs last added that to its total."""

    breaker: parts.BreakerState = field(default_factory=parts.BreakerState)
    findings: parts.FindingsState = field(default_factory=parts.FindingsState)
    metering: parts.MeteringState = field(default_factory=parts.MeteringState)
    scrubbing: parts.ScrubbingState = field(default_factory=parts.ScrubbingState)
    export: parts.ExportState = field(default_factory=parts.ExportState)

    @property
    def has_root(self) -> bool:
        return self.tally.has_root

    @property
    def rate_threshold(self) -> int | None:
        """The one that decides whether hot gets it, if a rate has set that."""
        return self.error_draw.threshold if self.error_draw else self.threshold

    @property
    def is_thinned_out(self) -> bool:
        """Its errors are part of a storm, and it has no other reason to go to hot."""
        return bool(self.error_draw and not self.error_draw.is_in and self.reasons <= {ERROR, SAMPLED})

    @property
    def has_ended_at_proxy(self) -> bool:
        """The agent exports nothing of it, so no root is to be expected, and it has its final answer or its abort."""
        tally, last = self.tally, self.tally.spending.turns.last
        if tally.proxied_spans < len(tally.parents) or tally.is_guarded:
            return False
        return bool((self.breaker.trip and self.breaker.told) or (last and last.answered and not last.asks_for_tools))

    @property
    def is_long(self) -> bool:
        """Going through all its calls may take longer than a checkpoint should wait."""
        tally, spending = self.tally, self.tally.spending
        compared = spending.failure_weight * spending.tool_calls.failures  # each failure with those before it
        return len(tally.parents) > _MANY_SPANS or spending.weight + compared > _HEAVY_CALLS or bool(tally.deferred)

    @property
    def weight(self) -> int:
        """About the bytes that it takes in memory."""
        return self.tally.weight + self.export.metadata_bytes + 2 * parts.ENTRY_WEIGHT * len(self.scrubbing.known)

    def seconds_spent(self, now: float | None = None) -> float:
        """Since it began or was lifted: by the spans' clock, or by the gateway's if that shows more."""
        since = self.breaker.lifted_at * 1e9 or self.tally.first_start
        by_spans = max(self.tally.end_of_work - since, 0) / 1e9 if since else 0
        began = self.breaker.lifted_at or self.opened_at
        return max(by_spans, now - began) if now and began else by_spans

    def decision(self, spent: Totals, now: float) -> DecisionRecord:
        tally, breaker = self.tally, self.breaker
        met = tuple(condition for condition, is_met in tally.outcomes.items() if is_met)
        return DecisionRecord(
            now, gravest_first(self.reasons), spent, tally.has_root, breaker.aborts,
            breaker.trip or breaker.observed_trip, breaker.told, tally.resource, tally.conversation, met,
            self.scrubbing.known, tuple(self.findings.by_name.values()), tuple(tally.spending.reservations),
            self.opened_at, breaker.lifted_at, tally.first_start, tuple(tally.attributes.items()), breaker.is_exempt,
        )  # fmt: skip

    def apply(self, position: int, record: Record) -> None:
        tally, breaker, export = self.tally, self.breaker, self.export
        match record:
            case records.Spans():
                self.unsettled_spans += record.count
                self.metering.payload_bytes += record.size or len(record.payload)
                self.metering.metadata_bytes += len(record.metadata)
                if tally.has_root and export.metadata is not None:
                    export.add_metadata(position, replace(record, payload=b""), len(record.metadata))
                else:  # the run may be open for long, or has too many records already
                    export.latest, export.metadata, export.metadata_bytes = position, None, 0
                if record.attributes:
                    tally.learn(record.attributes)
                if record.escalations:
                    self.reasons |= {ESCALATION}
                    export.priority_spans += [parts.PrioritySpans(position, record.escalations, is_copy=True)]
            case records.Logs():
                tally.log_digests |= {record.digest: None}
                tally.logs += record.count
                self.metering.payload_bytes += len(record.payload)
                export.latest = position
            case records.Reservation():
                tally.spending.reservations.add(record.call_id)
            case records.Release():
                tally.spending.reservations.release(record.call_id)
            case records.Charged():
                costs = record.costs or [0] * len(record.tokens)
                tally.spending.charged = {
                    (service, model): Usage(tokens, cost=cost)
                    for (service, model, tokens), cost in zip(record.tokens, costs, strict=True)
                }
                tally.conversation = record.conversation
                tally.learn(record.attributes)
            case records.Named():
                tally.conversation = record.conversation or tally.conversation
                tally.learn(record.attributes)
            case records.Trip(enforced=True):
                breaker.trip, breaker.told, breaker.is_unheard = record, False, False
                breaker.aborts += 1
                self.reasons |= {BREAKER}
                export.priority_spans += [parts.PrioritySpans(position, record.span)]
            case records.Trip():
                breaker.observed_trip, breaker.calls_at_trip = record, tally.spending.calls
                self.reasons |= {WOULD_ABORT}
                export.add_metadata(position, record, len(record.span))
            case records.AbortReported():
                breaker.told = True
            case records.Lift():
                breaker.trip, breaker.observed_trip, breaker.lifted_at = None, None, record.at
                breaker.is_exempt |= record.exempts
                tally.start_afresh()
                export.priority_spans += [parts.PrioritySpans(position, record.span)]
            case _:
                self._apply_bookkeeping(position, record)
                return
        self.is_open, self.last_received_at, self.opened_at = True, record.at, self.opened_at or record.at

    def _apply_bookkeeping(self, position: int, record: records.Bookkeeping) -> None:
        """These records are no sign of life from the agent, so they do not open the run."""
        match record:
            case records.Delivered():
                self.export.advance(record)
                self.reasons = self.reasons.union(record.reasons)
            case records.Settle():
                self._settle(position, record)
            case records.ErrorDraw():
                self.error_draw = record
            case records.Untraced():
                self.is_untraced, self.export.latest, self.export.settled = True, position, position
            case records.RemovedValues():
                self.scrubbing.add(record)
            case records.DecisionRecord():
                self._restore(record)
            case records.Finding():
                self.findings.add(record)
                self.reasons |= {record.name}
            case records.AbortUnreported():
                self.breaker.is_unheard = True
            case records.CapNear():
                self.export.priority_spans += [parts.PrioritySpans(position, record.span, is_for_alerts=True)]
            case records.Charge() | records.PoolTotal() | records.Link() | records.DeploymentModels():
                pass
            case _:
                assert_never(record)

    def _settle(self, position: int, record: records.Settle) -> None:
        self.is_open, self.unsettled_spans, self.tally.lifted = False, 0, ()
        self.settlings += 1
        self.reasons = self.reasons.union(record.reasons)
        self.metering.counted = record.counted or self.metering.counted
        self.export.add_metadata(position, record, len(record.summary))
        self.export.settled = position
        if record.passed_over:
            self.export.passed_over = position
        self.threshold, self.dropped_by = record.threshold, record.dropped_by
        if record.dropped_by:
            self.export.dropped = position
        if record.summary:
            self.summarized, self.findings.unreported = (frozenset(record.reasons), self.has_root), ()

    def _restore(self, record: DecisionRecord) -> None:
        tally, breaker, spent = self.tally, self.breaker, record.spent
        self.reasons = self.reasons.union(record.reasons)
        self.opened_at, self.summarized = record.opened_at, (frozenset(record.reasons), record.has_root)
        tally.spending.carried, tally.has_root, tally.start_before = spent, record.has_root, record.started
        tally.resource, tally.conversation = record.resource, record.conversation
        tally.learn(record.attributes)
        tally.outcomes |= {Condition(*met): True for met in record.conditions_met}
        for call_id in record.reserved:
            tally.spending.reservations.add(call_id)
        breaker.aborts, breaker.lifted_at, breaker.is_exempt = record.aborts, record.lifted_at, record.is_exempt
        breaker.told, breaker.is_unheard = record.told, not record.told
        if record.trip and record.trip.enforced:
            breaker.trip = record.trip
        else:
            breaker.observed_trip = record.trip
        self.findings.by_name = {finding.name: finding for finding in record.findings}
        self.metering.counted = Counted(0, spent.turns, spent.input_tokens, spent.output_tokens, as_run=True)
        self.scrubbing.known |= record.known
