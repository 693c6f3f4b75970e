"""Exponential back-off with jitter, within a budget of attempts and of time."""

import random
import time
from dataclasses import dataclass

from spanward_guard.runtime import Runtime


@dataclass(frozen=True, kw_only=True)
class Retry:
    """How often and for how long a call, a probe or an undo is tried. Times are in seconds."""

    attempts: int = 4
    """The first one included."""
    seconds: float = 30.0
    """No attempt starts later than this after the first."""
    first_delay: float = 0.25
    longest_delay: float = 10.0

    def __post_init__(self) -> None:
        if self.attempts < 1 or min(self.seconds, self.first_delay, self.longest_delay) < 0:
            raise ValueError("Retry needs at least one attempt, and no time below zero")


class Backoff:
    def __init__(self, retry: Retry, runtime: Runtime) -> None:
        self._retry, self._runtime = retry, runtime
        self._deadline = time.monotonic() + retry.seconds
        self._attempts_left, self._ceiling = retry.attempts - 1, retry.first_delay

    async def wait(self, at_least: float = 0) -> bool:
        """Waits for the next attempt. False, at once, if the budget has no room for it."""
        delay = at_least + min(self._ceiling, self._retry.longest_delay) * random.uniform(0.5, 1)
        if not self._attempts_left or time.monotonic() + delay > self._deadline:
            return False
        self._attempts_left -= 1
        self._ceiling *= 2
        await self._runtime.sleep(delay)
        return True
