"""Counts the work that a sender can make long, so that the event loop can leave it to a thread or pause after it."""

import math
import threading
import time
from collections.abc import Callable
from typing import TypeVar

UNITS_A_STEP = 2500
"""A unit is up to about 10 µs."""
_LONG_CALL_UNITS, _SLEEP_SECONDS_A_UNIT = 500, 5e-6

Result = TypeVar("Result")


class _Count(threading.local):
    spent: float = 0
    limit: float = math.inf
    is_in_background = False


_count = _Count()


class _TooSlow(BaseException):
    """No handler of errors is to catch it on its way."""


def spend(units: float) -> None:
    """Call it before the work. Within `if_quick`, it may end that instead of returning."""
    if (total := _count.spent + units) > _count.limit:
        raise _TooSlow
    _count.spent = total
    # A parser keeps the interpreter's lock until it is done, so the loop needs a gap between two long calls.
    if units > _LONG_CALL_UNITS and _count.is_in_background:
        time.sleep(units * _SLEEP_SECONDS_A_UNIT)


def spent() -> float:
    """All that this thread has spent so far."""
    return _count.spent


def mark_as_background() -> None:
    """For a thread that works beside the event loop."""
    _count.is_in_background = True


def in_background(work: Callable[[], Result]) -> Result:
    mark_as_background()
    return work()


def if_quick(work: Callable[[], Result]) -> Result | None:
    """None if it took more than a step and was given up, so it must be safe to begin again."""
    outer, _count.limit = _count.limit, _count.spent + UNITS_A_STEP
    try:
        return work()
    except _TooSlow:
        return None
    finally:
        _count.limit = outer
