"""How many runs each exported one stands for, which Application Insights shows as `itemCount`."""

import hashlib
import math
import re
from collections import OrderedDict
from contextlib import suppress

from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanward_processors.otlp.values import plain

SAMPLE_RATE = "_MS.sampleRate"
"""A percentage. Microsoft's samplers put it on spans."""

_THRESHOLD = re.compile(r"(?:^|,)\s*ot=(?:[^,]*;)?th:([0-9a-f]{1,14})\s*(?:[;,]|$)")
_HEAVIEST = 10**8
_RUNS_RECALLED = 20_000


class Weights:
    """A log record has no trace state, so it takes the weight of its run's spans, or else the gateway's own rate."""

    def __init__(self) -> None:
        self._by_trace = OrderedDict[bytes, int]()

    def of(self, item: Span | LogRecord, threshold: int = 0) -> int:
        stated = _stated_share(item)
        if isinstance(item, LogRecord):
            recalled = None if stated else self._by_trace.get(item.trace_id)
            return recalled or _whole(stated or _share(threshold), item.trace_id)
        weight = _whole(_sampled_share(item.trace_state) * (stated or 1), item.trace_id)
        self._by_trace.pop(item.trace_id, None)
        if weight > 1:
            self._by_trace[item.trace_id] = weight
        if len(self._by_trace) > _RUNS_RECALLED:
            self._by_trace.popitem(last=False)
        return weight


def _sampled_share(trace_state: str) -> float:
    found = _THRESHOLD.search(trace_state)
    return _share(int(found[1].ljust(14, "0"), 16)) if found else 1


def _share(threshold: int) -> float:
    return ((1 << 56) - threshold) / (1 << 56)


def _stated_share(item: Span | LogRecord) -> float | None:
    for pair in item.attributes:
        if pair.key == SAMPLE_RATE:
            with suppress(TypeError, ValueError):
                return share if 0 < (share := float(plain(pair.value)) / 100) <= 1 else None
    return None


def _whole(share: float, trace_id: bytes) -> int:
    """The service keeps only whole weights. At 30%, a third of the runs get 4 and the others 3, so sums are right."""
    weight = 1 / max(share, 1 / _HEAVIEST)
    if math.isclose(weight, round(weight), rel_tol=1e-3):  # a threshold has few digits: 5% comes to 19.9988
        return round(weight)
    chance = int.from_bytes(hashlib.blake2b(trace_id, digest_size=4).digest()) / (1 << 32)
    return int(weight + chance)
