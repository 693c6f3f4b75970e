"""Lets checkpoints in between the pieces of work that block the event loop."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

LONG_SECONDS = 0.03
_PAUSE_SHARE, _MOST_PAUSE_SHARE = 0.25, 2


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
            await asyncio.sleep(held * _PAUSE_SHARE if held > LONG_SECONDS else 0)
            if held > LONG_SECONDS and self._answers:
                await asyncio.wait(self._answers, timeout=held * _MOST_PAUSE_SHARE)

    @contextmanager
    def answering(self) -> Iterator[None]:
        self._answers.add(answer := asyncio.get_running_loop().create_future())
        try:
            yield
        finally:
            self._answers.remove(answer)
            answer.set_result(None)
