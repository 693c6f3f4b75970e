"""Takes partitions over, and gives them up."""

import asyncio
import logging
import time
from contextlib import suppress

from confluent_kafka import OFFSET_BEGINNING, KafkaException, Message, TopicPartition

from spanward_collector.cluster.kafka.clients import Brokers, PartitionReader, is_end
from spanward_collector.cluster.kafka.fencing import FencedWriter, LostError
from spanward_collector.cluster.kafka.gateway import WorkerGateway
from spanward_collector.cluster.kafka.group import Marks, Membership
from spanward_collector.cluster.kafka.mirror import Holder
from spanward_collector.cluster.kafka.page_cipher import PageCipher
from spanward_collector.cluster.kafka.page_loader import PageLoader
from spanward_collector.cluster.kafka.page_writer import PageWriter
from spanward_collector.cluster.kafka.pages import PROBE, Key
from spanward_collector.cluster.kafka.restoring import Restorer
from spanward_collector.cluster.kafka.streams import Mark, Stream, marks_of
from spanward_collector.errors import BusyError, UserError

log = logging.getLogger(__name__)

_PAGES_AT_ONCE = _RUNS_AT_ONCE = 200
_DELIVERY_SECONDS, _WRITING_SECONDS, _PAUSE_SECONDS = 1, 3, 0.05


class Ownership:
    def __init__(
        self,
        brokers: Brokers,
        gateway: WorkerGateway,
        cipher: PageCipher,
        membership: Membership,
        restorer: Restorer,
        page_writer: PageWriter,
    ) -> None:
        self.ready: set[int] = set()
        """The partitions that it answers for."""
        self._brokers, self._gateway, self._cipher = brokers, gateway, cipher
        self._membership, self._restorer, self._page_writer = membership, restorer, page_writer
        page_writer.on_lost = self._note_lost
        self._reader, self._reading_state = PartitionReader(brokers, fetch_wait_max_ms=10), asyncio.Lock()
        self._assigned: set[int] = set()
        self._starting: dict[int, asyncio.Task[None]] = {}
        self._lost: set[int] = set()
        self._has_changed, self._changing = asyncio.Event(), asyncio.Lock()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while await self._has_changed.wait():
                self._has_changed.clear()
                async with self._changing:
                    if lost := set(self._lost):
                        await self._drop(lost, gracefully=False)
                    for partition in sorted(self._assigned - self._starting.keys()):
                        if partition in lost:
                            self._gateway.streams.add(partition)
                        self._starting[partition] = tasks.create_task(self._start(partition, again=partition in lost))

    async def take_over(self, partitions: set[int]) -> None:
        for partition in partitions:
            self._gateway.streams.add(partition)
        self._assigned |= partitions
        self._has_changed.set()

    async def give_up(self, partitions: set[int], *, gracefully: bool) -> Marks:
        self._assigned -= partitions
        async with self._changing:
            return await self._drop(partitions, gracefully=gracefully)

    def _note_lost(self, partition: int, why: str) -> None:
        """At once, nothing more is answered, read or committed for it."""
        log.warning(
            "partition %d cannot be written, and is read afresh if it is still this worker's: %s", partition, why
        )
        self._stop_reading({partition})
        self._stop_writing({partition})
        for stream in self._gateway.streams.of({partition}):
            stream.mark = None
        self._lost.add(partition)
        self._has_changed.set()

    def _stop_reading(self, partitions: set[int]) -> None:
        self.ready -= partitions
        for stream in self._gateway.streams.of(partitions):
            stream.is_read = False

    def _stop_writing(self, partitions: set[int]) -> None:
        for partition in partitions & self._page_writer.writers.keys():
            self._page_writer.writers.pop(partition).close()

    async def _drop(self, partitions: set[int], *, gracefully: bool) -> Marks:
        """A graceful handover delivers and writes first, so that the next owner has little to read or send again."""
        gateway, streams = self._gateway, self._gateway.streams.of(partitions)
        self._stop_reading(partitions)
        for partition in partitions & self._starting.keys():
            self._starting.pop(partition).cancel()
        async with gateway.exports_paused():
            if gracefully and streams:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_DELIVERY_SECONDS):
                        while gateway.mirror.is_delivering(partitions):  # noqa: ASYNC110
                            await asyncio.sleep(_PAUSE_SECONDS)
                await self._page_writer.written(None, _WRITING_SECONDS)
            self._stop_writing(partitions)
            self._lost -= partitions
            gateway.streams.remove(partitions)
            for trace_id, is_unfinished in gateway.mirror.disown(partitions).items():
                gateway.hand_over(trace_id, is_unfinished=is_unfinished)
            gateway.pipeline.pools.forget_all()
        if partitions:
            log.info("%s partitions %s", "handed back" if gracefully else "lost", sorted(partitions))
        return marks_of(streams) if gracefully else {}

    async def close(self) -> None:
        self._stop_writing(set(self._page_writer.writers))
        await self._reader.close()

    async def _start(self, partition: int, *, again: bool) -> None:
        gateway, began = self._gateway, time.monotonic()
        if partition >= gateway.mirror.partitions:
            raise UserError("the topic of spans has gained partitions, which moves traces: see docs/operate/scaling.md")
        streams = gateway.streams.of({partition})
        async with self._reading_state:
            await self._read_marks(streams)
        if again:  # a worker that has been thrown out of the group would fence the partition's new owner
            await self._membership.confirmed()
        while True:
            with suppress(LostError):
                self._page_writer.writers[partition], superseded = await self._fence_and_load(partition)
                break
            await self._membership.confirmed()
        unfinished = gateway.mirror.own(partition, superseded)
        gateway.pipeline.pools.forget_all()
        self.ready.add(partition)
        for stream in streams:
            stream.is_read = True
        await self._restore([(partition, trace_id) for trace_id in unfinished])
        seconds = time.monotonic() - began
        log.info("took over partition %d, with %d unfinished runs, in %.1f s", partition, len(unfinished), seconds)

    async def _restore(self, runs: list[Holder]) -> None:
        at_once = _RUNS_AT_ONCE
        while runs:
            done = 0
            with suppress(BusyError):
                if not self._gateway.capacity.shortage:
                    done = await self._restorer.restore_first(runs[:at_once])
            if done:
                runs, at_once = runs[done:], min(2 * done, _RUNS_AT_ONCE)
                await self._gateway.store.committer.caught_up()
            else:
                await asyncio.sleep(_PAUSE_SECONDS)

    async def _read_marks(self, streams: list[Stream]) -> None:
        places = [TopicPartition(self._brokers.settings.topics.of(one.signal), one.partition) for one in streams]
        while True:
            try:
                found = await self._reader.call(self._reader.consumer.committed, places, 5)
                if not (errors := [one.error for one in found if one.error]):
                    break
                self._brokers.note(errors[0])
            except KafkaException as failure:
                self._brokers.note(failure.args[0])
            await asyncio.sleep(_PAUSE_SECONDS)
        marks = {one.topic: Mark.committed_as(one.offset, one.metadata) for one in found}
        for stream, place in zip(streams, places, strict=True):
            stream.mark = marks[place.topic]
            stream.next = stream.mark.resume
        self._gateway.streams.publish()

    async def _fence_and_load(self, partition: int) -> tuple[FencedWriter, set[Key]]:
        """Also returns the pages that are superseded and have no tombstone yet."""
        writer = await FencedWriter.fencing_others(self._brokers, partition)
        try:
            self._gateway.mirror.page_store.clear(partition)
            async with self._reading_state:
                await self._read_pages(partition, loader := PageLoader(self._gateway, self._cipher, partition))
            loader.check_whole()
            for writes in loader.outdated():
                await writer.write([(PROBE, b""), *self._page_writer.records_of(writes)])
        except BaseException:
            writer.close()
            raise
        return writer, loader.superseded

    async def _read_pages(self, partition: int, loader: PageLoader) -> None:
        consumer = self._reader.consumer

        def more() -> list[Message]:
            return [] if (first := consumer.poll(0.2)) is None else [first, *consumer.consume(_PAGES_AT_ONCE, 0)]

        try:
            topic = self._brokers.settings.topics.state
            await self._reader.call(consumer.assign, [TopicPartition(topic, partition, OFFSET_BEGINNING)])
            while True:
                for message in await self._reader.call(more):
                    if is_end(message):
                        return
                    if error := message.error():
                        self._brokers.note(error)
                    else:
                        loader.load(message.key() or b"", message.value(), f"{topic}/{partition}/{message.offset()}")
        finally:
            await self._reader.call(consumer.unassign)
