"""Sorts the items of a request by trace."""

from typing import Any

from spanward_processors.otlp.lazy import item_groups
from spanward_processors.otlp.signals import RawRequest, Signal
from spanward_processors.otlp.wire import Bytes, Envelope

NO_TRACE = b""
_ALL_ZERO = bytes(16)

TraceItems = dict[Envelope, list[tuple[Any, Bytes]]]
"""One trace's spans or log records, each as `lazy` parses it and as it came."""


def by_trace(request: RawRequest) -> dict[bytes, TraceItems]:
    """Metrics, and whatever has no valid trace id, are under `NO_TRACE`."""
    traces: dict[bytes, TraceItems] = {}
    has_ids = request.signal is not Signal.METRICS
    for envelope, items in item_groups(request):
        last_id = None
        for item in items:
            if (trace_id := item[0].trace_id if has_ids else NO_TRACE) != last_id:
                key = trace_id if len(trace_id) == 16 and trace_id != _ALL_ZERO else NO_TRACE
                own, last_id = traces.setdefault(key, {}).setdefault(envelope, []), trace_id
            own.append(item)
    return traces


def joined(items: TraceItems) -> bytes:
    """A request that holds them as they came."""
    return b"".join([envelope.wrap([data for _, data in own]) for envelope, own in items.items()])


def count_items(items: TraceItems) -> int:
    return sum(map(len, items.values()))
