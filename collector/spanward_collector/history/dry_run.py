"""Drives the pipeline over recorded files, with no backend."""

import os
import secrets
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from msgspec.structs import replace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanward_collector.errors import UserError
from spanward_collector.history.pool_trips import pool_trips
from spanward_collector.history.scratch import ScratchSpool
from spanward_collector.otlp.codec import encode_json
from spanward_collector.otlp.files import Unreadable, read_requests
from spanward_collector.scrubbing.building import job_scrubber
from spanward_processors.conventions.events import spans_of_events
from spanward_processors.export import spans
from spanward_processors.export.pending import Route, Workspace
from spanward_processors.export.queues import Priority
from spanward_processors.otlp.signals import REQUEST_TYPES, AcceptResult, RawRequest, Signal, spans_in
from spanward_processors.otlp.values import key_values, plain_attributes
from spanward_processors.otlp.wire import Envelope
from spanward_processors.pipeline.pipeline import Pipeline
from spanward_processors.policy import Policy
from spanward_processors.run import records
from spanward_processors.run.state import Run
from spanward_processors.scrubbing.jobs import ScrubJob, ScrubResult
from spanward_processors.scrubbing.settings import ScrubSettings

if TYPE_CHECKING:  # a gateway, which shows no progress, would hold it for good
    from rich.progress import Progress

_ROUTES = [Route(workspace, {workspace: frozenset(Signal)}) for workspace in Workspace]
_LONG_INPUT_BYTES, _MANY_RUNS = 5 << 20, 2000
_PROBLEMS_LISTED = 50


class DryRun:
    def __init__(self, policy: Policy) -> None:
        self.problems = 0
        # Every trace is open until the input ends, and pools wait for that too, since it may be in any order.
        limits = policy.limits.model_copy(update={"open_traces": sys.maxsize, "memory": sys.maxsize})
        self._policy, self._spool = policy.model_copy(update={"limits": limits}), ScratchSpool()
        self._now = time.time()
        self.pipeline = Pipeline(self._policy, _ROUTES, self._spool)
        self.pipeline.pools.is_on = False

    def read(self, names: Iterable[str]) -> None:
        """Reads files, folders of them, or `-`. Unreadable parts are reported on standard error and skipped."""
        for name in chain.from_iterable(map(_files_at, names)):
            with _opened(name) as source:
                for found in read_requests(source, "standard input" if name == "-" else name):
                    if isinstance(found, Unreadable):
                        self._report(found.where, found.why)
                        continue
                    for why, count in self.take(RawRequest.of(found.request)).rejected.items():
                        self._report(found.where, f"{count} left out: {why}")
        if self.problems > _PROBLEMS_LISTED:
            print(f"spanward: and {self.problems - _PROBLEMS_LISTED:,} more problems", file=sys.stderr)

    def take(self, request: RawRequest) -> AcceptResult:
        result = AcceptResult()
        for one in [*spans_of_events(self.pipeline.intake.reader, request), request]:
            self.pipeline.accept(one, self._now, result)
        return result

    def settled_runs(self) -> Iterator[Run]:
        """Yields the runs in input order. They are settled by start time, which findings across runs depend on."""
        runs = [self.pipeline.runs[trace_id] for trace_id in self.pipeline.deadlines]
        if self._policy.pools:
            requests = chain.from_iterable(self.requests(run.trace_id) for run in runs)
            for trace_id, trip in pool_trips(self._policy, requests, self.pipeline.hash_key):
                self.pipeline.record(self.pipeline.runs[trace_id], replace(trip, at=self._now))
        for run in sorted(runs, key=lambda run: run.tally.start):
            self.pipeline.settle(run, self._now)
        yield from runs

    def requests(self, trace_id: bytes) -> list[tuple[Signal, bytes]]:
        """A run's spans and log records, as they came."""
        return [
            (Signal.TRACES if isinstance(record, records.Spans) else Signal.LOGS, record.payload)
            for _, record in self._spool.read(trace_id)
            if isinstance(record, records.Spans | records.Logs)
        ]

    def untraced_logs(self) -> Iterator[bytes]:
        for _, record in chain.from_iterable(map(self._spool.read, self._spool.extents)):
            if isinstance(record, records.Untraced) and record.signal is Signal.LOGS:
                yield record.payload

    def scrubbed(self, requests: Iterable[tuple[Signal, bytes]]) -> list[tuple[Signal, bytes]]:
        """Scrubs them as one run, so that a value which is removed from a tool's result is gone from the rest too."""
        job = ScrubJob(list(requests), {})
        (scrubbed,) = _scrubber(self.pipeline.policy.scrub)([job])
        return [(signal, data) for (signal, _), data in zip(job.requests, scrubbed.requests, strict=True)]

    def scrubbed_name(self, name: str) -> str:
        request = Envelope().wrap([Span(name=name).SerializeToString()])
        return next(_spans_in_last(self.scrubbed([(Signal.TRACES, request)]))).name

    def scrubbed_attributes(self, attributes: Mapping[str, str]) -> dict[str, Any]:
        request = Envelope().wrap([Span(attributes=key_values(attributes)).SerializeToString()])
        return plain_attributes(next(_spans_in_last(self.scrubbed([(Signal.TRACES, request)]))).attributes)

    def scrubbed_findings(self, run: Run) -> dict[str, dict[str, Any]]:
        """Returns the findings of a settled run, as they appear in its scrubbed summary."""
        if not run.findings.by_name:
            return {}
        settlings = (one for _, one in self._spool.read(run.trace_id) if isinstance(one, records.Settle))
        summaries = [(Signal.TRACES, one.summary) for one in settlings]
        return spans.findings_in(_spans_in_last(self.scrubbed(self.requests(run.trace_id) + summaries)))

    def write(self, folder: Path) -> None:
        """Writes what each workspace would get. Call it after the runs have settled."""
        scrubber = _scrubber(self.pipeline.policy.scrub)
        with ExitStack() as stack:
            folder.mkdir(parents=True, exist_ok=True)
            files = {str(one): stack.enter_context((folder / f"{one}.jsonl").open("wb")) for one in Workspace}
            bar = stack.enter_context(_progress(is_long=len(self._spool.extents) >= _MANY_RUNS))
            task = bar.add_task("scrubbing", total=len(self._spool.extents))
            for priority in Priority:
                while jobs := self.pipeline.exports.start(priority, self._now):
                    results = scrubber([job.scrub for job in jobs])
                    for pending, chunks in self.pipeline.exports.finish(jobs, results, self._now):
                        for chunk in chunks:
                            request = REQUEST_TYPES[chunk.signal].FromString(chunk.data)
                            files[pending.route.destination].write(encode_json(request) + b"\n")
                    bar.advance(task, len(jobs))

    def _report(self, where: str, why: str) -> None:
        self.problems += 1
        if self.problems <= _PROBLEMS_LISTED:
            print(f"spanward: {where}: {why}", file=sys.stderr)


@lru_cache(maxsize=1)
def _scrubber(settings: ScrubSettings) -> Callable[[list[ScrubJob]], list[ScrubResult]]:
    """It takes a while to build, and many commands need none."""
    return job_scrubber(settings, secrets.token_bytes(32))


def _spans_in_last(requests: list[tuple[Signal, bytes]]) -> Iterator[Span]:
    return spans_in(ExportTraceServiceRequest.FromString(requests[-1][1]))


def _files_at(name: str) -> list[str]:
    if name == "-" or not Path(name).is_dir():
        return [name]
    return sorted(str(path) for path in Path(name).iterdir() if path.is_file() and not path.name.startswith("."))


@contextmanager
def _opened(name: str) -> Iterator[BinaryIO]:
    if name == "-":
        yield sys.stdin.buffer
        return
    try:
        file = Path(name).open("rb")  # noqa: SIM115
    except OSError as error:
        raise UserError(f"cannot read {name}: {error.strerror}") from None
    from rich.markup import escape

    size = os.fstat(file.fileno()).st_size
    with file, _progress(is_long=size >= _LONG_INPUT_BYTES) as bar:
        yield file if bar.disable else bar.wrap_file(file, size, description=escape(name))


def _progress(*, is_long: bool) -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    return Progress(console=Console(stderr=True), transient=True, disable=not (is_long and sys.stderr.isatty()))
