"""How far apart the means of two samples are, and how sure that is."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean
from typing import NamedTuple

_NORMAL = NormalDist()
_FOR_POWER = _NORMAL.inv_cdf(0.9)


class Difference(NamedTuple):
    """The second mean less the first."""

    value: float
    error: float
    freedom: int

    def margin(self, risk: float) -> float:
        """The margin of error of a one-sided confidence interval, at the significance level `risk`."""
        return _student(1 - risk, self.freedom) * self.error

    def chance_beyond(self, amount: float) -> float:
        """How often chance alone would show a difference this large, to one given side."""
        return _NORMAL.cdf(-amount / self.error) if self.error else 0

    def detectable(self, risk: float) -> float:
        """The true difference that passes the margin nine times in ten."""
        return self.margin(risk) + _FOR_POWER * self.error


def unpaired(first: Sequence[float], second: Sequence[float]) -> Difference:
    """The larger of Welch's and the pooled standard error.

    With samples of unequal size, either alone is too sure of itself when the smaller happens to hold no rare failure,
    or a few too many.
    """
    m, n, one, other = len(first), len(second), _variance(first), _variance(second)
    pooled = ((m - 1) * one + (n - 1) * other) / (m + n - 2)
    error = math.sqrt(max(one / m + other / n, pooled / m + pooled / n))
    return Difference(fmean(second) - fmean(first), error, 2 * min(m, n) - 2)


def paired(first: Sequence[float], second: Sequence[float]) -> Difference:
    changes = [after - before for before, after in zip(first, second, strict=True)]
    return Difference(fmean(changes), math.sqrt(_variance(changes) / len(changes)), len(changes) - 1)


def _variance(values: Sequence[float]) -> float:
    mean = fmean(values)
    return math.fsum([(value - mean) ** 2 for value in values]) / (len(values) - 1)


def _student(chance: float, freedom: int) -> float:
    """A quantile of Student's t, by the Cornish-Fisher expansion."""
    z = _NORMAL.inv_cdf(chance)
    terms = (z**3 + z) / 4, (5 * z**5 + 16 * z**3 + 3 * z) / 96, (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384
    return z + sum(term / freedom**power for power, term in enumerate(terms, 1))
