"""Makes spans of the log events that report a call, as coding agents send them. The spans take the ordinary path."""

import hashlib

from msgspec.structs import replace
from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from spanward_processors.conventions.info import Origin
from spanward_processors.conventions.reader import EVENT_PREFIX, Reader
from spanward_processors.conventions.table import LONGEST_NAME
from spanward_processors.otlp.lazy import LAZY_ITEMS, LazyLog, lazy_span
from spanward_processors.otlp.signals import RawRequest, Signal
from spanward_processors.otlp.values import count, text
from spanward_processors.otlp.wire import unwrap, wrap_all

_SCOPE = InstrumentationScope(name="spanward.events").SerializeToString()
_MILLISECOND = 1_000_000


def spans_of_events(reader: Reader, logs: RawRequest) -> list[RawRequest]:
    """One request, or none."""
    spans = []
    for envelope, data in unwrap(logs.data) if logs.signal is Signal.LOGS else ():
        if span := _as_span(reader, LAZY_ITEMS[Signal.LOGS](data), data):
            spans.append((replace(envelope, scope=_SCOPE, scope_schema=b""), span))
    return [RawRequest(Signal.TRACES, wrap_all(spans))] if spans else []


def _as_span(reader: Reader, log: LazyLog, data: bytes) -> bytes:
    layout, attributes = reader.general.take(log.attributes[:])
    names = (text(layout.find(attributes).get("event")), log.event_name, log.body.string_value)
    name = next(
        (one for one in names if len(one) <= LONGEST_NAME and reader.for_name(one)[0] is not reader.general), ""
    )
    if not name:
        return b""
    layout, attributes = reader.for_name(name)[0].take(list(attributes))
    if reader.labels_of(layout, attributes).kind not in ("model", "tool"):
        return b""
    found, span = layout.find(attributes), lazy_span(b"")
    if len(log.trace_id) == 16 and any(log.trace_id) and text(found.get("has_trace")) != "false":
        span.trace_id, parent = log.trace_id, log.span_id
    elif run := text(found.get("run")):
        span.trace_id, parent = _digest(run.encode(), 16), b""
    else:
        return b""
    # No event says that a run has ended, so its root is one that never comes.
    span.parent_span_id = parent if len(parent) == 8 and any(parent) else _digest(span.trace_id, 8)
    span.span_id, span.name = _digest(data, 8), EVENT_PREFIX + name
    span.end_time_unix_nano = end = log.time_unix_nano or log.observed_time_unix_nano
    span.start_time_unix_nano = max(end - (count(found.get("duration_ms")) + 1) * _MILLISECOND, 0)
    span.attributes.extend(attributes)
    if reader.read_span(lazy_span(span.SerializeToString()), Origin()).failed:
        span.status.code = Status.STATUS_CODE_ERROR
    return span.SerializeToString()


def _digest(data: bytes, size: int) -> bytes:
    return hashlib.blake2b(data, digest_size=size).digest()
