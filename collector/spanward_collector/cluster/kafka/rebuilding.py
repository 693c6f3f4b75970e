"""Makes a run's records of its entries and their payloads."""

import logging
from collections.abc import Sequence

from msgspec.structs import replace

from spanward_collector.cluster.kafka.gateway import WorkerGateway
from spanward_collector.cluster.kafka.mirror import Holder, PayloadAddress
from spanward_collector.cluster.kafka.pages import Entry, PayloadPointer, renumbered
from spanward_collector.errors import describe_safely
from spanward_processors.otlp.signals import AcceptResult, RawRequest
from spanward_processors.pipeline.intake import Intake
from spanward_processors.run.records import Delivered, Record, shifted
from spanward_processors.run.spool import Retention
from spanward_processors.run.state import Run

log = logging.getLogger(__name__)


def rebuild(
    gateway: WorkerGateway, holder: Holder, entries: Sequence[Entry | None], payloads: dict[PayloadAddress, bytes]
) -> None:
    """Nothing is evaluated or charged on the way: what was decided is among the entries."""
    (partition, trace_id), pipeline, mirror, local = holder, gateway.pipeline, gateway.mirror, gateway.store.runs
    pipeline.runs.forget(trace_id)
    run, latest, now = pipeline.runs[trace_id], 0, gateway.now()
    ahead = max([entry.at for entry in entries if entry], default=now) - now
    # The metrics have counted these records once, on whichever worker made them.
    observers, local.observers = local.observers, []
    try:
        with mirror.restoring(holder) as positions:
            for entry in entries:
                record: Record | None = None
                if isinstance(entry, PayloadPointer):
                    payload = payloads.get(PayloadAddress(entry.signal, partition, entry.offset), b"")
                    record = _record_again(pipeline.intake, run, entry, payload)
                elif entry:
                    record = renumbered(entry, lambda count: positions[min(count, len(positions)) - 1] if count else 0)
                if record:
                    if record.at > now:  # by another worker's clock, or by one that has been set back since
                        record = shifted(record, -ahead)
                    run.apply(latest := mirror.append(trace_id, record), record)
                if not isinstance(entry, Delivered):
                    positions.append(latest)
    finally:
        local.observers = observers
    pipeline.runs.forget(trace_id)  # to be rebuilt like any other run that was not in memory
    if not mirror.is_cached(trace_id):  # its pages are empty
        mirror.release(trace_id)
    elif mirror.is_retained(trace_id):
        mirror.retain(trace_id, Retention(0, is_success=True))
    else:
        gateway.take_on(trace_id)
        pipeline.recover([trace_id])


def _record_again(intake: Intake, run: Run, entry: PayloadPointer, payload: bytes) -> Record | None:
    try:
        if not payload:
            return None
        arrivals = intake.requests.read(RawRequest(entry.signal, payload), only=run.trace_id)
        if arrival := arrivals.by_trace.get(run.trace_id):
            return intake.take(run, arrival, AcceptResult(), entry.at)
        own = (record for record in arrivals.untraced if set(record.subjects) == set(entry.subjects))
        return next((replace(record, at=entry.at) for record in own), None)
    except Exception as error:  # the topic has been made anew, say
        log.error("a record of the run %s cannot be read again: %s", run.trace_id.hex(), describe_safely(error))
        return None
