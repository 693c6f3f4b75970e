"""Adds up the facts of one run."""

from collections.abc import Mapping

from spanward_processors.breaker.prices import Prices
from spanward_processors.facts import NO_USAGE, Facts, Total, Usage
from spanward_processors.matching import Condition
from spanward_processors.run.records import Totals
from spanward_processors.run.tool_calls import ToolCalls
from spanward_processors.run.turns import Turns

# Bytes in memory, rounded up from tracemalloc's figures for recorded runs.
_RUN_WEIGHT, _SPAN_WEIGHT, _CALL_WEIGHT, _MENTION_WEIGHT = 4500, 150, 750, 300


class Spending:
    """What a run has spent of its present allowance."""

    def __init__(self, parents: Mapping[bytes, bytes]) -> None:
        self.turns = Turns()
        self.tool_calls = ToolCalls()
        self.carried = Totals()
        """From before the spool let go of the run."""
        self.reserved = 0
        self.call_ids: set[str] = set()
        self.reported: dict[bytes, Total] = {}
        self._parents = parents

    def add(self, facts: Facts) -> None:
        if facts.model_call and self.turns.add(facts.model_call) and self.reserved:
            self.reserved -= 1
        if facts.tool_call:
            self.tool_calls.add(facts.tool_call)
        if facts.total:
            self.reported[facts.total.id] = facts.total
        for mention in facts.mentions:
            self.tool_calls.mention(mention)

    def usage_by_model(self, *, conclusive: bool) -> list[tuple[str, Usage]]:
        """Totals reported elsewhere count only once no model span with usage is to be expected."""
        if self.turns.usage.tokens or not conclusive:
            return [(model, usage) for (_, model), usage in self.turns.usage_by_consumer.items()]
        logged = [total for total in self.reported.values() if total.is_call and total.usage.tokens]
        return [(total.model, total.usage) for total in logged or self._outermost_totals()]

    def totals(self, prices: Prices, *, conclusive: bool = True) -> Totals:
        by_model = self.usage_by_model(conclusive=conclusive)
        usage = sum((usage for _, usage in by_model), NO_USAGE)
        turns = self.turns.answered
        if conclusive and not self.turns:
            turns = sum(total.is_call for total in self.reported.values())
        calls = self.tool_calls
        return self.carried + Totals(
            turns, usage.input, usage.output, len(calls), calls.failures, prices.cost(by_model)
        )

    def _outermost_totals(self) -> list[Total]:
        """A coordinator's total includes its subagents'."""
        is_under_total: dict[bytes, bool] = dict.fromkeys(self.reported, True)

        def has_total_above(span_id: bytes) -> bool:
            path: dict[bytes, None] = {}
            while (
                (span_id := self._parents.get(span_id, b"")) and span_id not in is_under_total and span_id not in path
            ):
                path[span_id] = None
            is_under_total.update(dict.fromkeys(path, answer := is_under_total.get(span_id, False)))
            return answer

        return [total for total in self.reported.values() if not has_total_above(total.id)]


class Tally:
    def __init__(self) -> None:
        self.parents: dict[bytes, bytes] = {}
        """Of every span received."""
        self.spending = Spending(self.parents)
        self.before_lift = Totals()
        self.root_id = b""
        self.name = ""
        self.service = ""
        self.resource = b""
        self.conversation = ""
        self.start = self.end = 0
        self.failed = self.guardrail = False
        self.randomness: int | None = None
        self.outcomes: dict[Condition, bool] = {}
        self.weight = _RUN_WEIGHT

    def add(self, facts: Facts, service: str, resource: bytes) -> None:
        if facts.span_id:
            self._add_span(facts, service, resource)
        self.guardrail |= facts.guardrail
        self.conversation = self.conversation or facts.conversation
        if facts.model_call or facts.tool_call or facts.total or facts.mentions:
            self.spending.add(facts)
            self.weight += _CALL_WEIGHT + sum(_MENTION_WEIGHT + len(one.arguments or b"") for one in facts.mentions)
            if facts.tool_call:
                self.weight += len(facts.tool_call.arguments or b"") + len(facts.tool_call.error or "")

    def _add_span(self, facts: Facts, service: str, resource: bytes) -> None:
        self.parents[facts.span_id] = facts.parent_id
        self.weight += _SPAN_WEIGHT
        self.failed |= facts.failed
        is_root = not any(facts.parent_id)
        is_earliest = facts.start and (not self.start or facts.start < self.start)
        if is_root or not self.name or (is_earliest and not self.root_id):
            self.name = facts.name[:200]
        # A run belongs to the service that calls the model, not to the web server in front of it.
        if not self.resource or (not self.spending.turns and (is_root or facts.model_call)):
            self.service, self.resource = service, resource
        if is_root:
            self.root_id = facts.span_id
        if is_earliest:
            self.start = facts.start
        self.end = max(self.end, facts.end)
        if facts.randomness is not None and self.randomness is None:
            self.randomness = facts.randomness
        for condition, is_met in facts.outcomes:
            self.outcomes[condition] = is_met or self.outcomes.get(condition, False)

    @property
    def seconds(self) -> float:
        return max(self.end - self.start, 0) / 1e9 if self.start else 0

    @property
    def outermost_id(self) -> bytes:
        """The root; or, while that is still running, the highest span that is known of."""
        if self.root_id:
            return self.root_id
        span_id = next(iter(self.parents), b"")
        for _ in self.parents:  # bounded, for ids that form a loop
            if span_id not in self.parents:
                break
            span_id = self.parents[span_id]
        return span_id

    def totals(self, prices: Prices) -> Totals:
        return self.before_lift + self.spending.totals(prices)

    def start_afresh(self, prices: Prices) -> None:
        self.before_lift = self.totals(prices)
        self.spending = Spending(self.parents)
