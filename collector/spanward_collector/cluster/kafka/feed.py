"""Reads the worker's partitions into its pipeline. A record that does not belong there is passed on or set aside."""

import asyncio
import logging
import math
import time
from collections import Counter

from confluent_kafka import KafkaError, Message, TopicPartition

from spanward_collector.cluster.kafka.clients import Brokers, Outgoing, PartitionReader, Producer, is_end
from spanward_collector.cluster.kafka.gateway import WorkerGateway
from spanward_collector.cluster.kafka.mirror import PayloadAddress
from spanward_collector.cluster.kafka.partitioning import partition_of, place
from spanward_collector.cluster.kafka.restoring import Restorer
from spanward_collector.cluster.kafka.streams import Stream
from spanward_collector.errors import BusyError, describe_safely
from spanward_collector.otlp.codec import Decoded, decode_aside, decode_json, decode_protobuf
from spanward_collector.otlp.errors import MalformedError
from spanward_collector.receivers.ingress import TooLargeError
from spanward_processors.otlp.signals import AcceptResult, Signal
from spanward_processors.otlp.splitting import NO_TRACE, by_trace

log = logging.getLogger(__name__)

_RECORDS_AT_ONCE, _GATHERING_SECONDS = 500, 0.1
_TURN_SECONDS, _PAUSE_SECONDS, _QUIET_SECONDS = 0.005, 0.1, 30


class Feed:
    def __init__(self, brokers: Brokers, gateway: WorkerGateway, producer: Producer, restorer: Restorer) -> None:
        self.outcomes = Counter[str]({"taken": 0, "passed_on": 0, "set_aside": 0})
        self.lost = 0
        """Records that Kafka deleted before they were read."""
        self._brokers, self._gateway, self._producer = brokers, gateway, producer
        self._restorer = restorer
        self._topics = brokers.settings.topics
        self._reader = PartitionReader(brokers, fetch_wait_max_ms=200)
        self._fetched: set[Stream] = set()
        self._outgoing: list[Outgoing] = []
        self._warned_at = -math.inf

    async def close(self) -> None:
        await self._reader.close()

    async def run(self) -> None:
        streams = self._gateway.streams
        while True:
            await self._choose_streams()
            reading = {(self._topics.of(one.signal), one.partition): one for one in self._fetched}
            asked_at, reached = self._gateway.now(), dict[Stream, int]()
            messages = await self._reader.call(self._reader.consumer.consume, _RECORDS_AT_ONCE, _GATHERING_SECONDS)
            turn_ends = time.monotonic() + _TURN_SECONDS
            for message in messages:
                stream, offset = reading.get((message.topic() or "", message.partition() or 0)), message.offset() or 0
                if (error := message.error()) and not is_end(message):
                    self._brokers.note(error)
                elif stream and stream.is_read:
                    self._note_gap(message, reached.get(stream, stream.next))
                    if error:
                        reached[stream], stream.is_behind, stream.clock = offset, False, asked_at
                    elif await self._take(stream, message):
                        reached[stream] = offset + 1
                if time.monotonic() > turn_ends:  # checkpoints are waiting
                    await asyncio.sleep(0)
                    turn_ends = time.monotonic() + _TURN_SECONDS
            await self._send_outgoing()
            reached = {stream: offset for stream, offset in reached.items() if stream.is_read}
            streams.advance(reached, asked_at, is_all=len(messages) < _RECORDS_AT_ONCE)
            await self._gateway.store.committer.caught_up()

    def _note_gap(self, message: Message, expected: int) -> None:
        """A gap of one may be the end of a producer's transaction."""
        if expected and (missing := (message.offset() or 0) - expected) > 1:
            self.lost += missing
            log.error("%s has deleted %d records before they were read: raise its retention", message.topic(), missing)

    async def _choose_streams(self) -> None:
        """A signal that is pushed back is not fetched, and the others go on."""
        streams, consumer = self._gateway.streams, self._reader.consumer
        pushed_back = set(filter(self._gateway.push_back, Signal))
        for stream in streams:
            if stream.signal in pushed_back:
                streams.pause(stream)
            else:
                stream.is_paused = False
        before, self._fetched = self._fetched, {one for one in streams if one.is_read and not one.is_paused}
        if stopped := before - self._fetched:
            await self._reader.call(consumer.incremental_unassign, self._places(stopped))
        if started := self._fetched - before:
            await self._reader.call(consumer.incremental_assign, self._places(started))

    async def _take(self, stream: Stream, message: Message) -> bool:
        """False if the partition was given up first."""
        at = self._gateway.streams.time_of(stream, message.timestamp()[1] / 1000, self._gateway.now())
        while stream.is_read:
            try:
                why = await self._try(stream, message, at)
            except BusyError:
                await asyncio.sleep(_PAUSE_SECONDS)
                continue
            except (MalformedError, TooLargeError) as error:
                why = str(error)
            except Exception as error:
                log.error("a record could not be taken: %s", describe_safely(error))
                why = f"the worker failed on it: {type(error).__name__}"
            if why:
                self._set_aside(message, why)
            return True
        return False

    async def _try(self, stream: Stream, message: Message, at: float) -> str:
        """Returns what was wrong with some of its items, if anything was."""
        signal, data, gateway = stream.signal, message.value() or b"", self._gateway
        is_json = data.removeprefix(b"\xef\xbb\xbf").lstrip(b" \t\r").startswith(b"{")
        decoded = await decode_aside(decode_json if is_json else decode_protobuf, signal, data, gateway.policy)
        if data and not (decoded.slices or decoded.rejected):
            raise MalformedError(f"it holds no OTLP {signal}")
        traces = by_trace(decoded.slices[0]).keys() - {NO_TRACE} if decoded.slices else set()
        is_misplaced = any(partition_of(one, gateway.mirror.partitions) != stream.partition for one in traces)
        if is_json or is_misplaced or decoded.rejected or decoded.replaced or len(decoded.slices) != 1:
            self._pass_on(decoded)
            return "; ".join(decoded.rejected)
        arrivals = await gateway.arrivals_in(decoded.slices[0])
        for trace_id in filter(gateway.pipeline.deadlines.__contains__, traces):
            await gateway.fetch(trace_id)
        await self._restorer.restore((stream.partition, trace_id) for trace_id in traces)
        if not stream.is_read:
            raise BusyError
        with gateway.mirror.reading(PayloadAddress(signal, stream.partition, message.offset() or 0)):
            gateway.take(arrivals, result := AcceptResult(), min(at, gateway.now()))
        if result.deferred:
            raise BusyError
        self.outcomes["taken"] += 1
        return "; ".join(result.rejected)

    def _pass_on(self, decoded: Decoded) -> None:
        """Writes a record to Kafka again, as valid protobuf with each trace in its own partition."""
        signal, gateway = decoded.signal, self._gateway
        largest, room = self._brokers.settings.max_record_size, gateway.policy.limits.request_size
        placed = [one for part in decoded.slices for one in place(part, gateway.mirror.partitions, largest, room)]
        self._outgoing += [Outgoing(self._topics.of(signal), one.value, one.key, one.partition) for one in placed]
        self.outcomes["passed_on"] += 1

    def _set_aside(self, message: Message, why: str) -> None:
        source = f"{message.topic()}/{message.partition()}/{message.offset()}"
        self._outgoing.append(
            Outgoing(self._topics.set_aside, message.value(), message.key(), headers={"source": source, "why": why})
        )
        self.outcomes["set_aside"] += 1
        if time.monotonic() - self._warned_at > _QUIET_SECONDS:
            self._warned_at = time.monotonic()
            log.warning("the record %s cannot be read whole, and is set aside in %s", source, self._topics.set_aside)

    async def _send_outgoing(self) -> None:
        while self._outgoing:
            sending, self._outgoing = self._outgoing, []
            for record, outcome in zip(sending, await self._producer.send(sending), strict=True):
                if isinstance(outcome, int):
                    continue
                self._brokers.note(outcome)
                if outcome.code() != KafkaError.MSG_SIZE_TOO_LARGE:
                    self._outgoing.append(record)
                elif record.topic != self._topics.set_aside:
                    why = {"source": record.topic, "why": "it is too large to be passed on"}
                    self._outgoing.append(Outgoing(self._topics.set_aside, record.value, record.key, headers={**why}))
                    self.outcomes["set_aside"] += 1
                else:
                    log.error("a record is too large for %s, and stays where it is: %s", record.topic, record.headers)
            await asyncio.sleep(_PAUSE_SECONDS if self._outgoing else 0)

    def _places(self, streams: set[Stream]) -> list[TopicPartition]:
        return [TopicPartition(self._topics.of(one.signal), one.partition, one.next) for one in streams]
