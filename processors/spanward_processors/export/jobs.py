"""Gathers what is pending of a run for the scrubber, and makes each destination's chunks of what comes back."""

from collections import Counter

from msgspec import Struct
from msgspec.structs import replace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from spanward_processors.export.chunks import Chunk, Content
from spanward_processors.export.pending import PendingExport
from spanward_processors.export.spans import FINDING
from spanward_processors.otlp.signals import Signal, spans_in
from spanward_processors.otlp.trace_state import with_threshold
from spanward_processors.otlp.values import Attribute, key_values, plain_attributes
from spanward_processors.run import records
from spanward_processors.run.records import Form, Record
from spanward_processors.run.spool import Spool
from spanward_processors.run.state import Run
from spanward_processors.scrubbing.jobs import ScrubJob, ScrubResult

_MOST_BYTES = 2 << 20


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
    chunks, removals, payloads_lost = [], dict[str, int](), False
    for (chunk, takers), data, removed in zip(job.unscrubbed, result.requests, result.removals, strict=True):
        if pending not in takers or chunk.signal not in pending.signals:
            continue
        is_lost = is_full and (chunk.content is Content.METADATA or not chunk.data)
        payloads_lost |= is_lost
        is_repeat = chunk.position <= sent_before and chunk.signal is Signal.TRACES
        if not data or (is_repeat and chunk.content is not Content.FULL):
            continue
        for kind, rule, count in removed:
            removals[f"{kind}.{rule}"] = removals.get(f"{kind}.{rule}", 0) + count
        marks: dict[str, Attribute] = {}
        if is_repeat:
            marks["spanward.restored"] = True
        if is_lost or (chunk.content is Content.SUMMARY and (payloads_lost or cursor.payloads_lost)):
            marks["spanward.payload_lost"] = True
        if chunk.content is Content.SUMMARY and (removals or cursor.removals):
            for what, count in (Counter(cursor.removals) + Counter(removals)).items():
                marks[f"spanward.removed.{what}"] = count
        if chunk.signal is Signal.TRACES and (marks or threshold):
            data = _marked(data, marks, threshold)
        new_spans = chunk.new_spans if chunk.position > max(sent_before, pending.denied_to) else 0
        chunks.append(replace(chunk, data=data, new_spans=new_spans, threshold=threshold))
    upto, destination = max(min(pending.upto, job.reached), pending.after), pending.route.destination
    return chunks, records.Delivered(now, destination, pending.form, upto, removals, payloads_lost, job.reasons)


def _gather(run: Run, pending: list[PendingExport], after: int, spool: Spool, most_bytes: float) -> ExportJob:
    upto, payloads = max([one.upto for one in pending]), Form.FULL in [one.form for one in pending]
    scrub = ScrubJob([], dict(run.scrubbing.known), is_metadata=not payloads, is_untraced=run.is_untraced)
    job = ExportJob(run.trace_id, pending, scrub, upto, tuple(run.reasons))
    in_memory = None if payloads else run.export.metadata
    for position, record in in_memory or spool.read(run.trace_id, after, payloads=payloads):
        if position > upto:
            break
        if job.size >= most_bytes:
            job.reached, job.is_whole = position - 1, False
            break
        if due := [one for one in pending if one.after < position <= one.upto]:
            _add_record(job, due, position, record)
    return job


def _add_record(job: ExportJob, due: list[PendingExport], position: int, record: Record) -> None:
    takers = [one for one in due if not one.route.is_for_alerts]
    if len(takers) < len(due) and (alert := _alert_in(record)):
        job.add([one for one in due if one.route.is_for_alerts], position, Signal.TRACES, Content.PRIORITY, alert)
    match record:
        case records.Spans():
            in_full = [one for one in takers if one.form is Form.FULL and record.payload]
            pruned = [one for one in takers if one not in in_full]
            job.add(in_full, position, Signal.TRACES, Content.FULL, record.payload, record.count)
            job.add(pruned, position, Signal.TRACES, Content.METADATA, record.metadata, record.count)
        case records.Settle() if record.summary:
            job.add(takers, position, Signal.TRACES, Content.SUMMARY, record.summary)
        case records.Logs():
            job.add(
                [one for one in takers if one.form is Form.FULL], position, Signal.LOGS, Content.FULL, record.payload
            )
        case records.Untraced():
            job.add(takers, position, record.signal, Content.FULL, record.payload)
        case records.Trip(enforced=False):
            job.add(takers, position, Signal.TRACES, Content.PRIORITY, record.span)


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


def _marked(data: bytes, marks: dict[str, Attribute], threshold: int) -> bytes:
    request, attributes = ExportTraceServiceRequest.FromString(data), key_values(marks)
    for span in spans_in(request):
        span.attributes.extend(attributes)
        if threshold:
            span.trace_state = with_threshold(span.trace_state, threshold)
    return request.SerializeToString()
