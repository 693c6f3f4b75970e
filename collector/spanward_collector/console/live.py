"""What only the running gateway knows. This runs on its loop, so it works in short steps.

Runs in memory are unscrubbed. Numbers are taken as they are, and any text goes through the scrubber inside a span.
"""

import asyncio
from itertools import islice

from spanward_collector.console.views.sources import Live, can_abort, has_ended
from spanward_collector.console.views.values import Json
from spanward_collector.errors import BusyError
from spanward_collector.service.gateway import Gateway
from spanward_collector.spool.outbox import SET_ASIDE
from spanward_processors.export import spans
from spanward_processors.metering.gaps import GAPS
from spanward_processors.otlp.signals import Signal
from spanward_processors.run import records
from spanward_processors.run.state import Run
from spanward_processors.scrubbing.jobs import ScrubJob

_AT_ONCE = 25
PAUSE_SECONDS = 0.001
"""Yielding is not enough: a checkpoint also waits for the committing thread, which needs the interpreter."""
_MOST_PRIORITY_SPANS = 20
_QUICKLY_COUNTED_BYTES = 128 << 10


class LiveView:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._scrubbing = asyncio.Lock()  # so that agents always have a screening channel to themselves

    async def run(self, trace_id: bytes) -> Live | None:
        counted, allowance = await self.counted(trace_id), None
        run, summary = (counted, b"") if counted else await self._read_without_payloads(trace_id)
        if not (run.opened_at or run.summarized):
            return None
        if counted or not run.metering.payload_bytes:
            summary, allowance = self.summary(run), self.allowance(run) if run.is_open else None
        priority_spans = [one.request for one in run.export.priority_spans[-_MOST_PRIORITY_SPANS:] if not one.is_copy]
        priority_spans += [trip.span for trip in (run.breaker.trip, run.breaker.observed_trip) if trip]
        told = run.breaker.told if run.breaker.aborts else None
        state = trace_id, run.is_open, run.breaker.trip is not None, has_ended(run), can_abort(run), told, allowance
        return Live(*state, await self.scrubbed([summary, *priority_spans], [run]))

    async def counted(self, trace_id: bytes) -> Run | None:
        """The run with its tally, if that is at hand, or if the run is open and is quickly counted again."""
        pipeline = self._gateway.pipeline
        if (run := pipeline.runs.peek(trace_id)) or trace_id not in pipeline.deadlines:
            return run
        run, _ = await self._read_without_payloads(trace_id)
        return pipeline.open_run(trace_id) if run.metering.payload_bytes <= _QUICKLY_COUNTED_BYTES else None

    def health(self) -> Json:
        gateway, outbox = self._gateway, self._gateway.store.outbox
        destinations = [
            {
                "name": name,
                "trouble": sender.last_error or None,
                "waiting_spans": outbox.spans[name],
                "backlog_bytes": outbox.backlog(name),
                "rejected_bytes": outbox.backlog(name, SET_ASIDE),
                "max_backlog_bytes": int(sender.destination.settings.max_backlog),
            }
            for name, sender in gateway.destinations.senders.items()
        ]
        reason = gateway.not_ready_reason() or (None if gateway.scrubber.is_up else "the scrubber is starting")
        examples = {name: trace_id.hex() for (_, name), trace_id in gateway.pipeline.meter.gap_examples.items()}
        gaps = [{"name": name, **GAPS[name]._asdict(), "example": example} for name, example in examples.items()]
        open_runs = len(gateway.pipeline.deadlines)
        return {"obstacle": reason, "open_runs": open_runs, "destinations": destinations, "gaps": gaps}

    async def _read_without_payloads(self, trace_id: bytes) -> tuple[Run, bytes]:
        """Returns the run and its last summary. The run has no tally, which would need every span to be read."""
        gateway, run, summary, after = self._gateway, Run(trace_id), b"", 0
        while some := list(islice(gateway.store.runs.read(trace_id, after, payloads=False), _AT_ONCE)):
            for after, record in some:
                run.apply(after, record)
                if isinstance(record, records.Settle):
                    summary = record.summary or summary
            await asyncio.sleep(PAUSE_SECONDS)
        return run, summary

    def summary(self, run: Run) -> bytes:
        """Builds the summary span that the run would get if it settled now, but with no usage over time."""
        pipeline = self._gateway.pipeline
        budget, currency = pipeline.breaker.budget_of(run), pipeline.policy.currency
        totals, name = run.tally.totals(), budget.name if budget else ""
        used = spans.usage_of(run, totals, over_time=False)
        return spans.summary_span(run, totals, currency, pipeline.people_of(run), name, used=used)

    def allowance(self, run: Run) -> list[Json]:
        usage = self._gateway.pipeline.breaker.usage(run, self._gateway.now(), conclusive=False)
        return [
            {"rule": rule, "used": round(used, 1 if rule == "duration" else 6), "limit": limit}
            for rule, (used, limit) in usage.items()
        ]

    async def scrubbed(self, requests: list[bytes], runs: list[Run]) -> tuple[bytes, ...]:
        """Returns no requests while the scrubber is down."""
        known = {value: kind for run in runs for value, kind in run.scrubbing.known.items()}
        job = ScrubJob([(Signal.TRACES, one) for one in requests if one], known)
        try:
            async with self._scrubbing:
                return tuple((await self._gateway.scrubber.screen(job)).requests) if job.requests else ()
        except BusyError:
            return ()
