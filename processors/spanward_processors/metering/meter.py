"""Counts each run when it settles, and what a late span adds to it when it settles again.

Calls wait to be added up many at a time, which costs a fraction of adding each.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from operator import add, attrgetter, countOf, sub
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import astuple, replace

from spanward_processors.conventions.info import ToolCall, Usage
from spanward_processors.metering import late
from spanward_processors.metering.gaps import GapFinder
from spanward_processors.metering.series import OTHER, Series, Table
from spanward_processors.metering.settings import MetricsSettings
from spanward_processors.run.prices import Prices
from spanward_processors.run.records import Counted, EffectCounts, Totals
from spanward_processors.run.state import Run
from spanward_processors.run.turns import Turn

Item = TypeVar("Item")

_MINUTES_RECENT, _MOST_WAITING = 60, 5000
_NO_EFFECTS = EffectCounts()
_AMOUNTS = ("turns", "input_tokens", "output_tokens", "tool_calls", "tool_failures")


class Tables(NamedTuple):
    runs: Table
    models: Table
    tools: Table


class _Ended(Struct, gc=False):
    service: str
    start: int
    end: int
    was_aborted: bool
    has_failed: bool


class _Waiting(Struct):
    """One agent's runs and calls that are not yet in the tables."""

    runs: list[_Ended] = []
    turns: list[Turn] = []
    tool_calls: list[ToolCall] = []


class Meter:
    def __init__(self) -> None:
        self.values: dict[str, set[str]] = {}
        """The values that each label has in `tables`."""
        self.findings = Counter[str]()
        self.effects = _NO_EFFECTS
        self._tables = Tables(*(Table(("service", "agent", *more), self.values) for more in ([], ["model"], ["tool"])))
        self.gaps = Table(("service", "gap"), self.values)
        self.gap_examples: dict[tuple[str, str], bytes] = {}
        """By service and gap, the latest run that had it."""
        self._gap_finder = GapFinder()
        self._waiting: dict[str, _Waiting] = {}
        self._spans_waiting = 0
        self._by_minute = deque[tuple[int, EffectCounts]](maxlen=_MINUTES_RECENT + 1)
        self._prices = Prices()

    def configure(self, settings: MetricsSettings, prices: Prices) -> None:
        for table in (*self.tables(), self.gaps):
            table.bounds = settings
        self._prices = prices

    def tables(self) -> Tables:
        """Adds the waiting calls to the tables, and returns the tables."""
        waiting, self._waiting, self._spans_waiting = self._waiting, {}, 0
        for agent, own in waiting.items():
            self._add_up(agent, own)
        return self._tables

    def recent_effects(self, now: float) -> EffectCounts:
        """The counts of side effects in the last hour."""
        recent = _NO_EFFECTS
        for minute, counts in self._by_minute:
            if minute >= now // 60 - _MINUTES_RECENT:
                recent = _each(add, recent, counts)
        return recent

    def count(self, run: Run, totals: Totals, effects: EffectCounts | None, now: float) -> Counted:
        """Returns how much of the run has now been counted."""
        tally, before, spending = run.tally, run.metering.counted, run.tally.spending
        calls: late.Calls = spending.turns.latest(), spending.tool_calls.in_order
        if not (calls[0] or calls[1] or tally.agents or tally.guard_activity or spending.reported or tally.lifted):
            return before  # no agent's trace, so far
        service, agent = tally.service[:200], tally.agent
        if run.scrubbing.known:
            service, agent = late.without(run.scrubbing.known, service), late.without(run.scrubbing.known, agent)
        counted = Counted(
            len(tally.parents), totals.turns, totals.input_tokens, totals.output_tokens, True, None,
            totals.tool_calls, totals.tool_failures,
        )  # fmt: skip
        if before.as_run or tally.lifted or not spending.turns.tokens:
            calls = self._count_irregular(run, totals, service, agent)
            highest = {name: max(getattr(counted, name), getattr(before, name)) for name in _AMOUNTS}
            counted = replace(counted, **highest, effects=before.effects)
        if effects:
            counted = replace(counted, effects=self._count_effects(effects, before.effects or _NO_EFFECTS, now))
        if run.scrubbing.known:
            calls = late.calls_without(run.scrubbing.known, *calls)

        waiting = self._waiting.get(agent) or self._waiting.setdefault(agent, _Waiting())
        if not before.as_run:
            waiting.runs.append(
                _Ended(service, tally.start, tally.end, bool(run.breaker.trip), tally.failed and not run.breaker.trip)
            )
        if len(tally.agents) > 1 and len({one.name for one in tally.agents.values()}) > 1:
            for name, (turns, tool_calls) in late.by_agent(tally, *calls).items():
                waiting = self._waiting.setdefault(late.without(run.scrubbing.known, name), _Waiting())
                waiting.turns += turns
                waiting.tool_calls += tool_calls
        else:
            waiting.turns += calls[0]
            waiting.tool_calls += calls[1]
        self._spans_waiting += counted.spans + 1
        if self._spans_waiting >= _MOST_WAITING:
            self.tables()
        return counted

    def count_gap(self, run: Run) -> str:
        """Returns what kept the run from being counted, if anything did."""
        if gap := self._gap_finder.gap_in(run.tally):
            service = late.without(run.scrubbing.known, run.tally.service[:200])
            self.gaps[service, gap].buckets[0] += not run.settlings
            self.gap_examples[service if (service, gap) in self.gaps else OTHER, gap] = run.trace_id
        return gap

    def _count_irregular(self, run: Run, totals: Totals, service: str, agent: str) -> late.Calls:
        """For a run that has settled before, or whose usage is not in model spans. Returns the calls left to count."""
        turns, tool_calls, failed = late.late_calls(run, totals)
        for call in failed:
            self._tables.tools[service, agent, late.without(run.scrubbing.known, call.name)].failures += 1
        answered, due = [turn for turn in turns if turn.answered], max(totals.turns - run.metering.counted.turns, 0)
        # Log records may have told of these turns already, or tell of turns that have no span.
        turns, logged = [turn for turn in turns if not turn.answered] + answered[:due], max(due - len(answered), 0)
        turns, elsewhere = late.reconciled(run, turns, totals)
        for model, usage in elsewhere or [("", Usage())] * bool(logged):
            series = self._tables.models[service, agent, late.without(run.scrubbing.known, model)]
            self._spend(series, model, usage)
            series.turns, logged = series.turns + logged, 0
        return turns, tool_calls

    def _add_up(self, agent: str, waiting: _Waiting) -> None:
        for service, runs in _grouped(waiting.runs, "service"):
            series = self._tables.runs[service, agent]
            series.time(runs)
            series.aborts += _sum(runs, "was_aborted")
            series.failures += _sum(runs, "has_failed")
        for ((service, model), own_agent), turns in _grouped(waiting.turns, "consumer", "agent"):
            series, answered = self._tables.models[service, own_agent or agent, model], _sum(turns, "answered")
            series.time(turns)
            series.turns += answered
            series.failures += len(turns) - answered
            self._spend(series, model, Usage(*map(sum, zip(*[astuple(turn.usage) for turn in turns], strict=True))))
        for (tool, service, own_agent), calls in _grouped(waiting.tool_calls, "name", "service", "agent"):
            series = self._tables.tools[service, own_agent or agent, tool]
            series.time(calls)
            series.failures += len(calls) - countOf(map(attrgetter("error"), calls), None)

    def _spend(self, series: Series, model: str, usage: Usage) -> None:
        series.input_tokens += usage.input
        series.output_tokens += usage.output
        series.cost += self._prices.cost([(model, usage)])

    def _count_effects(self, effects: EffectCounts, before: EffectCounts, now: float) -> EffectCounts:
        highest, minute = _each(max, effects, before), int(now // 60)
        gained = _each(sub, highest, before)
        self.effects = _each(add, self.effects, gained)
        if self._by_minute and self._by_minute[-1][0] == minute:
            gained = _each(add, self._by_minute.pop()[1], gained)
        self._by_minute.append((minute, gained))
        return highest


def _grouped(items: Iterable[Item], *fields: str) -> Iterator[tuple[Any, list[Item]]]:
    key = attrgetter(*fields)
    return ((shared, list(group)) for shared, group in groupby(sorted(items, key=key), key))


def _sum(items: Iterable[object], field: str) -> int:
    return int(sum(map(attrgetter(field), items)))


def _each(combine: Callable[[int, int], int], one: EffectCounts, other: EffectCounts) -> EffectCounts:
    return EffectCounts(*map(combine, astuple(one), astuple(other)))
