"""The gateway's logic from end to end. `serve`, `worker` and `replay` drive it with their own spools and clocks.

1. `accept` records a request's items in the spool, and adds them to their runs' tallies.
2. `advance` evaluates the runs that have changed, and settles those that have gone quiet.
3. `exports.start` gathers what destinations are still to get. The caller has that scrubbed.
4. `exports.finish` makes chunks of it for each destination. The caller queues them.

The first three may have to rebuild runs, or go through a long one, so each can also be done in steps (see `steps`).
"""

import hashlib
import math
import secrets
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from spanward_processors.base.effort import UNITS_A_STEP, spent
from spanward_processors.base.matching import matcher
from spanward_processors.breaker.breaker import TripDecision
from spanward_processors.breaker.rules import Breach
from spanward_processors.export import spans as own_spans
from spanward_processors.export.pending import Route, pending_priority_spans, pending_telemetry
from spanward_processors.export.people import people_attributes
from spanward_processors.export.queues import ExportQueues
from spanward_processors.findings.detector import CrossRunState
from spanward_processors.metering.meter import Meter
from spanward_processors.otlp.signals import AcceptResult, RawRequest
from spanward_processors.pipeline.cache import Runs
from spanward_processors.pipeline.deadlines import Deadlines
from spanward_processors.pipeline.evaluation import Analysis, Evaluator, News, OnFault
from spanward_processors.pipeline.exports import Exports
from spanward_processors.pipeline.intake import Intake
from spanward_processors.pipeline.reading import Arrival, Arrivals
from spanward_processors.pipeline.steps import Clock, Step, Steps, Threads, finish
from spanward_processors.policy import Policy
from spanward_processors.pools.caps import Caps
from spanward_processors.pools.pools import Pools
from spanward_processors.pools.sharing import SharedPools
from spanward_processors.pools.usage import of_model_spans
from spanward_processors.run import records
from spanward_processors.run.spool import Retention, Spool
from spanward_processors.run.state import Run
from spanward_processors.run.verdict import SAMPLED
from spanward_processors.sampling.decision import retention_of, update_reasons
from spanward_processors.sampling.rates import Rates

_LARGE_RUN_BYTES = 1 << 20

Result = TypeVar("Result")


def _raise(_: bytes, error: Exception) -> None:
    raise error


class Pipeline:
    def __init__(
        self, policy: Policy, routes: Sequence[Route], spool: Spool, on_fault: OnFault = _raise, hash_key: bytes = b""
    ) -> None:
        """Users' ids are hashed with the key, or else with one that nobody has."""
        self.hash_key = hash_key or secrets.token_bytes(32)
        self.deadlines, self.queues, self.meter = Deadlines(), ExportQueues(), Meter()
        self._spool, self._on_fault, self._cross_run = spool, on_fault, CrossRunState(spool)
        self._rates = Rates()
        self._changed: dict[bytes, None] = {}
        self._in_the_way: dict[bytes, None] = {}
        self._is_draining = False
        self.threads = Threads()
        self.pools = Pools(spool, self)
        self.configure(policy, routes)

    def configure(self, policy: Policy, routes: Sequence[Route]) -> None:
        """Runs are rebuilt under the new policy as they are needed. Trips, findings and reasons stand."""
        self.policy, self.routes = policy, routes
        self.intake = Intake(policy)
        self.meter.configure(policy.metrics, policy.currency)
        self.runs = Runs(policy, self._spool, self.intake, self.threads)
        self._evaluator = Evaluator(
            policy,
            routes,
            self.runs,
            self._cross_run,
            self.meter,
            self._on_fault,
            self.people_of,
            self.pools,
            self._rates,
        )
        self.breaker = self._evaluator.breaker
        self.exports = Exports(
            policy.sampling, routes, self.runs, self._spool, self.queues, self.intake.prune, self._schedule
        )
        user_keys = tuple(self.intake.reader.general.table.keys["user"])
        caps = Caps(policy.pools, policy.currency, policy.sampling.remember, self.hash_key, matcher(user_keys))
        self.pools.configure(policy.pools, caps)

    def share_pools(self, member: str, source_of: Callable[[bytes], str]) -> SharedPools:
        """For one gateway among several, before it takes any input. The caller carries the reports to the owners."""
        self.pools = pools = SharedPools(self._spool, self, member, source_of)
        self.configure(self.policy, self.routes)
        return pools

    def open_run(self, trace_id: bytes) -> Run | None:
        """None too while a long one is being read back or judged, which nobody is to wait for."""
        if trace_id not in self.deadlines:
            return None
        return self.runs.get(trace_id) or self.runs.get(trace_id)  # the first may only end an earlier step

    def is_open(self, trace_id: bytes) -> bool:
        return trace_id in self.deadlines

    def known_run(self, trace_id: bytes) -> Run | None:
        """None if it has been erased or handed over."""
        run = self.runs[trace_id]
        return run if run.opened_at or run.summarized else None

    def blind_rules(self, run: Run) -> tuple[str, ...]:
        return self._evaluator.blind_rules(run, run.tally.totals(), run.last_received_at)

    @property
    def is_full(self) -> bool:
        """Traces that have settled count as open while they wait for the scrubber."""
        return len(self.deadlines) + len(self.queues.settled) >= self.policy.limits.open_traces

    def people_of(self, run: Run, *, hashed: bool = False) -> dict[str, str]:
        """The attributes that name the run's user and conversation. A `hashed` user is so even if they are metadata."""
        return people_attributes(run.tally, self.hash_key, None if hashed else self.intake.reader.general.is_metadata)

    def recover(self, unfinished: Iterable[bytes]) -> None:
        """After a restart, makes the unfinished runs due, so that `advance` evaluates them again."""
        for trace_id in unfinished:
            self.deadlines.set(trace_id, 0)

    def set_back(self, seconds: float) -> None:
        """Call it when the clock has gone back, and the times of the spool's records with it."""
        self.deadlines.shift(-seconds)
        self.runs.forget_all()
        self.pools.forget_all()

    def accept(
        self, request: RawRequest, now: float, result: AcceptResult | None = None, *, admit: bytes = b""
    ) -> AcceptResult:
        """Spools and tallies what is new in the request. The trace `admit` is exempt from `limits.open_traces`."""
        finish(self.accepting(request, lambda: now, result := result or AcceptResult(), admit))
        return result

    def accepting(self, request: RawRequest, clock: Clock, result: AcceptResult, admit: bytes = b"") -> Steps:
        yield from self.taking((yield from self.reading(request, result)), clock, result, admit)

    def reading(self, request: RawRequest, result: AcceptResult) -> Generator[Step, None, Arrivals]:
        """The first half of `accepting`, which changes no run."""
        read = partial(self.intake.requests.read, request, result.envelope_bytes)
        arrivals = yield from self.threads.read(read)
        yield None
        return arrivals

    def taking(self, arrivals: Arrivals, clock: Clock, result: AcceptResult, admit: bytes = b"") -> Steps:
        result.envelope_bytes = arrivals.envelope_bytes
        result.rejected.update(arrivals.rejected)
        now, pause_at = clock(), spent() + UNITS_A_STEP
        for trace_id, arrival in arrivals.by_trace.items():
            if spent() >= pause_at:
                yield from self.evaluating(clock)
                yield None
                now, pause_at = clock(), spent() + UNITS_A_STEP
            if trace_id in self.deadlines or trace_id == admit or not self.is_full:
                while not (run := self.runs.get(trace_id)):
                    yield from self.evaluating(clock)  # or a checkpoint might find spans that have not been judged
                    yield self.runs.awaited(trace_id)
                    now = clock()
                self.charge_for(partial(self._take, run, arrival, result, now), run, now)
                if arrivals.reader is not self.intake.reader:  # it was read under the last policy
                    self.runs.forget(trace_id)
            else:
                result.deferred = True
        # A deferred request is sent again, and logs of no trace are not checked for duplicates, so they wait for that.
        for record in () if result.deferred else arrivals.untraced:
            self._take_untraced(replace(record, at=now))

    def fetching(self, trace_id: bytes) -> Steps:
        """Right after the last step, the run is at hand."""
        while not self.runs.get(trace_id):
            yield self.runs.awaited(trace_id)

    def counting_only(self, spans: RawRequest, trace_id: bytes, clock: Clock) -> Steps:
        """Counts what one run spent in spans that there is no room to spool. They count once if they come again."""
        infos = yield from self.threads.read(partial(self.intake.requests.read_to_count, spans, trace_id))
        yield from self.fetching(trace_id)
        run, now = self.runs[trace_id], clock()
        before = of_model_spans(tally := run.tally)
        self.charge_for(partial(self.intake.count_only, run, infos), run, now)
        if self.pools.is_on and (after := of_model_spans(tally)) != before:
            tokens = tuple((*consumer, usage.tokens) for consumer, usage in after.items())
            attributes, costs = tuple(tally.attributes.items()), tuple(usage.cost for usage in after.values())
            self.record(run, records.Charged(now, tokens, tally.conversation, attributes, costs))

    def advance(self, now: float, most: float = math.inf) -> None:
        """Evaluates the runs that have changed, and settles up to `most` of those that have gone quiet."""
        finish(self.evaluating(lambda: now))
        finish(self.settling(lambda: now, most))

    def evaluating(self, clock: Clock, *, long_ones: bool = True) -> Steps:
        """What it leaves, also if it is cut short, is evaluated the next time."""
        changed, self._changed, now, slow = self._changed, {}, clock(), deque[bytes]()
        for trace_id in changed:
            if (run := self.runs.get(trace_id)) and not run.is_long and run.tally.spending.tool_calls.failures < 2:
                self._evaluator.on_arrival(run, now)
                self._schedule(run, now)
            elif run and run.is_long and not long_ones:
                self._changed[trace_id] = None
            else:  # comparing failures takes a while too, so such a run gets a step of its own
                slow.append(trace_id)
        try:
            while slow:
                yield from self.fetching(slow[0])
                yield from self._evaluate(self.runs[slow[0]], clock)
                slow.popleft()
                yield None
        finally:
            self._changed |= dict.fromkeys(slow)

    def settling(self, clock: Clock, most: float = math.inf) -> Steps:
        while self._in_the_way:
            yield from self.fetching(trace_id := next(iter(self._in_the_way)))
            self._in_the_way.pop(trace_id, None)
            if (run := self.runs[trace_id]).is_open:
                yield from self._settle(run, clock)
        for trace_id in self.deadlines.pop_due(now := clock(), most):
            if not (due := self.runs.get(trace_id)):
                self.deadlines.set(trace_id, 0)
            elif not due.is_open:
                self._schedule(due, now)
            elif self._deadline(due) <= now:
                yield from self._settle(due, clock)
            else:  # `recover` has made it due early
                yield from self._evaluate(due, clock)
            yield self.runs.awaited(trace_id)

    def catching_up(self, run: Run, clock: Clock) -> Steps:
        """Has the breaker look at the tool calls that it has not, if they are more than a checkpoint should take on."""
        if self.breaker.is_behind(run):
            judge = partial(self.breaker.at_checkpoint, run, "none", clock())
            yield from self._aside(run, judge, lambda decision: self.trip(run, decision(), clock()))
            yield from self.fetching(run.trace_id)

    def begin_drain(self) -> None:
        """From now on a run settles as soon as it has its root: no more input is coming for a while."""
        self._is_draining = True
        for trace_id in self.deadlines:
            if run := self.runs.in_memory(trace_id):
                self.deadlines.set(trace_id, self._deadline(run))

    def settle(self, run: Run, now: float) -> None:
        """Takes the run as complete, whether it has gone quiet or not. With threads, `settling` does a long one."""
        if self.threads.judging and run.is_long:
            self._in_the_way[run.trace_id] = None
        elif run.is_open:
            finish(self._settle(run, lambda: now))
        else:
            self._schedule(run, now)

    def charge_for(self, change: Callable[[], None], run: Run, now: float) -> None:
        """Makes the change, and charges the pools for what the run's tally gains by it."""
        before = self.pools.read(run, now) if self.pools.is_on else None
        try:
            change()
        except Exception:
            self.runs.forget(run.trace_id)  # or a retry of spans tallied but not spooled would look like duplicates
            raise
        if before:
            self.pools.charge(run, before, now)

    def record(self, run: Run, record: records.Record) -> None:
        self.runs.record(run, record)
        self._schedule(run, record.at)

    def trip(self, run: Run, decision: TripDecision | None, now: float) -> None:
        if decision:
            self._evaluator.trip(run, decision, now)
            self._schedule(run, now)

    def warn(self, run: Run, near: Breach, now: float) -> None:
        self.record(run, records.CapNear(now, own_spans.near_span(run, near), near.message))

    def release(self, trace_id: bytes, decision: records.DecisionRecord | None, now: float) -> None:
        """Lets go of a run whose retention is over, or which is being erased. Only the decision stays."""
        self._spool.release(trace_id)
        self.runs.forget(trace_id)
        self.deadlines.discard(trace_id)
        self.queues.discard(trace_id)
        self._changed.pop(trace_id, None)
        self._in_the_way.pop(trace_id, None)
        if decision:
            self._spool.append(trace_id, decision)
            self._spool.retain(trace_id, Retention(now + self.policy.sampling.remember))

    def _evaluate(self, run: Run, clock: Clock) -> Steps:
        def conclude(news: Callable[[], News]) -> None:
            self._evaluator.on_arrival(run, now := clock(), news)
            self._schedule(run, now)

        return self._aside(run, partial(self._evaluator.analyse_news, run), conclude)

    def _settle(self, run: Run, clock: Clock) -> Steps:
        def conclude(analysis: Callable[[], Analysis] | None = None) -> None:
            self._evaluator.settle(run, now := clock(), analysis)
            self.deadlines.discard(run.trace_id)
            self._schedule(run, now)

        if self.threads.judging and run.is_long:
            yield from self._aside(run, partial(self._evaluator.analyse, run, self.meter.blank()), conclude)
        else:
            conclude()

    def _aside(self, run: Run, work: Callable[[], Result], conclude: Callable[[Callable[[], Result]], None]) -> Steps:
        """The work may touch nothing but the run. `conclude` gets a function that returns its result, or raises."""
        if not (run.is_long and (pool := self.threads.reading if run.tally.deferred else self.threads.judging)):
            conclude(work)
            return
        if run.is_open:  # a new policy would drop the result, and the run then has to be looked at again
            self.deadlines.set(run.trace_id, 0)
        self.runs.lend(run, future := pool.submit(work), partial(conclude, future.result))
        yield future
        if self.runs.awaited(run.trace_id) is future:
            self.runs.get(run.trace_id)

    def _take(self, run: Run, arrival: Arrival, result: AcceptResult, now: float) -> None:
        if record := self.intake.take(run, arrival, result, now):
            was_open = run.is_open
            self.runs.record(run, record)
            self._changed[run.trace_id] = None
            if not was_open:  # it counts against `limits.open_traces` from now on
                self.deadlines.set(run.trace_id, self._deadline(run))

    def _take_untraced(self, record: records.Untraced) -> None:
        own_id = hashlib.blake2b(record.payload + repr(record.at).encode(), digest_size=16).digest()
        self.record(self.runs[own_id], record)

    def _deadline(self, run: Run) -> float:
        sampling, since = self.policy.sampling, run.last_received_at
        if not (run.has_root or (run.tally.proxied_spans and run.has_ended_at_proxy)):
            return since + sampling.idle_timeout
        return since + (0 if self._is_draining else sampling.settle_after)

    def _schedule(self, run: Run, now: float) -> None:
        """Gives a run that may have changed its deadline and its place in the queues, or else its retention."""
        sampling = self.policy.sampling
        update_reasons(run, sampling)
        if run.is_open:
            self.deadlines.set(run.trace_id, self._deadline(run))
        if is_urgent := bool(run.export.priority_spans and pending_priority_spans(run, self.routes)):
            self.queues.urgent[run.trace_id] = None
        if pending := pending_telemetry(run, self.routes):
            is_failing = bool(run.reasons - {SAMPLED})
            (self.queues.failing if is_failing else self.queues.settled)[run.trace_id] = None
            self.queues.has_new_failure |= is_failing and not all(one.after for one in pending)
        elif not (run.is_open or is_urgent):
            self.queues.discard(run.trace_id)  # if it was queued again during its export, it would be rebuilt in vain
            self._spool.retain(run.trace_id, retention_of(run, sampling, now))
            # After one late span more are likely, and checkpoints would wait long while a large run is rebuilt.
            if run.settlings <= 1 and run.metering.payload_bytes < _LARGE_RUN_BYTES:
                self.runs.forget(run.trace_id)
