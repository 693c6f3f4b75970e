"""Keeps the runs last used in memory, up to a weight, and folds any other from the spool."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator

from spanward_processors.intake import Intake
from spanward_processors.policy import Policy
from spanward_processors.run.records import Logs, Record, Spans
from spanward_processors.run.state import Run
from spanward_processors.spool import Spool

_RUNS_A_LOT = 64


class Runs:
    def __init__(self, policy: Policy, spool: Spool, intake: Intake) -> None:
        self.weight = 0
        self._prices, self._most = policy.prices, int(policy.limits.memory)
        self._spool = spool
        self._intake = intake
        self._cached: OrderedDict[bytes, tuple[Run, int]] = OrderedDict()

    def __getitem__(self, trace_id: bytes) -> Run:
        if cached := self._cached.get(trace_id):
            self._cached.move_to_end(trace_id)
            return cached[0]
        run = Run(trace_id)
        for position, record in self._spool.read(trace_id):
            if isinstance(record, Spans | Logs):
                self._intake.recount(run, record)
            run.apply(position, record, self._prices)
        run.tally.spending.turns.fresh.clear()
        self._keep(run)
        return run

    def in_lots(self, trace_ids: Iterable[bytes]) -> Iterator[list[Run]]:
        """So few at a time that the last of a lot does not push the first out of memory."""
        lot, weight = [], 0
        for trace_id in trace_ids:
            lot.append(self[trace_id])
            weight += self._cached[trace_id][1]
            if len(lot) == _RUNS_A_LOT or weight >= self._most // 4:
                yield lot
                lot, weight = [], 0
        if lot:
            yield lot

    def in_memory(self, trace_id: bytes) -> Run | None:
        return self._cached[trace_id][0] if trace_id in self._cached else None

    def record(self, run: Run, record: Record) -> None:
        run.apply(self._spool.append(run.trace_id, record), record, self._prices)
        self._keep(run)

    def forget(self, trace_id: bytes) -> None:
        if cached := self._cached.pop(trace_id, None):
            self.weight -= cached[1]

    def _keep(self, run: Run) -> None:
        self.forget(run.trace_id)
        # Counted in full, a very long run would be pushed out, and folded again, at every request.
        self._cached[run.trace_id] = run, (weight := min(run.weight, self._most // 4))
        self.weight += weight
        while self.weight > self._most:
            self.forget(next(iter(self._cached)))
