"""Splits a request into each trace's part."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanward_processors.dialects.attributes import AttributeReader, Outcomes
from spanward_processors.dialects.reader import subjects_in
from spanward_processors.facts import Origin
from spanward_processors.signals import NESTING, Signal
from spanward_processors.values import text
from spanward_processors.wire import Envelope, unwrap

_NO_TRACE = bytes(16)
_MOST_SOURCES, _LARGEST_REMEMBERED_SOURCE = 500, 4000

Item = TypeVar("Item", Span, LogRecord)


@dataclass(frozen=True, eq=False, slots=True)
class Source:
    """A resource and a scope."""

    full: Envelope
    pruned: Envelope
    origin: Origin


Part = dict[Source, list[tuple[Item, bytes]]]
"""One trace's share of a request: each item parsed, and as it was on the wire."""


@dataclass
class Receipt:
    rejected: Counter[str] = field(default_factory=Counter)
    """Items that will never be taken, by cause."""
    deferred: bool = False
    """Some traces found no room. The sender is to try again; what was taken is not taken twice."""


class Splitter:
    def __init__(self, attributes: AttributeReader, largest_request: int) -> None:
        self._attributes = attributes
        self._largest_request = largest_request
        self._sources: dict[Envelope, Source] = {}

    def spans(self, request: ExportTraceServiceRequest, receipt: Receipt, wire: bytes = b"") -> dict[bytes, Part[Span]]:
        parts: dict[bytes, Part[Span]] = self._split(request, Signal.TRACES, receipt, wire)
        for trace_id in [one for one in parts if not _is_trace_id(one)]:
            invalid = sum(map(len, parts.pop(trace_id).values()))
            receipt.rejected["a trace id must be 16 bytes and not all zero"] += invalid
        return parts

    def logs(
        self, request: ExportLogsServiceRequest, receipt: Receipt
    ) -> tuple[dict[bytes, Part[LogRecord]], Part[LogRecord]]:
        """Those of each trace, and those of none."""
        parts: dict[bytes, Part[LogRecord]] = self._split(request, Signal.LOGS, receipt)
        untraced: Part[LogRecord] = {}
        for no_trace in [one for one in parts if not _is_trace_id(one)]:
            for source, logs in parts.pop(no_trace).items():
                untraced.setdefault(source, []).extend(logs)
        return parts, untraced

    def _split(self, request: Any, signal: Signal, receipt: Receipt, wire: bytes = b"") -> dict[bytes, Part[Any]]:
        parts: dict[bytes, Part[Any]] = {}
        for source, items in self.groups(request, signal, wire):
            last_id = None
            for item in items:
                if (trace_id := item[0].trace_id) != last_id:
                    own, last_id = parts.setdefault(trace_id, {}).setdefault(source, []), trace_id
                own.append(item)
        room = self._largest_request
        for trace_id, part in list(parts.items()):
            for source in part:
                room -= len(source.full.resource) + len(source.full.scope)
            if room < 0:
                why = "with a copy of its resource for each trace, the request is larger than limits.request_size"
                receipt.rejected[why] += sum(map(len, parts.pop(trace_id).values()))
        return parts

    def groups(
        self, request: Any, signal: Signal, wire: bytes = b""
    ) -> Iterator[tuple[Source, Iterable[tuple[Any, bytes]]]]:
        resources, scopes, items = NESTING[signal]
        parsed = (inner for outer in getattr(request, resources)[:] for inner in getattr(outer, scopes)[:])
        for scope, (envelope, wholes) in zip(parsed, unwrap(wire or request.SerializeToString()), strict=True):
            source = self._sources.get(envelope) or self._read_source(envelope)
            yield source, zip(getattr(scope, items)[:], wholes, strict=True)

    def _read_source(self, envelope: Envelope) -> Source:
        resource, scope = Resource.FromString(envelope.resource), InstrumentationScope.FromString(envelope.scope)
        service = next((text(pair) for pair in resource.attributes if pair.key == "service.name"), "")
        outcomes: Outcomes = []
        found = self._attributes.take(resource.attributes, outcomes)
        self._attributes.take(scope.attributes, [])
        resource.ClearField("entity_refs")
        resource.DiscardUnknownFields()
        scope.DiscardUnknownFields()
        pruned = Envelope(
            resource.SerializeToString(), scope.SerializeToString(), envelope.resource_schema, envelope.scope_schema
        )
        origin = Origin(service[:200], scope.name[:200], subjects_in(found), outcomes, pruned.resource)
        source = Source(envelope, pruned, origin)
        if len(self._sources) >= _MOST_SOURCES:
            self._sources.clear()
        if len(envelope.resource) + len(envelope.scope) <= _LARGEST_REMEMBERED_SOURCE:
            self._sources[envelope] = source
        return source


def _is_trace_id(trace_id: bytes) -> bool:
    return len(trace_id) == 16 and trace_id != _NO_TRACE
