"""Turns one trace's items of a request into a record for the spool, and adds what they say to the run's tally."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from operator import attrgetter
from typing import Any

from msgspec import Struct
from opentelemetry.proto.common.v1.common_pb2 import KeyValue

from spanward_processors.base.limits import MOST_ATTRIBUTES, MOST_ENTRIES, value_too_large
from spanward_processors.conventions.info import SpanInfo
from spanward_processors.conventions.reader import Reader
from spanward_processors.findings.schemas import Schemas
from spanward_processors.otlp.lazy import LAZY_ITEMS, lazy_span
from spanward_processors.otlp.signals import AcceptResult, RawRequest, Signal
from spanward_processors.otlp.splitting import NO_TRACE, TraceItems, by_trace, count_items, joined
from spanward_processors.otlp.wire import unwrap, wrap_all
from spanward_processors.pipeline.proxied_calls import ProxiedCalls
from spanward_processors.policy import Policy
from spanward_processors.run.prices import Pricer
from spanward_processors.run.records import Logs, Spans, Untraced
from spanward_processors.run.state import Run

_NO_SPAN = bytes(8)
_ESCALATION = "spanward.escalation"
_span_id = attrgetter("span_id")


class SpansRead(Struct, gc=False):
    """One trace's spans of a request, as far as they can be read without their run."""

    reader: Reader
    infos: list[SpanInfo]
    metadata: bytes
    payload: bytes
    escalations: bytes


Arrival = SpansRead | TraceItems
"""What a request has for one trace: spans, or else log records."""


class Intake:
    def __init__(self, policy: Policy) -> None:
        self._limits, self.pricer = policy.limits, Pricer(policy.prices, policy.currency)
        self._proxied = ProxiedCalls()
        self._safe_size = min(2 * MOST_ATTRIBUTES, policy.limits.attribute_size)
        """An item no larger than this can exceed no limit."""
        wanted = policy.findings.schemas
        is_on = (wanted.from_traces or wanted.tools) and "schema_violation" not in policy.findings.disabled
        self._schemas = Schemas(wanted) if is_on else None
        self.reader = Reader(
            policy.conventions,
            policy.metadata.keys,
            policy.conditions,
            kept=policy.cap_keys,
            with_content=bool(is_on),
            with_definitions=wanted.from_traces,
        )

    def read(self, request: RawRequest, result: AcceptResult) -> tuple[dict[bytes, Arrival], TraceItems]:
        """Returns what it has for each trace, and the log records of no trace."""
        traces = self.split(request, result)
        untraced = traces.pop(NO_TRACE, {})
        if request.signal is not Signal.TRACES:
            return {**traces}, untraced
        return {trace_id: self._read_spans(trace_id, items, result) for trace_id, items in traces.items()}, untraced

    def split(self, request: RawRequest, result: AcceptResult) -> dict[bytes, TraceItems]:
        """Groups the items by trace, without those that it rejects. Only log records may be under `NO_TRACE`."""
        traces = by_trace(request)
        if request.signal is Signal.TRACES and NO_TRACE in traces:
            result.rejected["a trace id must be 16 bytes and not all zero"] += count_items(traces.pop(NO_TRACE))
        copied = sum([envelope.size * count for envelope, count in Counter(chain(*traces.values())).items()])
        if result.envelope_bytes + copied <= self._limits.request_size:
            result.envelope_bytes += copied
            return traces
        return {trace_id: items for trace_id, items in traces.items() if self._may_copy_envelopes(items, result)}

    def take(self, run: Run, arrival: Arrival, result: AcceptResult, now: float) -> Spans | Logs | None:
        """None if nothing in it is new to the run."""
        if not isinstance(arrival, SpansRead):
            return self._take_logs(run, arrival, result, now)
        tally = run.tally
        new = set(map(_span_id, arrival.infos)).difference(tally.parents)
        fit = len(tally.parents) + len(new) <= self._limits.spans_per_trace
        if len(new) < len(arrival.infos) or not fit or arrival.reader is not self.reader:
            items = by_trace(RawRequest(Signal.TRACES, arrival.payload)).get(run.trace_id, {})
            arrival = self._read_spans(run.trace_id, self._new_spans(run, items, result), result)
        if not (infos := arrival.infos):
            return None
        known, subjects, payload = tally.attributes, self._tally(run, infos, result), arrival.payload
        learned = () if tally.attributes is known else tuple(tally.attributes.items())
        return Spans(now, len(infos), arrival.metadata, payload, subjects, arrival.escalations, len(payload), learned)

    def take_untraced(self, items: TraceItems, result: AcceptResult, now: float) -> Iterator[Untraced]:
        """A record for each person, so that erasing one leaves the others."""
        by_subject: dict[tuple[str, ...], TraceItems] = {}
        for envelope, logs in self._logs_within_limits(items, result).items():
            for log, data in logs:
                subjects = self.reader.read_log(log, self.reader.origin_of(envelope)).subjects
                by_subject.setdefault(subjects, {}).setdefault(envelope, []).append((log, data))
        for subjects, own in by_subject.items():
            if len(by_subject) == 1 or self._may_copy_envelopes(own, result):
                yield Untraced(now, Signal.LOGS, joined(own), subjects)

    def count_only(self, run: Run, items: TraceItems) -> None:
        """Adds only what the spans spent, so that they are still new to the run when they come again."""
        tally = run.tally
        for envelope, spans in self._new_spans(run, items, AcceptResult()).items():
            for span, _ in spans:
                tally.spending.add(info := self.reader.read_span(span, self.reader.origin_of(envelope)), self.pricer)
                tally.read_messages(info)
                tally.learn(info.attributes)
                tally.end, tally.conversation = max(tally.end, info.end), tally.conversation or info.conversation

    def recount(self, run: Run, signal: Signal, request: bytes) -> None:
        """Tallies spans or log records that were taken before."""
        read = self.reader.read_span if signal is Signal.TRACES else self.reader.read_log
        parse, origin_of = LAZY_ITEMS[signal], self.reader.origin_of
        self._tally(run, [read(parse(data), origin_of(envelope)) for envelope, data in unwrap(request)])

    def prune(self, payload: bytes) -> bytes:
        """The metadata copy of a serialized request of spans."""
        pruned = []
        for envelope, data in unwrap(payload):
            self.reader.read_span(span := lazy_span(data), origin := self.reader.origin_of(envelope))
            pruned.append((origin.pruned, span.SerializeToString()))
        return wrap_all(pruned)

    def _read_spans(self, trace_id: bytes, items: TraceItems, result: AcceptResult) -> SpansRead:
        """Leaves out those that are invalid or over a limit."""
        reader, infos, metadata, payload, escalations = self.reader, [], [], [], []
        for envelope, spans in items.items():
            origin, pruned, whole = reader.origin_of(envelope), [], []
            for span, data in spans:
                if len(data) > self._safe_size and (excess := self._excess(span, len(data))):
                    result.rejected[excess] += 1
                    continue
                info = reader.read_span(span, origin)  # prunes `span`; `data` stays whole
                if not _are_valid(info.span_id, info.parent_id):
                    result.rejected["a span id must be 8 bytes and not all zero"] += 1
                    continue
                if info.model_call and (mark := self._proxied.mark(info.model_call, trace_id)):
                    info = reader.read_span(span := lazy_span(data := b"".join([data, mark])), origin)
                if info.name == _ESCALATION:
                    escalations.append((envelope, data))
                infos.append(info)
                pruned.append(span.SerializeToString())
                whole.append(data)
            if whole:
                metadata.append(origin.pruned.wrap(pruned))
                payload.append(envelope.wrap(whole))
        escalating = wrap_all(escalations) if escalations else b""
        return SpansRead(reader, infos, b"".join(metadata), b"".join(payload), escalating)

    def _take_logs(self, run: Run, items: TraceItems, result: AcceptResult, now: float) -> Logs | None:
        logs = self._logs_within_limits(items, result)
        payload, count = joined(logs), count_items(logs)
        digest = hashlib.blake2b(payload, digest_size=16).digest()
        if not count or digest in run.tally.log_digests:
            return None
        if run.tally.logs >= (most := self._limits.spans_per_trace):
            result.rejected[f"the trace has {most:,} log records already (limits.spans_per_trace)"] += count
            return None
        infos = [self.reader.read_log(log, self.reader.origin_of(key)) for key, own in logs.items() for log, _ in own]
        return Logs(now, count, digest, payload, self._tally(run, infos, result))

    def _may_copy_envelopes(self, items: TraceItems, result: AcceptResult) -> bool:
        """Each record stores a copy of its envelopes. Rejects the items if the copies exceed `limits.request_size`."""
        result.envelope_bytes += sum([envelope.size for envelope in items])
        if result.envelope_bytes <= self._limits.request_size:
            return True
        why = "with a copy of its resource for each trace or person, the request is larger than limits.request_size"
        result.rejected[why] += count_items(items)
        return False

    def _tally(self, run: Run, infos: list[SpanInfo], result: AcceptResult | None = None) -> tuple[str, ...]:
        """Returns the people that the items are about."""
        subjects: list[str] = []
        tally, with_messages = run.tally, []
        for info in infos:
            tally.add(info, self.pricer)
            subjects += info.subjects
            if info.mentions:
                with_messages.append(info)
        # A log record may come before the spans that would show whether it is needed.
        if with_messages and (tally.spending.tool_calls.need_messages or not infos[0].span_id):
            for info in with_messages:
                tally.read_messages(info)
        if self._schemas:
            self._schemas.check(tally, infos, result)
        return tuple(set(subjects)) if subjects else ()

    def _new_spans(self, run: Run, items: TraceItems, result: AcceptResult) -> TraceItems:
        """The valid spans that the run does not have yet, as far as it has room for them."""
        new, new_ids = TraceItems(), set[bytes]()
        seen, most = run.tally.parents, self._limits.spans_per_trace
        for envelope, spans in items.items():
            for span, data in spans:
                if span.span_id in seen or span.span_id in new_ids or not _are_valid(span.span_id, span.parent_span_id):
                    continue
                if len(seen) + len(new_ids) >= most:
                    result.rejected[f"the trace has {most:,} spans already (limits.spans_per_trace)"] += 1
                else:
                    new_ids.add(span.span_id)
                    new.setdefault(envelope, []).append((span, data))
        return new

    def _logs_within_limits(self, items: TraceItems, result: AcceptResult) -> TraceItems:
        within: TraceItems = {}
        for envelope, logs in items.items():
            for log, data in logs:
                if len(data) > self._safe_size and (excess := self._excess(log, len(data))):
                    result.rejected[excess] += 1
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


def _are_valid(span_id: bytes, parent_id: bytes) -> bool:
    return len(span_id) == 8 and span_id != _NO_SPAN and len(parent_id) in (0, 8)
