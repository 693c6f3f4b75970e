"""Work that may take long is a generator, so that its caller can answer checkpoints between two steps.

Anything may happen to the pipeline between two steps, so no run is kept from one step to the next.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from typing import Any

Step = Future[Any] | None
"""What is to be waited for before the next step, if anything is."""
Steps = Iterator[Step]
Clock = Callable[[], float]


def finish(steps: Steps) -> None:
    """For a caller that has nothing else to do meanwhile."""
    for awaited in steps:
        if awaited:
            wait([awaited])
