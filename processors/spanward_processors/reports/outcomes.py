"""What the gate needs to know of a run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from spanward_processors.conventions.table import LONGEST_NAME, TABLE
from spanward_processors.otlp.values import as_text, plain
from spanward_processors.reports.past import PastRun
from spanward_processors.reports.scores import Result, results_of
from spanward_processors.reports.spending import expenses
from spanward_processors.run.verdict import BREAKER, ERROR, ESCALATION, GUARDRAIL


@dataclass(slots=True)
class Outcome:
    failed: bool
    turns: int | None
    tokens: int | None
    """None for a trace that holds only evaluations."""
    results: Sequence[Result]
    prompt: str = ""
    start: int = 0
    models: dict[str, set[str]] = field(default_factory=dict)
    """The versions that answered, by the name that was asked for."""
    lost_results: bool = False
    """It has results that pruning would have removed had it ended otherwise, and these are left out."""

    @property
    def model_names(self) -> set[str]:
        return set(self.models).union(*self.models.values()) - {""}


def outcome_of(past: PastRun, by_response: Mapping[str, list[Result]]) -> Outcome | None:
    """None for a trace that is no agent's."""
    tally, spent = past.run.tally, expenses(past)
    calls = [call for turn in tally.spending.turns.in_order() for call in turn.calls]
    results = [*results_of(past)]
    results += [one for response in {call.response_id for call in calls} for one in by_response.get(response, ())]
    if not (past.is_agent_run or results):
        return None
    # A failed evaluation is a guardrail hit too, but it has a measure of its own.
    was_blocked = GUARDRAIL in past.reasons and not any(one.is_hit for one in results)
    unbiased = [one for one in results if past.has_unbiased_payloads or not one.is_payload]
    models: dict[str, set[str]] = {one.model: set() for one in spent}
    asked = {call.span_id: call.model for call in calls}
    for span in past.spans:
        if span.span_id in asked:
            named = (as_text(plain(pair.value)) for pair in span.attributes if pair.key in TABLE.keys["response_model"])
            versions = {name[:LONGEST_NAME] for name in named} - {asked[span.span_id]}
            models.setdefault(asked[span.span_id], set()).update(versions)
    return Outcome(
        was_blocked or not past.reasons.isdisjoint({ERROR, BREAKER, ESCALATION}),
        sum(one.turns for one in spent) if past.is_agent_run else None,
        sum(one.usage.tokens for one in spent) if past.is_agent_run else None,
        unbiased,
        start=tally.start,
        models=models,
        lost_results=len(unbiased) < len(results),
    )


def fill_in_versions(outcomes: Iterable[Outcome]) -> None:
    """A call that failed names no version. It gets the last that answered, or no version would ever fail."""
    latest: dict[str, set[str]] = {}
    for outcome in sorted(outcomes, key=lambda outcome: outcome.start):
        for asked, versions in outcome.models.items():
            if versions:
                latest[asked] = versions
            elif outcome.failed:
                outcome.models[asked] = latest.get(asked, versions)
