"""Keeps a run that fills the spool or the disk from holding on to its room for good.

A run frees its room when it has settled and been exported. But checkpoints can keep it open, and a large one may find
no room for its copy in a workspace.
"""

import math
from collections.abc import Iterable

from spanward_collector.service.capacity import Capacity
from spanward_collector.service.eviction import Eviction
from spanward_collector.spool.store import Store
from spanward_processors.export.jobs import ExportJob
from spanward_processors.export.pending import pending_telemetry
from spanward_processors.pipeline.pipeline import Pipeline
from spanward_processors.run.records import Form
from spanward_processors.run.state import Run

_LARGE_BYTES = 1 << 20


class LargeRuns:
    def __init__(self, store: Store, pipeline: Pipeline, capacity: Capacity, eviction: Eviction) -> None:
        self._store, self._pipeline, self._capacity, self._eviction = store, pipeline, capacity, eviction
        self._short_since = math.inf

    def settle_if_in_the_way(self, now: float) -> None:
        """Once room has been short for `idle_timeout`, a large run is settled though checkpoints keep it open."""
        pipeline = self._pipeline
        self._short_since = min(self._short_since, now) if self._capacity.is_tight else math.inf
        if now - self._short_since > pipeline.policy.sampling.idle_timeout:
            self._short_since = now
            for run in filter(None, map(self._large, pipeline.deadlines)):
                if run.unsettled_spans:
                    pipeline.settle(run, now)
                self._note_exported(run)

    def note_exported(self, jobs: Iterable[ExportJob]) -> None:
        """If room is short, a large run is then moved out of the spool, and not copied."""
        large = set(self._eviction.large_runs)
        for job in jobs:
            if (run := self._large(job.trace_id)) and run.export.settled:
                self._note_exported(run)
                large.add(run.trace_id)
        self._eviction.large_runs = set(filter(self._store.runs.is_unfinished, large))

    def _note_exported(self, run: Run) -> None:
        pending = pending_telemetry(run, self._pipeline.routes)
        needed_after = [one.after for one in pending if one.form is Form.FULL]
        self._store.runs.note_exported(run.trace_id, min([run.export.settled, *needed_after]))

    def _large(self, trace_id: bytes) -> Run | None:
        run = self._pipeline.runs.in_memory(trace_id)
        return run if run and run.metering.payload_bytes > _LARGE_BYTES else None
