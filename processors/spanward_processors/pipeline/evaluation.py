"""Records what the breaker and the detectors make of runs: as their spans arrive, and when they settle."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from spanward_processors.breaker.breaker import Breaker, TripDecision
from spanward_processors.export import spans
from spanward_processors.export.pending import Route, passed_over
from spanward_processors.findings.detector import CrossRunState, FindingDetector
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


class Evaluator:
    def __init__(
        self,
        policy: Policy,
        routes: Sequence[Route],
        runs: Runs,
        cross_run: CrossRunState,
        meter: Meter,
        on_fault: Fault,
    ) -> None:
        self.breaker = Breaker(policy.budgets, policy.prices)
        self._detector = FindingDetector(policy, cross_run)
        self._policy, self._routes, self._runs, self._meter, self._on_fault = policy, routes, runs, meter, on_fault

    def on_arrival(self, batch: Sequence[Run], now: float) -> None:
        self._each(batch, lambda run: self.trip(run, self.breaker.on_arrival(run), now))
        self._each(batch, lambda run: self._note(run, self._detector.on_arrival(run, now)))
        for run in batch:
            if run.trip and run.last_received_at > run.trip.at + _SECONDS_TO_HEAR:
                self._note_unheard(run, now)

    def settle(self, batch: Sequence[Run], now: float) -> None:
        """Gives the last word on each run's trip, findings and reasons.

        Each step takes the runs that came through the one before. A run that did not settles without a summary.
        """
        crossed = self._each(batch, lambda run: self._judge_whole(run, now))
        effects = self._each(crossed, lambda run: self._inspect_whole(run, now))
        totals = self._each(effects, lambda run: run.tally.totals(self._policy.prices))
        counted = self._each(totals, lambda run: self._meter.count(run, totals[run], effects[run], now))
        blind = self._each(filter(_needs_summary, counted), self.breaker.blind_rules)
        summaries = self._each(blind, lambda run: self._summary(run, totals[run], crossed[run], blind[run]))
        for run in batch:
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

    def trip(self, run: Run, trip_decision: TripDecision | None, now: float) -> None:
        if trip_decision:
            breach, enforced = trip_decision.breach, trip_decision.enforced
            span = spans.trip_span(run, breach, enforced=enforced)
            trip = records.Trip(now, breach.rule, breach.limit, breach.observed, breach.message, enforced, span)
            self._runs.record(run, trip)

    def _each(self, batch: Iterable[Run], step: Callable[[Run], Result]) -> dict[Run, Result]:
        """A run that the step fails on is left out."""
        results = {}
        for run in batch:
            try:
                results[run] = step(run)
            except Exception as error:
                self._on_fault(run.trace_id, error)
        return results

    def _judge_whole(self, run: Run, now: float) -> tuple[str, ...]:
        """Returns every rule that the run crossed."""
        if self._policy.sampling.in_bucket(run.trace_id, run.tally.randomness):
            run.reasons.add(SAMPLED)
        trip_decision, breaches = self.breaker.at_settling(run)
        self.trip(run, trip_decision, now)
        if run.trip:
            self._note_unheard(run, now)
        return tuple([breach.rule for breach in breaches])

    def _inspect_whole(self, run: Run, now: float) -> records.EffectCounts | None:
        run.is_open = False
        findings, effects = self._detector.at_settling(run, now)
        self._note(run, findings)
        update_reasons(run, self._policy)
        return effects

    def _summary(self, run: Run, totals: records.Totals, crossed: tuple[str, ...], blind: tuple[str, ...]) -> bytes:
        budget = self.breaker.budget_of(run)
        return spans.summary_span(run, totals, budget.name if budget else "", crossed, blind)

    def _note(self, run: Run, findings: list[records.Finding]) -> None:
        for finding in findings:
            self._meter.findings[finding.name] += finding.name not in run.findings
            self._runs.record(run, finding)

    def _note_unheard(self, run: Run, now: float) -> None:
        if not (run.told or run.is_unheard):
            self._runs.record(run, records.AbortUnreported(now))


def _needs_summary(run: Run) -> bool:
    return bool(run.tally.parents or run.aborts) and run.summarized != (frozenset(run.reasons), run.has_root)
