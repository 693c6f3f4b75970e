"""Takes the queued runs through the scrubber: gathers their jobs, and makes chunks of what comes back."""

import math
from collections.abc import Callable, Iterable, Sequence

from spanward_processors.export import jobs
from spanward_processors.export.chunks import Chunk
from spanward_processors.export.jobs import ExportJob
from spanward_processors.export.pending import PendingExport, Route, pending_priority_spans, pending_telemetry
from spanward_processors.export.queues import RUNS_AT_ONCE, ExportQueues, Priority
from spanward_processors.export.withholding import withhold
from spanward_processors.pipeline.cache import Runs
from spanward_processors.pipeline.steps import Clock, Steps, finish
from spanward_processors.run.spool import Spool
from spanward_processors.run.state import Run
from spanward_processors.sampling.decision import update_reasons, written_threshold
from spanward_processors.sampling.settings import SamplingSettings
from spanward_processors.scrubbing.jobs import ScrubResult

_BYTES_AT_ONCE = 1 << 20


class Exports:
    def __init__(
        self,
        sampling: SamplingSettings,
        routes: Sequence[Route],
        runs: Runs,
        spool: Spool,
        queues: ExportQueues,
        prune: Callable[[bytes], bytes],
        schedule: Callable[[Run, float], None],
    ) -> None:
        """`schedule` queues a run again if more of it is pending, or else lets it go."""
        self._sampling, self._routes, self._runs, self._spool = sampling, routes, runs, spool
        self._queues, self._prune, self._schedule = queues, prune, schedule

    def start(self, priority: Priority, now: float, *, only_settled: bool = False) -> list[ExportJob]:
        """Returns one batch of jobs for the scrubber. Finish these before starting more of that priority."""
        finish(self.starting(started := list[ExportJob](), priority, lambda: now, only_settled=only_settled))
        return started

    def starting(
        self,
        started: list[ExportJob],
        priority: Priority,
        clock: Clock,
        most_bytes: float = math.inf,
        *,
        only_settled: bool = False,
    ) -> Steps:
        size, now, has_job = 0, clock(), set[bytes]()
        for trace_id in self._queues.take(priority):
            if trace_id in has_job:  # it changed between two steps, and is queued again when its job is finished
                continue
            while not (run := self._runs.get(trace_id)):
                yield self._runs.awaited(trace_id)
                now = clock()
            update_reasons(run, self._sampling)
            if priority is Priority.URGENT:
                job = jobs.for_priority_spans(run, pending_priority_spans(run, self._routes))
            elif run.tally.deferred or (only_settled and run.is_open and not run.settlings):
                continue  # it is queued again when it has been judged, changes or settles
            else:
                job = jobs.for_telemetry(run, pending_telemetry(run, self._routes), self._spool, most_bytes - size)
            if job is None:
                self._schedule(run, now)
                continue
            started.append(job)
            has_job.add(trace_id)
            if (size := size + job.size) >= min(most_bytes, _BYTES_AT_ONCE) or len(started) == RUNS_AT_ONCE:
                break

    def finish(
        self, started: Iterable[ExportJob], results: Iterable[ScrubResult], now: float
    ) -> list[tuple[PendingExport, list[Chunk]]]:
        """Records that the destinations have had the chunks, so queue them in the same commit."""
        finished, sampling = [], self._sampling
        for job, result in zip(started, results, strict=True):
            run = self._runs[job.trace_id]
            if removed := jobs.removed_values(job, result, now):
                self._runs.record(run, removed)
            if run.tally.schema_state:
                withhold(run.tally.schema_state, job, result, self._prune)
            for pending in job.pending:
                chunks, delivered = jobs.finish(job, result, pending, written_threshold(run, sampling), now)
                self._runs.record(run, delivered)
                if chunks:
                    finished.append((pending, chunks))
            self._schedule(run, now)
        return finished
