"""Gathers what is owed of a run for the scrubber, and packs what comes back for each destination."""

from collections import Counter
from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from spanward_processors.export.pending import PendingExport
from spanward_processors.export.spans import FINDING
from spanward_processors.otlp.signals import Signal, spans_in
from spanward_processors.otlp.values import Attribute, key_values, plain_attributes
from spanward_processors.run import records
from spanward_processors.run.records import Form, Record
from spanward_processors.run.spool import Spool
from spanward_processors.run.state import Run
from spanward_processors.sampling.settings import with_threshold

_SLICE_BYTES = 2 << 20


class Content(StrEnum):
    FULL = "full"
    METADATA = "metadata"
    SUMMARY = "summary"
    PRIORITY = "notice"


class ScrubJob(Struct, array_like=True):
    """Serialized requests of one run, on their way to the scrubber."""

    requests: list[tuple[Signal, bytes]]
    known: dict[str, str]
    is_metadata: bool = False
    is_untraced: bool = False
    """Its items are of no run, so each can be scrubbed apart from the others."""


class ScrubResult(Struct, array_like=True):
    """A job's requests, in order, each with its count of removals by type and rule."""

    requests: list[bytes | None]
    """None for one that the scrubber passed as it was."""
    removals: list[list[tuple[str, str, int]]]
    learned: dict[str, str]


class Chunk(Struct, frozen=True, gc=False):
    """One record of a run as a destination gets it: a scrubbed OTLP request. This is a stored format."""

    trace_id: bytes
    position: int
    signal: Signal
    content: Content
    data: bytes
    new_spans: int = 0
    """The agent's spans in it that this destination has not been sent or denied before."""
    threshold: int = 0
    """That by which its run was sampled, since log records have no trace state to hold it."""


class Parcel(Struct, gc=False):
    destination: str
    form: Form
    chunks: list[Chunk]


class _Entry(Struct, frozen=True, gc=False):
    position: int
    content: Content
    request: int
    """Its index in the job."""
    spans: int = 0
    payload_lost: bool = False


class ExportJob(Struct, gc=False):
    trace_id: bytes
    job: ScrubJob
    claims: list[PendingExport]
    """Empty when the scrubber is only to read ahead."""
    reasons: tuple[str, ...] = ()
    passed_over: int = 0
    reached: int = 0
    is_whole: bool = True
    entries: dict[str, list[_Entry]] = {}
    """By destination."""
    size: int = 0

    def add(
        self,
        takers: Iterable[str],
        position: int,
        signal: Signal,
        content: Content,
        data: bytes,
        spans: int = 0,
        *,
        payload_lost: bool = False,
    ) -> None:
        entry = _Entry(position, content, len(self.job.requests), spans, payload_lost)
        for destination in takers:
            self.entries.setdefault(destination, []).append(entry)
        self.job.requests.append((signal, data))
        self.size += len(data)


def priority_spans(run: Run, claims: list[PendingExport]) -> ExportJob | None:
    """From memory, so that an abort leaves even when the disk is full."""
    if not claims:
        return None
    shipment = ExportJob(run.trace_id, ScrubJob([], dict(run.known)), claims, reached=run.priority_spans[-1].position)
    for notice in run.priority_spans:
        if takers := {
            claim.route.destination for claim in claims if notice.position > claim.after and claim.route.takes(notice)
        }:
            shipment.add(takers, notice.position, Signal.TRACES, Content.PRIORITY, notice.spans)
    return shipment


def telemetry(run: Run, claims: list[PendingExport], spool: Spool) -> ExportJob | None:
    if not claims:
        return None
    after = min(claim.after for claim in claims)
    shipment = _gather(run, claims, after, spool)
    in_full = [claim for claim in claims if claim.form is Form.FULL]
    if shipment.is_whole or not in_full or shipment.reached <= run.cleared:
        return shipment
    # The run takes several jobs. A value that is removed from its end must be gone from its beginning too.
    shipment = _gather(run, in_full, max(after, run.read_ahead), spool)
    shipment.claims = []
    return shipment


def _gather(run: Run, claims: list[PendingExport], after: int, spool: Spool) -> ExportJob:
    upto = max(claim.upto for claim in claims)
    payloads = Form.FULL in [claim.form for claim in claims]
    job = ScrubJob([], dict(run.known), is_metadata=not payloads, is_untraced=run.is_untraced)
    shipment = ExportJob(run.trace_id, job, claims, tuple(run.reasons), run.passed_over, upto)
    in_memory = None if payloads else run.outline
    for position, record in in_memory or spool.read(run.trace_id, after, payloads=payloads):
        if position > upto:
            break
        if shipment.size >= _SLICE_BYTES:
            shipment.reached, shipment.is_whole = position - 1, False
            break
        if owed := [claim for claim in claims if claim.after < position <= claim.upto]:
            _add_record(shipment, owed, position, record)
    return shipment


def _add_record(shipment: ExportJob, owed: list[PendingExport], position: int, record: Record) -> None:
    takers = [claim.route.destination for claim in owed if not claim.route.is_for_alerts]
    if len(takers) < len(owed) and (alarm := _alarm(record)):
        alerted = [claim.route.destination for claim in owed if claim.route.is_for_alerts]
        shipment.add(alerted, position, Signal.TRACES, Content.PRIORITY, alarm)
    if not takers:
        return
    in_full = [claim.route.destination for claim in owed if claim.form is Form.FULL]
    if isinstance(record, records.Spans):
        if in_full and record.payload:
            shipment.add(in_full, position, Signal.TRACES, Content.FULL, record.payload, record.count)
        elif in_full:
            shipment.add(
                in_full, position, Signal.TRACES, Content.METADATA, record.metadata, record.count, payload_lost=True
            )
        if pruned := [destination for destination in takers if destination not in in_full]:
            shipment.add(pruned, position, Signal.TRACES, Content.METADATA, record.metadata, record.count)
    elif isinstance(record, records.Settle) and record.summary:
        shipment.add(takers, position, Signal.TRACES, Content.SUMMARY, record.summary)
    elif isinstance(record, records.Logs) and in_full:
        shipment.add(in_full, position, Signal.LOGS, Content.FULL, record.payload, payload_lost=not record.payload)
    elif isinstance(record, records.Untraced):
        shipment.add(takers, position, record.signal, Content.FULL, record.payload)
    elif isinstance(record, records.Trip) and not record.enforced:
        shipment.add(takers, position, Signal.TRACES, Content.PRIORITY, record.span)


def _alarm(record: Record) -> bytes:
    """The span in it that calls for an alert, if any. Aborts and escalations go as notices instead."""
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


def learned(shipment: ExportJob, scrubbed: ScrubResult, now: float) -> records.RemovedValues | None:
    if not shipment.claims:
        return records.RemovedValues(now, scrubbed.learned, shipment.reached, shipment.is_whole)
    return records.RemovedValues(now, scrubbed.learned) if scrubbed.learned else None


def pack(
    shipment: ExportJob, scrubbed: ScrubResult, claim: PendingExport, threshold: int, now: float
) -> tuple[Parcel, records.Delivered]:
    upto = max(min(claim.upto, shipment.reached), claim.after)
    sent_before = claim.had.upto[Form.METADATA] if claim.form is Form.FULL else 0
    denied_before = shipment.passed_over if claim.route.is_sampled else 0
    chunks, removals, payloads_lost = [], dict[str, int](), False
    for entry in shipment.entries.get(claim.route.destination, ()):
        (signal, passed), changed = shipment.job.requests[entry.request], scrubbed.requests[entry.request]
        data = passed if changed is None else changed
        if signal not in claim.signals:
            continue
        payloads_lost |= entry.payload_lost
        is_repeat = entry.position <= sent_before and signal is Signal.TRACES
        if not data or (is_repeat and entry.content is not Content.FULL):
            continue
        for kind, rule, count in scrubbed.removals[entry.request]:
            removals[f"{kind}.{rule}"] = removals.get(f"{kind}.{rule}", 0) + count
        marks: dict[str, Attribute] = {}
        if is_repeat:
            marks["spanward.restored"] = True
        if entry.payload_lost or (entry.content is Content.SUMMARY and (payloads_lost or claim.had.payloads_lost)):
            marks["spanward.payload_lost"] = True
        if entry.content is Content.SUMMARY and (removals or claim.had.removals):
            marks |= {
                f"spanward.removed.{what}": count
                for what, count in (Counter(claim.had.removals) + Counter(removals)).items()
            }
        sampled_by = threshold if claim.weighted else 0
        if signal is Signal.TRACES and (marks or sampled_by):
            data = _marked(data, marks, sampled_by)
        new_spans = entry.spans if entry.position > max(sent_before, denied_before) else 0
        chunks.append(Chunk(shipment.trace_id, entry.position, signal, entry.content, data, new_spans, sampled_by))
    destination = claim.route.destination
    return Parcel(destination, claim.form, chunks), records.Delivered(
        now, destination, claim.form, upto, removals, payloads_lost, shipment.reasons
    )


def _marked(data: bytes, marks: dict[str, Attribute], threshold: int) -> bytes:
    request, attributes = ExportTraceServiceRequest.FromString(data), key_values(marks)
    for span in spans_in(request):
        span.attributes.extend(attributes)
        if threshold:
            span.trace_state = with_threshold(span.trace_state, threshold)
    return request.SerializeToString()
