"""Runs the detectors: on arrival those that no later span could overturn, and the rest at settling."""

from collections.abc import Iterable, Sequence

from spanward_processors.breaker.budget import Budget
from spanward_processors.findings import effects, sharing
from spanward_processors.findings.bursts import Bursts
from spanward_processors.findings.catalogue import SEVERITIES, Evidence
from spanward_processors.findings.context import context_growth
from spanward_processors.findings.guardrails import slow_guardrail
from spanward_processors.findings.models import Models
from spanward_processors.findings.schemas import schema_violation
from spanward_processors.findings.settings import FindingsSettings
from spanward_processors.findings.writes import Writes
from spanward_processors.run.guard_activity import GuardActivity
from spanward_processors.run.records import EffectCounts, Finding
from spanward_processors.run.shared import EMPTY_LIST
from spanward_processors.run.spool import Spool
from spanward_processors.run.state import Run
from spanward_processors.run.tally import Tally

_MOST_SPAN_IDS = 20
_SPANS_ON_ARRIVAL = 100
"""The latest model spans, so that a long run is not gone through at each request."""


class CrossRunState:
    """What is known across runs. It outlives a change of the policy."""

    def __init__(self, spool: Spool) -> None:
        self.bursts = Bursts(spool)
        self.models = Models(spool)


class FindingDetector:
    def __init__(self, settings: FindingsSettings, budgets: Sequence[Budget], cross_run: CrossRunState) -> None:
        self._settings, self._budgets, self._cross_run = settings, budgets, cross_run

    def in_guard_news(self, run: Run) -> list[Evidence]:
        if not ((guard_activity := run.tally.guard_activity) and guard_activity.has_news):
            return []
        guard_activity.has_news = False
        left = effects.left_behind(effects.escalated_effects(run.tally, guard_activity))
        return [*left, *_in_guard_activity(run.tally, guard_activity)]

    def on_arrival(self, run: Run, found: list[Evidence], now: float) -> list[Finding]:
        tally = run.tally
        if tally.spending.turns.fresh:
            found = self._growth(run, is_open=run.is_open) + self._across_runs(run, now) + found
        if tally.schema_state and "schema_violation" not in run.findings.by_name:
            found += schema_violation(tally.schema_state)
        return self._findings(run, [one for one in found if one.name not in run.findings.by_name], now) if found else []

    def in_whole_run(self, run: Run) -> tuple[list[Evidence], EffectCounts | None]:
        """What a run that is complete shows by itself, and the counts of its side effects."""
        tally, turns, counts = run.tally, run.tally.spending.turns, None
        is_checked = not turns.fresh and len(self._budgets) == 1 and len(tally.parents) <= _SPANS_ON_ARRIVAL
        found = [] if is_checked else self._growth(run, is_open=False)
        if tally.guard_activity or self._settings.writes:
            made, retries = self._effects(run)
            found += [*effects.left_behind(made), *effects.blind_retry(retries)]
            counts = effects.effect_counts(made, tally.guard_activity)
        if tally.guard_activity:
            found += _in_guard_activity(tally, tally.guard_activity)
        if tally.checks and (tally.spending.calls or tally.guard_activity):  # a trace may be nothing but a check
            found += slow_guardrail(tally, self._settings.slow_guardrail)
        if tally.schema_state:
            found += schema_violation(tally.schema_state)
        return found, counts

    def at_settling(self, run: Run, found: list[Evidence], now: float) -> list[Finding]:
        """Returns the new findings, and those that have gained evidence."""
        if run.tally.spending.turns.fresh:
            found = found + self._across_runs(run, now)
        return self._findings(run, found, now) if found else []

    def _across_runs(self, run: Run, now: float) -> list[Evidence]:
        turns = run.tally.spending.turns
        fresh, turns.fresh = turns.fresh, EMPTY_LIST
        found = []
        if burst := self._cross_run.bursts.watch(run.trace_id, fresh, self._settings.rate_limit_burst, now):
            found.append(burst)
        if change := self._cross_run.models.watch(fresh, self._settings.model_changed, now):
            found.append(change)
        return found

    def _growth(self, run: Run, *, is_open: bool) -> list[Evidence]:
        spending, outcomes = run.tally.spending, run.tally.outcomes
        if spending.turns.answered < 3:
            return []
        for budget in self._budgets:
            if not budget.when.conditions or budget.when.holds(outcomes):
                latest = _SPANS_ON_ARRIVAL if is_open else None
                evidence = context_growth(spending, budget, self._settings.context_growth, latest)
                return [evidence] if evidence else []
            if is_open and not run.has_root and budget.when.may_hold(outcomes):
                break  # it is too early to tell which budget is the run's
        return []

    def _effects(self, run: Run) -> tuple[list[effects.Effect], list[effects.Effect]]:
        """Returns the run's effects and blind retries. The policy's `writes` apply only to unguarded tools."""
        tally, guard_activity = run.tally, run.tally.guard_activity
        made = effects.guarded_effects(tally, guard_activity, has_died=not run.has_root) if guard_activity else []
        retries = list(effects.guarded_blind_retries(guard_activity)) if guard_activity else []
        guarded = {effect.tool for effect in made}
        calls = [call for call in tally.spending.tool_calls.in_order if call.name not in guarded]
        has_failed = tally.root_failed or bool(run.breaker.trip and run.breaker.told)
        writes = Writes(self._settings.writes, calls if self._settings.writes else (), run_failed=has_failed)
        return made + writes.effects, retries + writes.blind_retries

    def _findings(self, run: Run, found: Iterable[Evidence], now: float) -> list[Finding]:
        findings = []
        for one in found:
            ids = tuple(span_id.hex() for span_id in one.span_ids[:_MOST_SPAN_IDS])
            known = run.findings.by_name.get(one.name)
            is_news = not known or (
                one.name in run.findings.unreported and (known.message, known.evidence) != (one.message, one.details)
            )
            if is_news and one.name not in self._settings.disabled:
                findings.append(Finding(now, one.name, SEVERITIES[one.name], one.message, ids, one.details))
        return findings


def _in_guard_activity(tally: Tally, guard_activity: GuardActivity) -> list[Evidence]:
    return [
        *effects.unclean_branches(guard_activity),
        *sharing.acted_as_service(tally, guard_activity),
        *sharing.lost_update(guard_activity),
        *sharing.expired_lock(guard_activity),
    ]
