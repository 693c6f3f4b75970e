"""Which partition a trace belongs in, and the records that a request makes."""

import random
from collections.abc import Iterator
from typing import NamedTuple

from spanward_collector.receivers.ingress import TooLargeError
from spanward_processors.otlp.signals import RawRequest
from spanward_processors.otlp.splitting import NO_TRACE, by_trace
from spanward_processors.otlp.wire import Bytes, Envelope, wrap_all

_FNV_BASIS, _FNV_PRIME = 0x811C9DC5, 0x01000193


class Placed(NamedTuple):
    trace_id: bytes
    partition: int
    value: bytes
    items: int

    @property
    def key(self) -> bytes | None:
        return self.trace_id.hex().encode() or None


def partition_of(trace_id: bytes, partitions: int) -> int:
    """The same hash as the Collector's Kafka exporter: FNV-1a of the id in hex, read as a signed number."""
    digest = _FNV_BASIS
    for byte in trace_id.hex().encode():
        digest = (digest ^ byte) * _FNV_PRIME & 0xFFFFFFFF
    return min(digest, (1 << 32) - digest) % partitions


def place(request: RawRequest, partitions: int, largest: int, room: int) -> Iterator[Placed]:
    """Splits a request into records of one trace each. One is larger than `largest` only if it holds a single item."""
    for trace_id, items in by_trace(request).items():
        partition = random.randrange(partitions) if trace_id == NO_TRACE else partition_of(trace_id, partitions)
        for value, count in _within([(envelope, data) for envelope, own in items.items() for _, data in own], largest):
            if (room := room - len(value)) < -len(request.data):
                why = "with a copy of its resource for each trace, the request is larger than limits.request_size"
                raise TooLargeError(why)
            yield Placed(trace_id, partition, value, count)


def _within(items: list[tuple[Envelope, Bytes]], largest: int) -> Iterator[tuple[bytes, int]]:
    if len(value := wrap_all(items)) <= largest or len(items) == 1:
        yield value, len(items)
    else:
        del value
        yield from _within(items[: len(items) // 2], largest)
        yield from _within(items[len(items) // 2 :], largest)
