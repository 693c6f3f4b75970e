"""Reads `gen_ai.evaluation.result` events, on spans or as log records, and puts each evaluation on one scale."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord

from spanward_processors.conventions.evaluations import is_harm, measure_name
from spanward_processors.conventions.guardrails import label_reports_hit
from spanward_processors.conventions.table import LONGEST_NAME
from spanward_processors.otlp.values import as_text, decoded, plain, plain_attributes
from spanward_processors.reports.directions import is_lower_better
from spanward_processors.reports.past import PastRun

_NAME, _VALUE, _LABEL = "gen_ai.evaluation.name", "gen_ai.evaluation.score.value", "gen_ai.evaluation.score.label"

_GOOD = re.compile(r"pass(ed)?|correct|relevant|grounded|factual|success(ful)?|complete(d)?|safe|good|ok")
_BAD = re.compile(r"bad|incomplete|unrelated|unsuccessful")
_ANSWERS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
"""These say nothing of good or bad: it depends on whether the question was `grounded` or `hallucination`."""
_TOPS = (1, 5, 10, 100)
_LARGEST_VALUE = 1e15
_OUTLIERS, _ROUNDING = 0.02, 1.01
"""A few values at either end, or a slight overshoot, must not widen the range: every change would look smaller."""


class Result(NamedTuple):
    name: str
    value: float | None
    passed: bool | None
    is_payload: bool = False
    """Pruning removes it."""
    is_hit: bool = False
    """The pipeline takes its label for a guardrail hit."""


class Scale(NamedTuple):
    """A result with a value counts by that; an evaluation that never gives one counts by its labels."""

    lowest: float
    highest: float
    by_label: bool
    lower_is_better: bool
    is_direction_guessed: bool = False

    def share(self, results: Iterable[Result]) -> float | None:
        """The mean of one run's results, from 0 at the lowest to 1 at the highest."""
        values = [value for one in results if (value := one.passed if self.by_label else one.value) is not None]
        if not values:
            return None
        share = (sum(values) / len(values) - self.lowest) / (self.highest - self.lowest)
        return share if 0 <= share <= 1 else float(share > 1)


def results_of(past: PastRun) -> Iterator[Result]:
    for span in past.spans:
        for pairs in (span.attributes, *(event.attributes for event in span.events)):
            if any(pair.key == _NAME for pair in pairs):
                yield from _results(plain_attributes(pairs), is_payload=False)
    for log in past.logs:
        yield from _results(_attributes_of(log), is_payload=True)


def results_by_response(logs: Iterable[LogRecord]) -> dict[str, list[Result]]:
    """An evaluator that knows no trace id names the response that it evaluated."""
    found: dict[str, list[Result]] = {}
    for attributes in map(_attributes_of, logs):
        if response_id := as_text(attributes.get("gen_ai.response.id"))[:LONGEST_NAME]:
            found.setdefault(response_id, []).extend(_results(attributes, is_payload=False))
    return found


def scale_of(name: str, results: Sequence[Result], *, lower_is_better: bool | None = None) -> Scale:
    """The convention gives neither range nor direction, so both are read from the results."""
    values = sorted(one.value for one in results if one.value is not None)
    if not values:
        return Scale(0, 1, by_label=True, lower_is_better=False)
    outliers = int(_OUTLIERS * len(values))
    least, most = values[outliers], values[-1 - outliers]
    if least == most:  # the outliers are all that varies
        least, most = values[0], values[-1]
    highest = next((top for top in _TOPS if most <= top * _ROUNDING), most)
    lowest = 1 if highest == 5 and least >= 1 else min(least, 0)
    good, bad = (
        [one.value for one in results if one.value is not None and one.passed is passed] for passed in (True, False)
    )
    if lower_is_better is None:
        labels_tell = good and bad and fmean(good) != fmean(bad)
        lower_is_better = fmean(good) < fmean(bad) if labels_tell else is_lower_better(name)
    if lower_is_better is None:
        return Scale(lowest, highest, by_label=False, lower_is_better=is_harm(name), is_direction_guessed=True)
    return Scale(lowest, highest, by_label=False, lower_is_better=lower_is_better)


def _attributes_of(log: LogRecord) -> dict[str, Any]:
    body = decoded(plain(log.body))
    return (body if isinstance(body, dict) else {}) | plain_attributes(log.attributes)


def _results(attributes: dict[str, Any], *, is_payload: bool) -> Iterator[Result]:
    name, value = measure_name(as_text(attributes.get(_NAME))), attributes.get(_VALUE)
    if not name or attributes.get("error.type"):
        return
    label, number = as_text(attributes.get(_LABEL)).strip().lower(), _number(value)
    is_hit = label_reports_hit(label, name)
    passed = None if label in _ANSWERS else _passed(label, is_hit=is_hit)
    if value is None:
        number = _ANSWERS.get(label)
    if isinstance(value, str) and not is_payload:  # pruning takes a number that was sent as text, and leaves the label
        yield Result(name, None, passed, is_hit=is_hit)
        is_payload = True
    if number is not None or passed is not None:
        yield Result(name, number, passed, is_payload, is_hit)


def _number(value: Any) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError):
        return None
    return number if math.isfinite(number) and abs(number) < _LARGEST_VALUE else None


def _passed(label: str, *, is_hit: bool) -> bool | None:
    return True if _GOOD.fullmatch(label) else False if is_hit or _BAD.fullmatch(label) else None
