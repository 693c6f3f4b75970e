"""The Kafka clients, made fit for an event loop."""

import asyncio
import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

import confluent_kafka as kafka
from confluent_kafka import KafkaError, KafkaException, Message

from spanward_collector.config.kafka import KafkaSettings
from spanward_collector.errors import UserError

log = logging.getLogger(__name__)

Result = TypeVar("Result")

LARGEST_PAGE = 16 << 20
_QUIET_SECONDS = 30
_SENDING_SECONDS = 5
"""Less than an OTLP exporter waits, so that it hears the push-back and tries again."""


class Brokers:
    """How to reach the brokers, and what last went wrong with that."""

    def __init__(self, settings: KafkaSettings) -> None:
        self.settings = settings
        self.last_error = ""
        self._logged_at = -math.inf

    def config(self, on_error: Callable[[KafkaError], None] | None = None, **more: Any) -> dict[str, Any]:
        """An underscore in a name stands for librdkafka's dot."""
        tls, sasl = self.settings.tls, self.settings.sasl
        config = {
            "bootstrap_servers": ",".join(self.settings.brokers),
            "client_id": "spanward",
            "security_protocol": ("sasl_" if sasl else "") + ("ssl" if tls else "plaintext"),
            "ssl_ca_location": tls and tls.ca_file and str(tls.ca_file),
            "ssl_certificate_location": tls and tls.cert_file and str(tls.cert_file),
            "ssl_key_location": tls and tls.key_file and str(tls.key_file),
            "sasl_mechanism": sasl and sasl.mechanism.upper(),
            "sasl_username": sasl and sasl.username,
            "sasl_password": sasl and sasl.password.get_secret_value(),
            "reconnect_backoff_max_ms": 1000,
            "socket_keepalive_enable": True,
            "enable_metrics_push": False,
        } | more
        given = {name.replace("_", "."): value for name, value in config.items() if value is not None}
        return {"error_cb": on_error or self.note, "log_level": 0, **given}

    def note(self, error: KafkaError) -> None:
        """Each client reports every attempt that fails, so the log gets one now and then."""
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self.last_error = error.str()
            if time.monotonic() - self._logged_at > _QUIET_SECONDS:
                self._logged_at = time.monotonic()
                log.warning("Kafka: %s", self.last_error)


class Outgoing(NamedTuple):
    topic: str
    value: bytes | None
    key: bytes | None = None
    partition: int = -1
    """By default, any."""
    headers: dict[str, str | bytes | None] | None = None


Sent = int | KafkaError
"""The record's offset, once every replica in sync has it."""


class Producer:
    def __init__(self, brokers: Brokers) -> None:
        self._producer = kafka.Producer(
            brokers.config(
                enable_idempotence=True,
                message_timeout_ms=_SENDING_SECONDS * 1000,
                message_max_bytes=2 * max(brokers.settings.max_record_size, LARGEST_PAGE),
                batch_size=min(int(brokers.settings.max_record_size), 1_000_000),
                queue_buffering_max_kbytes=256 << 10,
                queue_buffering_max_messages=0,
                compression_type="lz4",
                linger_ms=1,
            )
        )
        self._is_closing, self._fatal = False, ""
        self._thread = threading.Thread(target=self._report, name="kafka-producer", daemon=True)
        self._thread.start()

    async def send(self, records: Sequence[Outgoing]) -> list[Sent]:
        loop, done = asyncio.get_running_loop(), asyncio.Event()
        outcomes: dict[int, Sent] = {}

        def note(index: int, error: KafkaError | None, message: Message | None = None) -> None:
            outcomes[index] = error or (message.offset() or 0 if message is not None else 0)
            if len(outcomes) == len(records):
                with suppress(RuntimeError):  # the loop has closed
                    loop.call_soon_threadsafe(done.set)

        for index, (topic, value, key, partition, headers) in enumerate(records):
            try:
                self._producer.produce(
                    topic, value, key, partition, on_delivery=partial(note, index), headers=headers or {}
                )
            except BufferError:
                note(index, KafkaError(KafkaError._QUEUE_FULL))
            except KafkaException as refusal:
                note(index, refusal.args[0])
        if records:
            await done.wait()
        return [outcomes[index] for index in range(len(records))]

    async def watch(self) -> None:
        """Ends the process if the client has given up for good, which only a restart mends."""
        while not self._fatal:  # noqa: ASYNC110
            await asyncio.sleep(1)
        raise UserError(f"Kafka takes nothing more from this worker: {self._fatal}")

    async def close(self) -> None:
        self._is_closing = True
        await asyncio.to_thread(self._thread.join)

    def _report(self) -> None:
        while not self._is_closing:
            try:
                self._producer.poll(0.2)
            except KafkaException as failure:
                self._fatal = failure.args[0].str()
        self._producer.purge()


class PartitionReader:
    """A consumer that joins no group, on a thread of its own. Calls run in the order in which they are made."""

    def __init__(self, brokers: Brokers, **more: Any) -> None:
        usual = {
            "group_id": brokers.settings.group,
            "enable_auto_commit": False,
            "enable_partition_eof": True,
            "isolation_level": "read_committed",
            "auto_offset_reset": "earliest",
            "queued_max_messages_kbytes": 16 << 10,
            "fetch_max_bytes": 16 << 20,
            "fetch_queue_backoff_ms": 10,
            "fetch_error_backoff_ms": 100,
        }
        self.consumer = kafka.Consumer(brokers.config(None, **usual | more))
        self._thread = ThreadPoolExecutor(1, "kafka-reader")

    async def call(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """It runs to its end even if the caller is cancelled."""
        return await asyncio.shield(asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments))

    async def close(self) -> None:
        await self.call(self.consumer.close)
        self._thread.shutdown()


def is_end(message: Message) -> bool:
    return (error := message.error()) is not None and error.code() == KafkaError._PARTITION_EOF
