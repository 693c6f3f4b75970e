"""Sorts the items of a request by trace, as bytes."""

from spanward_processors.otlp.lazy import LAZY_ITEMS
from spanward_processors.otlp.signals import Signal
from spanward_processors.otlp.wire import Envelope, unwrap

NO_TRACE = b""
Items = list[tuple[Envelope, bytes]]


def valid_or_none(trace_id: bytes) -> bytes:
    return trace_id if len(trace_id) == 16 and any(trace_id) else NO_TRACE


def by_trace(signal: Signal, wire: bytes) -> dict[bytes, Items]:
    """Metrics, and whatever has no valid trace id, are under `NO_TRACE`."""
    sorted_out: dict[bytes, Items] = {}
    for envelope, item in unwrap(wire):
        trace_id = NO_TRACE if signal is Signal.METRICS else valid_or_none(LAZY_ITEMS[signal](item).trace_id)
        sorted_out.setdefault(trace_id, []).append((envelope, item))
    return sorted_out
