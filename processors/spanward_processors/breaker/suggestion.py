"""Works out a budget from recorded runs: one that spares nearly every run that succeeded."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from spanward_processors.breaker.breaker import Breaker
from spanward_processors.breaker.budget import Budget
from spanward_processors.run.state import Run

_SPARED, _HEADROOM = 0.99, 1.25
_FORGIVING = {"separate_turns": True, "forget_after_success": True}
_STRICTEST_FIRST: list[list[dict[str, Any]]] = [
    [{"repeated_failures": 2}, *({"repeated_failures": limit, "loops": _FORGIVING} for limit in (3, 5, 10))],
    [{"no_progress": limit} for limit in (4, 6, 10)],
]
_LOOP = Budget.only(repeated_failures=3, no_progress=4, loops={"separate_turns": True})
_LONG_LOOP_CALLS = 10
_LONG_LOOP = Budget.only(repeated_failures=_LONG_LOOP_CALLS, no_progress=_LONG_LOOP_CALLS, loops=_FORGIVING)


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


def suggest_budget(runs: Sequence[Run]) -> Suggestion:
    breaker = Breaker(())
    failed = _failed(runs, breaker)
    successes, failures = [run for run in runs if run not in failed], [run for run in runs if run in failed]
    to_spare = successes or failures

    def stops(limits: dict[str, Any], among: Sequence[Run]) -> Stops:
        budget = Budget.only(**limits)
        return Stops(sum(bool(breaker.all_breaches(run, budget)) for run in among), len(among))

    totals = [run.tally.totals() for run in to_spare]
    limits: dict[str, Any] = dict.fromkeys(Budget().limits) | {
        "turns": _with_headroom([total.turns for total in totals]),
        "tokens": _with_headroom([total.tokens for total in totals]),
    }
    for choices in _STRICTEST_FIRST:
        limits |= next((one for one in choices if stops(one, successes).stopped <= (1 - _SPARED) * len(successes)), {})
    blind = [rule for run in runs for rule in Breaker([Budget()]).blind_rules(run)]
    return Suggestion(limits, stops(limits, successes), stops(limits, failures), blind)


def _failed(runs: Sequence[Run], breaker: Breaker) -> set[Run]:
    """A tool's error alone is no failure: good runs recover from them. A loop is one, even if nothing threw."""
    failed = {run for run in runs if run.tally.root_failed or run.tally.guardrail or _ends_in_loop(run, breaker)}
    others = [run for run in runs if run not in failed]
    # A cycle trips at its third round whatever the limit, and its breach says so.
    slow = {
        run for run in others if any(one.limit >= _LONG_LOOP_CALLS for one in breaker.all_breaches(run, _LONG_LOOP))
    }
    # Where most runs repeat a call at length and then get on, that is how the agent waits.
    return failed | slow if 2 * len(slow) < len(others) else failed


def _ends_in_loop(run: Run, breaker: Breaker) -> bool:
    """Whether it looped, and no later tool call brought anything new."""
    if not (breaches := breaker.all_breaches(run, _LOOP)):
        return False
    calls, at = run.tally.spending.tool_calls.in_order, breaches[-1].at
    seen = {(call.name, call.result) for call in calls if call.start <= at and call.error is None}
    return all(call.error is not None or (call.name, call.result) in seen for call in calls if call.start > at)


def _with_headroom(amounts: list[int]) -> int | None:
    """Rounded up to two digits. None where nothing was recorded."""
    if not (recorded := sorted(filter(None, amounts))):
        return None
    limit = math.ceil(recorded[math.ceil(_SPARED * len(recorded)) - 1] * _HEADROOM)
    step: int = 10 ** max(len(str(limit)) - 2, 0)
    return math.ceil(limit / step) * step
