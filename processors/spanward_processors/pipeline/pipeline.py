"""The gateway's logic from end to end. `serve` and `replay` drive it with different spools, clocks and ends.

accept -> tally -> advance: breaker, findings, verdict, settling -> ship: what is owed -> (scrub) -> deliver

Runs go through it in lots, a step at a time: the code of one step fits the CPU's caches, and that of all does not.
"""

import hashlib
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import assert_never

from spanward_processors.breaker.breaker import TripDecision
from spanward_processors.breaker.pools import Pools, PoolUsage
from spanward_processors.export import jobs as shipping
from spanward_processors.export.jobs import ExportJob, Parcel, ScrubResult
from spanward_processors.export.pending import Route, pending_priority_spans, pending_telemetry
from spanward_processors.export.queues import ExportQueues, Priority
from spanward_processors.export.withholding import withhold
from spanward_processors.findings.detector import CrossRunState
from spanward_processors.metering.meter import Meter
from spanward_processors.otlp.signals import RawRequest, Signal
from spanward_processors.pipeline.cache import Runs
from spanward_processors.pipeline.deadlines import Deadlines
from spanward_processors.pipeline.evaluation import Evaluator, Fault
from spanward_processors.pipeline.intake import Intake
from spanward_processors.pipeline.sources import AcceptResult, TraceItems
from spanward_processors.policy import Policy
from spanward_processors.run import records
from spanward_processors.run.spool import Retention, Spool
from spanward_processors.run.state import Run
from spanward_processors.run.verdict import SAMPLED
from spanward_processors.sampling.decision import retention_of, update_reasons

_JOB_BYTES, _JOB_RUNS = 1 << 20, 300


def _raise(_: bytes, error: Exception) -> None:
    raise error


class Pipeline:
    def __init__(self, policy: Policy, routes: Sequence[Route], spool: Spool, on_fault: Fault = _raise) -> None:
        self._on_fault = on_fault
        self.deadlines = Deadlines()
        self._spool = spool
        self.queues = ExportQueues()
        self._unjudged: dict[bytes, None] = {}
        self._is_draining = False
        self._clock_set_at = self._latest_time = math.inf
        self.meter, self._cross_run = Meter(), CrossRunState(spool)
        self.configure(policy, routes)

    def configure(self, policy: Policy, routes: Sequence[Route]) -> None:
        """Runs are folded again under the new policy as they are needed. Trips, findings and reasons stand."""
        self.policy, self.routes = policy, routes
        self._sampling_threshold = 0 if policy.sampling.hash_ids else policy.sampling.threshold
        self.intake = Intake(policy)
        self.meter.configure(policy)
        self.runs = Runs(policy, self._spool, self.intake)
        self._evaluator = Evaluator(policy, routes, self.runs, self._cross_run, self.meter, self._on_fault)
        self.breaker = self._evaluator.breaker
        self.pools = Pools(policy.pools, self._spool, self.runs.__getitem__, policy.sampling.remember)

    @property
    def is_full(self) -> bool:
        return self._room <= 0

    @property
    def _room(self) -> int:
        """For more traces. Those that have settled count as open while they wait for the scrubber."""
        return self.policy.limits.open_traces - len(self.deadlines) - len(self.queues.settled)

    def recover(self, unfinished: Iterable[bytes]) -> None:
        """Has each of them looked at again."""
        for trace_id in unfinished:
            self.deadlines.set(trace_id, 0)

    def set_clock(self, now: float) -> None:
        """For a start, or a clock that was set back. What seems to have been heard later counts as heard now."""
        self._clock_set_at = self._latest_time = now
        self.recover(self.deadlines)

    def accept(
        self, wire: RawRequest, now: float, receipt: AcceptResult | None = None, *, admit: bytes = b""
    ) -> AcceptResult:
        """Spools and tallies what is new in the request. The trace `admit` always finds room."""
        receipt = receipt or AcceptResult()
        match wire.signal:
            case Signal.TRACES:
                parts = self.intake.split.spans(wire.data, receipt)
                for batch in self._admitted(parts, receipt, admit):
                    self._take_spans({run: parts[run.trace_id] for run in batch}, receipt, now)
            case Signal.LOGS:
                traced, untraced = self.intake.split.logs(wire.data, receipt)
                for run in chain.from_iterable(self._admitted(traced, receipt)):
                    if logs := self.intake.take_logs(run, traced[run.trace_id], receipt, now):
                        self._take(run, logs)
                for record in () if receipt.deferred else self.intake.take_untraced(untraced, receipt, now):
                    self._take_untraced(record)
            case Signal.METRICS:
                if wire.data:
                    self._take_untraced(records.Untraced(now, Signal.METRICS, wire.data))
            case other:
                assert_never(other)
        return receipt

    def count_only(self, spans: RawRequest, trace_id: bytes, now: float) -> None:
        """Counts what one run spent in spans that there is no room to spool. They count once if they come again."""
        run, parts = self.runs[trace_id], self.intake.split.spans(spans.data, AcceptResult())
        before = PoolUsage.of(run)
        with self.charging([run], now):
            self.intake.count_only(run, parts.get(trace_id, {}))
        if self.pools and (after := PoolUsage.of(run)) != before:
            tokens = tuple((*consumer, total) for consumer, total in after.by_consumer.items())
            self.record(run, records.Charged(now, tokens, run.tally.conversation))

    def advance(self, now: float, most: float = math.inf) -> None:
        """Judges the runs that have news, and settles up to `most` of those that have gone quiet."""
        unjudged, self._unjudged = self._unjudged, {}
        for batch in self.runs.in_batches(unjudged):
            self._evaluator.on_arrival(batch, now)
            self._review(batch, now)
        for batch in self.runs.in_batches(self.deadlines.pop_due(now, most)):
            # A restart makes every unfinished run due, to be judged again, whatever its own deadline.
            deadlines = {run: self._deadline(run) for run in batch if run.is_open}
            self._evaluator.on_arrival([run for run, due in deadlines.items() if due > now], now)
            self._evaluator.settle([run for run, due in deadlines.items() if due <= now], now)
            self._review(batch, now)

    def begin_drain(self) -> None:
        """From now on a run settles as soon as it has its root: no more input is coming for a while."""
        self._is_draining = True
        for trace_id in self.deadlines:
            if run := self.runs.in_memory(trace_id):
                self.deadlines.set(trace_id, self._deadline(run))

    def settle(self, run: Run, now: float) -> None:
        """Takes the run as complete, whether it has gone quiet or not."""
        if run.is_open:
            self._evaluator.settle([run], now)
            self.deadlines.discard(run.trace_id)
        self._review([run], now)

    @contextmanager
    def charging(self, batch: Collection[Run], now: float) -> Iterator[None]:
        """Charges the pools for what the runs' tallies gain meanwhile."""
        before = {run.trace_id: PoolUsage.of(run) for run in batch} if self.pools else {}
        try:
            yield
        except Exception:
            for run in batch:
                self.runs.forget(run.trace_id)  # or spans that were tallied and not spooled would pass for repeats
            raise
        for trace_id, use in before.items():  # by id, since a run may have been pushed out of memory meanwhile
            for culprit, trip_decision in self.pools.charge(self.runs[trace_id], use, now):
                self.trip(culprit, trip_decision, now)

    def record(self, run: Run, record: records.Record) -> None:
        self.runs.record(run, record)
        self._review([run], record.at)

    def trip(self, run: Run, trip_decision: TripDecision | None, now: float) -> None:
        if trip_decision:
            self._evaluator.trip(run, trip_decision, now)
            self._review([run], now)

    def ship(self, priority: Priority, now: float) -> list[ExportJob]:
        """One job for the scrubber. Each shipment must come back to `deliver` before the lane ships again."""
        shipments, size = [], 0
        for trace_id in self.queues.take(priority):
            run = self.runs[trace_id]
            update_reasons(run, self.policy)
            if priority is Priority.URGENT:
                shipment = shipping.priority_spans(run, list(pending_priority_spans(run, self.routes)))
            else:
                shipment = shipping.telemetry(run, pending_telemetry(run, self.routes), self._spool)
            if shipment is None:
                self._review([run], now)
                continue
            shipments.append(shipment)
            if (size := size + shipment.size) >= _JOB_BYTES or len(shipments) == _JOB_RUNS:
                break
        return shipments

    def deliver(self, shipments: Iterable[ExportJob], results: Iterable[ScrubResult], now: float) -> list[Parcel]:
        """Records that the destinations have had the parcels: queue them in the same commit."""
        returned = {shipment.trace_id: (shipment, result) for shipment, result in zip(shipments, results, strict=True)}
        parcels: list[Parcel] = []
        for batch in self.runs.in_batches(returned):
            packed = [(run, *one) for run in batch for one in self._pack(run, *returned[run.trace_id], now)]
            for run, _, delivered in packed:
                self.runs.record(run, delivered)
            parcels += [parcel for _, parcel, _ in packed if parcel.chunks]
            self._review(batch, now)
        return parcels

    def release(self, trace_id: bytes, decision: records.DecisionRecord | None, now: float) -> None:
        """Lets go of a run whose rest is over, or which is being erased."""
        self._spool.release(trace_id)
        self.runs.forget(trace_id)
        self.deadlines.discard(trace_id)
        self.queues.discard(trace_id)
        self._unjudged.pop(trace_id, None)
        if decision:
            self._spool.append(trace_id, decision)
            self._spool.retain(trace_id, Retention(now + self.policy.sampling.remember))

    def _admitted(self, trace_ids: Iterable[bytes], receipt: AcceptResult, admit: bytes = b"") -> Iterator[list[Run]]:
        """Lots of those that find room, in order. If any does not, the receipt says so once all are taken."""
        admitted, room = list[bytes](), self._room
        for trace_id in trace_ids:
            is_new = trace_id not in self.deadlines
            if is_new and room <= 0 and admitted:  # some of those may be repeats, and not use theirs
                yield from self.runs.in_batches(admitted)
                admitted, room = [], self._room
            if is_new and room <= 0 and trace_id != admit:
                receipt.deferred = True
            else:
                admitted.append(trace_id)
                room -= is_new
        yield from self.runs.in_batches(admitted)

    def _take_spans(self, parts: dict[Run, TraceItems], receipt: AcceptResult, now: float) -> None:
        with self.charging(parts, now):
            for run, record in self.intake.take_spans(parts, receipt, now).items():
                self._take(run, record)

    def _take(self, run: Run, record: records.Spans | records.Logs) -> None:
        self.runs.record(run, record)
        self._latest_time = max(self._latest_time, record.at)
        self.deadlines.set(run.trace_id, self._deadline(run))
        self._unjudged[run.trace_id] = None

    def _take_untraced(self, record: records.Untraced) -> None:
        own_id = hashlib.blake2b(record.payload + repr(record.at).encode(), digest_size=16).digest()
        self.record(self.runs[own_id], record)

    def _deadline(self, run: Run) -> float:
        sampling = self.policy.sampling
        last_received_at = run.last_received_at if run.last_received_at <= self._latest_time else self._clock_set_at
        if not run.has_root:
            return last_received_at + sampling.idle_timeout
        return last_received_at + (0 if self._is_draining else sampling.settle_after)

    def _pack(
        self, run: Run, shipment: ExportJob, scrubbed: ScrubResult, now: float
    ) -> list[tuple[Parcel, records.Delivered]]:
        if learned := shipping.learned(shipment, scrubbed, now):
            self.runs.record(run, learned)
        if run.tally.schema_state:
            scrubbed = withhold(run.tally.schema_state, shipment, scrubbed, self.intake.prune)
        return [shipping.pack(shipment, scrubbed, claim, self._sampling_threshold, now) for claim in shipment.claims]

    def _review(self, batch: Iterable[Run], now: float) -> None:
        """Puts runs that may have changed where they belong: in wait, in a lane, or at rest."""
        self._latest_time = max(self._latest_time, now)
        for run in batch:
            update_reasons(run, self.policy)
            if run.is_open:
                self.deadlines.set(run.trace_id, self._deadline(run))
            if owes_notices := bool(run.priority_spans) and any(pending_priority_spans(run, self.routes)):
                self.queues.notifying[run.trace_id] = None
            if pending_telemetry(run, self.routes):
                (self.queues.failing if run.reasons - {SAMPLED} else self.queues.settled)[run.trace_id] = None
            elif not (run.is_open or owes_notices):
                self._spool.retain(run.trace_id, retention_of(run, self.policy, now))
                if run.settlings <= 1:  # one that has woken once will again, and is not to be folded each time
                    self.runs.forget(run.trace_id)
