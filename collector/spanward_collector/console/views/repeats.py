"""The tool calls that a run kept making, to be read side by side."""

from collections.abc import Sequence

from spanward_collector.console.views.messages import LONGEST_TEXT, tool_content
from spanward_collector.console.views.stored import LoadedRun, Step
from spanward_collector.console.views.values import Json, number
from spanward_processors.breaker.budget import Budget
from spanward_processors.breaker.loops import no_progress_loop
from spanward_processors.breaker.settings import LoopSettings
from spanward_processors.breaker.similarity import similar_arguments
from spanward_processors.conventions.info import ToolCall

_SHOWN, _LOOKED_BACK = 3, 200
_WORTH_SHOWING = 3


def repeated_calls(run: LoadedRun, trip: Step | None, budget: Budget) -> Json | None:
    """Describes the calls that tripped a loop rule, or else those of the most called tool, if there are enough."""
    calls = run.spans.recounted.tally.spending.tool_calls.in_order
    loop_calls, shown = _loop_calls(run, trip, budget) if trip else ([], 0)
    repeated = loop_calls or _most_called(calls)
    if not repeated:
        return None
    places = {call.span_id: place for place, call in enumerate(calls, 1)}
    return {
        "tools": list(dict.fromkeys(call.name for call in repeated)),
        "count": len(repeated),
        "is_cause": bool(loop_calls),
        "calls": [_described(run, call, places[call.span_id]) for call in repeated[-max(shown, _SHOWN) :]],
    }


def _loop_calls(run: LoadedRun, trip: Step, budget: Budget) -> tuple[list[ToolCall], int]:
    """Returns the calls of the loop, and how many to show. The trip has the time of the loop's last call."""
    spending, rule = run.spans.recounted.tally.spending, trip.own("breaker.rule")
    at, times = trip.span.start_time_unix_nano, max(int(number(trip.own("breaker.observed"))), 2)
    calls = spending.tool_calls.in_order[: spending.tool_calls.index_at(at + 1)]
    if rule == "repeated_failures":
        failed = [call for call in calls[-_LOOKED_BACK:] if call.error is not None]
        if failed and (last := failed[-1]).start == at:
            same_tool = [call for call in failed if call.name == last.name]
            alike = [call for call in same_tool if _are_alike(call, last, budget.loops)]
            return (alike if len(alike) >= times else same_tool)[-times:], 0
    elif rule == "no_progress" and calls:
        loop = no_progress_loop(spending, budget.limits.get(rule, times), budget.loops, at)
        cycle = loop.cycle if loop else 1
        return calls[-times * cycle :], 2 * cycle
    return [], 0


def _are_alike(one: ToolCall, other: ToolCall, loops: LoopSettings) -> bool:
    return not (one.arguments and other.arguments) or similar_arguments(one.arguments, other.arguments, loops)


def _most_called(calls: Sequence[ToolCall]) -> list[ToolCall]:
    by_tool: dict[str, list[ToolCall]] = {}
    for call in calls:
        by_tool.setdefault(call.name, []).append(call)
    return max((some for some in by_tool.values() if len(some) >= _WORTH_SHOWING), key=len, default=[])


def _described(run: LoadedRun, call: ToolCall, place: int) -> Json:
    content = tool_content(run.spans, call, LONGEST_TEXT)
    return {"span_id": call.span_id.hex(), "number": place, "tool": call.name, **content}
