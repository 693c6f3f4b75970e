"""Keeps runs in memory up to a weight, first whole and then as snapshots, and rebuilds any other from the spool."""

from collections import OrderedDict, deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple

from spanward_processors.base.effort import UNITS_A_STEP, if_quick, spent
from spanward_processors.base.matching import AGENT
from spanward_processors.conventions.info import SpanInfo
from spanward_processors.otlp.signals import Signal
from spanward_processors.pipeline.intake import Intake
from spanward_processors.pipeline.snapshots import Snapshots
from spanward_processors.pipeline.steps import Step, Threads
from spanward_processors.policy import Policy
from spanward_processors.run.records import Logs, Named, Record, Spans
from spanward_processors.run.shared import EMPTY_LIST
from spanward_processors.run.spool import Spool
from spanward_processors.run.state import Run

_SHARE_WHOLE = 0.6
"""Of `limits.memory`. Snapshots get the rest and no more, since runs free memory in pieces too small for them."""
_HEAVIEST_PACKED = 2 << 20
_UNPACKED_KEPT = 500
"""More than one request's slice holds, so that a run is not packed again before it has been evaluated."""
_ITEMS_A_STEP, _BYTES_AN_ITEM = 200, 8000
"""A step ends once it has read this many spans and other records. Large ones count for more."""


class _Loan(NamedTuple):
    run: Run
    work: Future[Any]
    conclude: Callable[[], None]


class _Rebuilding(NamedTuple):
    run: Run
    position: int
    work: Future[Any] | None = None
    """In a thread, if something was slow."""
    next_infos: Future[list[SpanInfo]] | None = None
    """That work, if it is the reading of the next record."""


class Runs:
    def __init__(self, policy: Policy, spool: Spool, intake: Intake, threads: Threads) -> None:
        self.weight = 0
        self.rebuilt = 0
        """How often an open run has been rebuilt since memory first ran short."""
        self._has_overflowed = False
        self._policy, self._most = policy, int(policy.limits.memory)
        self._most_whole = _SHARE_WHOLE * self._most
        self._spool = spool
        self._intake, self._threads = intake, threads
        self._cached: OrderedDict[bytes, Run] = OrderedDict()
        self._snapshots, self._unpacked = Snapshots(), deque[bytes](maxlen=2 * _UNPACKED_KEPT)
        self._rebuilding: dict[bytes, _Rebuilding] = {}
        self._lent: dict[bytes, _Loan] = {}
        self._items_read = 0

    def __getitem__(self, trace_id: bytes) -> Run:
        """However long it takes."""
        while not (run := self.get(trace_id)):
            if awaited := self.awaited(trace_id):
                awaited.exception()
        return run

    def get(self, trace_id: bytes) -> Run | None:
        """None if it takes another step. Wait for `awaited`, and ask again."""
        if cached := self._cached.get(trace_id):
            self._cached.move_to_end(trace_id)
            return cached
        if loan := self._lent.get(trace_id):
            return self._take_back(loan)
        if self._items_read >= _ITEMS_A_STEP:
            self._items_read = 0
            return None
        if run := self._snapshots.take(trace_id):
            self._unpacked.append(trace_id)
            self._items_read += run.weight // _BYTES_AN_ITEM
        if run := run or self._rebuild(trace_id):
            self._keep(run)
        return run

    def awaited(self, trace_id: bytes) -> Step:
        if rebuilding := self._rebuilding.get(trace_id):
            return rebuilding.work
        return self._lent[trace_id].work if trace_id in self._lent else None

    def lend(self, run: Run, work: Future[Any], conclude: Callable[[], None]) -> None:
        """Nobody gets the run while another thread works on it. The first to ask for it then has that concluded."""
        self.forget(run.trace_id)
        self._lent[run.trace_id] = _Loan(run, work, conclude)

    def in_memory(self, trace_id: bytes) -> Run | None:
        """For reading only."""
        return loan.run if (loan := self._lent.get(trace_id)) else self._cached.get(trace_id)

    def peek(self, trace_id: bytes) -> Run | None:
        """For reading only. It is None if the run would have to be rebuilt, and what is in memory stays as it is."""
        return self.in_memory(trace_id) or self._snapshots.copy_of(trace_id)

    def record(self, run: Run, record: Record) -> None:
        self._apply(run, self._spool.append(run.trace_id, record), record)
        self._keep(run)

    def forget(self, trace_id: bytes) -> None:
        if cached := self._cached.pop(trace_id, None):
            self.weight -= cached.counted_weight
        else:
            self._snapshots.discard(trace_id)
            self._rebuilding.pop(trace_id, None)
            self._lent.pop(trace_id, None)

    def forget_all(self) -> None:
        for held in (self._cached, self._rebuilding, self._lent):
            held.clear()
        self.weight, self._snapshots = 0, Snapshots()

    def _take_back(self, loan: _Loan) -> Run | None:
        if not loan.work.done():
            return None
        del self._lent[loan.run.trace_id]
        self._keep(loan.run)
        loan.conclude()
        return self.in_memory(loan.run.trace_id)

    def _rebuild(self, trace_id: bytes) -> Run | None:
        if (awaited := self.awaited(trace_id)) and not awaited.done():
            return None
        rebuilding = self._rebuilding.pop(trace_id) if trace_id in self._rebuilding else _Rebuilding(Run(trace_id), 0)
        run, after, pool = rebuilding.run, rebuilding.position, self._threads.reading
        infos = rebuilding.next_infos.result() if rebuilding.next_infos else None
        for position, record in self._spool.read(trace_id, after):
            spent_before = spent()
            if isinstance(record, Spans | Logs):
                read = partial(self._read_again, record)
                if pool and infos is None and (infos := if_quick(read)) is None:
                    self._rebuilding[trace_id] = _Rebuilding(run, after, reading := pool.submit(read), reading)
                    return None
                self._intake.tally(run, infos or read())
            self._apply(run, position, record)
            run.tally.spending.turns.fresh = EMPTY_LIST
            after, infos = position, None
            if pool and run.tally.deferred:
                self._rebuilding[trace_id] = _Rebuilding(run, position, pool.submit(run.tally.finish_deferred))
                return None
            run.tally.finish_deferred()
            self._items_read += max(_items_in(record), int((spent() - spent_before) * _ITEMS_A_STEP / UNITS_A_STEP))
            if self._items_read >= _ITEMS_A_STEP:
                self._items_read, self._rebuilding[trace_id] = 0, _Rebuilding(run, position)
                return None
        self.rebuilt += run.is_open and self._has_overflowed
        return run

    def _read_again(self, record: Spans | Logs) -> list[SpanInfo]:
        """Where the payload of spans was given up, their metadata still has the counts."""
        if isinstance(record, Logs):
            return self._intake.requests.read_again(Signal.LOGS, record.payload)
        return self._intake.requests.read_again(Signal.TRACES, record.payload or record.metadata)

    def _apply(self, run: Run, position: int, record: Record) -> None:
        run.apply(position, record)
        if isinstance(record, Named):
            named = [*record.attributes, *((AGENT, agent) for agent in record.agents)]
            run.tally.outcomes |= {met: True for pair in named for met in self._policy.met_by(*pair)}

    def _keep(self, run: Run) -> None:
        if (cached := self._cached.get(run.trace_id)) is not run:
            self._snapshots.discard(run.trace_id)  # it was packed while its caller still held it
            self._cached[run.trace_id], run.counted_weight = run, cached.counted_weight if cached else 0
        # Counted in full, a very long run would be pushed out, and rebuilt, at every request.
        weight = min(run.weight, self._most // 8)
        self.weight, run.counted_weight = self.weight + weight - run.counted_weight, weight
        while self.weight > self._most_whole:
            self._cached.move_to_end(run.trace_id)
            self._make_room(run.trace_id)

    def _make_room(self, in_use: bytes) -> None:
        # Spans come to the open runs in turn, so the one used longest ago is the next to be needed.
        is_unpacked = len(self._unpacked) > _UNPACKED_KEPT
        trace_id = self._unpacked.popleft() if is_unpacked else next(iter(self._cached))
        if trace_id == in_use or not (run := self._cached.get(trace_id)):
            return
        if is_unpacked and run.has_root:  # it is about to settle
            return
        self.forget(trace_id)
        # Packing a very long run would hold up checkpoints, and a schema's validator cannot be packed.
        if run.is_open and run.weight <= _HEAVIEST_PACKED and not (run.tally.schema_state or run.tally.deferred):
            self._snapshots.put(run)
        else:
            self._has_overflowed |= run.is_open
        while self._snapshots.weight > self._most - self._most_whole:
            self._has_overflowed = True
            self._snapshots.discard_oldest()


def _items_in(record: Record) -> int:
    return record.count + len(record.payload) // _BYTES_AN_ITEM if isinstance(record, Spans | Logs) else 1
