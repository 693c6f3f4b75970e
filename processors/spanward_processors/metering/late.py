"""The calls of a run that the metrics have not had, each with the agent that made it."""

from collections.abc import Collection, Iterable, Iterator
from itertools import islice

from msgspec.structs import replace

from spanward_processors.conventions.info import NO_USAGE, ToolCall, Usage
from spanward_processors.metering.series import OTHER
from spanward_processors.run.ancestry import Ancestry
from spanward_processors.run.records import Totals
from spanward_processors.run.state import Run
from spanward_processors.run.tally import Tally
from spanward_processors.run.turns import Turn

Calls = tuple[Collection[Turn], Collection[ToolCall]]


def late_calls(run: Run, totals: Totals) -> tuple[list[Turn], list[ToolCall], list[ToolCall]]:
    """The new turns, the new tool calls, and the tool calls that were counted before they were known to have failed."""
    tally = run.tally
    new, spendings = set(islice(tally.parents, run.metering.counted.spans, None)), (*tally.lifted, tally.spending)
    turns = [turn for spending in spendings for turn in spending.turns.latest(len(new))]
    calls = [call for spending in spendings for call in spending.tool_calls.in_order]
    # The totals say how many are new, since the model's messages may tell of a call before or after its span does.
    calls.sort(key=lambda call: call.span_id not in new)
    counted = run.metering.counted
    failed = [call for call in calls if call.error is not None][: max(totals.tool_failures - counted.tool_failures, 0)]
    calls = (failed + [call for call in calls if call.error is None])[: max(totals.tool_calls - counted.tool_calls, 0)]
    return [turn for turn in turns if all(call.span_id in new for call in turn.calls)], calls, failed[len(calls) :]


def reconciled(run: Run, turns: Collection[Turn], totals: Totals) -> tuple[list[Turn], list[tuple[str, Usage]]]:
    """Makes the tokens come to what the run's totals have gained.

    Returns the turns, less what a total has already brought; and by model what was reported away from them.
    """
    due = Usage(
        max(totals.input_tokens - run.metering.counted.input_tokens, 0),
        max(totals.output_tokens - run.metering.counted.output_tokens, 0),
    )
    elsewhere = run.tally.spending.usage_by_model(conclusive=True)
    granted = _within(due, [turn.usage for turn in turns] + [usage for _, usage in elsewhere])
    own = [replace(turn, usage=usage) for turn, usage in zip(turns, granted, strict=False)]
    return own, [(model, usage) for (model, _), usage in zip(elsewhere, granted, strict=True) if usage != NO_USAGE]


def by_agent(tally: Tally, turns: Iterable[Turn], tool_calls: Iterable[ToolCall]) -> dict[str, Calls]:
    """Groups the calls by the nearest agent above each, so that a subagent's calls count as its own."""
    agents, outermost = Ancestry(tally.parents, tally.agents), tally.agent
    calls: dict[str, tuple[list[Turn], list[ToolCall]]] = {one.name: ([], []) for one in tally.agents.values()}
    for turn in turns:
        calls[above.name if (above := agents.above(turn.calls[0].span_id)) else outermost][0].append(turn)
    for call in tool_calls:
        calls[above.name if (above := agents.above(call.span_id)) else outermost][1].append(call)
    return {**calls}


def without(known: Collection[str], name: str) -> str:
    """Returns the name, or `OTHER` if it contains a value that the scrubber removed from the run."""
    found = filter(name.__contains__, known)
    return OTHER if any(len(value) > 2 or value in name.split() for value in found) else name


def _within(due: Usage, usages: Iterable[Usage]) -> Iterator[Usage]:
    for usage in usages:
        read, written = min(usage.input, due.input), min(usage.output, due.output)
        share = (read + written) / max(usage.tokens, 1)
        granted = Usage(read, written, min(usage.cached, read), usage.cost * share, round(usage.costed * share))
        yield granted if read or written else NO_USAGE
        due -= granted
