"""A context that grows so fast that the run is about to cross its token budget."""

from operator import attrgetter

from spanward_processors.base.wording import counted
from spanward_processors.breaker.budget import Budget
from spanward_processors.findings.catalogue import Evidence
from spanward_processors.findings.settings import ContextGrowth
from spanward_processors.run.tally import Spending
from spanward_processors.run.turns import Turn

_input, _start = attrgetter("usage.input"), attrgetter("start")


def context_growth(spending: Spending, budget: Budget, settings: ContextGrowth, latest: int | None) -> Evidence | None:
    """Checks each turn by what was known then, so the answer does not depend on how the spans were batched."""
    limit, ahead = budget.limits.get("tokens"), settings.within_turns
    spent = spending.turns.tokens + spending.carried.tokens
    if not limit or spent * (1 + ahead + ahead * (ahead + 1) / 4) <= limit:  # even if it were all one turn's
        return None
    turns = spending.turns.latest(latest)
    sizes = sorted(map(_input, turns))
    if not sizes or sizes[-1] - sizes[0] < 2 * settings.per_turn * sizes[-1]:
        return None

    spent -= sum(turn.usage.tokens for turn in turns)
    taken = spending.turns.answered + spending.carried.turns - sum(turn.answered for turn in turns)
    contexts: dict[tuple[str, tuple[str, str]], list[Turn]] = {}
    for turn in sorted(turns, key=_start):
        spent, taken = spent + turn.usage.tokens, taken + turn.answered
        if spent > limit:
            break
        if not (turn.answered and turn.usage.input):
            continue
        (history := contexts.setdefault((turn.agent, turn.consumer), [])).append(turn)
        growth = _steady_growth(history[-3:])
        if growth and growth >= settings.per_turn * turn.usage.input:
            turns_left = min(ahead, budget.limits.get("turns", taken + ahead) - taken)
            for more in range(1, turns_left + 1):
                if spent + more * turn.usage.tokens + growth * more * (more + 1) // 2 > limit:
                    return _evidence(history[-3:], growth, more, limit)
    return None


def _steady_growth(turns: list[Turn]) -> int:
    """The smaller of the last two steps, since one large tool result is no trend."""
    if len(turns) < 3:
        return 0
    first, second, third = map(_input, turns)
    return int(max(min(second - first, third - second), 0))


def _evidence(turns: list[Turn], growth: int, more: int, limit: int) -> Evidence:
    message = (
        f"The context grew by {growth:,} tokens a turn to {turns[-1].usage.input:,}, "
        f"a pace that crosses the limit of {limit:,} tokens in {counted(more, 'more turn')}."
    )
    ids = [turn.calls[0].span_id for turn in turns]
    return Evidence("context_growth", message, ids, {"tokens_a_turn": growth, "turns_left": more, "limit": limit})
