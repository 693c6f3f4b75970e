"""The dispatcher of `spanward worker`: what it receives goes to Kafka, and what it processes comes from there."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress

from confluent_kafka import KafkaError
from prometheus_client.core import Metric

from spanward_collector.admin.families import counter, gauge
from spanward_collector.cluster.kafka.clients import Brokers, Outgoing, Producer
from spanward_collector.cluster.kafka.feed import Feed
from spanward_collector.cluster.kafka.gateway import WorkerGateway
from spanward_collector.cluster.kafka.group import Directory, Membership
from spanward_collector.cluster.kafka.mirror import PayloadAddress
from spanward_collector.cluster.kafka.ownership import Ownership
from spanward_collector.cluster.kafka.page_cipher import PageCipher
from spanward_collector.cluster.kafka.page_writer import PageWriter
from spanward_collector.cluster.kafka.partitioning import Placed, partition_of, place
from spanward_collector.cluster.kafka.restoring import Restorer
from spanward_collector.cluster.member import Member
from spanward_collector.cluster.peers import ControlRequest, NotHereError, PeerRequest, Reply
from spanward_collector.errors import BusyError, UserError
from spanward_collector.net.listening import Addresses
from spanward_collector.receivers.ingress import TooLargeError
from spanward_collector.service.operations import OPERATIONS, Json
from spanward_processors.otlp.signals import AcceptResult, RawRequest, Signal
from spanward_processors.pipeline.control import CheckpointReply, CheckpointRequest

_CHECKPOINT_PATIENCE, _OPERATION_PATIENCE = 0.5, 10
_COMMIT_SHARE = 0.75
"""Of `cluster.timeout`."""
_ERROR_SECONDS = 5
_UNCONFIRMED = "this worker has done it, and Kafka has not confirmed it yet: look again in a while"


class Worker(Member):
    gateway: WorkerGateway

    def __init__(self, gateway: WorkerGateway, brokers: Brokers, url: str, *, consumes: bool) -> None:
        super().__init__(gateway)
        self._brokers, self._url, self._consumes = brokers, url, consumes
        self._producer, self._directory = Producer(brokers), Directory(brokers)
        self._membership, self._restorer = Membership(brokers, gateway.streams), Restorer(brokers, gateway)
        self._feed = Feed(brokers, gateway, self._producer, self._restorer)
        cipher = PageCipher(self.settings, brokers.settings)
        self._page_writer = PageWriter(gateway, cipher, self._membership)
        self._ownership = Ownership(brokers, gateway, cipher, self._membership, self._restorer, self._page_writer)
        self._refusal = -math.inf, ""
        gateway.last_error, gateway.confirm = self._last_error, self._confirm

    @asynccontextmanager
    async def running(self, bound: Addresses, tasks: asyncio.TaskGroup) -> AsyncIterator[None]:
        url = self._url = self._url or f"{'https' if self.gateway.policy.access.tls else 'http'}://{bound.http}"
        work = [self._producer.watch()]
        if self._consumes:
            work += [
                self._feed.run(),
                self._page_writer.run(),
                self._ownership.run(),
                self._membership.keep(url, self._ownership),
            ]
        loops = [tasks.create_task(one) for one in work]
        try:
            async with super().running(bound, tasks):
                yield
        finally:
            await self._membership.leave()
            for loop in loops:
                loop.cancel()

    async def close(self) -> None:
        await super().close()
        await self._membership.leave()
        await asyncio.gather(*(part.close() for part in (self._producer, self._feed, self._restorer, self._ownership)))
        self.gateway.mirror.page_store.close()

    def push_back(self, signal: Signal) -> str:
        return "the gateway is stopping" if self.gateway.is_stopping else ""

    async def accept(self, requests: Iterable[RawRequest]) -> AcceptResult:
        result = AcceptResult()
        for request in requests:
            await self._produce(request, result)
        return result

    async def owner_of(self, trace_id: bytes) -> str | None:
        if self.gateway.streams.get(Signal.TRACES, partition := self._partition_of(trace_id)):
            return None
        return await self._directory.url_of(partition)

    def owns(self, pool_id: bytes) -> bool:
        return self._partition_of(pool_id) in self._ownership.ready

    def share_of(self, trace_id: bytes) -> str:
        return str(self._partition_of(trace_id))

    async def others(self) -> tuple[set[str], list[str]]:
        urls, missing = set[str](), []
        for partition in set(range(self.gateway.mirror.partitions)) - self._ownership.ready:
            try:
                urls.add(await self._directory.url_of(partition))
            except NotHereError as error:
                missing.append(str(error))
        return urls - {self._url}, missing

    async def forward(self, url: str, asked: PeerRequest, kind: type[Reply]) -> Reply:
        try:
            return await super().forward(url, asked, kind)
        except (NotHereError, BusyError, asyncio.CancelledError):
            self._directory.forget(url)
            raise

    async def answer(self, question: CheckpointRequest, ended: Sequence[RawRequest]) -> tuple[CheckpointReply, bool]:
        """The spans go to Kafka first, and are then taken ahead of their turn. In their turn they are repeats.

        A run may go on only once Kafka has what was decided, since another worker may own it by now.
        """
        deadline, are_in_kafka = asyncio.get_running_loop().time() + _CHECKPOINT_PATIENCE, list[bool]()
        is_written, commit_by = False, time.monotonic() + _COMMIT_SHARE * self.settings.timeout

        async def take(spans: RawRequest, trace_id: bytes) -> bool:
            produced, result = None, AcceptResult()
            with suppress(BusyError, TimeoutError, TooLargeError):
                async with asyncio.timeout_at(deadline):
                    produced = await self._produce(spans, result)
            read = [await self.gateway.arrivals_in(RawRequest(Signal.TRACES, one.value)) for one, _ in produced or ()]
            await self.make_ready(trace_id)
            has_room = self.gateway.capacity.has_room_for_checkpoints
            for (placed, offset), arrivals in zip(produced, read, strict=True) if produced and has_room else ():
                with self.gateway.mirror.reading(PayloadAddress(Signal.TRACES, placed.partition, offset)):
                    self.gateway.take(arrivals, result, self.gateway.now(), admit=trace_id)
            are_in_kafka.append(produced is not None and not result.rejected)
            return are_in_kafka[-1] and has_room

        async def commit() -> bool:
            nonlocal is_written
            is_written = await self._page_writer.written(question.trace_id, commit_by - time.monotonic())
            return is_written

        await self.make_ready(question.trace_id)
        reply, _ = await self.gateway.checkpoint(question, ended, take, commit)
        if not is_written:
            self._must_own(question.trace_id)
            if not reply.abort:
                raise BusyError("Kafka has not confirmed the checkpoint in time")
        return reply, all(are_in_kafka)

    async def control(self, asked: ControlRequest) -> Json:
        await self.make_ready(trace_id := bytes.fromhex(asked.trace))
        reply = await OPERATIONS[asked.operation](self.gateway, trace=asked.trace, by=asked.by, reason=asked.reason)
        if not await self._page_writer.written(trace_id, _OPERATION_PATIENCE):
            self._must_own(trace_id)
            raise UserError(_UNCONFIRMED)
        return reply

    async def operate(self, name: str, arguments: Json) -> Json:
        if name != "erase":
            return await super().operate(name, arguments)
        # Only a run that is at hand is reported as erased.
        register = self.gateway.store.register
        await self.gateway.store.committer.synced()
        runs = set(map(bytes.fromhex, arguments["traces"])).union(*map(register.traces_of, arguments["subjects"]))
        await self._restorer.restore((self._partition_of(trace_id), trace_id) for trace_id in runs)
        report = await super().operate(name, arguments)
        if self._consumes and not await self._page_writer.written(None, _OPERATION_PATIENCE):
            raise UserError(_UNCONFIRMED)
        return report

    def collect(self) -> Iterator[Metric]:
        yield from super().collect()
        now = self.gateway.now()
        lost = self._restorer.lost + self._feed.lost
        lag = self.gateway.streams.lag(now)
        yield gauge("kafka_partitions", "Partitions that this worker answers for.", len(self._ownership.ready))
        yield gauge("kafka_lag_seconds", "How far behind its slowest partition is read.", lag)
        yield counter("kafka_records", "Records read, by what became of them.", self._feed.outcomes, "outcome")
        yield counter("kafka_records_lost", "Records that Kafka had deleted when they were needed.", lost)

    async def _produce(self, request: RawRequest, result: AcceptResult) -> list[tuple[Placed, int]]:
        settings, kept = self._brokers.settings, list[Placed]()
        largest, room = settings.max_record_size, self.gateway.policy.limits.request_size
        for placed in place(request, self.gateway.mirror.partitions, largest, room):
            if request.signal is Signal.TRACES and not placed.trace_id:
                result.rejected["a trace id must be 16 bytes and not all zero"] += placed.items
            elif len(placed.value) > largest:
                result.rejected[f"it is larger than {largest:,} bytes (kafka.max_record_size)"] += placed.items
            else:
                kept.append(placed)
        topic = settings.topics.of(request.signal)
        sent = await self._producer.send([Outgoing(topic, one.value, one.key, one.partition) for one in kept])
        if error := next((outcome for outcome in sent if isinstance(outcome, KafkaError)), None):
            self._brokers.note(error)
            self._refusal = time.monotonic(), f"Kafka has not taken it: {error.str()}"
            raise BusyError(self._refusal[1])
        return list(zip(kept, (offset for offset in sent if isinstance(offset, int)), strict=True))

    async def make_ready(self, trace_id: bytes) -> None:
        self._must_own(trace_id)
        await self._restorer.restore([(self._partition_of(trace_id), trace_id)])
        self._must_own(trace_id)

    async def _confirm(self, trace_id: bytes) -> bool:
        """False if the run has turned out to be another worker's."""
        await self._page_writer.written(trace_id, _CHECKPOINT_PATIENCE)
        return self._partition_of(trace_id) in self._page_writer.writers

    def _must_own(self, trace_id: bytes) -> None:
        if (partition := self._partition_of(trace_id)) not in self._ownership.ready:
            raise NotHereError(f"partition {partition} is moving to another worker")

    def _partition_of(self, trace_id: bytes) -> int:
        return partition_of(trace_id, self.gateway.mirror.partitions)

    def _last_error(self) -> str:
        if self._ownership.ready and not self._membership.is_in_touch:
            return "Kafka has not confirmed this worker's partitions lately"
        when, why = self._refusal
        return why if time.monotonic() - when < _ERROR_SECONDS else ""
