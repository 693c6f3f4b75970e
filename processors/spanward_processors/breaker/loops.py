"""Finds the first call at which a run is seen to be going round in circles."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from spanward_processors.base.matching import matches
from spanward_processors.breaker.settings import LoopSettings
from spanward_processors.breaker.similarity import same_arguments, same_outcome, similar_arguments, similar_errors
from spanward_processors.conventions.info import ToolCall
from spanward_processors.run.agents import Caller, Callers
from spanward_processors.run.tally import Spending

_LONGEST_CYCLE, _ROUNDS, _MOST_AGENTS = 5, 3, 64
# How far back a failure is compared. Unbounded, a long run would take quadratic time.
_CALLS_LOOKED_BACK, _FAILURES_LOOKED_BACK = 200, 30


class Loop(NamedTuple):
    last: ToolCall
    limit: int
    cycle: int = 1


def repeated_failure(
    spending: Spending, limit: int, settings: LoopSettings, since: float, *, conclusive: bool
) -> Loop | None:
    """What rests on the absence of a success, or of arguments, counts only when `conclusive`."""
    calls = spending.tool_calls.in_order
    if spending.tool_calls.failures < limit or (settings.forget_after_success and not conclusive):
        return None
    turn_of = _turn_finder(spending)
    for index in range(spending.tool_calls.index_at(since), len(calls)):
        call = calls[index]
        if call.error is None or not call.explains_itself or (call.arguments is None and not conclusive):
            continue
        needed = limit + (call.arguments is None)
        earlier = calls[max(index - max(_CALLS_LOOKED_BACK, needed), 0) : index]
        repeats = [call, *_repeated_by(call, earlier, needed, settings)]
        if len(repeats) >= needed:
            caller = spending.callers.of(call)
            repeats = [one for one in repeats if caller.is_same(spending.callers.of(one))]
            repeats = [one for one in repeats if not spending.callers.work_side_by_side(call, one)]
        if len(repeats) >= needed and (not settings.separate_turns or len(set(map(turn_of, repeats))) >= needed):
            return Loop(call, needed)
    return None


def _repeated_by(call: ToolCall, earlier: Sequence[ToolCall], needed: int, settings: LoopSettings) -> list[ToolCall]:
    repeats, compared = [], 0
    for other in reversed(earlier):
        if other.error is None:
            if settings.forget_after_success or (call.arguments is None and other.name == call.name):
                break
        elif other.name == call.name:
            if _is_same_failure(call, other, settings):
                repeats.append(other)
            if (compared := compared + 1) >= _FAILURES_LOOKED_BACK + needed:
                break
    return repeats


def _is_same_failure(one: ToolCall, other: ToolCall, settings: LoopSettings) -> bool:
    if one.arguments is None or other.arguments is None:
        return one.arguments == other.arguments and one.error == other.error
    return similar_arguments(one.arguments, other.arguments, settings) and similar_errors(
        one.error or "", other.error or "", settings
    )


def _turn_finder(spending: Spending) -> Callable[[ToolCall], int]:
    @cache
    def starts() -> list[int]:
        return [turn.start for turn in spending.turns.in_order()]

    # Where no model call is recorded, nothing says that two calls shared a turn.
    return lambda call: bisect_right(starts(), call.start) if starts() else call.start


def no_progress_loop(spending: Spending, limit: int, settings: LoopSettings, since: float) -> Loop | None:
    calls = spending.tool_calls.in_order
    if len(calls) < min(limit, 2 * _ROUNDS):
        return None
    longest = _LONGEST_CYCLE * max(limit, _ROUNDS, settings.polls if settings.polling_tools else 0)
    first = max(spending.tool_calls.index_at(since) - longest, 0)
    recent = calls[first:]
    if len({(call.result, call.error) for call in recent}) == len({call.arguments for call in recent}) == len(recent):
        return None
    by_agent: list[tuple[Caller, list[ToolCall]]] = []
    for call in recent:
        caller = spending.callers.of(call)
        if own := next((own for other, own in by_agent[-_MOST_AGENTS:] if caller.is_same(other)), None):
            own.append(call)
        else:
            by_agent.append((caller, [call]))
    loops = [loop for _, own in by_agent if (loop := _first_cycle(own, limit, settings, spending.callers))]
    return min(loops, key=lambda loop: loop.last.start, default=None)


def _first_cycle(calls: list[ToolCall], limit: int, settings: LoopSettings, callers: Callers) -> Loop | None:
    streaks = [0] * (_LONGEST_CYCLE + 1)  # by length of cycle: calls in a row that equal the one a cycle before
    for index in range(1, len(calls)):
        for cycle in range(1, min(_LONGEST_CYCLE, index) + 1):
            pair = calls[index], calls[index - cycle]
            is_repeat = _is_same_step(*pair, settings) and not callers.work_side_by_side(*pair)
            streaks[cycle] = streaks[cycle] + 1 if is_repeat else 0
            if not streaks[cycle] or (cycle > 1 and streaks[1] >= cycle):
                continue
            rounds = limit if cycle == 1 else _ROUNDS
            if any(matches(settings.polling_tools, call.name) for call in calls[index - cycle + 1 : index + 1]):
                rounds = max(rounds, settings.polls)
            if streaks[cycle] >= cycle * (rounds - 1):
                return Loop(calls[index], rounds, cycle)
    return None


def _is_same_step(one: ToolCall, other: ToolCall, settings: LoopSettings) -> bool:
    return (
        one.name == other.name
        and (one.result is not None or bool(one.error))
        and one.arguments is not None
        and other.arguments is not None
        and same_arguments(one.arguments, other.arguments, settings)
        and same_outcome(one, other)
    )
