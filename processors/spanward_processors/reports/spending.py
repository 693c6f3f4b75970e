"""Who spent a run's turns, tokens and money, and when."""

from msgspec import Struct

from spanward_processors.conventions.info import Usage
from spanward_processors.reports.past import PastRun
from spanward_processors.run.ancestry import Ancestry
from spanward_processors.run.prices import Prices

NO_PRICES = Prices()


class Expense(Struct):
    at: int
    service: str
    agent: str
    model: str
    usage: Usage
    turns: int = 0
    failed_calls: int = 0
    cost: float | None = None


def expenses(past: PastRun, prices: Prices = NO_PRICES) -> list[Expense]:
    """With no prices, the cost that the gateway recorded is shared out by tokens."""
    tally = past.run.tally
    spending, spent = tally.spending, []
    agents, outermost = Ancestry(tally.parents, tally.agents), tally.agent
    for turn in spending.turns.in_order():
        service, model = turn.consumer
        agent = turn.agent or (above.name if (above := agents.above(turn.calls[0].span_id)) else outermost)
        spent.append(Expense(turn.start, service, agent, model, turn.usage, int(turn.answered), int(not turn.answered)))
    if not spending.turns.tokens:
        for model, usage in spending.usage_by_model(conclusive=True):
            spent.append(Expense(tally.start, past.service, outermost, model or _main_model(spent), usage))
    _add_what_was_pruned(past, spent)
    tokens, recorded_cost = sum(one.usage.tokens for one in spent), past.recorded("cost")
    for one in spent:
        if price := prices.find(one.model):
            one.cost = price.of(one.usage)
        elif recorded_cost and tokens and not prices.root:
            one.cost = recorded_cost * one.usage.tokens / tokens
        elif one.usage.costed:
            one.cost = one.usage.cost
    return spent


def _add_what_was_pruned(past: PastRun, spent: list[Expense]) -> None:
    """Usage in log records is not in a run's metadata, but its summary has counted it."""
    tally = past.run.tally
    turns = max(int(past.recorded("turns")), tally.totals(NO_PRICES).turns) - sum(one.turns for one in spent)
    read = int(past.recorded("input_tokens")) - sum(one.usage.input for one in spent)
    written = int(past.recorded("output_tokens")) - sum(one.usage.output for one in spent)
    if max(turns, read, written) > 0:
        usage = Usage(max(read, 0), max(written, 0))
        spent.append(Expense(tally.start, past.service, tally.agent, _main_model(spent), usage, max(turns, 0)))


def _main_model(spent: list[Expense]) -> str:
    return max(spent, key=lambda one: one.usage.tokens).model if spent else ""
