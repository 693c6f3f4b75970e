"""Reads a request as far as that needs none of its runs. It changes no run, so another thread may do it."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, compress
from typing import Any

from msgspec import Struct, field
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanward_processors.base.limits import MOST_ATTRIBUTES, MOST_ENTRIES, Limits, value_too_large
from spanward_processors.conventions.info import SpanInfo
from spanward_processors.conventions.reader import Reader
from spanward_processors.otlp.lazy import LAZY_ITEMS, LazySpan, lazy_span
from spanward_processors.otlp.shortening import shortened
from spanward_processors.otlp.signals import RawRequest, Signal
from spanward_processors.otlp.splitting import NO_TRACE, TraceItems, by_trace, count_items, joined
from spanward_processors.otlp.wire import LARGE_BYTES, unwrap, wrap_all
from spanward_processors.pipeline.proxied_calls import ProxiedCalls
from spanward_processors.run.records import Untraced

_NO_SPAN = bytes(8)
_ESCALATION = "spanward.escalation"


class Arrival(Struct, gc=False):
    """One trace's spans or log records in a request. The infos, payload and metadata have them in the same order."""

    infos: list[SpanInfo]
    payload: bytes
    metadata: bytes = b""
    escalations: bytes = b""
    log_digest: bytes = b""
    """Only log records have one, which tells them from spans, and a repeat of them from new ones."""

    def only(self, chosen: Sequence[bool]) -> "Arrival":
        """Some of the spans."""
        infos, spans = list(compress(self.infos, chosen)), list(compress(unwrap(self.payload), chosen))
        metadata = wrap_all(compress(unwrap(self.metadata), chosen))
        escalations = [span for span, info in zip(spans, infos, strict=True) if info.name == _ESCALATION]
        return Arrival(infos, wrap_all(spans), metadata, wrap_all(escalations))


class Arrivals(Struct, gc=False):
    """What a request holds."""

    reader: Reader
    envelope_bytes: int
    """As in `AcceptResult`, with this request's."""
    by_trace: dict[bytes, Arrival] = {}
    untraced: list[Untraced] = []
    """Their times are yet to be set."""
    rejected: Counter[str] = field(default_factory=Counter)


class RequestReader:
    def __init__(self, reader: Reader, limits: Limits) -> None:
        self._reader, self._limits, self._proxied = reader, limits, ProxiedCalls()
        self._safe_size = min(2 * MOST_ATTRIBUTES, limits.attribute_size)
        """An item no larger than this can exceed no limit."""

    def read(self, request: RawRequest, envelope_bytes: int = 0, only: bytes | None = None) -> Arrivals:
        """Leaves out the items that are invalid or over a limit, and with `only`, those of other traces."""
        found = Arrivals(self._reader, envelope_bytes)
        if request.signal is Signal.METRICS:
            found.untraced.append(Untraced(0, Signal.METRICS, request.data))
            return found
        traces = self._split(request, found)
        if untraced := traces.pop(NO_TRACE, None):
            found.untraced += self._untraced(untraced, found)
        read = self._spans if request.signal is Signal.TRACES else self._logs
        for trace_id, items in traces.items():
            if only in (None, trace_id) and (arrival := read(trace_id, items, found.rejected)).infos:
                found.by_trace[trace_id] = arrival
        return found

    def read_again(self, signal: Signal, request: bytes) -> list[SpanInfo]:
        """Spans or log records that were taken before."""
        read = self._reader.read_span if signal is Signal.TRACES else self._reader.read_log
        parse, origin_of = LAZY_ITEMS[signal], self._reader.origin_of
        return [read(parse(data), origin_of(envelope)) for envelope, data in unwrap(request)]

    def read_to_count(self, spans: RawRequest, trace_id: bytes) -> list[SpanInfo]:
        """That trace's spans, whatever their size."""
        infos = self.read_again(Signal.TRACES, joined(by_trace(spans).get(trace_id, {})))
        return list(filter(_has_valid_ids, infos))

    def _split(self, request: RawRequest, found: Arrivals) -> dict[bytes, TraceItems]:
        """Only log records may be under `NO_TRACE`."""
        traces = by_trace(request)
        if request.signal is Signal.TRACES and NO_TRACE in traces:
            found.rejected["a trace id must be 16 bytes and not all zero"] += count_items(traces.pop(NO_TRACE))
        copied = sum([envelope.size * count for envelope, count in Counter(chain(*traces.values())).items()])
        if found.envelope_bytes + copied <= self._limits.request_size:
            found.envelope_bytes += copied
            return traces
        return {trace_id: items for trace_id, items in traces.items() if self._may_copy_envelopes(items, found)}

    def _spans(self, trace_id: bytes, items: TraceItems, rejected: Counter[str]) -> Arrival:
        reader, infos, metadata, payload, escalations = self._reader, [], [], [], []
        for envelope, spans in items.items():
            origin, pruned, whole = reader.origin_of(envelope), [], []
            for span, data in spans:
                if len(data) > self._safe_size and (excess := self._excess(span, len(data))):
                    rejected[excess] += 1
                    continue
                info = reader.read_span(span, origin)  # prunes `span`; `data` stays whole
                if not _has_valid_ids(info):
                    rejected["a span id must be 8 bytes and not all zero"] += 1
                    continue
                if info.model_call and (mark := self._proxied.mark(info.model_call, trace_id)):
                    info = reader.read_span(span := lazy_span(data := b"".join([data, mark])), origin)
                if info.name == _ESCALATION:
                    escalations.append((envelope, data))
                infos.append(info)
                pruned.append(span.SerializeToString() if len(data) <= LARGE_BYTES else _bounded_metadata(span))
                whole.append(data)
            if whole:
                metadata.append(origin.pruned.wrap(pruned))
                payload.append(envelope.wrap(whole))
        return Arrival(infos, b"".join(payload), b"".join(metadata), wrap_all(escalations) if escalations else b"")

    def _logs(self, _: bytes, items: TraceItems, rejected: Counter[str]) -> Arrival:
        logs, reader = self._logs_within_limits(items, rejected), self._reader
        infos = [reader.read_log(log, reader.origin_of(envelope)) for envelope, own in logs.items() for log, _ in own]
        return Arrival(infos, payload := joined(logs), log_digest=hashlib.blake2b(payload, digest_size=16).digest())

    def _untraced(self, items: TraceItems, found: Arrivals) -> Iterator[Untraced]:
        """A record for each person, so that erasing one leaves the others."""
        by_subject: dict[tuple[str, ...], TraceItems] = {}
        for envelope, logs in self._logs_within_limits(items, found.rejected).items():
            for log, data in logs:
                subjects = self._reader.read_log(log, self._reader.origin_of(envelope)).subjects
                by_subject.setdefault(subjects, {}).setdefault(envelope, []).append((log, data))
        for subjects, own in by_subject.items():
            if len(by_subject) == 1 or self._may_copy_envelopes(own, found):
                yield Untraced(0, Signal.LOGS, joined(own), subjects)

    def _may_copy_envelopes(self, items: TraceItems, found: Arrivals) -> bool:
        """Each record stores a copy of its envelopes. Rejects the items if the copies exceed `limits.request_size`."""
        found.envelope_bytes += sum([envelope.size for envelope in items])
        if found.envelope_bytes <= self._limits.request_size:
            return True
        why = "with a copy of its resource for each trace or person, the request is larger than limits.request_size"
        found.rejected[why] += count_items(items)
        return False

    def _logs_within_limits(self, items: TraceItems, rejected: Counter[str]) -> TraceItems:
        within: TraceItems = {}
        for envelope, logs in items.items():
            for log, data in logs:
                if len(data) > self._safe_size and (excess := self._excess(log, len(data))):
                    rejected[excess] += 1
                else:
                    within.setdefault(envelope, []).append((log, data))
        return within

    def _excess(self, item: Any, size: int) -> str:
        """The limit that a span or a log record is over, if any."""
        largest, is_log = self._limits.attribute_size, hasattr(item, "body")
        entries = 0 if is_log else len(item.events) + len(item.links)
        holders = [item] if is_log or entries > MOST_ENTRIES else [item, *item.events, *item.links]
        lists = [holder.attributes for holder in holders]
        if max(map(len, lists)) > MOST_ATTRIBUTES:
            return f"more than {MOST_ATTRIBUTES:,} attributes"
        if entries + sum(map(len, lists)) > MOST_ENTRIES:
            return f"more than {MOST_ENTRIES:,} attributes, events and links in all"
        if size > largest:
            values = [KeyValue.FromString(one).value for one in chain(*lists) if len(one) > largest]
            if any(value.ByteSize() > largest for value in values + ([item.body] if is_log else [])):
                return value_too_large(largest)
        return ""


def _has_valid_ids(info: SpanInfo) -> bool:
    return len(info.span_id) == 8 and info.span_id != _NO_SPAN and len(info.parent_id) in (0, 8)


def _bounded_metadata(span: LazySpan) -> bytes:
    """A name of megabytes, say, would otherwise be stored twice."""
    return shortened(Span.DESCRIPTOR, memoryview(span.SerializeToString()), LARGE_BYTES).data
