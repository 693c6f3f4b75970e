"""Writes the pages to the compacted topic, and moves the marks on behind them."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress

from spanward_collector.cluster.kafka.fencing import FencedWriter, LostError, StateRecord
from spanward_collector.cluster.kafka.gateway import WorkerGateway
from spanward_collector.cluster.kafka.group import Membership
from spanward_collector.cluster.kafka.mirror import Write
from spanward_collector.cluster.kafka.page_cipher import PageCipher
from spanward_collector.cluster.kafka.pages import PROBE
from spanward_collector.cluster.kafka.partitioning import partition_of

_ROUND_SECONDS = 1
_EXPIRED_AT_ONCE = 300


class PageWriter:
    def __init__(self, gateway: WorkerGateway, cipher: PageCipher, membership: Membership) -> None:
        self.writers: dict[int, FencedWriter] = {}
        """By partition. The pages of any other are dropped."""
        self.on_lost: Callable[[int, str], None] = lambda *_: None
        self._gateway, self._page_store = gateway, gateway.mirror.page_store
        self._cipher, self._membership = cipher, membership
        self._waiting: list[tuple[bytes | None, asyncio.Event]] = []
        self._is_wanted = asyncio.Event()

    async def written(self, trace_id: bytes | None, seconds: float) -> bool:
        """Waits until the run's pages, or with None every run's, are in Kafka.

        For one run, True also proves that no other worker had taken its partition when this was called.
        """
        partitions = set(self.writers) if trace_id is None else {self._partition_of(trace_id)}
        writers = [self.writers.get(partition) for partition in partitions]
        self._waiting.append((trace_id, done := asyncio.Event()))
        self._is_wanted.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(done.wait(), seconds)
        return done.is_set() and all(writer in self.writers.values() for writer in writers)

    def records_of(self, writes: Iterable[Write]) -> list[StateRecord]:
        return [(bytes(key), body and self._cipher.encrypt(bytes(key), body)) for key, body in writes]

    async def run(self) -> None:
        due = 0.0
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._is_wanted.wait(), max(due - time.monotonic(), 0.001))
            self._is_wanted.clear()
            waiting, self._waiting = self._waiting, []
            runs = [trace_id for trace_id, _ in waiting if trace_id]
            to_probe = set(map(self._partition_of, runs))
            if time.monotonic() >= due or len(runs) < len(waiting):
                is_behind = await self._write_all(to_probe)
                due = time.monotonic() + (0 if is_behind else _ROUND_SECONDS)
            else:
                await self._write_rounds(runs, to_probe)
            for _, done in waiting:
                done.set()

    async def _write_all(self, to_probe: set[int]) -> bool:
        """Returns whether more runs are due to expire."""
        gateway, committed, expired = self._gateway, self._membership.committed, []
        if committed.epoch == gateway.streams.epoch:
            expired = gateway.mirror.expire(committed.horizon, gateway.policy.sampling.remember, _EXPIRED_AT_ONCE)
            for key, _ in expired:
                gateway.pipeline.runs.forget(key.owner)
            await self._write(expired)
        move_marks = gateway.streams.snapshot()
        await self._write_rounds(None, to_probe)
        move_marks(lambda stream: self._page_store.first_offset(stream.partition, stream.signal))
        return len(expired) > _EXPIRED_AT_ONCE // 2

    async def _write_rounds(self, only: list[bytes] | None, to_probe: Iterable[int]) -> None:
        for writes in self._gateway.mirror.rounds(only):
            await self._write(writes, to_probe)
            to_probe = ()

    async def _write(self, writes: list[Write], to_probe: Iterable[int] = ()) -> None:
        """One transaction for each partition."""
        by_partition = defaultdict[int, list[Write]](list, {partition: [] for partition in to_probe})
        for write in writes:
            by_partition[write[0].partition].append(write)
        writers = [(partition, self.writers[partition]) for partition in by_partition if partition in self.writers]
        await asyncio.gather(*(self._commit(partition, one, by_partition[partition]) for partition, one in writers))

    async def _commit(self, partition: int, writer: FencedWriter, writes: list[Write]) -> None:
        try:
            await writer.write(self.records_of(writes) or [(PROBE, b"")])  # the brokers never hear of an empty one
        except LostError as error:
            if self.writers.get(partition) is writer:
                self.on_lost(partition, str(error))

    def _partition_of(self, trace_id: bytes) -> int:
        return partition_of(trace_id, self._gateway.mirror.partitions)
