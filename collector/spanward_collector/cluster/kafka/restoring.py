"""Puts runs together again in the local spool, from their pages and the payloads that those point to."""

import logging
import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from confluent_kafka import KafkaException, TopicPartition

from spanward_collector.cluster.kafka.clients import Brokers, PartitionReader, is_end
from spanward_collector.cluster.kafka.gateway import WorkerGateway
from spanward_collector.cluster.kafka.mirror import Holder, PayloadAddress
from spanward_collector.cluster.kafka.pages import Entry, PayloadPointer
from spanward_collector.cluster.kafka.rebuilding import rebuild
from spanward_collector.errors import BusyError
from spanward_processors.otlp.signals import Signal

log = logging.getLogger(__name__)

_BYTES_AT_ONCE = 32 << 20
_PATIENCE_SECONDS = 10
_UNREADABLE = "the run cannot be read from Kafka just now"
_WORTH_A_SEEK = 500
"""Fewer records than this between two that are wanted are quicker to read past."""


class _TooMuchError(Exception):
    pass


class Restorer:
    def __init__(self, brokers: Brokers, gateway: WorkerGateway) -> None:
        self.lost = 0
        """Payloads that Kafka had deleted when they were needed."""
        self._topics, self._gateway, self._mirror = brokers.settings.topics, gateway, gateway.mirror
        self._reader = PartitionReader(brokers, fetch_wait_max_ms=10, queued_max_messages_kbytes=2000)

    async def restore(self, holders: Iterable[Holder]) -> None:
        """Restores the runs that need it. Use them before anything else is awaited, or they may be evicted again."""
        holders = list(holders)
        while absent := [holder for holder in holders if self._mirror.needs_restoring(holder)]:
            if await self.restore_first(absent) < len(absent):
                await self._gateway.store.committer.caught_up()

    async def restore_first(self, holders: Sequence[Holder]) -> int:
        """Restores as many runs from the start as fit in `_BYTES_AT_ONCE`, at least one. Returns how many."""
        while True:
            wanted = {
                holder: self._mirror.entries_of(holder) for holder in holders if self._mirror.needs_restoring(holder)
            }
            try:
                payloads = await self._fetch(wanted, _BYTES_AT_ONCE if len(wanted) > 1 else math.inf)
            except _TooMuchError:  # pages do not say how large a payload is, so only reading tells
                holders = holders[: len(holders) // 2]
                continue
            for holder, entries in wanted.items():
                if self._mirror.needs_restoring(holder) and self._mirror.entries_of(holder) == entries:
                    rebuild(self._gateway, holder, entries, payloads)
            return len(holders)

    async def close(self) -> None:
        await self._reader.close()

    async def _fetch(self, wanted: dict[Holder, list[Entry | None]], room: float) -> dict[PayloadAddress, bytes]:
        offsets = defaultdict[tuple[Signal, int], set[int]](set)
        for (partition, _), entries in wanted.items():
            for entry in entries:
                if isinstance(entry, PayloadPointer):
                    offsets[entry.signal, partition].add(entry.offset)
        payloads: dict[PayloadAddress, bytes] = {}
        missing = Counter[str]()
        for (signal, partition), own in offsets.items():
            topic = self._topics.of(signal)
            found = await self._reader.call(self._read, topic, partition, sorted(own, reverse=True), room)
            payloads |= {PayloadAddress(signal, partition, offset): value for offset, value in found.items()}
            missing[topic] += len(own) - len(found)
            room -= sum(map(len, found.values()))
        for topic, count in (+missing).items():
            self.lost += count
            log.error("%s has deleted %d records that a run needs: raise its retention", topic, count)
        return payloads

    def _read(self, topic: str, partition: int, offsets: list[int], room: float) -> dict[int, bytes]:
        """Takes the offsets off the end of the list."""
        consumer, found, last_received_at = self._reader.consumer, {}, time.monotonic()
        try:
            consumer.assign([TopicPartition(topic, partition, offsets[-1])])
            while offsets:
                message = consumer.poll(0.2)
                if message is not None and is_end(message):
                    break
                if message is None or message.error():
                    if time.monotonic() - last_received_at > _PATIENCE_SECONDS:
                        raise BusyError(_UNREADABLE)
                    continue
                offset, last_received_at = message.offset() or 0, time.monotonic()
                while offsets and offsets[-1] <= offset:
                    if offsets.pop() == offset:
                        found[offset] = message.value() or b""
                        room -= len(found[offset])
                if room < 0:
                    raise _TooMuchError
                if offsets and offsets[-1] - offset > _WORTH_A_SEEK:
                    consumer.seek(TopicPartition(topic, partition, offsets[-1]))
        except KafkaException as failure:  # or the record that woke the run would be set aside for it
            raise BusyError(f"{_UNREADABLE}: {failure.args[0].str()}") from None
        finally:
            consumer.unassign()
        return found
