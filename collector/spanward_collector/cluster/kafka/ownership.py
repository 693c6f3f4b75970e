"""Takes partitions over, and gives them up."""

import asyncio
import logging
import time
from contextlib import suppress

import msgspec
from confluent_kafka import OFFSET_BEGINNING, KafkaException, Message, TopicPartition

from spanward_collector.cluster.kafka.clients import Brokers, PartitionReader, is_end
from spanward_collector.cluster.kafka.feed import Feed
from spanward_collector.cluster.kafka.gateway import WorkerGateway
from spanward_collector.cluster.kafka.group import Marks
from spanward_collector.cluster.kafka.mirror import Holder
from spanward_collector.cluster.kafka.page_writer import PageWriter
from spanward_collector.cluster.kafka.pages import Key
from spanward_collector.cluster.kafka.restoring import Restorer
from spanward_collector.cluster.kafka.streams import Mark, Stream, marks_of
from spanward_collector.errors import BusyError, UserError
from spanward_processors.otlp.signals import Signal
from spanward_processors.run.records import Untraced

log = logging.getLogger(__name__)

_PAGES_AT_ONCE = _RUNS_AT_ONCE = 200
_DELIVERY_SECONDS, _WRITING_SECONDS, _PAUSE_SECONDS = 1, 3, 0.05


class Ownership:
    def __init__(
        self, brokers: Brokers, gateway: WorkerGateway, feed: Feed, restorer: Restorer, page_writer: PageWriter
    ) -> None:
        self.ready: set[int] = set()
        """The partitions that it answers for."""
        self._brokers, self._gateway, self._page_store = brokers, gateway, gateway.mirror.page_store
        self._feed, self._restorer, self._page_writer = feed, restorer, page_writer
        self._reader, self._reading_state = PartitionReader(brokers, fetch_wait_max_ms=10), asyncio.Lock()
        self._assigned = asyncio.Queue[int]()
        self._starting: dict[int, asyncio.Task[None] | None] = {}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                if (partition := await self._assigned.get()) in self._starting and not self._starting[partition]:
                    self._starting[partition] = tasks.create_task(self._start(partition))

    async def take_over(self, partitions: set[int]) -> None:
        for partition in sorted(partitions):
            self._gateway.streams.add(partition)
            self._starting[partition] = None
            self._assigned.put_nowait(partition)

    async def give_up(self, partitions: set[int], *, gracefully: bool) -> Marks:
        """A graceful handover delivers and writes first, so that the next owner has little to read or send again."""
        gateway, streams = self._gateway, self._gateway.streams.of(partitions)
        self.ready -= partitions
        for partition in partitions:
            if starting := self._starting.pop(partition, None):
                starting.cancel()
        await self._feed.stop(streams)
        async with gateway.exports_paused():
            if gracefully and streams:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_DELIVERY_SECONDS):
                        while gateway.mirror.is_delivering(partitions):  # noqa: ASYNC110
                            await asyncio.sleep(_PAUSE_SECONDS)
                await self._page_writer.written(None, _WRITING_SECONDS)
            gateway.streams.remove(partitions)
            for trace_id, is_unfinished in gateway.mirror.disown(partitions).items():
                gateway.hand_over(trace_id, is_unfinished=is_unfinished)
            gateway.pipeline.pools.forget_all()
        if partitions:
            log.info("%s partitions %s", "handed back" if gracefully else "lost", sorted(partitions))
        return marks_of(streams) if gracefully else {}

    async def close(self) -> None:
        await self._reader.close()

    async def _start(self, partition: int) -> None:
        gateway, began = self._gateway, time.monotonic()
        if partition >= gateway.mirror.partitions:
            raise UserError("the topic of spans has gained partitions, which moves traces: see docs/operate/scaling.md")
        streams = gateway.streams.of({partition})
        async with self._reading_state:
            await self._read_marks(streams)
            superseded = await self._read_pages(partition)
        unfinished = gateway.mirror.own(partition, superseded)
        gateway.pipeline.pools.forget_all()
        self.ready.add(partition)
        await self._feed.start(streams)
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

    async def _read_pages(self, partition: int) -> set[Key]:
        """Loads the partition into the page store. Returns the pages that are superseded and have no tombstone yet."""
        consumer, superseded = self._reader.consumer, set[Key]()

        def more() -> list[Message]:
            return [] if (first := consumer.poll(0.2)) is None else [first, *consumer.consume(_PAGES_AT_ONCE, 0)]

        try:
            topic = self._brokers.settings.topics.state
            await self._reader.call(consumer.assign, [TopicPartition(topic, partition, OFFSET_BEGINNING)])
            while True:
                for message in await self._reader.call(more):
                    if is_end(message):
                        return superseded
                    if error := message.error():
                        self._brokers.note(error)
                    else:
                        self._store_page(partition, message, superseded)
        finally:
            await self._reader.call(consumer.unassign)

    def _store_page(self, partition: int, message: Message, superseded: set[Key]) -> None:
        try:
            page = self._page_store.load(key := Key.parse(partition, message.key() or b""), message.value(), superseded)
        except (ValueError, msgspec.DecodeError):
            log.error("%s/%d/%s is no page, and is passed over", message.topic(), partition, message.offset())
            return
        if page and page.subjects:  # so that `spanward erase --subject` finds the run here
            about = Untraced(self._gateway.now(), Signal.TRACES, subjects=tuple(page.subjects))
            self._gateway.store.register.note_subjects(key.owner, about)
