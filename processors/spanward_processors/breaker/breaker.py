"""Chooses a run's budget, and holds the run against it."""

import math
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from spanward_processors.breaker.budget import Budget
from spanward_processors.breaker.rules import RULES, Breach, RuleInput, Step
from spanward_processors.run.state import Run

_FEW_CALLS, _MANY_REPORTS = 4, 400


class TripDecision(Struct, frozen=True):
    breach: Breach
    enforced: bool


class Breaker:
    def __init__(self, budgets: Sequence[Budget]) -> None:
        self._budgets = budgets
        self._counts_time = any(RULES[name].counts_time for budget in budgets for name in budget.limits)
        self._heeds_any_span = self._counts_time or any(budget.when.conditions for budget in budgets)

    def budget_of(self, run: Run) -> Budget | None:
        for budget in self._budgets:
            if budget.when.holds(run.tally.outcomes):
                return budget
        return None

    def on_arrival(self, run: Run) -> TripDecision | None:
        """Trips only on what no span still on its way could overturn, the choice of budget included."""
        run.tally.finish_deferred()
        calls = (spending := run.tally.spending).tool_calls
        if spending.judged_weight == spending.weight and calls.changed_since == math.inf and not self._heeds_any_span:
            return None
        since, calls.changed_since, spending.judged_weight = calls.changed_since, math.inf, spending.weight
        run.breaker.unchecked_since = min(run.breaker.unchecked_since, since)
        if not (budget := self._budget_to_hold(run)):
            return None
        seconds = run.seconds_spent() if self._counts_time else 0
        totals = spending.totals(conclusive=False)
        so_far = RuleInput(spending, totals, seconds, conclusive=False, since=since, locates=False)
        if not budget.breaches(so_far):
            return None
        for rival in () if run.has_root else self._budgets[: self._budgets.index(budget)]:
            if rival.when.may_hold(run.tally.outcomes) and (rival.mode != budget.mode or not rival.breaches(so_far)):
                return None
        # The run is stopped either way, so the rule to name is the one that it crossed first.
        return _decision(budget, self.all_breaches(run, budget))

    def at_checkpoint(self, run: Run, asking: Step, now: float) -> TripDecision | None:
        run.tally.finish_deferred()
        if not (budget := self._budget_to_hold(run, asking)):
            return None
        since = _unchecked_since(run)
        run.breaker.unchecked_since = run.tally.spending.tool_calls.changed_since = math.inf
        return _decision(budget, budget.breaches(replace(self._input(run, now), since=since, asking=asking)))

    def is_behind(self, run: Run) -> bool:
        """Whether the next checkpoint of a long run would have more than its last few calls to go through."""
        calls, reported = run.tally.spending.tool_calls, run.tally.spending.reported
        is_many = len(calls) - calls.index_at(_unchecked_since(run)) > _FEW_CALLS or len(reported) > _MANY_REPORTS
        return bool(run.tally.deferred or (is_many and self._budget_to_hold(run)))

    def at_settling(self, run: Run) -> tuple[TripDecision | None, list[Breach]]:
        run.tally.finish_deferred()
        budget = self.budget_of(run)
        found = self.all_breaches(run, budget) if budget else []
        return _decision(budget, found) if budget and found and self._budget_to_hold(run) else None, found

    def all_breaches(self, run: Run, budget: Budget) -> list[Breach]:
        return budget.breaches(self._input(run))

    def blind_rules(self, run: Run) -> tuple[str, ...]:
        budget, seen = self.budget_of(run), self._input(run)
        return tuple([name for name in budget.limits if RULES[name].is_blind(seen)]) if budget else ()

    def usage(self, run: Run, now: float, *, conclusive: bool = True) -> dict[str, tuple[float, float]]:
        """What the run has used and what it may, for each of its budget's rules that count towards a limit."""
        budget, seen = self.budget_of(run), self._input(run, now, conclusive=conclusive)
        limits = budget.limits if budget else {}
        return {name: (used, limit) for name, limit in limits.items() if (used := RULES[name].used(seen)) is not None}

    def _budget_to_hold(self, run: Run, asking: Step = "none") -> Budget | None:
        """None if the run has tripped. After a trip that was only observed, it must spend more to be stopped."""
        state = run.breaker
        budget = None if state.trip else self.budget_of(run)
        if budget and state.observed_trip:
            spends_more = state.observed_trip.rule not in RULES  # a pool's trip says nothing of the budget
            spends_more |= run.tally.spending.calls > state.calls_at_trip or asking == "model"
            return budget if budget.mode == "enforce" and spends_more else None
        return budget

    def _input(self, run: Run, now: float | None = None, *, conclusive: bool = True) -> RuleInput:
        """By the spans' own clock, unless `now` is given."""
        spending, at = (
            run.tally.spending,
            round(now * 1e9) if now else run.tally.end or round(run.last_received_at * 1e9),
        )
        totals = spending.totals(conclusive=conclusive)
        return RuleInput(spending, totals, run.seconds_spent(now), at, conclusive, run.tally.misses_model_calls)


def _unchecked_since(run: Run) -> float:
    return min(run.breaker.unchecked_since, run.tally.spending.tool_calls.changed_since)


def _decision(budget: Budget, breaches: list[Breach]) -> TripDecision | None:
    return TripDecision(breaches[0], budget.mode == "enforce") if breaches else None
