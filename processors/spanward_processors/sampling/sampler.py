"""Draws the sample, thins out storms of errors, and drops noise."""

from collections.abc import Hashable

from spanward_processors.base.matching import CONVERSATION, MODEL, SERVICE
from spanward_processors.run.records import ErrorDraw
from spanward_processors.run.state import Run
from spanward_processors.run.tally import Tally
from spanward_processors.run.verdict import SAMPLED
from spanward_processors.sampling.rates import Rates
from spanward_processors.sampling.settings import PER_AGENT, RateRule, SamplingSettings, threshold_of


class Sampler:
    def __init__(self, settings: SamplingSettings, rates: Rates) -> None:
        self._settings, self._rates = settings, rates
        self._for_successes = [rule for rule in settings.rates if rule.successes_per_minute]
        self._for_errors = [rule for rule in settings.rates if rule.errors_per_minute]

    def drop_rule(self, run: Run) -> str:
        """The name of the rule that drops the settling run, if one does. What has begun to leave is not dropped."""
        if not self._settings.drop or run.reasons or run.export.cursors or run.summarized:
            return ""
        return next((rule.name for rule in self._settings.drop if rule.when.holds(run.tally.outcomes)), "")

    def draw(self, run: Run, now: float) -> None:
        """Adds the reason `sampled` to a settling run that is in the sample.

        Failed runs are drawn too, so that the sample says nothing of how a run went.
        """
        if run.threshold is None and (rule := _first_for(run, self._for_successes)):
            rate = rule.successes_per_minute or 0
            run.threshold = threshold_of(self._rates.share(_key(rule, run), rate, now, counts=not run.reasons))
        if not run.is_thinned_out and self._settings.in_bucket(run.trace_id, run.tally.randomness, run.threshold):
            run.reasons |= {SAMPLED}

    def note_errors(self, run: Run, now: float) -> ErrorDraw | None:
        """Call it as errors arrive. The run goes to hot at once unless each of its errors is part of a storm."""
        errors, before = run.tally.errors, run.error_draw
        if not (errors and self._for_errors) or (before and (before.is_in or before.errors >= len(errors))):
            return None
        is_undecided = before or not (run.export.cursors or run.summarized)
        if not (rule := _first_for(run, self._for_errors)) or not is_undecided:
            return ErrorDraw(now, len(errors), 0, is_in=True) if before else None
        key, rate = _key(rule, run), rule.errors_per_minute or 0
        new = errors[before.errors if before else 0 :]
        threshold = threshold_of(max(self._rates.share((key, error), rate, now) for error in new))
        threshold = min(threshold, before.threshold) if before else threshold
        return ErrorDraw(now, len(errors), threshold, is_in=not threshold)

    def draw_errors(self, run: Run, now: float) -> ErrorDraw | None:
        """At settling, when the rarest of the run's errors is known."""
        draw = run.error_draw
        if draw and not draw.is_in and self._settings.in_bucket(run.trace_id, run.tally.randomness, draw.threshold):
            return ErrorDraw(now, draw.errors, draw.threshold, is_in=True)
        return None


def _first_for(run: Run, rules: list[RateRule]) -> RateRule | None:
    for rule in rules:
        if rule.when.holds(run.tally.outcomes):
            return rule
    return None


def _key(rule: RateRule, run: Run) -> Hashable:
    return rule.when.conditions, rule.per, _value_of(rule.per, run.tally)


def _value_of(key: str, tally: Tally) -> str:
    if key == SERVICE:
        return tally.service[:200]
    if key == PER_AGENT:
        return tally.agent
    if key == MODEL:
        return next((model for _, model in tally.spending.turns.usage_by_consumer), "")
    return tally.conversation if key == CONVERSATION else tally.attributes.get(key, "")
