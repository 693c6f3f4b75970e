"""The three OTLP signals and their protobuf messages."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple, Self

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.metrics.v1.metrics_pb2 import Metric
from opentelemetry.proto.trace.v1.trace_pb2 import Span

Request = ExportTraceServiceRequest | ExportLogsServiceRequest | ExportMetricsServiceRequest


class Signal(StrEnum):
    TRACES = "traces"
    LOGS = "logs"
    METRICS = "metrics"

    @classmethod
    def _missing_(cls, value: object) -> "Signal | None":
        return cls.__members__.get(str(value).upper())


REQUEST_TYPES: dict[Signal, type[Request]] = {
    Signal.TRACES: ExportTraceServiceRequest,
    Signal.LOGS: ExportLogsServiceRequest,
    Signal.METRICS: ExportMetricsServiceRequest,
}
ITEM_TYPES: dict[Signal, type[Span | LogRecord | Metric]] = {
    Signal.TRACES: Span,
    Signal.LOGS: LogRecord,
    Signal.METRICS: Metric,
}

NESTING: dict[Signal, tuple[str, str, str]] = {
    Signal.TRACES: ("resource_spans", "scope_spans", "spans"),
    Signal.LOGS: ("resource_logs", "scope_logs", "log_records"),
    Signal.METRICS: ("resource_metrics", "scope_metrics", "metrics"),
}
"""The fields that lead from a request through resources and scopes to its items."""


def signal_of(request: Request) -> Signal:
    return next(signal for signal, kind in REQUEST_TYPES.items() if isinstance(request, kind))


def items_in(request: Request) -> Iterator[Sequence[Any]]:
    """Those of each scope."""
    resources, scopes, items = NESTING[signal_of(request)]
    return (getattr(inner, items) for outer in getattr(request, resources) for inner in getattr(outer, scopes))


def spans_in(request: ExportTraceServiceRequest) -> Iterator[Span]:
    return (span for outer in request.resource_spans for inner in outer.scope_spans for span in inner.spans)


def logs_in(request: bytes) -> Iterator[LogRecord]:
    message = ExportLogsServiceRequest.FromString(request)
    return (log for outer in message.resource_logs for inner in outer.scope_logs for log in inner.log_records)


class RawRequest(NamedTuple):
    """A serialized request that is known to be valid. Parsed, it would take a few times the memory."""

    signal: Signal
    data: bytes

    @classmethod
    def of(cls, request: Request, data: bytes = b"") -> Self:
        """`data` is what the request was parsed from, if that is at hand."""
        is_usable = data and not (isinstance(request, ExportTraceServiceRequest) and _is_reordered(request, data))
        return cls(signal_of(request), data if is_usable else request.SerializeToString())


@dataclass
class AcceptResult:
    """What has become of a request so far."""

    rejected: Counter[str] = field(default_factory=Counter)
    """Items that will never be taken, by cause."""
    deferred: bool = False
    """Some traces found no room. The sender is to try again; what was taken is not taken twice."""
    envelope_bytes: int = 0
    """Of the resources and scopes, which each trace has a copy of."""
    schema_steps: float = 0
    """The work that the traces' own schemas have taken."""


def _is_reordered(request: ExportTraceServiceRequest, data: bytes) -> bool:
    """The Collector writes fields last to first. That is valid, but attributes are known quickest by how they start."""
    first = next((span.attributes[0] for span in spans_in(request) if span.attributes), None)
    return first is not None and first.SerializeToString() not in data
