"""The time that the pipeline goes by: the system's, except that it never goes back."""

import time

_CATCHING_UP = 0.01
"""While it is ahead of the system's clock it runs slow by this share, so that the two meet again."""


class Clock:
    def __init__(self) -> None:
        self._time, self._read_at = time.time(), time.monotonic()

    def now(self) -> float:
        before, self._read_at = self._read_at, time.monotonic()
        self._time = max(time.time(), self._time + (1 - _CATCHING_UP) * (self._read_at - before))
        return self._time
