"""Splits chunks into the items that Application Insights accepts or refuses singly, and joins items into chunks.

A span's event is an item of its own there. It is held here as the log record that means the same, so that whatever has
to be sent again is still OTLP, which is what the outbox stores and any other destination can take.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

from msgspec.structs import replace
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanward_collector.exporters.backends.application_insights.weights import SAMPLE_RATE, Weights
from spanward_processors.export.chunks import Chunk
from spanward_processors.otlp.signals import Signal
from spanward_processors.otlp.values import key_values
from spanward_processors.otlp.wire import Envelope, unwrap, wrap_all

_PASSED_TO_EVENTS = ("spanward.restored", "session.id")


@dataclass(frozen=True, slots=True)
class Item:
    chunk: Chunk
    origin: Envelope
    record: Span | LogRecord
    weight: int
    is_new_span: bool = False
    """Whether the ledger counts it."""

    @property
    def signal(self) -> Signal:
        return Signal.TRACES if isinstance(self.record, Span) else Signal.LOGS


def items_in(chunks: Iterable[Chunk], weights: Weights) -> Iterator[Item]:
    for chunk in chunks:
        for number, (origin, data) in enumerate(unwrap(chunk.data)):
            if chunk.signal is Signal.LOGS:
                yield Item(chunk, origin, record := LogRecord.FromString(data), weights.of(record, chunk.threshold))
                continue
            span = Span.FromString(data)
            events, weight = [_as_log(span, event) for event in span.events], weights.of(span)
            span.ClearField("events")
            yield Item(chunk, origin, span, weight, is_new_span=number < chunk.new_spans)
            yield from (Item(chunk, origin, event, weight) for event in events)


def as_chunks(items: Iterable[Item]) -> list[Chunk]:
    chunks = []
    for _, group in groupby(items, lambda item: id(item.chunk)):
        of_one_chunk = list(group)
        for signal in Signal:
            if own := [item for item in of_one_chunk if item.signal is signal]:
                data = wrap_all((item.origin, _serialized(item)) for item in own)
                new_spans = sum(item.is_new_span for item in own)
                chunks.append(replace(own[0].chunk, signal=signal, data=data, new_spans=new_spans))
    return chunks


def _as_log(span: Span, event: Span.Event) -> LogRecord:
    passed = set(_PASSED_TO_EVENTS).difference(pair.key for pair in event.attributes)
    return LogRecord(
        trace_id=span.trace_id,
        span_id=span.span_id,
        time_unix_nano=event.time_unix_nano or span.start_time_unix_nano,
        event_name=event.name,
        attributes=[*(pair for pair in span.attributes if pair.key in passed), *event.attributes],
    )


def _serialized(item: Item) -> bytes:
    """A log record is given its weight, since its span may not go with it."""
    data = item.record.SerializeToString()
    if item.signal is Signal.LOGS and item.weight > 1 and all(one.key != SAMPLE_RATE for one in item.record.attributes):
        return data + LogRecord(attributes=key_values({SAMPLE_RATE: 100 / item.weight})).SerializeToString()
    return data
