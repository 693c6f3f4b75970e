"""Writes the pages to the compacted topic, and moves the marks on behind them."""

import asyncio
import time
from contextlib import suppress

from confluent_kafka import KafkaError

from spanward_collector.cluster.kafka.clients import Brokers, Outgoing, Producer
from spanward_collector.cluster.kafka.gateway import WorkerGateway
from spanward_collector.cluster.kafka.group import Membership
from spanward_collector.cluster.kafka.mirror import Write

_ROUND_SECONDS, _RETRY_SECONDS = 1, 0.1
_EXPIRED_AT_ONCE = 300


class PageWriter:
    def __init__(self, brokers: Brokers, gateway: WorkerGateway, producer: Producer, membership: Membership) -> None:
        self._brokers, self._gateway, self._page_store = brokers, gateway, gateway.mirror.page_store
        self._producer, self._membership = producer, membership
        self._waiting: list[tuple[bytes | None, asyncio.Event]] = []
        self._is_wanted = asyncio.Event()

    async def written(self, trace_id: bytes | None, seconds: float) -> bool:
        """Waits until the run's pages, or with None every run's, are in Kafka. Returns False on a timeout."""
        self._waiting.append((trace_id, done := asyncio.Event()))
        self._is_wanted.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(done.wait(), seconds)
        return done.is_set()

    async def run(self) -> None:
        due = 0.0
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._is_wanted.wait(), max(due - time.monotonic(), 0.001))
            self._is_wanted.clear()
            waiting, self._waiting = self._waiting, []
            if time.monotonic() >= due or any(trace_id is None for trace_id, _ in waiting):
                is_behind = await self._write_all()
                due = time.monotonic() + (0 if is_behind else _ROUND_SECONDS)
            else:
                for writes in self._gateway.mirror.rounds(trace_id for trace_id, _ in waiting if trace_id):
                    await self._write(writes)
            for _, done in waiting:
                done.set()

    async def _write_all(self) -> bool:
        """Returns whether more runs are due to expire."""
        gateway, committed, expired = self._gateway, self._membership.committed, []
        if committed.epoch == gateway.streams.epoch:
            expired = gateway.mirror.expire(committed.horizon, gateway.policy.sampling.remember, _EXPIRED_AT_ONCE)
            for key, _ in expired:
                gateway.pipeline.runs.forget(key.owner)
            await self._write(expired)
        move_marks = gateway.streams.snapshot()
        for writes in gateway.mirror.rounds():
            await self._write(writes)
        move_marks(lambda stream: self._page_store.first_offset(stream.partition, stream.signal))
        return len(expired) > _EXPIRED_AT_ONCE // 2

    async def _write(self, writes: list[Write]) -> None:
        """Retries until the broker has the pages, or their partitions have been given up."""
        streams, topic = self._gateway.streams, self._brokers.settings.topics.state
        held = set(streams)
        while True:
            partitions = {stream.partition for stream in held.intersection(streams)}
            writes = [(key, body) for key, body in writes if key.partition in partitions]
            if writes and self._membership.is_confirmed:
                sent = await self._producer.send([Outgoing(topic, body, bytes(key), key[0]) for key, body in writes])
                writes = [write for write, outcome in zip(writes, sent, strict=True) if not isinstance(outcome, int)]
                if error := next((outcome for outcome in sent if isinstance(outcome, KafkaError)), None):
                    self._brokers.note(error)
            if not writes:
                return
            await asyncio.sleep(_RETRY_SECONDS)
