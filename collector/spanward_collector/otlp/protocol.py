"""OTLP's services and responses, for receivers and exporters alike."""

from google.protobuf.message import DecodeError, Message
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from spanward_processors.otlp.signals import Signal

PROTOBUF, JSON = "application/x-protobuf", "application/json"
STATUS_DETAILS = "grpc-status-details-bin"
RETRY_SECONDS = 1
"""Exporters give up after about ten, so the wait that is asked of them is short."""

GRPC_SERVICES = {
    Signal.TRACES: "opentelemetry.proto.collector.trace.v1.TraceService",
    Signal.LOGS: "opentelemetry.proto.collector.logs.v1.LogsService",
    Signal.METRICS: "opentelemetry.proto.collector.metrics.v1.MetricsService",
}

_Response = ExportTraceServiceResponse | ExportLogsServiceResponse | ExportMetricsServiceResponse
_RESPONSES: dict[Signal, tuple[type[_Response], str]] = {
    Signal.TRACES: (ExportTraceServiceResponse, "rejected_spans"),
    Signal.LOGS: (ExportLogsServiceResponse, "rejected_log_records"),
    Signal.METRICS: (ExportMetricsServiceResponse, "rejected_data_points"),
}


def export_response(signal: Signal, rejected: int, why: str) -> Message:
    kind, count_field = _RESPONSES[signal]
    response = kind()
    if rejected or why:  # with nothing rejected it is a warning
        setattr(response.partial_success, count_field, rejected)
        response.partial_success.error_message = why
    return response


def read_partial_success(signal: Signal, reply: bytes) -> tuple[int, str]:
    kind, count_field = _RESPONSES[signal]
    try:
        partial = kind.FromString(reply).partial_success
    except DecodeError:  # some backends answer a success in JSON, or in words
        return 0, ""
    return getattr(partial, count_field), partial.error_message
