"""Sorts the items of a request by trace."""

from typing import Any

from spanward_processors.otlp.lazy import LAZY_ITEMS, item_groups
from spanward_processors.otlp.signals import RawRequest, Signal
from spanward_processors.otlp.wire import Envelope

NO_TRACE = b""
_ALL_ZERO = bytes(16)

TraceItems = dict[Envelope, list[tuple[Any, bytes]]]
"""One trace's spans or log records, each as `lazy` parses it and as it came."""


def by_trace(request: RawRequest) -> dict[bytes, TraceItems]:
    """Metrics, and whatever has no valid trace id, are under `NO_TRACE`."""
    traces: dict[bytes, TraceItems] = {}
    parse, has_ids = LAZY_ITEMS[request.signal], request.signal is not Signal.METRICS
    for envelope, items in item_groups(request.data):
        for data in items:
            item = parse(data)
            trace_id = item.trace_id if has_ids else NO_TRACE
            if len(trace_id) != 16 or trace_id == _ALL_ZERO:
                trace_id = NO_TRACE
            traces.setdefault(trace_id, {}).setdefault(envelope, []).append((item, data))
    return traces


def joined(items: TraceItems) -> bytes:
    """A request that holds them as they came."""
    return b"".join([envelope.wrap([data for _, data in own]) for envelope, own in items.items()])


def count_items(items: TraceItems) -> int:
    return sum(map(len, items.values()))
