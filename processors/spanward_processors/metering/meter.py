"""Counts each run when it settles, and what a late span adds to it when it settles again."""

from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable
from functools import cache, partial
from operator import add, sub
from typing import NamedTuple

from msgspec.structs import astuple, replace

from spanward_processors.conventions.info import ToolCall, Usage
from spanward_processors.metering import late
from spanward_processors.metering.gaps import GapFinder
from spanward_processors.metering.series import OTHER, Series, Table
from spanward_processors.metering.settings import MetricsSettings
from spanward_processors.run.records import Counted, EffectCounts, Totals
from spanward_processors.run.state import Run
from spanward_processors.run.turns import Turn

_MINUTES_RECENT = 60
_NO_EFFECTS = EffectCounts()
_AMOUNTS = ("turns", "input_tokens", "output_tokens", "tool_calls", "tool_failures")


class Tables(NamedTuple):
    runs: Table
    models: Table
    tools: Table


class Meter:
    def __init__(self) -> None:
        self.values: dict[str, set[str]] = {}
        """The values that each label has in `tables`."""
        self.findings = Counter[str]()
        self.dropped = Counter[str]()
        """Runs, by the rule that dropped them."""
        self.thinned_out = 0
        self.effects = _NO_EFFECTS
        self.tables = Tables(*(Table(("service", "agent", *more), self.values) for more in ([], ["model"], ["tool"])))
        self.gaps = Table(("service", "gap"), self.values)
        self.gap_examples: dict[tuple[str, str], bytes] = {}
        """By service and gap, the latest run that had it."""
        self._gap_finder = GapFinder()
        self._by_minute = deque[tuple[int, EffectCounts]](maxlen=_MINUTES_RECENT + 1)
        self.currency = ""

    def configure(self, settings: MetricsSettings, currency: str) -> None:
        for table in (*self.tables, self.gaps):
            table.bounds = settings
        if currency != self.currency:
            self.currency = currency
            for series in self.tables.models.values():
                series.cost = 0

    def recent_effects(self, now: float) -> EffectCounts:
        """The counts of side effects in the last hour."""
        recent = _NO_EFFECTS
        for minute, counts in self._by_minute:
            if minute >= now // 60 - _MINUTES_RECENT:
                recent = _each(add, recent, counts)
        return recent

    def blank(self) -> "Meter":
        """One for another thread to count a run's calls in. It admits the labels that this one would."""
        other = Meter()
        other.configure(self.gaps.bounds, self.currency)
        for label, values in self.values.items():
            other.values[label] |= values
        return other

    def add_calls_of(self, other: "Meter") -> None:
        for table, counted in zip(self.tables, other.tables, strict=True):
            for labels, series in counted.items():
                table[labels].add(series)

    def count_calls(self, run: Run, totals: Totals) -> None:
        """Those that have not been counted. `count` is to follow."""
        tally, spending = run.tally, run.tally.spending
        if not (tally.shows_an_agent or tally.lifted):
            return
        service, agent = _labels_of(run)
        if _is_irregular(run):
            calls = self._count_irregular(run, totals, service, agent)
        else:
            calls = spending.turns.latest(), spending.tool_calls.in_order
        has_subagents = len(tally.agents) > 1 and len({one.name for one in tally.agents.values()}) > 1
        for name, own in late.by_agent(tally, *calls).items() if has_subagents else [(agent, calls)]:
            self._add_calls(name, *own, run.scrubbing.known)

    def count(self, run: Run, totals: Totals, effects: EffectCounts | None, now: float) -> Counted:
        """Returns how much of the run has now been counted."""
        tally, before = run.tally, run.metering.counted
        if not (tally.shows_an_agent or tally.lifted):
            return before
        counted = Counted(
            len(tally.parents), totals.turns, totals.input_tokens, totals.output_tokens, True, None,
            totals.tool_calls, totals.tool_failures,
        )  # fmt: skip
        if _is_irregular(run):
            highest = {name: max(getattr(counted, name), getattr(before, name)) for name in _AMOUNTS}
            counted = replace(counted, **highest, effects=before.effects)
        if effects:
            counted = replace(counted, effects=self._count_effects(effects, before.effects or _NO_EFFECTS, now))
        if not before.as_run:
            series = self.tables.runs[_labels_of(run)]
            series.time(tally.start, tally.end)
            series.aborts += bool(run.breaker.trip)
            series.failures += tally.failed and not run.breaker.trip
        return counted

    def count_gap(self, run: Run) -> str:
        """Returns what kept the run from being counted, if anything did."""
        if gap := self._gap_finder.gap_in(run.tally):
            service = late.without(run.scrubbing.known, run.tally.service[:200])
            self.gaps[service, gap].buckets[0] += not run.settlings
            self.gap_examples[service if (service, gap) in self.gaps else OTHER, gap] = run.trace_id
        return gap

    def _count_irregular(self, run: Run, totals: Totals, service: str, agent: str) -> late.Calls:
        """Returns the calls left to count."""
        turns, tool_calls, failed = late.late_calls(run, totals)
        for call in failed:
            self.tables.tools[service, agent, late.without(run.scrubbing.known, call.name)].failures += 1
        answered, due = [turn for turn in turns if turn.answered], max(totals.turns - run.metering.counted.turns, 0)
        # Log records may have told of these turns already, or tell of turns that have no span.
        turns, logged = [turn for turn in turns if not turn.answered] + answered[:due], max(due - len(answered), 0)
        turns, elsewhere = late.reconciled(run, turns, totals)
        for model, usage in elsewhere or [("", Usage())] * bool(logged):
            series = self.tables.models[service, agent, late.without(run.scrubbing.known, model)]
            _spend(series, usage)
            series.turns, logged = series.turns + logged, 0
        return turns, tool_calls

    def _add_calls(self, agent: str, turns: Iterable[Turn], calls: Iterable[ToolCall], known: Collection[str]) -> None:
        shown = cache(partial(late.without, known)) if known else None  # a run may know thousands of values

        def labels(*values: str) -> tuple[str, ...]:
            return tuple(map(shown, values)) if shown else values

        for turn in turns:
            service, model = turn.consumer
            series = self.tables.models[labels(service, turn.agent or agent, model)]
            series.time(turn.start, turn.end)
            series.turns += turn.answered
            series.failures += not turn.answered
            _spend(series, turn.usage)
        for call in calls:
            series = self.tables.tools[labels(call.service, call.agent or agent, call.name)]
            series.time(call.start, call.end)
            series.failures += call.error is not None

    def _count_effects(self, effects: EffectCounts, before: EffectCounts, now: float) -> EffectCounts:
        highest, minute = _each(max, effects, before), int(now // 60)
        gained = _each(sub, highest, before)
        self.effects = _each(add, self.effects, gained)
        if self._by_minute and self._by_minute[-1][0] == minute:
            gained = _each(add, self._by_minute.pop()[1], gained)
        self._by_minute.append((minute, gained))
        return highest


def _is_irregular(run: Run) -> bool:
    """It has settled or been lifted before, or its usage is not in model spans."""
    return bool(run.metering.counted.as_run or run.tally.lifted or not run.tally.spending.turns.tokens)


def _labels_of(run: Run) -> tuple[str, str]:
    service, agent, known = run.tally.service[:200], run.tally.agent, run.scrubbing.known
    return (late.without(known, service), late.without(known, agent)) if known else (service, agent)


def _spend(series: Series, usage: Usage) -> None:
    series.input_tokens += usage.input
    series.output_tokens += usage.output
    series.cost += usage.cost
    series.priced_tokens += usage.costed


def _each(combine: Callable[[int, int], int], one: EffectCounts, other: EffectCounts) -> EffectCounts:
    return EffectCounts(*map(combine, astuple(one), astuple(other)))
