"""An alert, and how it is read from the scrubbed spans that tell of it."""

import re
from collections.abc import Iterator
from enum import StrEnum
from typing import Any, Literal, get_args

from msgspec import Struct
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanward_processors.export.chunks import Chunk
from spanward_processors.export.spans import LIFT, SUMMARY, findings_in
from spanward_processors.otlp.values import as_text, plain_attributes
from spanward_processors.pools.caps import POOL, POOL_HASH

Severity = Literal["low", "medium", "high"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)

_CAUSES = ("retry_budget_spent", "no_clean_rollback", "outcome_unknown")
_LONGEST_SERVICE, _LONGEST_MESSAGE = 80, 300


class Kind(StrEnum):
    """Where a span or an event tells of it, it has that name."""

    ABORT = "spanward.abort"
    WOULD_ABORT = "spanward.would_abort"
    CAP_NEAR = "spanward.cap_near"
    ESCALATION = "spanward.escalation"
    FINDING = "spanward.finding"
    WITHHELD = "spanward.withheld"
    TEST = "spanward.test"


_OF_THE_BREAKER: dict[str, Severity] = {Kind.ABORT: "high", Kind.CAP_NEAR: "medium", Kind.WOULD_ABORT: "low"}


class Group(Struct, frozen=True):
    """Alerts that share a cool-down. Only `service` can hold words of the agent's choosing."""

    kind: Kind
    name: str
    severity: Severity
    service: str


class Alert(Struct, frozen=True, tag="alert"):
    """This is a stored format."""

    group: Group
    at: float
    trace_id: bytes = b""
    """Empty where it stands for `count` alerts, too many to list."""
    message: str = ""
    count: int = 1


def alerts_in(chunk: Chunk, now: float) -> Iterator[Alert]:
    for outer in ExportTraceServiceRequest.FromString(chunk.data).resource_spans:
        service = _one_line(plain_attributes(outer.resource.attributes).get("service.name"), _LONGEST_SERVICE)
        for span in (span for inner in outer.scope_spans for span in inner.spans):
            for kind, name, severity, message in _told_by(span):
                word = name if isinstance(name, str) and re.fullmatch(r"[a-z0-9_]{1,64}", name) else "unknown"
                group = Group(kind, word, severity if severity in SEVERITIES else "high", service or "unknown_service")
                yield Alert(group, now, chunk.trace_id, _one_line(message, _LONGEST_MESSAGE))


def _told_by(span: Span) -> Iterator[tuple[Kind, Any, Any, Any]]:
    """The kind, name, severity and message of each alert. A rule of the scrubber's may have changed any value."""
    attributes = plain_attributes(span.attributes)
    if severity := _OF_THE_BREAKER.get(span.name):
        message = attributes.get("spanward.breaker.message")
        if key := as_text(attributes.get(POOL)):
            message = (
                f"{key} {_one_line(attributes.get(POOL_HASH) or attributes.get(key), _LONGEST_SERVICE)}: {message}"
            )
        yield Kind(span.name), attributes.get("spanward.breaker.rule"), severity, message
    elif span.name == Kind.ESCALATION:
        cause, action, record = (
            attributes.get(f"spanward.escalation.{key}") for key in ("cause", "failed_at", "record")
        )
        message = f"At {action or 'an action'}." + (f" See: {record}" if record else "")
        yield Kind.ESCALATION, cause if cause in _CAUSES else None, "high", message
    elif span.name == SUMMARY:
        for name, found in findings_in([span]).items():
            yield Kind.FINDING, name, found.get("severity"), found.get("message")
    elif span.name != LIFT:
        yield Kind.WITHHELD, None, "high", ""


def _one_line(value: Any, longest: int) -> str:
    text = as_text(value)
    line = " ".join("".join(letter if letter.isprintable() else " " for letter in text[:longest]).split())
    return line if len(text) <= longest else line[: longest - 1] + "…"
