"""Work that may take long is a generator, so that its caller can answer checkpoints between two steps.

Anything may happen to the pipeline between two steps, so no run is kept from one step to the next.
"""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Executor, Future, wait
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


def here_or_aside(read: Callable[[], Result], threads: Executor | None) -> Generator[Step, None, Result]:
    """If the reading turns out slow, it begins again in a thread."""
    if not threads:
        return read()
    if (result := if_quick(read)) is not None:
        return result
    yield (future := threads.submit(read))
    return future.result()
