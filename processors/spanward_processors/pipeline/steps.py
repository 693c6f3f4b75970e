"""Work that may take long is a generator, so that its caller can answer checkpoints between two steps.

Anything may happen to the pipeline between two steps, so no run is kept from one step to the next.
"""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Executor, Future, wait
from dataclasses import dataclass
from typing import Any, TypeVar

from spanward_processors.base.effort import if_quick

Step = Future[Any] | None
"""What is to be waited for before the next step, if anything is."""
Steps = Iterator[Step]
Clock = Callable[[], float]
Result = TypeVar("Result")


def finish(steps: Steps) -> None:
    """For a caller that has nothing else to do meanwhile."""
    for awaited in steps:
        if awaited:
            wait([awaited])


@dataclass
class Threads:
    """Without them, all is done in the caller's own. There are two pools, so that slow input delays no other run."""

    judging: Executor | None = None
    """For long runs."""
    reading: Executor | None = None
    """For what `effort` finds slow."""

    def read(self, work: Callable[[], Result]) -> Generator[Step, None, Result]:
        """If the work turns out slow, it begins again in a thread."""
        if not self.reading:
            return work()
        if (result := if_quick(work)) is not None:
            return result
        future = self.reading.submit(work)
        try:
            yield future
        finally:
            future.cancel()  # if it has not begun, and nobody waits for it any more
        return future.result()
