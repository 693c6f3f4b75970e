"""Gathers what is pending of a run for the scrubber, and makes each destination's chunks of what comes back."""

import math
from collections import Counter

from msgspec import Struct
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from spanward_processors.export.chunks import Chunk, Content
from spanward_processors.export.pending import PendingExport
from spanward_processors.export.spans import FINDING
from spanward_processors.otlp.signals import Signal, spans_in
from spanward_processors.otlp.trace_state import with_threshold
from spanward_processors.otlp.values import Attribute, key_values, plain_attributes
from spanward_processors.run import records
from spanward_processors.run.parts import ExportCursor
from spanward_processors.run.records import Form, Record
from spanward_processors.run.spool import Spool
from spanward_processors.run.state import Run
from spanward_processors.scrubbing.jobs import ScrubJob, ScrubResult

_MOST_BYTES = 2 << 20
_PAYLOAD_LOST = "spanward.payload_lost"


class ExportJob(Struct, gc=False):
    """Some records of one run. Each is scrubbed once, however many destinations get it."""

    trace_id: bytes
    pending: list[PendingExport]
    """Empty if nothing is to be sent yet, and the scrubber is only to find the values to remove from a long run."""
    scrub: ScrubJob
    reached: int
    """The position up to which the job covers the run's records."""
    reasons: tuple[str, ...] = ()
    is_whole: bool = True
    unscrubbed: list[tuple[Chunk, list[PendingExport]]] = []
    """One for each of the requests in `scrub`, with the exports that take it."""
    size: int = 0

    def add(
        self, takers: list[PendingExport], position: int, signal: Signal, content: Content, data: bytes, spans: int = 0
    ) -> None:
        if takers:
            self.unscrubbed.append((Chunk(self.trace_id, position, signal, content, data, spans), takers))
            self.scrub.requests.append((signal, data))
            self.size += len(data)


class _Takers(Struct, gc=False):
    """The pending exports that take each record up to a position, by what they take of it."""

    upto: float
    in_full: list[PendingExport] = []
    pruned: list[PendingExport] = []
    of_alerts: list[PendingExport] = []


def for_priority_spans(run: Run, pending: list[PendingExport]) -> ExportJob | None:
    """From memory, so that an abort leaves even when the disk is full."""
    if not pending:
        return None
    job = ExportJob(
        run.trace_id, pending, ScrubJob([], dict(run.scrubbing.known)), run.export.priority_spans[-1].position
    )
    for spans in run.export.priority_spans:
        takers = [one for one in pending if spans.position > one.after and one.route.takes(spans)]
        job.add(takers, spans.position, Signal.TRACES, Content.PRIORITY, spans.request)
    return job


def for_telemetry(run: Run, pending: list[PendingExport], spool: Spool, most_bytes: float) -> ExportJob | None:
    if not pending:
        return None
    after = min([one.after for one in pending])
    job = _gather(run, pending, after, spool, min(most_bytes, _MOST_BYTES))
    in_full = [one for one in pending if one.form is Form.FULL]
    if job.is_whole or not in_full or job.reached <= run.scrubbing.cleared_to:
        return job
    # The run takes several jobs. A value that is removed from its end must be gone from its beginning too.
    job = _gather(run, in_full, max(after, run.scrubbing.read_to), spool, _MOST_BYTES)
    job.pending = []
    return job


def removed_values(job: ExportJob, result: ScrubResult, now: float) -> records.RemovedValues | None:
    if not job.pending:
        return records.RemovedValues(now, result.learned, job.reached, job.is_whole)
    return records.RemovedValues(now, result.learned) if result.learned else None


def finish(
    job: ExportJob, result: ScrubResult, pending: PendingExport, threshold: int, now: float
) -> tuple[list[Chunk], records.Delivered]:
    """One destination's chunks, and the record that it has had them."""
    is_full, cursor, threshold = pending.form is Form.FULL, pending.cursor, threshold if pending.weighted else 0
    sent_before = cursor.upto[Form.METADATA] if is_full else 0
    counted_to = max(sent_before, pending.denied_to)
    chunks, removals, payloads_lost = [], dict[str, int](), False
    for (chunk, takers), data, removed in zip(job.unscrubbed, result.requests, result.removals, strict=True):
        if pending not in takers or chunk.signal not in pending.signals:
            continue
        marks: dict[str, Attribute] = {}
        if is_full and (chunk.content is Content.METADATA or not chunk.data):
            marks[_PAYLOAD_LOST] = payloads_lost = True
        if chunk.position <= sent_before and chunk.signal is Signal.TRACES:
            if chunk.content is not Content.FULL:
                continue
            marks["spanward.restored"] = True
        if not data:
            continue
        for kind, rule, count in removed:
            removals[f"{kind}.{rule}"] = removals.get(f"{kind}.{rule}", 0) + count
        if chunk.content is Content.SUMMARY:
            marks |= _summary_marks(cursor, removals, payloads_lost=payloads_lost)
        if (marks or threshold) and chunk.signal is Signal.TRACES:
            data = _marked(data, marks, threshold)
        new_spans = chunk.new_spans if chunk.position > counted_to else 0
        chunks.append(Chunk(job.trace_id, chunk.position, chunk.signal, chunk.content, data, new_spans, threshold))
    upto, destination = max(min(pending.upto, job.reached), pending.after), pending.route.destination
    return chunks, records.Delivered(now, destination, pending.form, upto, removals, payloads_lost, job.reasons)


def _gather(run: Run, pending: list[PendingExport], after: int, spool: Spool, most_bytes: float) -> ExportJob:
    upto, payloads = max([one.upto for one in pending]), Form.FULL in [one.form for one in pending]
    scrub = ScrubJob([], dict(run.scrubbing.known), is_metadata=not payloads, is_untraced=run.is_untraced)
    job = ExportJob(run.trace_id, pending, scrub, upto, tuple(run.reasons))
    in_memory = None if payloads else run.export.metadata
    takers = _takers_at(after + 1, pending)
    for position, record in in_memory or spool.read(run.trace_id, after, payloads=payloads):
        if position > takers.upto:
            if position > upto:
                break
            takers = _takers_at(position, pending)
        if job.size >= most_bytes:
            job.reached, job.is_whole = position - 1, False
            break
        if position > after:
            _add_record(job, takers, position, record)
    return job


def _takers_at(position: int, pending: list[PendingExport]) -> _Takers:
    takers = _Takers(math.inf)
    for one in pending:
        if position <= one.after:
            takers.upto = min(takers.upto, one.after)
        elif position <= one.upto:
            takers.upto = min(takers.upto, one.upto)
            is_full = one.form is Form.FULL
            (takers.of_alerts if one.route.is_for_alerts else takers.in_full if is_full else takers.pruned).append(one)
    return takers


def _add_record(job: ExportJob, takers: _Takers, position: int, record: Record) -> None:
    if takers.of_alerts and (alert := _alert_in(record)):
        job.add(takers.of_alerts, position, Signal.TRACES, Content.PRIORITY, alert)
    in_full, pruned = takers.in_full, takers.pruned
    match record:
        case records.Spans():
            if in_full and record.payload:
                job.add(in_full, position, Signal.TRACES, Content.FULL, record.payload, record.count)
            elif in_full:
                pruned = pruned + in_full
            job.add(pruned, position, Signal.TRACES, Content.METADATA, record.metadata, record.count)
        case records.Settle() if record.summary:
            job.add(in_full + pruned, position, Signal.TRACES, Content.SUMMARY, record.summary)
        case records.Logs():
            job.add(in_full, position, Signal.LOGS, Content.FULL, record.payload)
        case records.Untraced():
            job.add(in_full + pruned, position, record.signal, Content.FULL, record.payload)
        case records.Trip(enforced=False):
            job.add(in_full + pruned, position, Signal.TRACES, Content.PRIORITY, record.span)


def _alert_in(record: Record) -> bytes:
    """The span in it that calls for an alert, if any. Aborts and escalations go as priority spans instead."""
    if isinstance(record, records.Trip) and not record.enforced:
        return record.span
    if not (isinstance(record, records.Settle) and record.findings):
        return b""
    request = ExportTraceServiceRequest.FromString(record.summary)
    for span in spans_in(request):  # a later summary repeats the findings of an earlier one
        for event in list(span.events):
            if plain_attributes(event.attributes).get(f"{FINDING}.name") not in record.findings:
                span.events.remove(event)
    return request.SerializeToString()


def _summary_marks(cursor: ExportCursor, removals: dict[str, int], *, payloads_lost: bool) -> dict[str, Attribute]:
    marks: dict[str, Attribute] = {_PAYLOAD_LOST: True} if payloads_lost or cursor.payloads_lost else {}
    if removals or cursor.removals:
        for what, count in (Counter(cursor.removals) + Counter(removals)).items():
            marks[f"spanward.removed.{what}"] = count
    return marks


def _marked(data: bytes, marks: dict[str, Attribute], threshold: int) -> bytes:
    request, attributes = ExportTraceServiceRequest.FromString(data), key_values(marks)
    for span in spans_in(request):
        span.attributes.extend(attributes)
        if threshold:
            span.trace_state = with_threshold(span.trace_state, threshold)
    return request.SerializeToString()
