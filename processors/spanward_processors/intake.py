"""Turns a trace's part of a request into a record for the spool and facts for the tally."""

import hashlib
from collections.abc import Iterable, Iterator
from itertools import chain

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanward_processors.dialects.attributes import AttributeReader
from spanward_processors.dialects.reader import Reader
from spanward_processors.limits import MOST_ATTRIBUTES
from spanward_processors.parts import Part, Receipt, Source, Splitter
from spanward_processors.policy import Policy
from spanward_processors.run.records import Logs, Spans, Untraced
from spanward_processors.run.state import Run
from spanward_processors.signals import Signal
from spanward_processors.wire import wrap_all

_NO_SPAN = bytes(8)
_ESCALATION = "spanward.escalation"


class Intake:
    def __init__(self, policy: Policy) -> None:
        self._limits = policy.limits
        self._safe_size = min(2 * MOST_ATTRIBUTES, policy.limits.attribute_size)
        """An item no larger than this can exceed neither limit."""
        attributes = AttributeReader(policy.metadata.keys, policy.conditions)
        self._reader = Reader(attributes)
        self.split = Splitter(attributes, policy.limits.request_size)

    def take_spans(self, run: Run, part: Part[Span], receipt: Receipt, now: float) -> Spans | None:
        """Tallies the spans that are new to the run."""
        tally, seen, most = run.tally, run.tally.parents, self._limits.spans_per_trace
        tool_calls, escalations = tally.spending.tool_calls, []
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
                        escalations.append((source.full, whole))
                    full.append(whole)
                    pruned.append(span.SerializeToString())
            if full:
                payloads.append(source.full.wrap(full))
                outlines.append(source.pruned.wrap(pruned))
        if not payloads:
            return None
        calls_for_help = wrap_all(escalations) if escalations else b""
        return Spans(now, len(seen) - before, b"".join(outlines), b"".join(payloads), tuple(subjects), calls_for_help)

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
            for source, spans in self.split.groups(traces, Signal.TRACES):
                for span, _ in spans:
                    run.tally.add(self._reader.read_span(span, source.origin), source.origin)
        else:
            for source, logs in self.split.groups(ExportLogsServiceRequest.FromString(record.payload), Signal.LOGS):
                for log, _ in logs:
                    run.tally.add(self._reader.read_log(log, source.origin), source.origin)

    def prune(self, payload: bytes) -> bytes:
        """The metadata copy of a serialized request of spans."""
        outlines = []
        for source, spans in self.split.groups(ExportTraceServiceRequest.FromString(payload), Signal.TRACES):
            pruned = []
            for span, _ in spans:
                self._reader.read_span(span, source.origin)
                pruned.append(span.SerializeToString())
            outlines.append(source.pruned.wrap(pruned))
        return b"".join(outlines)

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


def _wrapped(logs: Iterable[tuple[Source, LogRecord, bytes]]) -> bytes:
    return wrap_all((source.full, whole) for source, _, whole in logs)
