"""The `Spool` that a worker's pipeline sees: it writes to the local one, and makes pages of what it wrote."""

import heapq
import math
import time
from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import NamedTuple

from msgspec import Raw, Struct, field

from spanward_collector.cluster.kafka.page_store import PageStore
from spanward_collector.cluster.kafka.pages import Entry, Key, Page, PayloadPointer, decode_entry, encode, renumbered
from spanward_collector.cluster.kafka.partitioning import partition_of
from spanward_collector.spool.outbox import SET_ASIDE, QueueEntry
from spanward_processors.otlp.signals import Signal
from spanward_processors.run.records import (
    Charge,
    DecisionRecord,
    Delivered,
    Named,
    PoolTotal,
    Record,
    RemovedValues,
    Telemetry,
    Untraced,
)
from spanward_processors.run.spool import Retention, Spool

_CACHED_SECONDS = 90
"""How long a finished run stays in the local spool. Few spans come later than that."""
_PAGE_BYTES = 256 << 10
_TRACE_ID_BYTES = 16

Write = tuple[Key, bytes | None]
"""A page, or its tombstone."""
Holder = tuple[int, bytes]
"""A partition, and a run or a pool in it. A pool's charges are in the partitions of the runs that made them."""


class PayloadAddress(NamedTuple):
    signal: Signal
    partition: int
    offset: int


class _Active(Struct, gc=False):
    partition: int
    pages: int = 0
    positions: "array[int]" = field(default_factory=lambda: array("q"))
    """Where its entries are in the local spool, apart from `Delivered` ones. Empty if the run is not cached."""
    unpaged: list[Entry] = []
    held: list[Delivered] = []
    retention: Retention | None = None


class Mirror:
    def __init__(self, local: Spool, page_store: PageStore, partitions: int) -> None:
        self.partitions = partitions
        self.owned: set[int] = set()
        self._tombstones: list[Key] = []
        self._local, self.page_store = local, page_store
        self._runs: dict[bytes, _Active] = {}
        self._pools: dict[Holder, _Active] = {}
        self._changed: set[bytes] = set()
        self._queued = Counter[tuple[bytes, str]]()
        """The count of batches in the outbox, by run and destination."""
        self._entries: set[int] = set()
        self._source: PayloadAddress | None = None
        self._is_restoring = False

    def append(self, trace_id: bytes, record: Record) -> int:
        if isinstance(record, Charge):
            partition = partition_of(record.trace_id, self.partitions)
            if (partition, trace_id) not in self._pools:
                self._pools[partition, trace_id] = _Active(partition, self.page_store.count(partition, trace_id))
            self._pools[partition, trace_id].unpaged.append(record)
            return 0
        position = self._local.append(trace_id, record)
        if not self._is_restoring and (run := self._runs.get(trace_id) or self._begin(trace_id, record)):
            run.retention = None
            self._changed.add(trace_id)
            entry = self._entry_for(record, run)
            if isinstance(entry, Delivered):
                run.held.append(entry)
            else:
                run.unpaged.append(entry)
                run.positions.append(position)
        return position

    def read(self, trace_id: bytes, after: int = 0, *, payloads: bool = True) -> Iterator[tuple[int, Record]]:
        if len(trace_id) != _TRACE_ID_BYTES:
            entries = [entry for partition in self.owned for entry in self.entries_of((partition, trace_id))]
            if charges := [entry for entry in entries if isinstance(entry, Charge | PoolTotal)]:
                return enumerate(sorted(charges, key=lambda charge: charge.at), 1)
        return self._local.read(trace_id, after, payloads=payloads)

    def retain(self, trace_id: bytes, retention: Retention) -> None:
        if run := self._runs.get(trace_id):
            if not run.retention:
                run.retention = retention
                self._changed.add(trace_id)
            self._local.retain(trace_id, Retention(time.time() + _CACHED_SECONDS, retention.is_success))
            return
        for partition in self.owned:
            if pool := self._pools.get((partition, trace_id)):
                pool.retention = retention
        self._local.retain(trace_id, retention)

    def replace(self, key: bytes, record: PoolTotal, retention: Retention) -> None:
        """A total has one page in each partition that is its `home`, and that page is written over."""
        if (partition := partition_of(record.home, self.partitions)) in self.owned:
            self._pools[partition, key] = _Active(partition, unpaged=[record], retention=retention)

    def ids(self, prefix: bytes) -> Iterator[bytes]:
        unpaged = {key for _, key in self._pools if key.startswith(prefix)}
        stored = heapq.merge(*(self.page_store.owners(partition, prefix) for partition in self.owned))
        yield from unpaged
        yield from (key for key, _ in groupby(stored) if key not in unpaged)

    def release(self, trace_id: bytes) -> None:
        self._local.release(trace_id)
        self._runs.pop(trace_id, None)
        self._changed.discard(trace_id)
        for partition in self.owned:
            self._pools.pop((partition, trace_id), None)
            self._tombstones += self.page_store.remove_from(Key(partition, trace_id, 0))

    def note_entry(self, entry: QueueEntry, sign: int) -> None:
        """Called when an entry enters the outbox (`sign` is 1) or leaves it (-1)."""
        if entry.queue in SET_ASIDE or (sign < 0 and entry.id not in self._entries):
            return
        self._entries ^= {entry.id}
        for trace_id in {chunk.trace_id for chunk in entry.chunks}:
            self._queued[trace_id, entry.destination] += sign
            if not self._queued[trace_id, entry.destination]:
                del self._queued[trace_id, entry.destination]
                if trace_id in self._runs and self._runs[trace_id].held:
                    self._changed.add(trace_id)

    def is_cached(self, trace_id: bytes) -> bool:
        return trace_id in self._runs and bool(self._runs[trace_id].positions)

    def needs_restoring(self, holder: Holder) -> bool:
        """Whether the run has records, and they are not in the local spool."""
        partition, trace_id = holder
        if self.is_cached(trace_id) or partition not in self.owned:
            return False
        return trace_id in self._runs or self.page_store.count(partition, trace_id) > 0

    def is_delivering(self, partitions: set[int]) -> bool:
        runs = (self._runs.get(trace_id) for trace_id, _ in self._queued)
        return any(run and run.partition in partitions for run in runs)

    def entries_of(self, holder: Holder) -> list[Entry | None]:
        entries = [decode_entry(raw) for page in self.page_store.pages(*holder) for raw in page.entries]
        active = self._pools.get(holder) or self._runs.get(holder[1])
        return [*entries, *active.unpaged, *active.held] if active else entries

    @contextmanager
    def reading(self, source: PayloadAddress) -> Iterator[None]:
        """The payloads that are appended meanwhile are from there."""
        self._source = source
        try:
            yield
        finally:
            self._source = None

    @contextmanager
    def restoring(self, holder: Holder) -> Iterator["array[int]"]:
        """What is appended meanwhile is on pages already. Yields a list to fill with the entries' new positions."""
        partition, trace_id = holder
        if not (run := self._runs.get(trace_id)):
            pages = self.page_store.pages(*holder)
            retention = None if pages[-1].until is None else Retention(pages[-1].until, True, pages[-1].decision)
            run = self._runs[trace_id] = _Active(partition, len(pages), retention=retention)
        self._is_restoring = True
        try:
            yield run.positions
        finally:
            self._is_restoring = False

    def is_retained(self, trace_id: bytes) -> bool:
        return self._runs[trace_id].retention is not None

    def evict(self, trace_id: bytes) -> None:
        """Takes a finished run out of the local spool. It stays on its pages."""
        self._local.release(trace_id)
        if run := self._runs.get(trace_id):
            del run.positions[:]
            if not run.held and trace_id not in self._changed:
                del self._runs[trace_id]

    def own(self, partition: int, superseded: set[Key]) -> list[bytes]:
        """Takes over a partition whose pages are loaded, and returns its unfinished runs."""
        unfinished, broken = self.page_store.unfinished_and_broken(partition)
        self.owned.add(partition)
        self._tombstones += superseded
        for owner in broken:
            self._tombstones += self.page_store.remove_from(Key(partition, owner, 0))
        return unfinished

    def disown(self, partitions: set[int]) -> dict[bytes, bool]:
        """Forgets them, written or not. Returns their cached runs, each with whether it was unfinished."""
        self.owned -= partitions
        gone = {trace_id: run for trace_id, run in self._runs.items() if run.partition in partitions}
        for trace_id in gone:
            del self._runs[trace_id]
        self._changed -= gone.keys()
        self._pools = {holder: pool for holder, pool in self._pools.items() if holder[0] not in partitions}
        self._tombstones = [key for key in self._tombstones if key.partition not in partitions]
        for partition in partitions:
            self.page_store.clear(partition)
        return {trace_id: not run.retention for trace_id, run in gone.items() if run.positions}

    def rounds(self, only: Iterable[bytes] | None = None) -> Iterator[list[Write]]:
        """Yields the writes for all changed runs, or `only` these. Send each list before asking for the next."""
        due = set(self._changed if only is None else only)
        while True:
            while self._tombstones:
                tombstones, self._tombstones = self._tombstones, []
                yield [(key, None) for key in tombstones]
            writes = [self._page_of(owner, pool, math.inf) for (_, owner), pool in self._pools.items()]
            self._pools = {}
            writes += [write for trace_id in due & self._changed if (write := self._next_page(trace_id))]
            due &= self._changed
            yield writes
            if not due:
                return

    def expire(self, now: float, remember: float, most: int) -> list[Write]:
        """Deletes the runs whose retention is over, and keeps only their decision records."""
        writes: list[Write] = []
        for last, page in self.page_store.expired(now, most):
            run, first = self._runs.get(last.owner), last._replace(number=0)
            if last.owner in self._changed or (run and run.held) or last[:2] in self._pools:
                continue
            if self._runs.pop(last.owner, None):
                self._local.release(last.owner)
            keys = self.page_store.remove_from(first)
            if page.decision:
                writes.append(self._keep(first, page.decision, now + remember))
            else:
                writes.append((first, None))
            self._tombstones += keys[1:]
        return writes

    def _next_page(self, trace_id: bytes) -> Write | None:
        run = self._runs[trace_id]
        run.unpaged += [record for record in run.held if (trace_id, record.destination) not in self._queued]
        run.held = [record for record in run.held if (trace_id, record.destination) in self._queued]
        write = self._page_of(trace_id, run, _PAGE_BYTES) if run.unpaged or (run.retention and not run.held) else None
        if not run.unpaged:
            self._changed.remove(trace_id)
            if not (run.positions or run.held):
                del self._runs[trace_id]
        return write

    def _keep(self, key: Key, decision: DecisionRecord, until: float) -> Write:
        page = Page([Raw(encode(decision))], until=until)
        self.page_store.put(key, page, body := encode(page))
        return key, body

    def _begin(self, trace_id: bytes, record: Record) -> _Active | None:
        """None for what stays on this worker: its own metrics, and the models that its findings have seen."""
        is_untraced = isinstance(record, Untraced)
        is_local = (is_untraced and not self._source) or isinstance(record, Delivered | RemovedValues)
        if is_local or len(trace_id) != _TRACE_ID_BYTES:
            return None
        partition = self._source.partition if self._source and is_untraced else partition_of(trace_id, self.partitions)
        if partition not in self.owned or self.page_store.count(partition, trace_id):
            return None
        return self._runs.setdefault(trace_id, _Active(partition))

    def _entry_for(self, record: Record, run: _Active) -> Entry:
        if not isinstance(record, Telemetry):
            return renumbered(record, lambda position: bisect_right(run.positions, position))
        assert self._source, "a worker takes payloads from Kafka alone"
        return PayloadPointer(record.at, self._source.signal, self._source.offset, record.subjects)

    def _page_of(self, owner: bytes, active: _Active, most: float) -> Write:
        page, size = Page(), 0
        for entry in active.unpaged:
            page.entries.append(raw := Raw(encode(entry)))
            if isinstance(entry, PayloadPointer):
                page.first[entry.signal] = min(entry.offset, page.first.get(entry.signal, entry.offset))
            if isinstance(entry, PayloadPointer | Named):
                page.subjects.update(entry.subjects)
            if (size := size + len(raw)) >= most:
                break
        del active.unpaged[: len(page.entries)]
        if active.retention and not (active.unpaged or active.held):
            page.until, page.decision = active.retention.until, active.retention.decision
        key = Key(active.partition, owner, active.pages)
        active.pages += 1
        self.page_store.put(key, page, body := encode(page))
        return key, body
