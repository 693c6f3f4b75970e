"""Drives the pipeline with the real spool, clock, scrubber and destinations."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from itertools import chain

from spanward_collector.config.policy import GatewayPolicy
from spanward_collector.errors import BusyError, UserError, describe_safely
from spanward_collector.exporters.destinations import Destinations
from spanward_collector.scrubbing.process import ScrubberProcess
from spanward_collector.service.capacity import Capacity
from spanward_collector.service.eviction import Eviction
from spanward_collector.spool.store import Store
from spanward_processors.export.queues import Lane
from spanward_processors.otlp.signals import Signal, Wire
from spanward_processors.pipeline import control
from spanward_processors.pipeline.intake import Intake
from spanward_processors.pipeline.pipeline import Pipeline
from spanward_processors.pipeline.sources import Receipt
from spanward_processors.run.records import Remembered
from spanward_processors.run.spool import Spool

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.25
_RUNS_AT_ONCE = 150
_REBUILT_TO_WARN_AT = 100
_LONG_SECONDS, _PAUSE_SHARE = 0.03, 0.25
_TOO_MANY_TRACES = "too many traces are open (limits.open_traces)"


class Gateway:
    def __init__(
        self, policy: GatewayPolicy, store: Store, scrubber: ScrubberProcess, spool: Spool | None = None
    ) -> None:
        self.policy = policy
        self.store = store
        self.scrubber = scrubber
        self.destinations = Destinations(store, lambda: self.capacity.make_room())
        self.pipeline = Pipeline(policy, [one.route for one in policy.destinations()], spool or store.runs, _log_fault)
        self.eviction = Eviction(store, self.destinations.local, lambda: Intake(self.policy).prune)
        self.capacity: Capacity = Capacity(store, policy, self.eviction)
        self.removals = Counter[tuple[str, str]]()
        self.is_stopping = False
        self._rebuilt_to_warn_at = _REBUILT_TO_WARN_AT
        self._turn = asyncio.Lock()
        self._has_work = {lane: asyncio.Event() for lane in Lane}
        self._shipping = {lane: asyncio.Lock() for lane in Lane}

    @asynccontextmanager
    async def running(self, tasks: asyncio.TaskGroup) -> AsyncIterator[list[asyncio.Task[None]]]:
        """Yields its loops. Any that are added to them are stopped with them."""
        self.pipeline.set_clock(time.time())
        self.pipeline.recover(self.store.runs.unfinished())
        loops: list[asyncio.Task[None]] = []
        try:
            await self.destinations.configure(self.policy.destinations(), tasks)
            upkeep = [self._tick(), self.capacity.watch(), self.scrubber.supervise()]
            loops += map(tasks.create_task, [*upkeep, *map(self._ship, Lane)])
            yield loops
        finally:
            for loop in loops:
                loop.cancel()
            await self.destinations.close()
            await self.scrubber.use(None)

    async def accept(self, requests: Iterable[Wire]) -> Receipt:
        """What the receipt does not reject survives a crash. Checkpoints get their turn between two requests."""
        receipt = Receipt()
        for wire in requests:
            if reason := self.push_back(wire.signal):
                raise BusyError(reason)
            async with self.in_turn():
                self.take(wire, receipt, time.time())
        await self.store.committer.synced()
        if receipt.deferred:
            raise BusyError(_TOO_MANY_TRACES)
        return receipt

    async def checkpoint(self, question: control.Question, ended: Sequence[Wire]) -> tuple[control.Answer, bool]:
        """Always answers. The flag says whether the spans that came with the question are safe on disk."""
        are_stored = True
        for spans in ended:
            async with self.in_turn() if len(ended) > 1 else nullcontext():
                are_stored &= self._take_or_count(spans, question.trace_id)
        answer = self.decide(question)
        is_durable = await self.store.committer.synced_if_possible()
        return answer, not ended or (are_stored and is_durable)

    def _take_or_count(self, spans: Wire, trace_id: bytes) -> bool:
        """Returns whether all were taken."""
        if self.capacity.has_room_for_checkpoints and not self.destinations.push_back(
            Signal.TRACES, is_checkpoint=True
        ):
            self.take(spans, receipt := Receipt(), time.time(), admit=trace_id)
            if not (receipt.deferred or receipt.rejected):
                return True
        self.pipeline.glance(spans, trace_id, time.time())
        return False

    def push_back(self, signal: Signal) -> str:
        """Why no export of that signal can be taken just now, if that is so."""
        if self.is_stopping:
            return "the gateway is stopping"
        return self.destinations.push_back(signal) or self.capacity.shortage

    def obstacle(self) -> str:
        """Why a new trace would be pushed back, if it would."""
        return self.push_back(Signal.TRACES) or (_TOO_MANY_TRACES if self.pipeline.is_full else "")

    async def reconfigure(self, policy: GatewayPolicy, tasks: asyncio.TaskGroup) -> None:
        """Raises, with nothing changed, if the policy's scrubber or one of its workspaces cannot start."""
        child = await self.scrubber.spawn(policy.scrub) if policy.scrub != self.policy.scrub else None
        destinations = policy.destinations()
        async with self.lanes_paused():
            try:
                await self.destinations.configure(destinations, tasks)
            except UserError:
                if child:
                    await child.stop()
                raise
            self.policy = self.capacity.policy = policy
            self.pipeline.configure(policy, [one.route for one in destinations])
            self._rebuilt_to_warn_at = _REBUILT_TO_WARN_AT
            if child:
                await self.scrubber.use(child)

    async def drain(self) -> None:
        """Delivers what can be delivered. Runs that have not ended wait in the spool for the next start."""
        self.is_stopping = True
        self.pipeline.hasten()
        with suppress(TimeoutError):
            async with asyncio.timeout(self.policy.limits.drain_time):
                while not self._is_drained():  # noqa: ASYNC110
                    await asyncio.sleep(_TICK_SECONDS / 5)

    @asynccontextmanager
    async def lanes_paused(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for lane in (Lane.BULK, Lane.URGENT):  # the urgent one is not held while the other is awaited
                await stack.enter_async_context(self._shipping[lane])
            yield

    @asynccontextmanager
    async def in_turn(self) -> AsyncIterator[None]:
        """For work that holds the event loop. If it held it for long, no more such work is done for a moment.

        A checkpoint takes a dozen rounds of the loop, and would otherwise wait for such work in each of them.
        """
        async with self._turn:
            began = time.thread_time()
            yield
            held = time.thread_time() - began
            await asyncio.sleep(held * _PAUSE_SHARE if held > _LONG_SECONDS else 0)

    def wake(self) -> None:
        for lane, has_work in self._has_work.items():
            if self.pipeline.lanes.has_work(lane):
                has_work.set()

    def take(self, wire: Wire, receipt: Receipt, now: float, admit: bytes = b"") -> None:
        self.pipeline.accept(wire, now, receipt, admit=admit)
        self.pipeline.advance(now, most=0)
        self.wake()

    def decide(self, question: control.Question) -> control.Answer:
        answer = control.checkpoint(self.pipeline, question, time.time())
        self.wake()
        return answer

    def _settling_time(self, now: float) -> float:
        """Whatever was sent before this time has been taken."""
        return now

    def _end_rest(self, trace_id: bytes, keepsake: Remembered | None, now: float) -> None:
        self.pipeline.release(trace_id, keepsake, now)

    def _is_drained(self) -> bool:
        return (
            self.pipeline.deadlines.earliest > time.time()
            and not any(self.pipeline.lanes.has_work(lane) or self._shipping[lane].locked() for lane in Lane)
            and all(sender.is_idle or sender.trouble for sender in self.destinations.senders.values())
        )

    async def _tick(self) -> None:
        """Settling on a tick, not at each deadline, gives the scrubber and the backends batches."""
        now = time.time()
        while True:
            before, now = now, time.time()
            if now < before:
                self.pipeline.set_clock(now)
            self.pipeline.advance(heard_until := self._settling_time(now), _RUNS_AT_ONCE)
            rested = list(self.store.runs.rested(now, _RUNS_AT_ONCE))
            for trace_id, keepsake in rested:
                self._end_rest(trace_id, keepsake, now)
            self.wake()
            self._warn_of_rebuilding()
            is_behind = self.pipeline.deadlines.earliest <= heard_until or len(rested) == _RUNS_AT_ONCE
            await (self.store.committer.caught_up() if is_behind else asyncio.sleep(_TICK_SECONDS))

    def _warn_of_rebuilding(self) -> None:
        if (rebuilt := self.pipeline.runs.rebuilt) >= self._rebuilt_to_warn_at:
            self._rebuilt_to_warn_at = 10 * rebuilt
            log.warning("open runs have been rebuilt from disk %d times, which is slow; raise limits.memory", rebuilt)

    async def _ship(self, lane: Lane) -> None:
        while await self._has_work[lane].wait():
            self._has_work[lane].clear()
            if lane is Lane.BULK:
                await self.capacity.until_writable()
            async with self._shipping[lane]:
                if shipments := self.pipeline.ship(lane, time.time()):
                    results = await self.scrubber.scrub(lane, [shipment.job for shipment in shipments])
                    self.destinations.enqueue(self.pipeline.deliver(shipments, results, time.time()))
                    for result in results:
                        for kind, rule, count in chain.from_iterable(result.removals):
                            self.removals[kind, rule] += count
            self.wake()


def _log_fault(trace_id: bytes, error: Exception) -> None:
    log.error("the run %s could not be judged, and is delivered as it is: %s", trace_id.hex(), describe_safely(error))
