"""Keeps the runs last used in memory, up to a weight, and folds any other from the spool."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator

from spanward_processors.otlp.signals import Signal
from spanward_processors.pipeline.intake import Intake
from spanward_processors.policy import Policy
from spanward_processors.run.records import Logs, Record, Spans
from spanward_processors.run.spool import Spool
from spanward_processors.run.state import Run

_RUNS_A_BATCH = 64
_BYTES_READ_AT_ONCE = 256 << 10


class Runs:
    def __init__(self, policy: Policy, spool: Spool, intake: Intake) -> None:
        self.weight = 0
        self.rebuilt = 0
        """How often an open run has been folded from the spool since memory first ran short."""
        self._has_overflowed = False
        self._prices, self._most = policy.prices, int(policy.limits.memory)
        self._spool = spool
        self._intake = intake
        self._cached: OrderedDict[bytes, tuple[Run, int]] = OrderedDict()

    def __getitem__(self, trace_id: bytes) -> Run:
        if cached := self._cached.get(trace_id):
            self._cached.move_to_end(trace_id)
            return cached[0]
        self._keep(run := self._rebuild(trace_id))
        return run

    def in_batches(self, trace_ids: Iterable[bytes]) -> Iterator[list[Run]]:
        """So few at a time that a lot, as it is fetched, takes no more than half the memory."""
        batch, weight = [], 0
        for trace_id in trace_ids:
            batch.append(self[trace_id])
            weight += self._cached[trace_id][1]
            if len(batch) == _RUNS_A_BATCH or weight >= self._most // 4:
                yield batch
                batch, weight = [], 0
        if batch:
            yield batch

    def in_memory(self, trace_id: bytes) -> Run | None:
        return self._cached[trace_id][0] if trace_id in self._cached else None

    def record(self, run: Run, record: Record) -> None:
        run.apply(self._spool.append(run.trace_id, record), record, self._prices)
        self._keep(run)

    def forget(self, trace_id: bytes) -> None:
        if cached := self._cached.pop(trace_id, None):
            self.weight -= cached[1]

    def _rebuild(self, trace_id: bytes) -> Run:
        run, unread, unread_bytes = Run(trace_id), list[Spans](), 0
        for position, record in self._spool.read(trace_id):
            if unread and (not isinstance(record, Spans) or unread_bytes >= _BYTES_READ_AT_ONCE):
                self._intake.recount_records(run, unread)
                unread, unread_bytes = [], 0
            if isinstance(record, Spans):
                unread.append(record)
                unread_bytes += len(record.payload or record.metadata)
            elif isinstance(record, Logs):
                self._intake.recount(run, Signal.LOGS, record.payload)
            run.apply(position, record, self._prices)
        if unread:
            self._intake.recount_records(run, unread)
        self.rebuilt += run.is_open and self._has_overflowed
        run.tally.spending.turns.fresh.clear()
        return run

    def _keep(self, run: Run) -> None:
        _, before = self._cached.pop(run.trace_id, (run, 0))
        # Counted in full, a very long run would be pushed out, and folded again, at every request.
        self._cached[run.trace_id] = run, (weight := min(run.weight, self._most // 4))
        self.weight += weight - before
        while self.weight > self._most:
            self._has_overflowed = True
            self.forget(next(iter(self._cached)))
