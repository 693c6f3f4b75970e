"""Turns a trace's part of a request into a record for the spool and facts for the tally."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice, repeat
from operator import attrgetter
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import KeyValue

from spanward_processors.base.limits import MOST_ATTRIBUTES, MOST_ENTRIES
from spanward_processors.conventions.attributes import AttributeReader
from spanward_processors.conventions.info import SpanInfo
from spanward_processors.conventions.reader import Reader
from spanward_processors.findings.schemas import Schemas
from spanward_processors.otlp.signals import Signal
from spanward_processors.otlp.wire import wrap_all
from spanward_processors.pipeline.sources import AcceptResult, Source, Splitter, TraceItems
from spanward_processors.policy import Policy
from spanward_processors.run.records import Logs, Spans, Untraced
from spanward_processors.run.state import Run

_NO_SPAN = bytes(8)
_ESCALATION = "spanward.escalation"
_TOO_MANY_ENTRIES = f"more than {MOST_ENTRIES:,} attributes, events and links in all"
_name, _subjects = attrgetter("name"), attrgetter("subjects")

_Batch = tuple[Source, list[Any], list[bytes]]
"""Spans of one source, parsed and as they were on the wire."""


class Intake:
    def __init__(self, policy: Policy) -> None:
        self._limits = policy.limits
        self._safe_size = min(2 * MOST_ATTRIBUTES, policy.limits.attribute_size)
        """An item no larger than this can exceed neither limit."""
        wanted = policy.findings.schemas
        is_on = (wanted.from_traces or wanted.tools) and "schema_violation" not in policy.findings.disabled
        self._schemas = Schemas(wanted) if is_on else None
        attributes = AttributeReader(policy.metadata.keys, policy.conditions, with_definitions=wanted.from_traces)
        self._reader = Reader(attributes, with_content=bool(is_on))
        self.split = Splitter(attributes, policy.limits.request_size)

    def take_spans(self, parts: Mapping[Run, TraceItems], result: AcceptResult, now: float) -> dict[Run, Spans]:
        """Tallies the spans that are new to each run."""
        admitted = {run: batches for run, part in parts.items() if (batches := self._admit(run, part, result))}
        read = iter(self._read(chain.from_iterable(admitted.values())))
        info = [list(islice(read, sum([len(spans) for _, spans, _ in own]))) for own in admitted.values()]
        subjects = list(map(self._tally, admitted, info, repeat(result)))
        metadata = list(map(_metadata, admitted.values()))
        records = map(partial(_record, now), admitted.values(), info, metadata, subjects)
        return dict(zip(admitted, records, strict=True))

    def take_logs(self, run: Run, part: TraceItems, result: AcceptResult, now: float) -> Logs | None:
        taken = list(self._within_limits(part, result))
        payload = _wrapped(taken)
        digest = hashlib.blake2b(payload, digest_size=16).digest()
        if not taken or digest in run.log_digests:
            return None
        if run.logs >= (most := self._limits.spans_per_trace):
            result.rejected[f"the trace has {most:,} log records already (limits.spans_per_trace)"] += len(taken)
            return None
        subjects = self._tally(run, [self._reader.read_log(log, source.origin) for source, log, _ in taken], result)
        return Logs(now, len(taken), digest, payload, subjects)

    def take_untraced(self, part: TraceItems, result: AcceptResult, now: float) -> Iterator[Untraced]:
        """A record for each person, so that erasing one leaves the others."""
        by_subject: dict[tuple[str, ...], list[tuple[Source, Any, bytes]]] = {}
        for source, log, whole in self._within_limits(part, result):
            by_subject.setdefault(self._reader.read_log(log, source.origin).subjects, []).append((source, log, whole))
        for subjects, logs in by_subject.items():
            yield Untraced(now, Signal.LOGS, _wrapped(logs), subjects)

    def count_only(self, run: Run, part: TraceItems) -> None:
        for info in self._read(self._admit(run, part, AcceptResult(), any_size=True)):
            run.tally.spending.add(info)
            run.tally.end = max(run.tally.end, info.end)
            run.tally.conversation = run.tally.conversation or info.conversation
            run.tally.spending.mention(info.mentions)

    def recount(self, run: Run, signal: Signal, request: bytes) -> None:
        """Tallies spans or log records that were taken before."""
        if signal is Signal.TRACES:
            self._tally(run, self._read(self._parse(request)))
        else:
            for source, logs in self.split.groups(request, Signal.LOGS):
                self._tally(run, [self._reader.read_log(log, source.origin) for log, _ in logs])

    def recount_records(self, run: Run, records: Sequence[Spans]) -> None:
        """Reads them together, which is quicker, but tallies them one by one, as they were when they came.

        Where a payload was given up, the metadata still has the counts.
        """
        read = iter(self._read(self._parse(b"".join([record.payload or record.metadata for record in records]))))
        for record in records:
            self._tally(run, list(islice(read, record.count)))

    def prune(self, payload: bytes) -> bytes:
        """The metadata copy of a serialized request of spans."""
        self._read(batches := self._parse(payload))
        return _metadata(batches)

    def _tally(self, run: Run, infos: list[SpanInfo], result: AcceptResult | None = None) -> tuple[str, ...]:
        """Returns the people that the facts are about."""
        tally = run.tally
        for info in infos:
            tally.add(info)
        # A log record may come before the spans that would show whether it is needed.
        if tally.spending.tool_calls.need_mentions or (infos and not infos[0].span_id):
            tally.spending.mention([mention for info in infos for mention in info.mentions])
        if self._schemas:
            self._schemas.check(tally, infos, result)
        return tuple(set(chain.from_iterable(map(_subjects, infos))))

    def _parse(self, request: bytes) -> list[_Batch]:
        groups = self.split.groups(request, Signal.TRACES)
        return [(source, [span for span, _ in spans], []) for source, spans in groups]

    def _read(self, batches: Iterable[_Batch]) -> list[SpanInfo]:
        return self._reader.read_spans([(span, source.origin) for source, spans, _ in batches for span in spans])

    def _admit(self, run: Run, part: TraceItems, result: AcceptResult, *, any_size: bool = False) -> list[_Batch]:
        """The spans that are valid, within the limits, and new to the run."""
        seen, new, most = run.tally.parents, set[bytes](), self._limits.spans_per_trace
        room, batches = most - len(seen), []
        for source, offered in part.items():
            spans, wholes = [], []
            for span, whole in offered:
                span_id = span.span_id
                if span_id in seen or span_id in new:
                    continue
                if len(span_id) != 8 or span_id == _NO_SPAN or len(span.parent_span_id) not in (0, 8):
                    result.rejected["a span id must be 8 bytes and not all zero"] += 1
                elif len(new) >= room:
                    result.rejected[f"the trace has {most:,} spans already (limits.spans_per_trace)"] += 1
                elif len(whole) > self._safe_size and not any_size and (excess := self._excess(span, len(whole))):
                    result.rejected[excess] += 1
                else:
                    new.add(span_id)
                    spans.append(span)
                    wholes.append(whole)
            if spans:
                batches.append((source, spans, wholes))
        return batches

    def _within_limits(self, part: TraceItems, result: AcceptResult) -> Iterator[tuple[Source, Any, bytes]]:
        for source, logs in part.items():
            for log, whole in logs:
                if excess := self._excess(log, len(whole)):
                    result.rejected[excess] += 1
                else:
                    yield source, log, whole

    def _excess(self, item: Any, size: int) -> str:
        largest = self._limits.attribute_size
        if size <= self._safe_size:
            return ""
        is_log = hasattr(item, "body")
        if not is_log and len(item.events) + len(item.links) > MOST_ENTRIES:
            return _TOO_MANY_ENTRIES
        lists = [part.attributes for part in ([item] if is_log else [item, *item.events, *item.links])]
        if max(map(len, lists)) > MOST_ATTRIBUTES:
            return f"more than {MOST_ATTRIBUTES:,} attributes"
        if sum(map(len, lists)) + len(lists) - 1 > MOST_ENTRIES:
            return _TOO_MANY_ENTRIES
        if size <= largest:
            return ""
        values = [KeyValue.FromString(pair).value for pair in chain(*lists) if len(pair) > largest]
        if any(value.ByteSize() > largest for value in values + ([item.body] if is_log else [])):
            return f"a value is larger than {largest:,} bytes (limits.attribute_size)"
        return ""


def _record(
    now: float, batches: list[_Batch], info: list[SpanInfo], metadata: bytes, subjects: tuple[str, ...]
) -> Spans:
    escalations = b""
    if _ESCALATION in map(_name, info):
        escalations = wrap_all(
            (source.full, whole)
            for source, spans, wholes in batches
            for span, whole in zip(spans, wholes, strict=True)
            if span.name == _ESCALATION
        )
    payload = b"".join([source.full.wrap(wholes) for source, _, wholes in batches])
    return Spans(now, len(info), metadata, payload, subjects, escalations, len(payload))


def _metadata(batches: list[_Batch]) -> bytes:
    """Of spans that have been read."""
    return b"".join([source.pruned.wrap([span.SerializeToString() for span in spans]) for source, spans, _ in batches])


def _wrapped(logs: Iterable[tuple[Source, Any, bytes]]) -> bytes:
    return wrap_all((source.full, whole) for source, _, whole in logs)
