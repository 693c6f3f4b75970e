"""Works out a budget from recorded runs: one that spares nearly every run that succeeded."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from spanward_processors.breaker.breaker import Breaker
from spanward_processors.breaker.budget import Budget
from spanward_processors.run.prices import Prices
from spanward_processors.run.state import Run

_SPARED, _HEADROOM = 0.99, 1.25
_FORGIVING = {"separate_turns": True, "forget_after_success": True}
_STRICTEST_FIRST: list[list[dict[str, Any]]] = [
    [{"repeated_failures": 2}, *({"repeated_failures": limit, "loops": _FORGIVING} for limit in (3, 5, 10))],
    [{"no_progress": limit} for limit in (4, 6, 10)],
]


class Stops(NamedTuple):
    """How many of some runs a budget would have stopped."""

    stopped: int
    of: int


class Suggestion(NamedTuple):
    limits: dict[str, Any]
    """As a budget has them in a policy."""
    successes: Stops
    failures: Stops
    blind: list[str]


def has_failed(run: Run) -> bool:
    """A tool's error alone is no failure: good runs recover from them."""
    return run.tally.root_failed or run.tally.guardrail


def suggest_budget(runs: Sequence[Run]) -> Suggestion:
    breaker = Breaker((), prices := Prices())
    successes, failures = [run for run in runs if not has_failed(run)], [run for run in runs if has_failed(run)]
    to_spare = successes or failures

    def stops(limits: dict[str, Any], among: Sequence[Run]) -> Stops:
        budget = Budget.only(**limits)
        return Stops(sum(bool(breaker.all_breaches(run, budget)) for run in among), len(among))

    totals = [run.tally.totals(prices) for run in to_spare]
    limits: dict[str, Any] = dict.fromkeys(Budget().limits) | {
        "turns": _with_headroom([total.turns for total in totals]),
        "tokens": _with_headroom([total.tokens for total in totals]),
    }
    for choices in _STRICTEST_FIRST:
        limits |= next((one for one in choices if stops(one, successes).stopped <= (1 - _SPARED) * len(successes)), {})
    blind = [rule for run in runs for rule in Breaker([Budget()], prices).blind_rules(run)]
    return Suggestion(limits, stops(limits, successes), stops(limits, failures), blind)


def _with_headroom(amounts: list[int]) -> int | None:
    """Rounded up to two digits. None where nothing was recorded."""
    if not (recorded := sorted(filter(None, amounts))):
        return None
    limit = math.ceil(recorded[math.ceil(_SPARED * len(recorded)) - 1] * _HEADROOM)
    step: int = 10 ** max(len(str(limit)) - 2, 0)
    return math.ceil(limit / step) * step
