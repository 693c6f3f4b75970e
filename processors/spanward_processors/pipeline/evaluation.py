"""Records what the breaker and the detectors make of a run: as its spans arrive, and when it settles."""

from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from spanward_processors.breaker.breaker import Breaker, TripDecision
from spanward_processors.breaker.rules import Breach
from spanward_processors.export import spans
from spanward_processors.export.pending import Route, passed_over
from spanward_processors.findings.catalogue import Evidence
from spanward_processors.findings.detector import CrossRunState, FindingDetector
from spanward_processors.metering.meter import Meter
from spanward_processors.pipeline.cache import Runs
from spanward_processors.policy import Policy
from spanward_processors.pools.pools import Pools
from spanward_processors.pools.settings import SPEND_RULE
from spanward_processors.run import records
from spanward_processors.run.state import Run
from spanward_processors.run.verdict import gravest_first
from spanward_processors.sampling.decision import update_reasons
from spanward_processors.sampling.rates import Rates
from spanward_processors.sampling.sampler import Sampler

OnFault = Callable[[bytes, Exception], None]
"""Told when evaluating a run fails. If it returns, the run is delivered as it is."""

News = tuple[TripDecision | None, list[Evidence]]
"""What the spans that have just come show."""

_SECONDS_TO_HEAR = 60
"""If a run goes on for this long after a trip, and no checkpoint has told it, the abort counts as unreported."""


class Analysis(Struct, gc=False):
    """All that settling needs and that takes longer for a longer run."""

    decision: TripDecision | None
    breaches: list[Breach]
    totals: records.Totals
    meter: Meter
    """It has counted the run's calls."""
    blind: tuple[str, ...] = ()
    evidence: list[Evidence] = []
    effects: records.EffectCounts | None = None
    usage: spans.RunUsage | None = None
    fault: Exception | None = None
    """Why the rest is missing. The breaker's decision stands."""


class Evaluator:
    def __init__(
        self,
        policy: Policy,
        routes: Sequence[Route],
        runs: Runs,
        cross_run: CrossRunState,
        meter: Meter,
        on_fault: OnFault,
        people_of: Callable[..., Mapping[str, str]],
        pools: Pools,
        rates: Rates,
    ) -> None:
        self._sampler = Sampler(policy.sampling, rates)
        self.breaker = Breaker(policy.budgets)
        self._people_of, self._pools = people_of, pools
        self._detector = FindingDetector(policy.findings, policy.budgets, cross_run)
        self._policy, self._routes, self._runs, self._meter, self._on_fault = policy, routes, runs, meter, on_fault

    def analyse_news(self, run: Run) -> News:
        """It touches only the run, so another thread may do it."""
        return self.breaker.on_arrival(run), self._detector.in_guard_news(run) if run.tally.guard_activity else []

    def on_arrival(self, run: Run, now: float, news: Callable[[], News] | None = None) -> None:
        try:
            decision, evidence = news() if news else self.analyse_news(run)
            self.trip(run, decision, now)
            self._note_findings(run, self._detector.on_arrival(run, evidence, now))
            if run.tally.errors and (draw := self._sampler.note_errors(run, now)):
                self._runs.record(run, draw)
        except Exception as error:
            self._on_fault(run.trace_id, error)
        if (trip := run.breaker.trip) and run.last_received_at > trip.at + _SECONDS_TO_HEAR:
            self._note_unreported_abort(run, now)

    def analyse(self, run: Run, meter: Meter) -> Analysis:
        """It touches only the run and that meter, so another thread may do it."""
        found = Analysis(*self.breaker.at_settling(run), totals := run.tally.totals(), meter)
        try:
            found.evidence, found.effects = self._detector.in_whole_run(run)
            found.blind, found.usage = self.breaker.blind_rules(run), spans.usage_of(run, totals)
            meter.count_calls(run, totals)
        except Exception as error:
            found.fault = error
        return found

    def settle(self, run: Run, now: float, analysis: Callable[[], Analysis] | None = None) -> None:
        """Evaluates the run as complete, and records its trip, findings, reasons and summary."""
        for step in (self._sampler.note_errors, self._sampler.draw_errors) if run.tally.errors else ():
            if draw := step(run, now):
                self._runs.record(run, draw)
        try:
            record = self._concluded(run, analysis() if analysis else self.analyse(run, self._meter), now)
        except Exception as error:
            self._on_fault(run.trace_id, error)
            record = self._without_summary(run, now)
        self._runs.record(run, record)

    def trip(self, run: Run, decision: TripDecision | None, now: float) -> None:
        if decision:
            breach, enforced = decision.breach, decision.enforced
            span = spans.trip_span(run, breach, self._people_of(run, hashed=True), enforced=enforced)
            trip = records.Trip(now, breach.rule, breach.limit, breach.observed, breach.message, enforced, span)
            self._runs.record(run, trip)

    def blind_rules(self, run: Run, totals: records.Totals, now: float) -> tuple[str, ...]:
        return self.breaker.blind_rules(run) + self._blind_caps(run, totals, now)

    def _blind_caps(self, run: Run, totals: records.Totals, now: float) -> tuple[str, ...]:
        return (SPEND_RULE,) if self._pools.caps.pools and self._pools.is_blind(run, totals, now) else ()

    def _concluded(self, run: Run, found: Analysis, now: float) -> records.Settle:
        self.trip(run, found.decision, now)
        if run.breaker.trip:
            self._note_unreported_abort(run, now)
        if found.fault:
            raise found.fault
        run.is_open = False
        self._note_findings(run, self._detector.at_settling(run, found.evidence, now))
        update_reasons(run, self._policy.sampling)

        if found.meter is not self._meter:
            self._meter.add_calls_of(found.meter)
        record = self._without_summary(run, now, self._meter.count(run, totals := found.totals, found.effects, now))
        gap = self._meter.count_gap(run)
        is_update = run.summarized == (frozenset(run.reasons), run.has_root)
        is_news = not is_update or _has_gone_on(run, totals)
        if record.dropped_by or not (is_news and (run.tally.parents or run.breaker.aborts)):
            return record
        budget, blind = self.breaker.budget_of(run), found.blind + self._blind_caps(run, totals, now)
        crossed = tuple([breach.rule for breach in found.breaches])
        currency, people = self._policy.currency, self._people_of(run)
        name = budget.name if budget else ""
        summary = spans.summary_span(run, totals, currency, people, name, crossed, blind, gap, found.usage)
        return replace(record, summary=summary, blind=blind, findings=run.findings.unreported, is_update=is_update)

    def _without_summary(self, run: Run, now: float, counted: records.Counted | None = None) -> records.Settle:
        dropped_by = self._sampler.drop_rule(run)
        if not dropped_by:
            self._sampler.draw(run, now)
        elif not run.dropped_by:
            self._meter.dropped[dropped_by] += 1
        self._meter.thinned_out += run.is_thinned_out and not run.settlings
        denied = passed_over(run, self._routes, is_dropped=bool(dropped_by))
        return records.Settle(
            now, gravest_first(run.reasons), run.unsettled_spans, denied, counted=counted, threshold=run.threshold,
            dropped_by=dropped_by,
        )  # fmt: skip

    def _note_findings(self, run: Run, findings: list[records.Finding]) -> None:
        for finding in findings:
            self._meter.findings[finding.name] += finding.name not in run.findings.by_name
            self._runs.record(run, finding)

    def _note_unreported_abort(self, run: Run, now: float) -> None:
        if not (run.breaker.told or run.breaker.is_unheard):
            self._runs.record(run, records.AbortUnreported(now))


def _has_gone_on(run: Run, totals: records.Totals) -> bool:
    """The proxy can only guess at the end of a run, so its runs may well go on after they have settled."""
    counted = run.metering.counted
    has_spent_more = totals.tokens > counted.input_tokens + counted.output_tokens
    return has_spent_more or bool(run.tally.proxied_spans and run.unsettled_spans)
