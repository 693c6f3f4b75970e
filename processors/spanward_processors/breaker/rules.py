"""The breaker's rules. Each says where a run first crossed its limit, if it has."""

from collections.abc import Callable, Iterator
from itertools import accumulate
from operator import attrgetter
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from spanward_processors.breaker.budget import Budget
from spanward_processors.breaker.loops import no_progress_loop, repeated_failure
from spanward_processors.run.prices import Prices
from spanward_processors.run.records import Totals
from spanward_processors.run.tally import Tally
from spanward_processors.run.turns import Turn

Step = Literal["model", "tool", "none"]


class Breach(Struct, frozen=True):
    rule: str
    limit: float
    observed: float
    at: int
    """In nanoseconds, by the run's own clock where a span shows it."""
    message: str
    budget: str = ""
    by: str = ""


class RuleInput(Struct, frozen=True):
    """Where a run stands: all that the rules look at."""

    tally: Tally
    prices: Prices
    totals: Totals
    conclusive: bool
    """No span that is still on its way is expected to overturn it."""
    since: float
    """Tool calls that started earlier have been judged already."""
    seconds: float
    now: int
    asking: Step = "none"
    locates: bool = True
    """Whether to find the turn at which a total crossed its limit, which takes a sort."""


def _turns(standing: RuleInput, budget: Budget) -> Breach | None:
    limit, spending = budget.turns, standing.tally.spending
    asked = len(spending.reservations) + 1 if standing.asking == "model" else 0
    if limit is None or standing.totals.turns + asked <= limit:
        return None
    _, at = _first_above(standing, limit, spending.carried.turns, lambda turn: turn.answered, limit + 1)
    return Breach("turns", limit, limit + 1, at, f"Turn {limit + 1} is over the limit of {limit} turns.")


def _tokens(standing: RuleInput, budget: Budget) -> Breach | None:
    limit, spent = budget.tokens, standing.totals.tokens
    if limit is None or spent <= limit:
        return None
    carried = standing.tally.spending.carried.tokens
    observed, at = _first_above(standing, limit, carried, lambda turn: turn.usage.tokens, spent)
    return Breach("tokens", limit, observed, at, f"{observed:,} tokens are over the limit of {limit:,}.")


def _repeated_failures(standing: RuleInput, budget: Budget) -> Breach | None:
    limit, spending = budget.repeated_failures, standing.tally.spending
    if limit and (
        loop := repeated_failure(spending, limit, budget.loops, standing.since, conclusive=standing.conclusive)
    ):
        message = f"The tool {loop.last.name} failed {loop.limit} times in the same way."
        return Breach("repeated_failures", limit, loop.limit, loop.last.start, message)
    return None


def _no_progress(standing: RuleInput, budget: Budget) -> Breach | None:
    limit, spending = budget.no_progress, standing.tally.spending
    if limit and standing.conclusive and (loop := no_progress_loop(spending, limit, budget.loops, standing.since)):
        what = f"The tool {loop.last.name}" if loop.cycle == 1 else f"A cycle of {loop.cycle} tool calls"
        message = f"{what} ran {loop.limit} times in a row with the same arguments and results."
        return Breach("no_progress", loop.limit, loop.limit, loop.last.start, message)
    return None


def _tool_calls(standing: RuleInput, budget: Budget) -> Breach | None:
    limit, spending = budget.tool_calls, standing.tally.spending
    if limit is None or standing.totals.tool_calls + (standing.asking == "tool") <= limit:
        return None
    over = spending.tool_calls.in_order[max(limit - spending.carried.tool_calls, 0) :]
    message = f"Tool call {limit + 1} is over the limit of {limit} calls."
    return Breach("tool_calls", limit, limit + 1, over[0].start if over else standing.now, message)


def _duration(standing: RuleInput, budget: Budget) -> Breach | None:
    limit = budget.duration
    if limit is None or standing.seconds <= limit:
        return None
    seconds = round(standing.seconds, 3)
    at = max(standing.now - round((seconds - limit) * 1e9), 0)
    return Breach("duration", limit, seconds, at, f"{seconds:g} seconds are over the limit of {limit:g}.")


def _cost(standing: RuleInput, budget: Budget) -> Breach | None:
    limit, spent = budget.cost, standing.totals.cost
    if limit is None or spent <= limit:
        return None

    def cost_of(turn: Turn) -> float:
        return standing.prices.cost([(turn.consumer[1], turn.usage)])

    observed, at = _first_above(standing, limit, standing.tally.spending.carried.cost, cost_of, spent)
    return Breach("cost", limit, round(observed, 6), at, f"A cost of {observed:.4g} is over the limit of {limit:g}.")


def _first_above(
    standing: RuleInput, limit: float, carried: float, amount: Callable[[Turn], float], otherwise: float
) -> tuple[float, int]:
    """The running total at the turn that takes it above the limit, and that turn's start."""
    turns = standing.tally.spending.turns.in_order() if standing.locates else []
    for turn, total in zip(turns, accumulate(map(amount, turns)), strict=True):
        if carried + total > limit:
            return carried + total, turn.start
    return otherwise, standing.now


_RULES = (_turns, _tokens, _repeated_failures, _no_progress, _tool_calls, _duration, _cost)


def breaches(standing: RuleInput, budget: Budget) -> list[Breach]:
    """The earliest first. The order of the rules breaks a tie."""
    found = [replace(breach, budget=budget.name) for rule in _RULES if (breach := rule(standing, budget))]
    return sorted(found, key=attrgetter("at"))


def blind_rules(tally: Tally, budget: Budget, prices: Prices) -> Iterator[str]:
    """The rules that are on, but cannot work on what this run records."""
    spending = tally.spending
    by_model = spending.usage_by_model(conclusive=True)
    has_no_usage = spending.turns.answered and not by_model
    calls = spending.tool_calls.in_order
    has_no_arguments = calls and not any(map(attrgetter("arguments"), calls))
    if budget.tokens and has_no_usage:
        yield "tokens"
    if (
        budget.repeated_failures
        and has_no_arguments
        and spending.tool_calls.failures
        and not any(map(attrgetter("error"), calls))
    ):
        yield "repeated_failures"
    if budget.no_progress and (
        has_no_arguments or (calls and all(call.result is None and not call.error for call in calls))
    ):
        yield "no_progress"
    if budget.cost and (has_no_usage or any(prices.find(model) is None for model, _ in by_model)):
        yield "cost"
