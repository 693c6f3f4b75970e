"""The time that one text may take."""

from collections.abc import Callable

from spanward_processors.scrubbing.rules import TOO_SLOW, UnscrubbableError

_STEPS_BETWEEN_LOOKS = 16


class Deadline:
    """Reading a clock can be a system call, and most texts are done before the first look at it."""

    __slots__ = ("_clock", "_end", "_steps", "_timeout")

    def __init__(self, clock: Callable[[], float], timeout: float) -> None:
        self._clock = clock
        self._timeout = timeout
        self._steps = 0
        self._end = 0.0

    def restart(self) -> None:
        self._steps = 0

    def check(self) -> None:
        """Called at every step of the work."""
        self._steps += 1
        if self._steps == _STEPS_BETWEEN_LOOKS:
            self._end = self._clock() + self._timeout
        elif self._steps % _STEPS_BETWEEN_LOOKS == 0 and self._clock() > self._end:
            raise UnscrubbableError(TOO_SLOW)
