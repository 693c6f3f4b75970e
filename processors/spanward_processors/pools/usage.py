"""What a run has used, as pools count it. They are charged the difference between two such readings."""

from spanward_processors.base.matching import CONVERSATION, MODEL, SERVICE
from spanward_processors.conventions.info import NO_USAGE, Usage
from spanward_processors.run.records import Totals
from spanward_processors.run.tally import Tally

ByConsumer = dict[tuple[str, str], Usage]
"""By service and model."""

KEYS_OF_THE_TALLY = frozenset({SERVICE, MODEL, CONVERSATION})
"""A cap by any other key needs its value in `Tally.attributes`."""


def of_model_spans(tally: Tally) -> ByConsumer:
    """With the spans that were counted and not stored, which count once when they come again."""
    spending = tally.spending
    used = dict(spending.turns.usage_by_consumer)
    for consumer, charged in spending.charged.items():
        if charged.tokens > used.get(consumer, NO_USAGE).tokens:
            used[consumer] = charged
    return used


def in_period(tally: Tally, used: ByConsumer, start: int) -> ByConsumer:
    """Without the calls that ended before the period. Usage that no model span has is taken from elsewhere."""
    spending, since = tally.spending, start * 10**9
    if not used and spending.reported and not spending.is_counted_elsewhere:
        used = {}
        for total in spending.distinct_totals():
            if not 0 < total.end < since:
                consumer = tally.service, total.model
                used[consumer] = used.get(consumer, NO_USAGE) + total.usage
    elif 0 < tally.end < since:
        return {}
    elif tally.start < since:
        used = dict(used)
        for turn in spending.turns.latest():
            if 0 < turn.end < since and turn.usage != NO_USAGE:
                used[turn.consumer] -= turn.usage
    return used


def by_value(tally: Tally, used: ByConsumer, key: str, *, in_tokens: bool) -> dict[str, float]:
    """Each call counts for its own service and model. For any other key, the whole run counts for the run's value."""
    amounts: dict[str, float] = {}
    if key in (SERVICE, MODEL):
        if named := tally.attributes.get(key) or (key == SERVICE and not used and tally.service):
            amounts[named] = 0
        for (service, model), usage in used.items():
            if value := service if key == SERVICE else model:
                amounts[value] = amounts.get(value, 0) + (usage.tokens if in_tokens else usage.cost)
    elif value := tally.conversation if key == CONVERSATION else tally.attributes.get(key, ""):
        parts: tuple[Usage | Totals, ...] = (*used.values(), tally.before_lift, tally.spending.carried)
        amounts[value] = sum([part.tokens if in_tokens else part.cost for part in parts])
    return amounts
