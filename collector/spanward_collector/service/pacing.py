"""Lets checkpoints in between the pieces of work that block the event loop."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress

from spanward_processors.otlp.wire import LARGE_BYTES
from spanward_processors.pipeline.steps import Step, Steps

LONG_SECONDS = 0.03
_PAUSE_SHARE, _MOST_PAUSE_SHARE = 0.1, 2


class Pacing:
    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._answers: set[asyncio.Future[None]] = set()

    @asynccontextmanager
    async def in_turn(self) -> AsyncIterator[None]:
        """Runs one piece at a time. After a long one, the checkpoints that came meanwhile are answered first.

        A checkpoint takes a dozen rounds of the loop, and would otherwise wait for such work in each of them.
        """
        async with self._turn:
            began = time.thread_time()
            yield
            held = time.thread_time() - began
            await (self.give_way(held) if held > LONG_SECONDS else asyncio.sleep(0))

    async def give_way(self, held: float) -> None:
        """Answers the checkpoints that have waited for work which took so long."""
        await asyncio.sleep(held * _PAUSE_SHARE)
        if self._answers:
            await asyncio.wait(self._answers, timeout=held * _MOST_PAUSE_SHARE)

    async def give_way_if_large(self, size: int) -> None:
        """For an item that a thread or another process has just handed over: checkpoints may have waited for that."""
        if size > LARGE_BYTES:
            await self.give_way(LONG_SECONDS)

    async def finish(self, steps: Steps, *, at_once: bool = False) -> None:
        """Takes the steps in turn with other work. With `at_once`, the first few do not wait for their turn."""
        while True:
            async with nullcontext() if at_once else self.in_turn():
                is_done, awaited = _take_some(steps)
            if is_done:
                return
            at_once = False
            if awaited:
                with suppress(Exception):  # the steps deal with its failure
                    await asyncio.shield(asyncio.wrap_future(awaited))

    @contextmanager
    def answering(self) -> Iterator[None]:
        self._answers.add(answer := asyncio.get_running_loop().create_future())
        try:
            yield
        finally:
            self._answers.remove(answer)
            answer.set_result(None)


def _take_some(steps: Steps) -> tuple[bool, Step]:
    """Returns whether they were the last, and what is to be waited for."""
    until = time.thread_time() + LONG_SECONDS
    for awaited in steps:
        if awaited or time.thread_time() > until:
            return False, awaited
    return True, None
