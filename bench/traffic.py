"""Seeded agent traffic: the recorded runs of ten frameworks, each copy with its own id and wording."""

import random
import string
from collections.abc import Iterator
from typing import NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from spanward_processors.signals import spans_in
from tests.recordings import recordings

SHARES = {"ok": 55, "ok_near_limits": 40, "one_tool_error": 4, "turn_loop": 1}
_VARIED_WORDS = (b"nora", b"vance", b"bicycle", b"helmet", b"Friday", b"packed")


class Batch(NamedTuple):
    body: bytes
    spans: int


class _Template(NamedTuple):
    trace_id: bytes
    batch: Batch


def batches(spans_each: int, seed: int = 1) -> Iterator[Batch]:
    """Requests of whole runs, without end."""
    chance, templates, weights = random.Random(seed), [], []
    for recording in recordings():
        if recording.scenario in SHARES:
            requests = [one for one in recording.requests() if isinstance(one, ExportTraceServiceRequest)]
            spans = [span for request in requests for span in spans_in(request)]
            body = b"".join(request.SerializeToString() for request in requests)
            templates.append(_Template(spans[0].trace_id, Batch(body, len(spans))))
            weights.append(SHARES[recording.scenario])
    while True:
        bodies, count = [], 0
        while count < spans_each:
            (template,) = chance.choices(templates, weights)
            body = template.batch.body.replace(template.trace_id, chance.randbytes(16))
            for word in _VARIED_WORDS:  # of the same length, so that the protobuf stays valid
                body = body.replace(word, "".join(chance.choices(string.ascii_lowercase, k=len(word))).encode())
            bodies.append(body)
            count += template.batch.spans
        yield Batch(b"".join(bodies), count)
