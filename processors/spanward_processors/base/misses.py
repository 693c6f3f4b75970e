"""Tells when work that is quick only because of its caches has turned out slow."""

import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

_MOST_COST = 2500
"""In attribute keys that were not known, each of which takes about 10 µs."""

Result = TypeVar("Result")

_cost_left = ContextVar[float]("cost_left", default=math.inf)


class _TooManyMissesError(Exception):
    pass


def count_miss(cost: int) -> None:
    """Call it before the work that a cache would have spared."""
    if (left := _cost_left.get() - cost) < 0:
        raise _TooManyMissesError
    _cost_left.set(left)


def if_quick(work: Callable[[], Result]) -> Result | None:
    """None if it was given up, so it must be safe to begin again."""
    token = _cost_left.set(_MOST_COST)
    try:
        return work()
    except _TooManyMissesError:
        return None
    finally:
        _cost_left.reset(token)
