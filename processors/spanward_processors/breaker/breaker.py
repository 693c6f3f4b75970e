"""Chooses a run's budget, and holds the run against it."""

import math
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from spanward_processors.breaker.budget import Budget
from spanward_processors.breaker.rules import Breach, RuleInput, Step, blind_rules, breaches
from spanward_processors.run.prices import Prices
from spanward_processors.run.state import Run


class TripDecision(Struct, frozen=True):
    breach: Breach
    enforced: bool


class Breaker:
    def __init__(self, budgets: Sequence[Budget], prices: Prices) -> None:
        self._budgets = budgets
        self._prices = prices

    def budget_of(self, run: Run) -> Budget | None:
        for budget in self._budgets:
            if budget.when.holds(run.tally.outcomes):
                return budget
        return None

    def on_arrival(self, run: Run) -> TripDecision | None:
        """Trips only on what no span still on its way could overturn, the choice of budget included."""
        calls = run.tally.spending.tool_calls
        since, calls.changed_since = calls.changed_since, math.inf
        run.unjudged_since = min(run.unjudged_since, since)
        if not (budget := self._budget_to_hold(run)):
            return None
        standing = replace(self._standing(run, since, conclusive=False), locates=False)
        if not breaches(standing, budget):
            return None
        rivals = () if run.has_root else self._budgets[: self._budgets.index(budget)]
        for rival in rivals:
            if rival.when.may_hold(run.tally.outcomes) and (rival.mode != budget.mode or not breaches(standing, rival)):
                return None
        # The run is stopped either way, so the rule to name is the one that it crossed first.
        return TripDecision(self.all_breaches(run, budget)[0], budget.mode == "enforce")

    def at_checkpoint(self, run: Run, asking: Step, now: float) -> TripDecision | None:
        if not (budget := self._budget_to_hold(run, asking)):
            return None
        since = min(run.unjudged_since, run.tally.spending.tool_calls.changed_since)
        run.unjudged_since = math.inf
        standing = self._standing(run, since, conclusive=True)
        found = breaches(replace(standing, asking=asking, now=round(now * 1e9), seconds=run.seconds_spent(now)), budget)
        return TripDecision(found[0], budget.mode == "enforce") if found else None

    def at_settling(self, run: Run) -> tuple[TripDecision | None, list[Breach]]:
        budget = self.budget_of(run)
        found = self.all_breaches(run, budget) if budget else []
        if budget and found and self._budget_to_hold(run):
            return TripDecision(found[0], budget.mode == "enforce"), found
        return None, found

    def blind_rules(self, run: Run) -> tuple[str, ...]:
        budget = self.budget_of(run)
        return tuple(blind_rules(run.tally, budget, self._prices)) if budget else ()

    def all_breaches(self, run: Run, budget: Budget) -> list[Breach]:
        return breaches(self._standing(run, 0, conclusive=True), budget)

    def _budget_to_hold(self, run: Run, asking: Step = "none") -> Budget | None:
        """None if the run has tripped. After a trip that was only observed, it must spend more to be stopped."""
        budget = None if run.trip else self.budget_of(run)
        if budget and run.observed_trip:
            spends_more = run.observed_trip.rule not in Budget.model_fields  # a pool's trip says nothing of the budget
            spends_more |= run.tally.spending.calls > run.calls_at_trip or asking == "model"
            return budget if budget.mode == "enforce" and spends_more else None
        return budget

    def _standing(self, run: Run, since: float, *, conclusive: bool) -> RuleInput:
        tally = run.tally
        totals = tally.spending.totals(self._prices, conclusive=conclusive)
        now = tally.end or round(run.last_received_at * 1e9)
        return RuleInput(tally, self._prices, totals, conclusive, since, run.seconds_spent(), now)
