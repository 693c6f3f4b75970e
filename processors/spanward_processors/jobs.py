"""Runs a job through the scrubber, or, when that cannot be done, strips it of everything that is text."""

from typing import TYPE_CHECKING

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from spanward_processors.shipping import Job, Scrubbed
from spanward_processors.signals import Signal, spans_in
from spanward_processors.wire import Envelope

if TYPE_CHECKING:
    from spanward_processors.scrubbing.scrubber import Scrubber

WITHHELD = "WITHHELD"


def scrub(scrubber: "Scrubber", job: Job) -> Scrubbed:
    count = len(job.requests)
    if (
        job.is_metadata
        and not job.known
        and scrubber.passes(Signal.TRACES, b"".join([data for _, data in job.requests]))
    ):
        return Scrubbed([None] * count, [[]] * count, {})
    wires, result = scrubber.scrub_serialized(job.requests, job.known)
    removals = [[(kind, rule, number) for (kind, rule), number in each.items()] for each in result.removals]
    return Scrubbed([*wires], removals, result.learned)


def withhold(job: Job) -> Scrubbed:
    """Spans keep their ids, times and status codes. Logs and metrics keep nothing."""
    requests: list[bytes | None] = [
        _skeleton(data) if signal is Signal.TRACES else b"" for signal, data in job.requests
    ]
    return Scrubbed(requests, [[(WITHHELD, "scrubber_failed", 1)] for _ in requests], {})


def _skeleton(data: bytes) -> bytes:
    return Envelope().wrap(
        Span(
            trace_id=span.trace_id,
            span_id=span.span_id,
            parent_span_id=span.parent_span_id,
            name=f"<{WITHHELD}>",
            kind=span.kind,
            start_time_unix_nano=span.start_time_unix_nano,
            end_time_unix_nano=span.end_time_unix_nano,
            status=Status(code=span.status.code),
        ).SerializeToString()
        for span in spans_in(ExportTraceServiceRequest.FromString(data))
    )
