"""Compares two sets of runs. A measure has regressed when it is worse by more than its threshold, and surely worse."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter
from statistics import fmean
from typing import Literal

from spanward_processors.reports.inference import Difference, paired, unpaired
from spanward_processors.reports.outcomes import Outcome
from spanward_processors.reports.scores import Result, Scale, scale_of

Verdict = Literal["pass", "unsure", "too_few", "unknown_direction", "regression"]
FAILING: tuple[Verdict, ...] = ("regression", "unknown_direction")
SCORES = "scores"
THRESHOLDS = {SCORES: 0.05, "failures": 0.05, "turns": 0.2, "tokens": 0.2}

_FALSE_ALARMS = 0.03
"""The chance that the gate fails on any measure when nothing has changed."""
_WEIGHT_OF_A_COUNT = 0.25
"""Turns and tokens get less of that allowance, since a model's quality is what the gate is for."""
_SHARE_TO_PAIR = 0.9


@dataclass(frozen=True)
class Rules:
    thresholds: Mapping[str, float] = field(default_factory=dict)
    """By measure, or for all `SCORES`."""
    min_runs: int = 30
    ignored: Collection[str] = ()
    lower_is_better: Mapping[str, bool] = field(default_factory=dict)
    """For the measures whose direction the user has given."""


@dataclass(frozen=True)
class Comparison:
    """Scores and failures are in points out of 100. Turns and tokens are means, and change by percent."""

    measure: str
    unit: Literal["points", "percent"]
    lower_is_better: bool
    scale: tuple[float, float] | None
    threshold: float
    baseline_runs: int
    candidate_runs: int
    baseline: float | None
    candidate: float | None
    verdict: Verdict = "too_few"
    is_paired: bool = False
    is_direction_guessed: bool = False
    change: float | None = None
    interval: tuple[float, float] | None = None
    detectable: float | None = None
    """The worsening that chance would hide only one time in ten."""


@dataclass(frozen=True)
class _Measure:
    name: str
    of: Callable[[Outcome], float | None]
    is_count: bool = False
    scale: Scale | None = None


@dataclass(frozen=True)
class _Estimate:
    comparison: Comparison
    difference: Difference
    """In the comparison's unit."""
    weight: float

    @property
    def name(self) -> str:
        return self.comparison.measure

    @property
    def greatest_risk(self) -> float:
        """The chance of a false alarm if only the threshold were tested, with no test of significance."""
        return self.sides * self.difference.chance_beyond(self.comparison.threshold)

    @property
    def sides(self) -> int:
        """The number of directions in which a change fails the gate."""
        return 2 if self.comparison.is_direction_guessed else 1


_Sample = list[tuple[str, float]]
"""Each run's prompt and value."""


def compare(baseline: Sequence[Outcome], candidate: Sequence[Outcome], rules: Rules) -> list[Comparison]:
    found = []
    for measure in _measures([*baseline, *candidate], rules):
        before, after = (
            [(run.prompt, value) for run in runs if (value := measure.of(run)) is not None]
            for runs in (baseline, candidate)
        )
        is_recorded = any(value for _, value in before) or not measure.is_count
        if measure.name not in rules.ignored and is_recorded:
            found.append(_estimate(measure, before, after, rules))
    risks = _risks([one for one in found if isinstance(one, _Estimate)])
    return [_with_verdict(one, risks[one.name]) if isinstance(one, _Estimate) else one for one in found]


def overall(comparisons: Sequence[Comparison], rules: Rules) -> Verdict:
    """A score with too few baseline runs is ignored, unless all are so. Too few candidate runs give `too_few`."""
    for verdict in FAILING:
        if any(one.verdict == verdict for one in comparisons):
            return verdict
    scores = [one for one in comparisons if one.scale]
    if scores and all(one.verdict == "too_few" for one in scores):
        return "too_few"
    due = [one for one in comparisons if one.baseline_runs >= rules.min_runs]
    return "pass" if due and all(one.verdict != "too_few" for one in due) else "too_few"


def runs_needed(one: Comparison, worsening: float) -> int:
    """Estimates the runs on each side that would detect this worsening nine times in ten."""
    effective = 2 / (1 / one.baseline_runs + 1 / one.candidate_runs)
    return math.ceil(effective * ((one.detectable or 0) / worsening) ** 2 / 10) * 10


def _measures(runs: Sequence[Outcome], rules: Rules) -> list[_Measure]:
    results = defaultdict[str, list[Result]](list)
    for run in runs:
        for result in run.results:
            results[result.name].append(result)
    measures = []
    for name in sorted(results):
        shown = f"{name}_score" if name in THRESHOLDS else name
        given = rules.lower_is_better.get(shown, rules.lower_is_better.get(name))
        scale = scale_of(name, results[name], lower_is_better=given)
        measures.append(_Measure(shown, partial(_score, name, scale), scale=scale))
    counts = (_Measure(name, attrgetter(name), is_count=True) for name in ("turns", "tokens"))
    return [*measures, _Measure("failures", attrgetter("failed")), *counts]


def _score(name: str, scale: Scale, run: Outcome) -> float | None:
    return scale.share([one for one in run.results if one.name == name])


def _estimate(measure: _Measure, before: _Sample, after: _Sample, rules: Rules) -> _Estimate | Comparison:
    """Estimates the difference. With too few runs, it returns a comparison with the verdict `too_few`."""
    pairs = _by_prompt(before, after, rules.min_runs)
    first, second = pairs or ([value for _, value in before], [value for _, value in after])
    thresholds, scale = THRESHOLDS | dict(rules.thresholds), measure.scale
    threshold = 100 * thresholds.get(measure.name, thresholds[SCORES])
    old, new = (fmean(side) * (1 if measure.is_count else 100) if side else None for side in (first, second))
    result = Comparison(
        measure.name, "percent" if measure.is_count else "points", scale.lower_is_better if scale else True,
        (scale.lowest, scale.highest) if scale else None, round(threshold, 9), len(before), len(after), old, new,
        is_paired=bool(pairs), is_direction_guessed=bool(scale and scale.is_direction_guessed),
    )  # fmt: skip
    if (fewest := min(len(first), len(second))) < rules.min_runs or old is None or (measure.is_count and not old):
        return result
    value, error, freedom = (paired if pairs else unpaired)(first, second)
    if measure.is_count:
        return _Estimate(result, Difference(100 * value / old, 100 * error / old, freedom), _WEIGHT_OF_A_COUNT)
    # Runs that all ended alike do not prove that the next one would.
    return _Estimate(result, Difference(100 * value, 100 * max(error, 1 / fewest), freedom), weight=1)


def _risks(estimates: list[_Estimate]) -> dict[str, float]:
    """Divides the false alarm rate among the measures. What a low-variance measure cannot use goes to the scores."""
    weights, left = sum(one.weight for one in estimates), _FALSE_ALARMS
    risks = {one.name: _FALSE_ALARMS * one.weight / weights for one in estimates}
    scores = sorted((one for one in estimates if one.comparison.scale), key=attrgetter("greatest_risk"))
    left -= sum(min(one.greatest_risk, risks[one.name]) for one in estimates if not one.comparison.scale)
    for served, one in enumerate(scores):
        risks[one.name] = left / (len(scores) - served)
        left -= min(one.greatest_risk, risks[one.name])
    return risks


def _with_verdict(estimate: _Estimate, risk: float) -> Comparison:
    result, difference, risk = estimate.comparison, estimate.difference, risk / estimate.sides
    change, margin = difference.value, difference.margin(risk)
    worsening = round(change if result.lower_is_better else -change, 9)
    failing: Verdict = "regression"
    if result.is_direction_guessed and worsening < 0:
        worsening, failing = -worsening, "unknown_direction"
    verdict: Verdict = "pass" if worsening <= result.threshold else failing if worsening > margin else "unsure"
    interval = change - margin, change + margin
    return replace(result, verdict=verdict, change=change, interval=interval, detectable=difference.detectable(risk))


def _by_prompt(before: _Sample, after: _Sample, least: int) -> tuple[list[float], list[float]] | None:
    """Each prompt's mean on both sides, if they ran the same prompts. How hard a prompt is then cancels out."""
    sides = [defaultdict[str, list[float]](list) for _ in range(2)]
    for side, sample in zip(sides, (before, after), strict=True):
        for prompt, value in sample:
            side[prompt].append(value)
    shared = [prompt for prompt in sides[0] if prompt and prompt in sides[1]]
    covered = sum(len(side[prompt]) for side in sides for prompt in shared)
    if len(shared) < least or covered < _SHARE_TO_PAIR * (len(before) + len(after)):
        return None
    return [fmean(sides[0][one]) for one in shared], [fmean(sides[1][one]) for one in shared]
