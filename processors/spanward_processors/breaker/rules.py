"""The breaker's rules. A rule is a subclass of `Rule` above `RULES`. Its key in a budget and its metrics follow.

Where a run breaks two rules at the same moment, the one that stands first here is named.
"""

from collections.abc import Callable
from operator import attrgetter
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Struct
from pydantic import Field, PositiveFloat

from spanward_processors.base.settings import Count, Duration
from spanward_processors.breaker.loops import no_progress_loop, repeated_failure
from spanward_processors.breaker.settings import LoopSettings, Repeats
from spanward_processors.conventions.info import Pairs
from spanward_processors.run.records import Totals
from spanward_processors.run.tally import Spending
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
    attributes: Pairs = ()
    """More for its span."""


class RuleInput(Struct, frozen=True):
    """All that the rules see of a run."""

    spending: Spending
    totals: Totals
    seconds: float = 0
    now: int = 0
    """In nanoseconds. Use it for `Breach.at` where no one span crossed the limit."""
    conclusive: bool = True
    """False while spans that are still on their way could change the result."""
    misses_model_calls: bool = False
    """It looks like an agent's run, and none of its spans is known as a model call."""
    since: float = 0
    """Tool calls that started earlier have been checked already."""
    asking: Step = "none"
    """What a checkpoint asks to do next."""
    locates: bool = True
    """Whether to find the turn at which a total crossed its limit, which takes a sort."""


class Rule:
    name: ClassVar[str]
    """Its key in a budget."""
    setting: ClassVar[Any]
    """The type of its limit, with the default and the description. A limit of None is off."""
    counts_time: ClassVar[bool] = False
    """It reads `seconds`. As spans arrive, any other rule is asked only if they tell of calls."""
    needs: ClassVar[str] = ""
    """What the run's spans lack when `is_blind` is true. It is shown as "no ... recorded"."""

    def check(self, run: RuleInput, limit: Any, loops: LoopSettings) -> Breach | None:
        """Where the run first crossed the limit, if it has."""
        raise NotImplementedError

    def used(self, run: RuleInput) -> float | None:
        """How much of the limit is used up, for a rule that counts towards one."""
        return None

    def is_blind(self, run: RuleInput) -> bool:
        """Whether the run records too little for the rule to work."""
        return False


class Turns(Rule):
    name, needs = "turns", "model call"
    setting = Annotated[Count | None, Field(default=8, description="Model calls that answered.")]

    def check(self, run: RuleInput, limit: int, loops: LoopSettings) -> Breach | None:
        if (self.used(run) + 1 if run.asking == "model" else run.totals.turns) <= limit:
            return None
        _, at = _first_above(run, limit, run.spending.carried.turns, lambda turn: turn.answered, limit + 1)
        return Breach(self.name, limit, limit + 1, at, f"Turn {limit + 1} is over the limit of {limit} turns.")

    def used(self, run: RuleInput) -> float:
        return run.totals.turns + len(run.spending.reservations)

    def is_blind(self, run: RuleInput) -> bool:
        """Checkpoints count turns by themselves."""
        return run.misses_model_calls and not run.spending.reservations


class Tokens(Rule):
    name, needs = "tokens", "usage"
    setting = Annotated[Count | None, Field(default=50_000, description="Input plus output tokens.")]

    def check(self, run: RuleInput, limit: int, loops: LoopSettings) -> Breach | None:
        if (spent := run.totals.tokens) <= limit:
            return None
        observed, at = _first_above(run, limit, run.spending.carried.tokens, lambda turn: turn.usage.tokens, spent)
        return Breach(self.name, limit, observed, at, f"{observed:,} tokens are over the limit of {limit:,}.")

    def used(self, run: RuleInput) -> float:
        return run.totals.tokens

    def is_blind(self, run: RuleInput) -> bool:
        return _has_no_usage(run)


class RepeatedFailures(Rule):
    name, needs = "repeated_failures", "tool arguments or error"
    setting = Annotated[
        Repeats | None, Field(default=2, description="Near-identical failures of one tool; at least 2.")
    ]

    def check(self, run: RuleInput, limit: int, loops: LoopSettings) -> Breach | None:
        if not (loop := repeated_failure(run.spending, limit, loops, run.since, conclusive=run.conclusive)):
            return None
        message = f"The tool {loop.last.name} failed {loop.limit} times in the same way."
        return Breach(self.name, limit, loop.limit, loop.last.start, message)

    def is_blind(self, run: RuleInput) -> bool:
        calls = run.spending.tool_calls
        return _misses_tool_calls(run) or (
            bool(calls.failures) and not any(call.explains_itself for call in calls.in_order)
        )


class NoProgress(Rule):
    name, needs = "no_progress", "tool arguments or results"
    setting = Annotated[
        Repeats | None, Field(default=4, description="The same call with the same result, in a row; at least 2.")
    ]

    def check(self, run: RuleInput, limit: int, loops: LoopSettings) -> Breach | None:
        if not (run.conclusive and (loop := no_progress_loop(run.spending, limit, loops, run.since))):
            return None
        what = f"The tool {loop.last.name}" if loop.cycle == 1 else f"A cycle of {loop.cycle} tool calls"
        message = f"{what} ran {loop.limit} times in a row with the same arguments and results."
        return Breach(self.name, loop.limit, loop.limit, loop.last.start, message)

    def is_blind(self, run: RuleInput) -> bool:
        calls = run.spending.tool_calls.in_order
        has_arguments = any(map(attrgetter("arguments"), calls))
        return _misses_tool_calls(run) or (
            bool(calls) and not (has_arguments and any(call.result is not None or call.error for call in calls))
        )


class ToolCalls(Rule):
    name = "tool_calls"
    setting = Annotated[Count | None, Field(default=None, description="Tool calls, failed ones included.")]

    def check(self, run: RuleInput, limit: int, loops: LoopSettings) -> Breach | None:
        if run.totals.tool_calls + (run.asking == "tool") <= limit:
            return None
        over = run.spending.tool_calls.in_order[max(limit - run.spending.carried.tool_calls, 0) :]
        message = f"Tool call {limit + 1} is over the limit of {limit} calls."
        return Breach(self.name, limit, limit + 1, over[0].start if over else run.now, message)

    def used(self, run: RuleInput) -> float:
        return run.totals.tool_calls


class RunDuration(Rule):
    name, counts_time = "duration", True
    setting = Annotated[Duration | None, Field(default=None, description="The time since the run began.")]

    def check(self, run: RuleInput, limit: float, loops: LoopSettings) -> Breach | None:
        if run.seconds <= limit:
            return None
        seconds = round(run.seconds, 3)
        at = max(run.now - round((seconds - limit) * 1e9), 0)
        return Breach(self.name, limit, seconds, at, f"{seconds:g} seconds are over the limit of {limit:g}.")

    def used(self, run: RuleInput) -> float:
        return run.seconds


class Cost(Rule):
    name, needs = "cost", "usage or price"
    setting = Annotated[PositiveFloat | None, Field(default=None, description="The cost, in `currency`.")]

    def check(self, run: RuleInput, limit: float, loops: LoopSettings) -> Breach | None:
        if run.totals.cost <= limit:
            return None
        observed, at = _first_above(run, limit, run.spending.carried.cost, attrgetter("usage.cost"), run.totals.cost)
        message = f"A cost of {observed:.4g} is over the limit of {limit:g}."
        return Breach(self.name, limit, round(observed, 6), at, message)

    def used(self, run: RuleInput) -> float:
        return run.totals.cost

    def is_blind(self, run: RuleInput) -> bool:
        return _has_no_usage(run) or bool(run.totals.unpriced)


RULES = {rule.name: rule() for rule in Rule.__subclasses__()}
"""A rule that is defined below this line is not found."""


def _has_no_usage(run: RuleInput) -> bool:
    return (run.misses_model_calls or bool(run.spending.turns.answered)) and not run.totals.tokens


def _misses_tool_calls(run: RuleInput) -> bool:
    """The model asked for tools, and was called again."""
    turns = run.spending.turns
    return not run.spending.tool_calls and (
        run.misses_model_calls or (turns.asked_for_tools > 0 and turns.answered > 1)
    )


def _first_above(
    run: RuleInput, limit: float, total: float, amount: Callable[[Turn], float], otherwise: float
) -> tuple[float, int]:
    """The running total at the turn that takes it above the limit, and that turn's start."""
    for turn in run.spending.turns.in_order() if run.locates else ():
        if (total := total + amount(turn)) > limit:
            return total, turn.start
    return otherwise, run.now
