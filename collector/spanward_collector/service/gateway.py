"""Drives the pipeline with the real spool, clock, scrubber and destinations."""

import asyncio
import logging
import re
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from functools import partial
from itertools import chain
from typing import TypeVar

from spanward_collector.config.policy import GatewayPolicy
from spanward_collector.errors import BusyError, UserError, describe_safely
from spanward_collector.exporters.destinations import Destinations
from spanward_collector.scrubbing.process import ScrubberProcess
from spanward_collector.service.capacity import Capacity
from spanward_collector.service.eviction import Eviction
from spanward_collector.service.large_runs import LargeRuns
from spanward_collector.service.linger import Linger
from spanward_collector.service.pacing import LONG_SECONDS, Pacing
from spanward_collector.service.users import hash_keys
from spanward_collector.spool.clock import Clock
from spanward_collector.spool.store import Store
from spanward_processors.base.effort import if_quick, mark_as_background
from spanward_processors.export.jobs import ExportJob
from spanward_processors.export.queues import Priority
from spanward_processors.metering.gaps import GAPS
from spanward_processors.otlp.signals import AcceptResult, RawRequest, Signal
from spanward_processors.pipeline import control
from spanward_processors.pipeline.intake import Intake
from spanward_processors.pipeline.pipeline import Pipeline
from spanward_processors.pipeline.reading import Arrivals
from spanward_processors.pipeline.steps import Steps, finish
from spanward_processors.proxy import links
from spanward_processors.run import list_prices
from spanward_processors.run.records import DecisionRecord, Link
from spanward_processors.run.spool import Spool

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_TICK_SECONDS = 0.25
_RUNS_AT_ONCE = 150
_LONG_RUNS_AT_ONCE = 2
_REBUILT_TO_WARN_AT = 100
_PLAIN_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_.:-]{0,60}")
_TOO_MANY_TRACES = "too many traces are open (limits.open_traces)"


class Gateway:
    def __init__(
        self, policy: GatewayPolicy, store: Store, scrubber: ScrubberProcess, spool: Spool | None = None
    ) -> None:
        self.policy = policy
        self._clock = Clock(store.folder.clock, store.runs.latest_stored_time())
        self.now, store.runs.ahead = self._clock.now, self._clock.ahead
        self.store = store
        self.scrubber = scrubber
        self.destinations = Destinations(store, lambda: self.capacity.make_room())
        routes, hash_key = [one.route for one in policy.destinations()], hash_keys(policy, store.cipher)[0]
        self._spool = spool or store.runs
        self.pipeline = Pipeline(policy, routes, self._spool, _log_fault, hash_key)
        self.eviction = Eviction(store, self.destinations.local, lambda: Intake(self.policy).prune)
        self.capacity: Capacity = Capacity(store, policy, self.eviction)
        self._large_runs = LargeRuns(store, self.pipeline, self.capacity, self.eviction)
        self.removals = Counter[tuple[str, str]]()
        self.is_stopping = False
        self.consult_owners: Callable[[bytes], Awaitable[None]] | None = None
        """In a cluster, it brings a run's pools up to date."""
        self.rearranging = asyncio.Lock()
        """Held by whatever moves or rewrites what is in the outbox, other than its senders."""
        self._rebuilt_to_warn_at = _REBUILT_TO_WARN_AT
        self._gaps_warned_of: set[tuple[str, str]] = set()
        self.pacing = Pacing()
        self._linger = Linger(store.ledger.get("accepted"))
        self._has_work = {priority: asyncio.Event() for priority in Priority}
        self._exporting = {priority: asyncio.Lock() for priority in Priority}

    @asynccontextmanager
    async def running(self, tasks: asyncio.TaskGroup) -> AsyncIterator[list[asyncio.Task[None]]]:
        """Yields its loops. Any that are added to them are stopped with them."""
        self.pipeline.recover(self.store.runs.unfinished())
        judging = self.pipeline.threads.judging = ThreadPoolExecutor(_LONG_RUNS_AT_ONCE, "long-run")
        reading = self.pipeline.threads.reading = ThreadPoolExecutor(1, "slow-input", mark_as_background)
        loops: list[asyncio.Task[None]] = []
        try:
            await self.destinations.configure(self.policy.destinations(), tasks)
            upkeep = [self._tick(), self.capacity.watch(), self.scrubber.supervise(), _load_prices()]
            loops += map(tasks.create_task, [*upkeep, *map(self._export, Priority)])
            yield loops
        finally:
            for loop in loops:
                loop.cancel()
            for pool in (judging, reading):
                pool.shutdown(wait=False, cancel_futures=True)
            await self.destinations.close()
            await self.scrubber.use(None)

    async def accept(self, requests: Iterable[RawRequest]) -> AcceptResult:
        """Returns once all that was not rejected is on disk. Checkpoints are answered between two requests."""
        result, synced_at = AcceptResult(), time.monotonic()
        for request in requests:
            # Wait for the disk now and then, or uncommitted records would pile up and delay a checkpoint's commit.
            if time.monotonic() - synced_at > LONG_SECONDS:
                await self.store.committer.synced()
                synced_at = time.monotonic()
            await self.pacing.give_way_if_large(len(request.data))
            if reason := self.push_back(request.signal):
                raise BusyError(reason)
            await self.pacing.finish(self._taking(request, result))
        await self.store.committer.synced()
        if result.deferred:
            raise BusyError(_TOO_MANY_TRACES)
        return result

    async def checkpoint(
        self,
        question: control.CheckpointRequest,
        ended: Sequence[RawRequest],
        take: Callable[[RawRequest, bytes], Awaitable[bool]] | None = None,
        commit: Callable[[], Awaitable[bool]] | None = None,
    ) -> tuple[control.CheckpointReply, bool]:
        """Always answers. The flag says whether all the spans that came with the question were taken and committed.

        A Kafka worker has its own ways to `take` spans and to `commit`.
        """
        are_taken, trace_id = True, question.trace_id
        for spans in ended:
            is_last = spans is ended[-1]
            if not take and await self._take_if_room(spans, trace_id, is_last=is_last):
                continue
            if take:
                await self.fetch(trace_id)
                async with nullcontext() if is_last else self.pacing.in_turn():
                    if await take(spans, trace_id):
                        continue
            are_taken = False
            await self.pacing.finish(self.pipeline.counting_only(spans, trace_id, self.now), at_once=is_last)
        if self.consult_owners and self.pipeline.pools.is_on:
            await self.fetch(trace_id)
            control.name(self.pipeline, question, self.now())
            await self.consult_owners(trace_id)
        await self.pacing.finish(control.preparing(self.pipeline, question, self.now), at_once=True)
        await self.fetch(trace_id)
        reply = control.checkpoint(self.pipeline, question, self.now())
        self.wake()
        if question.is_from_proxy and not commit:  # nobody would send the spans again, so it does not wait for the disk
            return reply, are_taken
        with self.pacing.answering():
            is_durable = await (commit or self.store.committer.synced_if_possible)()
        return reply, not ended or (are_taken and is_durable)

    async def fetch(self, trace_id: bytes) -> None:
        """Call it before using a run that may not be at hand, or checkpoints wait until it is."""
        while not self.pipeline.runs.get(trace_id):
            await self.pacing.finish(self.pipeline.fetching(trace_id))

    def link(self, asked: links.LinkRequest) -> Link | None:
        return links.carry_out(asked, self._spool, self.now())

    async def _take_if_room(self, spans: RawRequest, trace_id: bytes, *, is_last: bool) -> bool:
        has_room = self.capacity.has_room_for_checkpoints and not self.capacity.refusal_of(len(spans.data))
        if not has_room or self.destinations.push_back(Signal.TRACES, is_checkpoint=True):
            return False
        await self.pacing.finish(self._taking(spans, result := AcceptResult(), trace_id), at_once=is_last)
        return not (result.deferred or result.rejected)

    def push_back(self, signal: Signal) -> str:
        """Why no export of that signal can be taken just now, if that is so."""
        if self.is_stopping:
            return "the gateway is stopping"
        return self.destinations.push_back(signal) or self.capacity.shortage

    def not_ready_reason(self) -> str:
        """Why a new trace would be pushed back, if it would."""
        return self.push_back(Signal.TRACES) or (_TOO_MANY_TRACES if self.pipeline.is_full else "")

    async def reconfigure(self, policy: GatewayPolicy, tasks: asyncio.TaskGroup) -> None:
        """Raises, with nothing changed, if the policy's scrubber or one of its workspaces cannot start."""
        child = await self.scrubber.spawn(policy.scrub) if policy.scrub != self.policy.scrub else None
        destinations = policy.destinations()
        async with self.rearranging, self.exports_paused():
            try:
                await self.destinations.configure(destinations, tasks)
            except UserError:
                if child:
                    await child.stop()
                raise
            self.policy = policy
            self.capacity.configure(policy)
            self.pipeline.configure(policy, [one.route for one in destinations])
            self._rebuilt_to_warn_at = _REBUILT_TO_WARN_AT
            if child:
                await self.scrubber.use(child, policy.scrub)

    async def drain(self) -> None:
        """Delivers what can be delivered. Runs that have not ended wait in the spool for the next start."""
        self.is_stopping = True
        self.pipeline.begin_drain()
        with suppress(TimeoutError):
            async with asyncio.timeout(self.policy.limits.drain_time):
                while not self._is_drained():  # noqa: ASYNC110
                    await asyncio.sleep(_TICK_SECONDS / 5)

    @asynccontextmanager
    async def exports_paused(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for priority in (Priority.BULK, Priority.URGENT):  # the urgent one is not held while the other is awaited
                await stack.enter_async_context(self._exporting[priority])
            yield

    def wake(self) -> None:
        for priority, has_work in self._has_work.items():
            if self.pipeline.queues.has_work(priority):
                has_work.set()
        self._linger.hurry(self.pipeline.queues.is_pressing or self.is_stopping or self.capacity.is_tight)

    async def read(self, work: Callable[[], Result]) -> Result:
        """Reads input here, or in a thread if that turns out slow."""
        if (result := if_quick(work)) is not None:
            return result
        return await asyncio.get_running_loop().run_in_executor(self.pipeline.threads.reading, work)

    async def arrivals_in(self, request: RawRequest) -> Arrivals:
        return await self.read(partial(self.pipeline.intake.requests.read, request))

    def take(self, arrivals: Arrivals, result: AcceptResult, now: float, admit: bytes = b"") -> None:
        """In one piece, for a Kafka worker. It leaves long runs, and all settling, to `_tick`."""
        finish(self.pipeline.taking(arrivals, lambda: now, result, admit))
        finish(self.pipeline.evaluating(lambda: now, long_ones=False))
        self.wake()

    def _taking(self, request: RawRequest, result: AcceptResult, admit: bytes = b"") -> Steps:
        """An export's room is looked at here, since others may have taken it while it waited its turn."""
        arrivals = yield from self.pipeline.reading(request, result)
        if not admit and (reason := self.capacity.refusal_of(len(request.data))):
            raise BusyError(reason)
        yield from self.pipeline.taking(arrivals, self.now, result, admit)
        yield from self.pipeline.evaluating(self.now)
        self.wake()

    def _settling_time(self, now: float) -> float:
        """The time up to which all input has been taken. It is earlier than `now` in a Kafka worker that lags."""
        return now

    async def _before_export(self, priority: Priority) -> None:
        if priority is Priority.BULK:
            await self.capacity.until_writable()

    def _expire(self, trace_id: bytes, decision: DecisionRecord | None, now: float) -> None:
        self.pipeline.release(trace_id, decision, now)

    def _is_drained(self) -> bool:
        return (
            self.pipeline.deadlines.earliest > self.now()
            and not any(
                self.pipeline.queues.has_work(priority) or self._exporting[priority].locked() for priority in Priority
            )
            and all(sender.is_idle or sender.last_error for sender in self.destinations.senders.values())
        )

    async def _tick(self) -> None:
        """Settling on a tick, not at each deadline, gives the scrubber and the backends batches."""
        while True:
            if step := self._clock.follow_system():
                self.store.runs.ahead = self._clock.ahead
                self.pipeline.set_back(step)
            await self.pacing.finish(self.pipeline.evaluating(self.now), at_once=True)  # what requests have left
            settling = self.pipeline.settling(lambda: self._settling_time(self.now()), _RUNS_AT_ONCE)
            taken_until = self._settling_time(self.now())
            await self.pacing.finish(settling, at_once=True)
            now = self.now()
            self._large_runs.settle_if_in_the_way(now)
            expired = list(self.store.runs.expired(now, _RUNS_AT_ONCE))
            for trace_id, decision in expired:
                self._expire(trace_id, decision, now)
            self.wake()
            self._warn_of_rebuilding()
            self._warn_of_gaps()
            is_behind = self.pipeline.deadlines.earliest <= taken_until or len(expired) == _RUNS_AT_ONCE
            await (self.store.committer.caught_up() if is_behind else asyncio.sleep(_TICK_SECONDS))

    def _warn_of_rebuilding(self) -> None:
        if (rebuilt := self.pipeline.runs.rebuilt) >= self._rebuilt_to_warn_at:
            self._rebuilt_to_warn_at = 10 * rebuilt
            log.warning("open runs have been rebuilt from disk %d times, which is slow; raise limits.memory", rebuilt)

    def _warn_of_gaps(self) -> None:
        """Once for each service. Its name is not scrubbed, so it is shown only if it is a plain one."""
        for (service, name), trace_id in self.pipeline.meter.gap_examples.items():
            if (service, name) not in self._gaps_warned_of:
                self._gaps_warned_of.add((service, name))
                shown, gap = service if _PLAIN_NAME.fullmatch(service) else "a service", GAPS[name]
                log.warning("%s, in run %s of %s (%s). %s", gap.title, trace_id.hex(), shown, name, gap.advice)

    async def _export(self, priority: Priority) -> None:
        """A loop that has pending records scrubbed, and puts the chunks in the outbox."""
        while await self._has_work[priority].wait():
            self._has_work[priority].clear()
            await self._before_export(priority)
            async with self._exporting[priority]:
                has_exported, is_behind = await self._export_batch(priority)
            self.wake()
            if has_exported and priority is Priority.BULK and not is_behind:
                await self._linger.wait(self.store.ledger.get("accepted"))

    async def _export_batch(self, priority: Priority) -> tuple[bool, bool]:
        """Returns whether there was one, and whether it left work behind."""
        pipeline, jobs = self.pipeline, list[ExportJob]()
        # An open run stays in the spool, so on a full disk there is no room for a copy of it.
        only_settled = priority is Priority.BULK and self.capacity.is_disk_full
        starting = pipeline.exports.starting(
            jobs, priority, self.now, self.capacity.batch_bytes, only_settled=only_settled
        )
        await self.pacing.finish(starting, at_once=True)
        is_behind = pipeline.queues.has_work(priority)
        if jobs:
            results = await self.scrubber.scrub(priority, [job.scrub for job in jobs])
            await self.pacing.give_way_if_large(max([job.size for job in jobs]))
            awaited = jobs
            while awaited:  # one may go to a thread while another is waited for
                for job in awaited:
                    await self.fetch(job.trace_id)
                awaited = [job for job in jobs if pipeline.runs.awaited(job.trace_id)]
            self.destinations.enqueue(pipeline.exports.finish(jobs, results, self.now()))
            self._large_runs.note_exported(jobs)
            for result in results:
                for kind, rule, count in chain.from_iterable(result.removals):
                    self.removals[kind, rule] += count
        return bool(jobs), is_behind


async def _load_prices() -> None:
    """While the scrubber starts, so that the first checkpoint does not wait for them."""
    await asyncio.to_thread(list_prices.providers)


def _log_fault(trace_id: bytes, error: Exception) -> None:
    log.error(
        "the run %s could not be evaluated, and is delivered as it is: %s", trace_id.hex(), describe_safely(error)
    )
