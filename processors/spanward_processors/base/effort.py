"""Tells when reading, which is quick for nearly all spans, is turning out slow, so that a thread can do it instead."""

import math
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

_MOST_UNITS, _UNITS_TO_PAUSE_AT, _PAUSE_SECONDS_A_UNIT = 2500, 500, 5e-6

Result = TypeVar("Result")

_units_left = ContextVar[float]("units_left", default=math.inf)
_pauses = ContextVar("pauses", default=False)


class _TooSlowError(Exception):
    pass


def spend(units: float) -> None:
    """Call it before work that a sender can make long. A unit is about 10 µs."""
    if (left := _units_left.get() - units) < 0:
        raise _TooSlowError
    _units_left.set(left)
    if units > _UNITS_TO_PAUSE_AT and _pauses.get():
        time.sleep(units * _PAUSE_SECONDS_A_UNIT)


def pause_in_this_thread() -> None:
    """A parser keeps the interpreter's lock until it is done, so other threads need a pause between two long calls."""
    _pauses.set(True)


def if_quick(work: Callable[[], Result]) -> Result | None:
    """None if it was given up, so it must be safe to begin again."""
    token = _units_left.set(_MOST_UNITS)
    try:
        return work()
    except _TooSlowError:
        return None
    finally:
        _units_left.reset(token)
