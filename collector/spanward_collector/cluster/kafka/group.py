"""The consumer group, which says which worker owns which partition, and where to reach it."""

import asyncio
import math
import threading
import time
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

from spanward_collector.cluster.kafka.clients import Brokers, Result
from spanward_collector.cluster.kafka.streams import Mark, Progress, Streams
from spanward_collector.cluster.peers import NotHereError
from spanward_collector.config.cluster import peer_url
from spanward_collector.errors import UserError
from spanward_processors.otlp.signals import Signal

_CLIENT_ID = "spanward@"
_COMMIT_SECONDS, _POLL_SECONDS = 0.5, 0.1
_DIRECTORY_SECONDS, _DIRECTORY_PAUSE_SECONDS = 5, 0.1
_TRANSIENT = (KafkaError.REBALANCE_IN_PROGRESS, KafkaError.ILLEGAL_GENERATION)
_FATAL = (KafkaError.INVALID_SESSION_TIMEOUT, KafkaError.GROUP_AUTHORIZATION_FAILED)

Marks = dict[tuple[Signal, int], Mark]


class PartitionOwner(Protocol):
    async def take_over(self, partitions: set[int]) -> None: ...

    async def give_up(self, partitions: set[int], *, gracefully: bool) -> Marks: ...


class Membership:
    """Its consumer reads nothing, so a worker that is held up by a backend is not thrown out of the group."""

    def __init__(self, brokers: Brokers, streams: Streams) -> None:
        self.committed = Progress({})
        self._brokers, self._streams = brokers, streams
        self._confirmed_at = -math.inf
        self._leaving = threading.Event()
        self._running: asyncio.Future[None] | None = None

    @property
    def is_in_touch(self) -> bool:
        """For the readiness check."""
        return time.monotonic() - self._confirmed_at < self._brokers.settings.session_timeout

    async def confirmed(self) -> None:
        """Returns when the group has said again that this worker is a member. Only a member may commit."""
        asked_at = time.monotonic()
        while self._confirmed_at < asked_at:  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)

    async def keep(self, url: str, owner: PartitionOwner) -> None:
        self._running = asyncio.ensure_future(asyncio.to_thread(self._run, asyncio.get_running_loop(), url, owner))
        await asyncio.shield(self._running)

    async def leave(self) -> None:
        """Returns when the partitions have been handed back."""
        self._leaving.set()
        if self._running:
            await asyncio.wait([self._running])

    def _run(self, loop: asyncio.AbstractEventLoop, url: str, owner: PartitionOwner) -> None:
        def on_loop(work: Coroutine[Any, Any, Result]) -> Result:
            return asyncio.run_coroutine_threadsafe(work, loop).result()

        def assigned(_: Consumer, given: list[TopicPartition]) -> None:
            consumer.incremental_assign(given)
            consumer.pause(given)
            on_loop(owner.take_over({one.partition for one in given}))

        def taken(_: Consumer, gone: list[TopicPartition], *, gracefully: bool) -> None:
            self._commit(consumer, on_loop(owner.give_up({one.partition for one in gone}, gracefully=gracefully)))

        settings = self._brokers.settings
        consumer = Consumer(
            self._brokers.config(
                client_id=_CLIENT_ID + url,
                group_id=settings.group,
                partition_assignment_strategy="cooperative-sticky",
                session_timeout_ms=round(settings.session_timeout * 1000),
                heartbeat_interval_ms=500,
                enable_auto_commit=False,
            )
        )
        try:
            revoked, lost = partial(taken, gracefully=True), partial(taken, gracefully=False)
            consumer.subscribe([settings.topics.traces], assigned, revoked, lost)
            while not self._leaving.is_set():
                self._step(consumer)
        finally:
            consumer.close()

    def _step(self, consumer: Consumer) -> None:
        if (event := consumer.poll(_POLL_SECONDS)) is not None and (error := event.error()):
            if error.code() in _FATAL:
                raise UserError(f"cannot join kafka.group: {error.str()}")
            self._brokers.note(error)
        began, progress = time.monotonic(), self._streams.progress
        if began - self._confirmed_at >= _COMMIT_SECONDS and self._commit(consumer, progress.marks):
            self._confirmed_at, self.committed = began, progress

    def _commit(self, consumer: Consumer, marks: Marks) -> bool:
        topics = self._brokers.settings.topics
        offsets = [
            TopicPartition(topics.of(signal), partition, mark.oldest, mark.metadata)
            for (signal, partition), mark in marks.items()
        ]
        try:
            return bool(offsets) and not any(one.error for one in consumer.commit(offsets=offsets, asynchronous=False))
        except KafkaException as refusal:
            if refusal.args[0].code() not in _TRANSIENT:
                self._brokers.note(refusal.args[0])
            return False


class Directory:
    """Each member's client id has the URL at which it answers for its partitions."""

    def __init__(self, brokers: Brokers) -> None:
        self._group = brokers.settings.group
        self._admin = AdminClient(brokers.config())
        self._urls: dict[int, str] = {}
        self._asked_at = -math.inf
        self._lookup: asyncio.Task[None] | None = None

    async def url_of(self, partition: int) -> str:
        age = time.monotonic() - self._asked_at
        is_due = age > (_DIRECTORY_SECONDS if partition in self._urls else _DIRECTORY_PAUSE_SECONDS)
        if is_due and (not self._lookup or self._lookup.done()):
            self._lookup = asyncio.create_task(self._look_up())
        if self._lookup and partition not in self._urls:
            await asyncio.shield(self._lookup)
        if partition not in self._urls:
            raise NotHereError(f"no worker has partition {partition} just now")
        return self._urls[partition]

    def forget(self, url: str) -> None:
        self._urls = {partition: one for partition, one in self._urls.items() if one != url}

    async def _look_up(self) -> None:
        self._admin.poll(0)
        (asking,) = self._admin.describe_consumer_groups([self._group], request_timeout=2).values()
        with suppress(KafkaException):
            # While the group rebalances its members show no partitions, though most keep theirs.
            for member in (await asyncio.wrap_future(asking)).members:
                with suppress(ValueError):
                    url = peer_url(member.client_id.removeprefix(_CLIENT_ID))
                    self._urls |= {one.partition: url for one in member.assignment.topic_partitions}
        self._asked_at = time.monotonic()
