"""Seeded agent traffic: the recorded runs of ten frameworks, each copy with its own ids and wording.

Of the runs, 95% succeed, 4% have a tool error and 1% exceed the turn limit. They compress better than real traffic.
"""

import random
import re
import string
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanward_processors.otlp.signals import spans_in
from spanward_processors.otlp.wire import Envelope, unwrap, wrap_all
from tests.recordings import recordings

SHARES = {"ok": 55, "ok_near_limits": 40, "one_tool_error": 4, "turn_loop": 1}
TICK_SECONDS = 0.1
_VARIED_WORDS = (b"nora", b"vance", b"bicycle", b"helmet", b"Friday", b"packed")
_START_OF_AN_ID = re.compile(rb"(?<=chatcmpl-)[0-9a-f]{8}|[0-9a-f]{8}(?=(?:-[0-9a-f]{4}){3}-)")


class Batch(NamedTuple):
    body: bytes
    spans: int


class _Template(NamedTuple):
    trace_id: bytes
    ids: list[bytes]
    batch: Batch


def runs(seed: int = 1) -> Iterator[Batch]:
    """Each whole in a request, without end."""
    chance, templates, weights = random.Random(seed), [], []
    for recording in recordings():
        if recording.scenario in SHARES:
            requests = [one for one in recording.requests() if isinstance(one, ExportTraceServiceRequest)]
            spans = [span for request in requests for span in spans_in(request)]
            body = b"".join(request.SerializeToString() for request in requests)
            resources = b"".join(envelope.resource for envelope, _ in unwrap(body))  # processes outlive their runs
            ids = sorted({start for start in _START_OF_AN_ID.findall(body) if start not in resources})
            templates.append(_Template(spans[0].trace_id, ids, Batch(body, len(spans))))
            weights.append(SHARES[recording.scenario])
    while True:
        (template,) = chance.choices(templates, weights)
        body = template.batch.body.replace(template.trace_id, chance.randbytes(16))
        # Each is replaced by one of the same length, so that the protobuf stays valid.
        for word in _VARIED_WORDS:
            body = body.replace(word, "".join(chance.choices(string.ascii_lowercase, k=len(word))).encode())
        for start in template.ids:
            body = body.replace(start, chance.randbytes(4).hex().encode())
        yield Batch(body, template.batch.spans)


def batches(spans_each: int, seed: int = 1) -> Iterator[Batch]:
    """Requests of whole runs, without end."""
    bodies, count = [], 0
    for run in runs(seed):
        bodies.append(run.body)
        if (count := count + run.spans) >= spans_each:
            yield Batch(b"".join(bodies), count)
            bodies, count = [], 0


def long_runs(rate: float, starting_seconds: float, run_seconds: float) -> Iterator[Batch]:
    """A request for each tick. Runs start for `starting_seconds`, and each one's spans are spread over its length."""
    due: defaultdict[int, list[tuple[Envelope, bytes]]] = defaultdict(list)
    fresh, started = runs(), 0
    for tick in range(round((starting_seconds + run_seconds) / TICK_SECONDS) + 1):
        while started < rate * min(tick * TICK_SECONDS, starting_seconds):
            spans = list(unwrap(next(fresh).body))
            spans.sort(key=lambda item: Span.FromString(item[1]).end_time_unix_nano)
            for index, item in enumerate(spans):
                due[tick + round(index / (len(spans) - 1) * run_seconds / TICK_SECONDS)].append(item)
            started += len(spans)
        items = due.pop(tick, [])
        yield Batch(wrap_all(items), len(items))
