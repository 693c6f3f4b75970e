"""Figures by label, in a bounded number of series."""

from bisect import bisect_left
from operator import add

from msgspec import Struct, field
from msgspec.structs import asdict, astuple

from spanward_processors.metering.settings import MetricsSettings

OTHER = "<other>"
SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600)
"""The upper bounds of a histogram's buckets, before the last, which has none."""
_YEAR = 365 * 86400 * 10**9
_NANOSECONDS = [*(round(bound * 1e9) for bound in SECONDS), _YEAR]


class Series(Struct, eq=False):
    """Of runs, model calls or tool calls."""

    buckets: list[int] = field(default_factory=([0] * (len(SECONDS) + 1)).copy)
    nanoseconds: int = 0
    failures: int = 0
    aborts: int = 0
    turns: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0
    priced_tokens: int = 0

    @property
    def count(self) -> int:
        return sum(self.buckets)

    @property
    def unpriced_tokens(self) -> int:
        return self.input_tokens + self.output_tokens - self.priced_tokens

    def __add__(self, other: "Series") -> "Series":
        figures = map(add, astuple(self)[1:], astuple(other)[1:])
        return Series(list(map(add, self.buckets, other.buckets)), *figures)

    def add(self, other: "Series") -> None:
        for name, value in asdict(self + other).items():
            setattr(self, name, value)

    def time(self, start: int, end: int) -> None:
        """Times that make no sense are counted as having taken none."""
        length = end - start if 0 < end - start <= _YEAR else 0
        self.buckets[bisect_left(_NANOSECONDS, length)] += 1
        self.nanoseconds += length


class Table(dict[tuple[str, ...], Series]):
    """Makes a series when it is first asked for. What finds no room is counted under `OTHER`.

    The labels are as they came in, so they must be scrubbed before they are shown.
    """

    def __init__(self, labels: tuple[str, ...], values: dict[str, set[str]]) -> None:
        self.labels = labels
        self.bounds = MetricsSettings()
        self._values = [values.setdefault(label, set()) for label in labels]

    def __missing__(self, wanted: tuple[str, ...]) -> Series:
        most = self.bounds.max_values
        key = tuple(
            value if value in known or len(known) < most else OTHER
            for value, known in zip(wanted, self._values, strict=True)
        )
        if key not in self and len(self) >= self.bounds.max_series:
            key = (OTHER,) * len(key)
        for value, known in zip(key, self._values, strict=True):
            known.add(value)
        return self.setdefault(key, Series())
