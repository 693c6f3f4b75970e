"""Records what the breaker and the detectors make of runs: as their spans arrive, and when they settle."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from spanward_processors.breaker.breaker import Judge, Judgement
from spanward_processors.export import spans
from spanward_processors.export.pending import Route, passed_over
from spanward_processors.findings.detector import Fleet, Inspector
from spanward_processors.metering.meter import Meter
from spanward_processors.pipeline.cache import Runs
from spanward_processors.policy import Policy
from spanward_processors.run import records
from spanward_processors.run.state import Run
from spanward_processors.run.verdict import SAMPLED, gravest_first
from spanward_processors.sampling.decision import update_reasons

Result = TypeVar("Result")
Fault = Callable[[bytes, Exception], None]
"""Told when judging or summing up a run fails. If it returns, the run is delivered without."""

_SECONDS_TO_HEAR = 60


class Assessor:
    def __init__(
        self, policy: Policy, routes: Sequence[Route], runs: Runs, fleet: Fleet, meter: Meter, on_fault: Fault
    ) -> None:
        self.judge = Judge(policy.budgets, policy.prices)
        self._inspector = Inspector(policy, fleet)
        self._policy, self._routes, self._runs, self._meter, self._on_fault = policy, routes, runs, meter, on_fault

    def on_arrival(self, lot: Sequence[Run], now: float) -> None:
        self._each(lot, lambda run: self.trip(run, self.judge.on_arrival(run), now))
        self._each(lot, lambda run: self._note(run, self._inspector.on_arrival(run, now)))
        for run in lot:
            if run.trip and run.heard_at > run.trip.at + _SECONDS_TO_HEAR:
                self._note_unheard(run, now)

    def settle(self, lot: Sequence[Run], now: float) -> None:
        """Gives the last word on each run's trip, findings and reasons.

        Each step takes the runs that came through the one before. A run that did not settles without a summary.
        """
        crossed = self._each(lot, lambda run: self._judge_whole(run, now))
        effects = self._each(crossed, lambda run: self._inspect_whole(run, now))
        totals = self._each(effects, lambda run: run.tally.totals(self._policy.prices))
        counted = self._each(totals, lambda run: self._meter.count(run, totals[run], effects[run], now))
        blind = self._each(filter(_needs_summary, counted), self.judge.blind_rules)
        summaries = self._each(blind, lambda run: self._summary(run, totals[run], crossed[run], blind[run]))
        for run in lot:
            settle = records.Settle(
                now,
                gravest_first(run.reasons),
                run.unsettled_spans,
                passed_over(run.reasons, self._routes),
                summary=summaries.get(run, b""),
                blind=blind.get(run, ()),
                findings=run.unreported if run in summaries else (),
                counted=counted.get(run),
            )
            self._runs.record(run, settle)

    def trip(self, run: Run, judgement: Judgement | None, now: float) -> None:
        if judgement:
            crossing, enforced = judgement.crossing, judgement.enforced
            span = spans.trip_span(run, crossing, enforced=enforced)
            trip = records.Trip(now, crossing.rule, crossing.limit, crossing.observed, crossing.message, enforced, span)
            self._runs.record(run, trip)

    def _each(self, lot: Iterable[Run], step: Callable[[Run], Result]) -> dict[Run, Result]:
        """A run that the step fails on is left out."""
        results = {}
        for run in lot:
            try:
                results[run] = step(run)
            except Exception as error:
                self._on_fault(run.trace_id, error)
        return results

    def _judge_whole(self, run: Run, now: float) -> tuple[str, ...]:
        """Returns every rule that the run crossed."""
        if self._policy.sampling.in_bucket(run.trace_id, run.tally.randomness):
            run.reasons.add(SAMPLED)
        judgement, crossings = self.judge.at_settling(run)
        self.trip(run, judgement, now)
        if run.trip:
            self._note_unheard(run, now)
        return tuple([crossing.rule for crossing in crossings])

    def _inspect_whole(self, run: Run, now: float) -> records.EffectCounts | None:
        run.is_open = False
        findings, effects = self._inspector.at_settling(run, now)
        self._note(run, findings)
        update_reasons(run, self._policy)
        return effects

    def _summary(self, run: Run, totals: records.Totals, crossed: tuple[str, ...], blind: tuple[str, ...]) -> bytes:
        budget = self.judge.budget_of(run)
        return spans.summary_span(run, totals, budget.name if budget else "", crossed, blind)

    def _note(self, run: Run, findings: list[records.Finding]) -> None:
        for finding in findings:
            self._meter.findings[finding.name] += finding.name not in run.findings
            self._runs.record(run, finding)

    def _note_unheard(self, run: Run, now: float) -> None:
        if not (run.told or run.is_unheard):
            self._runs.record(run, records.Unheard(now))


def _needs_summary(run: Run) -> bool:
    return bool(run.tally.parents or run.aborts) and run.summed_up != (frozenset(run.reasons), run.has_root)
