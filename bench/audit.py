"""Holds what a contestant's backends got against what it was sent."""

import time
from collections import defaultdict

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from bench.traffic import Batch
from spanward_processors.otlp.signals import Signal, spans_in
from tests.support.backend import Backend

PLANTED = {"e-mail": b"@mailbox.org", "phone": b"555-0147", "card": b"7375 8689", "IBAN": b"0532013000"}
PLANTED |= {"SSN": b"536904399", "date of birth": b"1987-03-14"}
PROMPT = b"You are the support agent"

Key = tuple[bytes, bytes]


class Recorder(Backend):
    """Reads nothing until it is asked, so that it takes little from the cores that it shares."""

    def __init__(self) -> None:
        super().__init__()
        self.bodies: list[tuple[float, bytes]] = []

    def keep(self, signal: Signal, body: bytes) -> None:
        self.bodies.append((time.monotonic(), body))

    def arrivals(self) -> dict[Key, float]:
        """When each of the agents' spans first came."""
        return {_key(span): at for at, body in reversed(self.bodies) for span in _agents_spans(body)}

    def holds(self, text: bytes) -> bool:
        return any(text in body for _, body in self.bodies)


class Manifest:
    def __init__(self) -> None:
        self.spans: defaultdict[bytes, set[Key]] = defaultdict(set)
        """By trace."""
        self.errors: dict[bytes, tuple[Key, int]] = {}
        """Each failed trace's first error, and the number of the batch that has it."""
        self._batches = 0

    def add(self, batch: Batch) -> Batch:
        for span in _agents_spans(batch.body):
            self.spans[span.trace_id].add(_key(span))
            if span.status.code == Status.STATUS_CODE_ERROR:
                self.errors.setdefault(span.trace_id, (_key(span), self._batches))
        self._batches += 1
        return batch

    def missing(self, got: dict[Key, float], *, of_failed_runs: bool = False) -> int:
        return sum(len(self.spans[trace].difference(got)) for trace in (self.errors if of_failed_runs else self.spans))

    def share_of_others(self, got: dict[Key, float]) -> float:
        """Of the runs with no error status, those that came."""
        others = self.spans.keys() - self.errors.keys()
        return len(others & {trace for trace, _ in got}) / len(others)


def _agents_spans(body: bytes) -> list[Span]:
    spans = spans_in(ExportTraceServiceRequest.FromString(body))
    return [span for span in spans if not span.name.startswith("spanward.")]


def _key(span: Span) -> Key:
    return span.trace_id, span.span_id
