"""Judges a stored run by other budgets, with the breaker's own rules.

The index has the totals that the breaker counted. The loop rules need the run's tool calls, which are read again.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import zstandard
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from spanward_collector.exporters.local.chunks import Connections, fullest_chunks
from spanward_collector.exporters.local.index import Entry
from spanward_processors.base.matching import AGENT, SERVICE, matches
from spanward_processors.breaker.budget import Budget
from spanward_processors.breaker.rules import RULES, Breach, RuleInput
from spanward_processors.export.chunks import Content
from spanward_processors.export.spans import ABORT
from spanward_processors.otlp.signals import spans_in
from spanward_processors.otlp.values import as_text, plain_attributes
from spanward_processors.pipeline.control import MANUAL
from spanward_processors.pipeline.intake import Intake
from spanward_processors.policy import Policy
from spanward_processors.reports.past import PastRun
from spanward_processors.run.records import Totals
from spanward_processors.run.tally import Spending

UNKNOWN = {
    "not_settled": "It has not settled yet.",
    "cut_short": "It was stopped before these limits, so nobody knows how far it would have gone.",
    "no_model_calls": "Its spans show no model call.",
    "no_usage": "Its model calls report no tokens.",
    "no_price": "Some of its model calls have no price.",
    "pruned": "Its tool calls were not kept, so a stricter loop rule cannot be tried on it.",
}
_LOOP_RULES = {"repeated_failures": "tool_failures", "no_progress": "tool_calls"}
"""Each with the total that must reach its limit for it to trip."""
_NO_BUDGET = Budget.only()


class Outcome(NamedTuple):
    kind: Literal["stopped", "spared", "unknown"]
    cause: str = ""
    """The rule that stops it, or a key of `UNKNOWN`."""
    message: str = ""


class Trial:
    def __init__(self, connections: Connections, in_force: Policy, budgets: Sequence[Budget]) -> None:
        self._connections, self._in_force, self._budgets = connections, in_force, budgets
        self._intake, self._no_spending = Intake(in_force), Spending.new({}, {})

    def judge(self, entry: Entry) -> Outcome:
        if entry.reasons is None:
            return _unknown("not_settled")
        if entry.rule and entry.rule not in RULES:
            by = "hand" if entry.rule == MANUAL else "a pool or a cap"
            return Outcome("stopped", entry.rule, f"It was aborted by {by}, which no budget changes.")
        budget = _budget_of(entry, self._budgets)
        breaches = budget.breaches(self._totals(entry))
        if breaches and entry.rule not in _LOOP_RULES:
            return _stopped(breaches, entry)
        loops = self._loops(entry, budget)
        if found := [*(loops or ()), *breaches]:
            return _stopped(found, entry)
        if entry.abort == "stopped":
            return _unknown("cut_short")
        if not (entry.turns or entry.tokens):
            return _unknown("no_model_calls")
        if not entry.tokens and not budget.limits.keys().isdisjoint(("tokens", "cost")):
            return _unknown("no_usage")
        if entry.cost is None and "cost" in budget.limits:
            return _unknown("no_price")
        return _unknown("pruned") if loops is None else Outcome("spared")

    def _totals(self, entry: Entry) -> RuleInput:
        """No span shows the step that a checkpoint refused, but the abort does."""
        refused = self._observed_at_aborts(entry.trace_id) if entry.abort else {}
        turns = max(entry.turns or 0, int(refused.get("turns", 0)))
        calls = max(entry.tool_calls or 0, int(refused.get("tool_calls", 0)))
        seconds = max(((entry.ended or 0) - entry.started) / 1e9, refused.get("duration", 0))
        totals = Totals(turns, entry.input_tokens or 0, entry.output_tokens or 0, calls, 0, entry.min_cost)
        return RuleInput(self._no_spending, totals, seconds)

    def _observed_at_aborts(self, trace_id: bytes) -> dict[str, float]:
        query = "SELECT data FROM pieces WHERE trace_id = ? AND content = ?"
        rows = (row for one in self._connections.values() for row in one.execute(query, (trace_id, Content.PRIORITY)))
        requests = (ExportTraceServiceRequest.FromString(zstandard.decompress(data)) for (data,) in rows)
        aborts = (plain_attributes(span.attributes) for one in requests for span in spans_in(one) if span.name == ABORT)
        return {
            as_text(one.get("spanward.breaker.rule")): observed
            for one in aborts
            if isinstance(observed := one.get("spanward.breaker.observed"), int | float)
        }

    def _loops(self, entry: Entry, budget: Budget) -> list[Breach] | None:
        """None if it cannot be told."""
        limits = {rule: limit for rule, limit in budget.limits.items() if rule in _LOOP_RULES}
        limits = {rule: limit for rule, limit in limits.items() if (getattr(entry, _LOOP_RULES[rule]) or 0) >= limit}
        if not limits:
            return []
        former = _budget_of(entry, self._in_force.budgets).limits
        stricter = {rule for rule, limit in limits.items() if rule not in former or limit < former[rule]}
        chunks = fullest_chunks(self._connections, entry.trace_id)[0] if entry.reasons else []
        if not any(chunk.content is Content.FULL for chunk in chunks):
            if entry.rule in limits and limits[entry.rule] <= former.get(entry.rule, 0):
                return [Breach(entry.rule, 0, 0, 0, "It tripped this loop rule before.")]
            return None if stricter or entry.rule in limits else []
        requests = [(chunk.signal, chunk.request()) for chunk in chunks if chunk.content is not Content.SUMMARY]
        spending = PastRun.recounted(self._intake, entry.trace_id, requests).run.tally.spending
        # Scrubbing can make calls alike that differed, so there the breaker's own verdict stands.
        if not entry.rule and any(b"<" in (call.arguments or b"") for call in spending.tool_calls.in_order):
            limits = {rule: limits[rule] for rule in stricter}
        seen = RuleInput(spending, spending.totals())
        return list(filter(None, (RULES[rule].check(seen, limit, budget.loops) for rule, limit in limits.items())))


def _budget_of(entry: Entry, budgets: Sequence[Budget]) -> Budget:
    """The index has a run's service and agent. For any other condition, the budget that it ran under tells."""
    known = {SERVICE: entry.service, AGENT: entry.agent}
    for budget in budgets:
        conditions = budget.when.conditions
        if all(key in known and matches(patterns, known[key]) for key, patterns in conditions):
            return budget
        if budget.name == entry.budget and sum(one.name == budget.name for one in budgets) == 1:
            return budget
    return _NO_BUDGET


def _stopped(breaches: list[Breach], entry: Entry) -> Outcome:
    breach = next((one for one in breaches if one.rule == entry.rule), breaches[0])
    return Outcome("stopped", breach.rule, breach.message)


def _unknown(cause: str) -> Outcome:
    return Outcome("unknown", cause, UNKNOWN[cause])
