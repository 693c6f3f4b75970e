"""Who spent a run's turns, tokens and money, and when."""

from msgspec import Struct
from msgspec.structs import replace

from spanward_processors.conventions.info import Usage
from spanward_processors.export.spans import cost_in, models_in
from spanward_processors.reports.past import PastRun
from spanward_processors.run.ancestry import Ancestry
from spanward_processors.run.prices import Pricer


class Expense(Struct):
    at: int
    service: str
    agent: str
    model: str
    usage: Usage
    turns: int = 0
    failed_calls: int = 0


def expenses(past: PastRun) -> list[Expense]:
    """At the prices with which the run was counted again."""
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
    return spent


def priced_expenses(past: PastRun, pricer: Pricer, *, as_recorded: bool) -> list[Expense]:
    """`as_recorded` takes the cost in the run's summary, if it has one in the same currency."""
    spent = expenses(past)
    for one in spent:
        if one.usage.tokens and not one.usage.costed:
            one.usage = pricer.total(one.model, one.usage, one.at)
    if not (as_recorded and past.fullest_summary):
        return spent
    summary, attributes = past.fullest_summary
    if attributes.get("spanward.run.currency", pricer.currency) == pricer.currency:
        models = models_in(summary, attributes)
        if models.keys() == {one.model for one in spent if one.usage.tokens}:
            for model, recorded in models.items():
                _share_out(recorded.cost, [one for one in spent if one.model == model])
        else:
            _share_out(cost_in(attributes), spent)
    return spent


def _share_out(cost: float | None, among: list[Expense]) -> None:
    """In proportion to the calls' cost at today's prices, or where that is unknown to their tokens."""
    weights = [one.usage.known_cost or 0 for one in among]
    if not all(weight or not one.usage.tokens for weight, one in zip(weights, among, strict=True)):
        weights = [one.usage.tokens for one in among]
    if cost is not None and (total := sum(weights)):
        for one, weight in zip(among, weights, strict=True):
            one.usage = replace(one.usage, cost=cost * weight / total, costed=one.usage.tokens)


def _add_what_was_pruned(past: PastRun, spent: list[Expense]) -> None:
    """Usage in log records is not in a run's metadata, but its summary has counted it."""
    tally = past.run.tally
    turns = max(int(past.recorded("turns")), tally.totals().turns) - sum(one.turns for one in spent)
    read = int(past.recorded("input_tokens")) - sum(one.usage.input for one in spent)
    written = int(past.recorded("output_tokens")) - sum(one.usage.output for one in spent)
    if max(turns, read, written) > 0:
        usage = Usage(max(read, 0), max(written, 0))
        spent.append(Expense(tally.start, past.service, tally.agent, _main_model(spent), usage, max(turns, 0)))


def _main_model(spent: list[Expense]) -> str:
    return max(spent, key=lambda one: one.usage.tokens).model if spent else ""
