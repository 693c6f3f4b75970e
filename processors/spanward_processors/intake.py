"""Splits a request by trace, and turns each part into a record for the spool and facts for the tally."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, TypeVar

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanward_processors.dialects.attributes import AttributeReader, Outcomes
from spanward_processors.dialects.reader import Reader, subjects_in
from spanward_processors.facts import Origin
from spanward_processors.limits import MOST_ATTRIBUTES
from spanward_processors.policy import Policy
from spanward_processors.run.records import Logs, Spans, Untraced
from spanward_processors.run.state import Run
from spanward_processors.signals import NESTING, Signal
from spanward_processors.values import text
from spanward_processors.wire import Envelope, unwrap, wrap_all

_NO_TRACE, _NO_SPAN = bytes(16), bytes(8)
_ESCALATION = "spanward.escalation"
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


class Intake:
    def __init__(self, policy: Policy) -> None:
        self._limits = policy.limits
        self._safe_size = min(2 * MOST_ATTRIBUTES, policy.limits.attribute_size)
        """An item no larger than this can exceed neither limit."""
        self._attributes = AttributeReader(policy.metadata.keys, policy.conditions)
        self._reader = Reader(self._attributes)
        self._sources: dict[Envelope, Source] = {}

    def split_spans(
        self, request: ExportTraceServiceRequest, receipt: Receipt, wire: bytes = b""
    ) -> dict[bytes, Part[Span]]:
        parts: dict[bytes, Part[Span]] = self._split(request, Signal.TRACES, receipt, wire)
        for trace_id in [one for one in parts if not _is_trace_id(one)]:
            invalid = sum(map(len, parts.pop(trace_id).values()))
            receipt.rejected["a trace id must be 16 bytes and not all zero"] += invalid
        return parts

    def split_logs(
        self, request: ExportLogsServiceRequest, receipt: Receipt
    ) -> tuple[dict[bytes, Part[LogRecord]], Part[LogRecord]]:
        """Those of each trace, and those of none."""
        parts: dict[bytes, Part[LogRecord]] = self._split(request, Signal.LOGS, receipt)
        untraced: Part[LogRecord] = {}
        for no_trace in [one for one in parts if not _is_trace_id(one)]:
            for source, logs in parts.pop(no_trace).items():
                untraced.setdefault(source, []).extend(logs)
        return parts, untraced

    def take_spans(self, run: Run, part: Part[Span], receipt: Receipt, now: float) -> Spans | None:
        """Tallies the spans that are new to the run."""
        tally, seen, most = run.tally, run.tally.parents, self._limits.spans_per_trace
        tool_calls, escalations = tally.spending.tool_calls, b""
        before, payloads, outlines, subjects = len(seen), [], [], set[str]()
        for source, spans in part.items():
            full, pruned, origin = [], [], source.origin
            for span, whole in spans:
                span_id = span.span_id
                if span_id in seen:
                    continue
                if len(span_id) != 8 or span_id == _NO_SPAN or len(span.parent_span_id) not in (0, 8):
                    receipt.rejected["a span id must be 8 bytes and not all zero"] += 1
                elif len(seen) >= most:
                    receipt.rejected[f"the trace has {most:,} spans already (limits.spans_per_trace)"] += 1
                elif len(whole) > self._safe_size and (excess := self._excess(span, len(whole))):
                    receipt.rejected[excess] += 1
                else:
                    facts = self._reader.read_span(span, origin, with_mentions=tool_calls.need_mentions)
                    tally.add(facts, origin)
                    subjects.update(facts.subjects)
                    if facts.name == _ESCALATION:
                        escalations += source.full.wrap([whole])
                    full.append(whole)
                    pruned.append(span.SerializeToString())
            if full:
                payloads.append(source.full.wrap(full))
                outlines.append(source.pruned.wrap(pruned))
        if not payloads:
            return None
        return Spans(now, len(seen) - before, b"".join(outlines), b"".join(payloads), tuple(subjects), escalations)

    def take_logs(self, run: Run, part: Part[LogRecord], receipt: Receipt, now: float) -> Logs | None:
        taken = list(self._within_limits(part, receipt))
        payload = _wrapped(taken)
        digest = hashlib.blake2b(payload, digest_size=16).digest()
        if not taken or digest in run.log_digests:
            return None
        if run.logs >= (most := self._limits.spans_per_trace):
            receipt.rejected[f"the trace has {most:,} log records already (limits.spans_per_trace)"] += len(taken)
            return None
        subjects = set[str]()
        for source, log, _ in taken:
            run.tally.add(facts := self._reader.read_log(log, source.origin), source.origin)
            subjects.update(facts.subjects)
        return Logs(now, len(taken), digest, payload, tuple(subjects))

    def take_untraced(self, part: Part[LogRecord], receipt: Receipt, now: float) -> Iterator[Untraced]:
        """A record for each person, so that erasing one leaves the others."""
        by_subject: dict[tuple[str, ...], list[tuple[Source, LogRecord, bytes]]] = {}
        for source, log, whole in self._within_limits(part, receipt):
            by_subject.setdefault(self._reader.read_log(log, source.origin).subjects, []).append((source, log, whole))
        for subjects, logs in by_subject.items():
            yield Untraced(now, Signal.LOGS, _wrapped(logs), subjects)

    def glance(self, run: Run, part: Part[Span]) -> None:
        for source, spans in part.items():
            for span, whole in spans:
                if span.span_id not in run.tally.parents and not self._excess(span, len(whole)):
                    run.tally.spending.add(self._reader.read_span(span, source.origin))

    def recount(self, run: Run, record: Spans | Logs) -> None:
        """Tallies a record from the spool. Where the payload was given up, the metadata still has the counts."""
        if isinstance(record, Spans):
            traces = ExportTraceServiceRequest.FromString(record.payload or record.metadata)
            for source, spans in self._groups(traces, Signal.TRACES):
                for span, _ in spans:
                    facts = self._reader.read_span(span, source.origin)
                    run.tally.add(facts, source.origin)
        else:
            for source, logs in self._groups(ExportLogsServiceRequest.FromString(record.payload), Signal.LOGS):
                for log, _ in logs:
                    run.tally.add(self._reader.read_log(log, source.origin), source.origin)

    def prune(self, payload: bytes) -> bytes:
        """The metadata copy of a serialized request of spans."""
        outlines = []
        for source, spans in self._groups(ExportTraceServiceRequest.FromString(payload), Signal.TRACES):
            pruned = []
            for span, _ in spans:
                self._reader.read_span(span, source.origin)
                pruned.append(span.SerializeToString())
            outlines.append(source.pruned.wrap(pruned))
        return b"".join(outlines)

    def _split(self, request: Any, signal: Signal, receipt: Receipt, wire: bytes = b"") -> dict[bytes, Part[Any]]:
        parts: dict[bytes, Part[Any]] = {}
        for source, items in self._groups(request, signal, wire):
            last_id = None
            for item in items:
                if (trace_id := item[0].trace_id) != last_id:
                    own, last_id = parts.setdefault(trace_id, {}).setdefault(source, []), trace_id
                own.append(item)
        room = int(self._limits.request_size)
        for trace_id, part in list(parts.items()):
            for source in part:
                room -= len(source.full.resource) + len(source.full.scope)
            if room < 0:
                why = "with a copy of its resource for each trace, the request is larger than limits.request_size"
                receipt.rejected[why] += sum(map(len, parts.pop(trace_id).values()))
        return parts

    def _groups(
        self, request: Any, signal: Signal, wire: bytes = b""
    ) -> Iterator[tuple[Source, Iterable[tuple[Any, bytes]]]]:
        resources, scopes, items = NESTING[signal]
        parsed = (inner for outer in getattr(request, resources)[:] for inner in getattr(outer, scopes)[:])
        for scope, (envelope, wholes) in zip(parsed, unwrap(wire or request.SerializeToString()), strict=True):
            source = self._sources.get(envelope) or self._read_source(envelope)
            yield source, zip(getattr(scope, items)[:], wholes, strict=True)

    def _read_source(self, envelope: Envelope) -> Source:
        resource, scope = (
            Resource.FromString(envelope.resource),
            InstrumentationScope.FromString(envelope.scope),
        )
        service = next((text(pair) for pair in resource.attributes if pair.key == "service.name"), "")
        outcomes: Outcomes = []
        found = self._attributes.take(resource.attributes, outcomes)
        self._attributes.take(scope.attributes, [])
        resource.ClearField("entity_refs")
        resource.DiscardUnknownFields()
        scope.DiscardUnknownFields()
        pruned = Envelope(
            resource.SerializeToString(),
            scope.SerializeToString(),
            envelope.resource_schema,
            envelope.scope_schema,
        )
        source = Source(
            envelope,
            pruned,
            Origin(service[:200], scope.name[:200], subjects_in(found), outcomes, pruned.resource),
        )
        if len(self._sources) >= _MOST_SOURCES:
            self._sources.clear()
        if len(envelope.resource) + len(envelope.scope) <= _LARGEST_REMEMBERED_SOURCE:
            self._sources[envelope] = source
        return source

    def _within_limits(self, part: Part[LogRecord], receipt: Receipt) -> Iterator[tuple[Source, LogRecord, bytes]]:
        for source, logs in part.items():
            for log, whole in logs:
                if excess := self._excess(log, len(whole)):
                    receipt.rejected[excess] += 1
                else:
                    yield source, log, whole

    def _excess(self, item: Span | LogRecord, size: int) -> str:
        largest = self._limits.attribute_size
        if size <= self._safe_size:
            return ""
        lists = [item.attributes]
        if isinstance(item, Span):
            lists += [event.attributes for event in item.events] + [link.attributes for link in item.links]
        if max(map(len, lists)) > MOST_ATTRIBUTES:
            return f"more than {MOST_ATTRIBUTES:,} attributes"
        values = chain([item.body] if isinstance(item, LogRecord) else [], (pair.value for pair in chain(*lists)))
        if size > largest and any(value.ByteSize() > largest for value in values):
            return f"a value is larger than {largest:,} bytes (limits.attribute_size)"
        return ""


def _is_trace_id(trace_id: bytes) -> bool:
    return len(trace_id) == 16 and trace_id != _NO_TRACE


def _wrapped(logs: Iterable[tuple[Source, LogRecord, bytes]]) -> bytes:
    return wrap_all((source.full, whole) for source, _, whole in logs)
