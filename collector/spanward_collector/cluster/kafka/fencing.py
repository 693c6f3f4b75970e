"""The right to write one partition of the state topic, which the brokers give to one worker at a time.

Each partition has a transactional id. Whoever takes the id ends the open transaction of whoever had it before, and the
brokers refuse all that the earlier one writes afterwards, however long it was frozen.
"""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import confluent_kafka as kafka
from confluent_kafka import KafkaError, KafkaException

from spanward_collector.cluster.kafka.clients import LARGEST_PAGE, Brokers
from spanward_collector.errors import UserError

_TRANSACTION_SECONDS, _ATTEMPT_SECONDS, _PAUSE_SECONDS = 15, 5, 0.5
_FORBIDDEN = (
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.INVALID_TRANSACTION_TIMEOUT,
    KafkaError._UNSUPPORTED_FEATURE,
)

StateRecord = tuple[bytes, bytes | None]
"""A key, and a value or a tombstone."""


class LostError(Exception):
    """The write may or may not have been made, and no later one will be."""


class FencedWriter:
    def __init__(self, brokers: Brokers, partition: int) -> None:
        self._brokers, self._topic, self._partition = brokers, brokers.settings.topics.state, partition
        self._thread = ThreadPoolExecutor(1, "kafka-state")
        self._closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._producer = kafka.Producer(
            brokers.config(
                transactional_id=f"{self._topic}-{partition}",
                transaction_timeout_ms=_TRANSACTION_SECONDS * 1000,
                message_max_bytes=2 * LARGEST_PAGE,
                queue_buffering_max_messages=0,
                retry_backoff_ms=10,
            )
        )

    @classmethod
    async def fencing_others(cls, brokers: Brokers, partition: int) -> "FencedWriter":
        """When it returns, the partition holds all that its earlier owners will ever have written."""
        while True:
            writer = cls(brokers, partition)
            try:
                await writer._call(writer._fence)
            except BaseException as error:
                writer.close()
                if not isinstance(error, LostError):
                    raise
                await asyncio.sleep(_PAUSE_SECONDS)
            else:
                return writer

    async def write(self, records: Sequence[StateRecord]) -> None:
        """All of them or none. An error is never tried again: the state is to be read afresh, by whoever owns it."""
        await self._call(self._commit, records)

    def close(self) -> None:
        if not self._closed.done():
            self._closed.set_result(None)
            self._producer.purge(blocking=False)
            self._thread.submit(delattr, self, "_producer")  # which waits for the client's threads
            self._thread.shutdown(wait=False)

    def _fence(self) -> None:
        self._producer.init_transactions(_ATTEMPT_SECONDS)

    def _commit(self, records: Sequence[StateRecord]) -> None:
        self._producer.begin_transaction()
        for key, value in records:
            self._producer.produce(self._topic, value, key, self._partition)
        self._producer.commit_transaction()

    async def _call(self, work: Callable[..., None], *arguments: object) -> None:
        if not self._closed.done():
            working = asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)
            working.add_done_callback(lambda done: done.cancelled() or done.exception())  # nobody may be waiting
            await asyncio.wait([working, self._closed], return_when=asyncio.FIRST_COMPLETED)
        if self._closed.done():
            raise LostError("it was given up")
        try:
            working.result()
        except KafkaException as failure:
            if (error := failure.args[0]).code() in _FORBIDDEN:
                name = f"{self._topic}-{self._partition}"
                raise UserError(f"a worker needs transactions, with ids such as {name}: {error.str()}") from None
            self._brokers.note(error)
            raise LostError(error.str()) from None
        except BufferError:
            raise LostError("too much was to be written at once") from None
