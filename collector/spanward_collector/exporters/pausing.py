"""Keeps a destination's attempts off its queues while something else changes them."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

_SECONDS_TO_FINISH, _LOOK_SECONDS = 5, 0.01


class Attempts:
    def __init__(self) -> None:
        self._may_begin = asyncio.Event()
        self._may_begin.set()
        self._under_way: set[asyncio.Timeout] = set()

    @asynccontextmanager
    async def one(self) -> AsyncIterator[None]:
        """A pause can cut the block short. What it was sending then stays queued."""
        while not self._may_begin.is_set():
            await self._may_begin.wait()
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as timeout:
                self._under_way.add(timeout)
                try:
                    yield
                finally:
                    self._under_way.remove(timeout)

    @asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """For one caller at a time. It does not wait long for a backend that hangs."""
        self._may_begin.clear()
        try:
            for timeout in self._under_way:
                timeout.reschedule(asyncio.get_running_loop().time() + _SECONDS_TO_FINISH)
            while self._under_way:  # noqa: ASYNC110
                await asyncio.sleep(_LOOK_SECONDS)
            yield
        finally:
            self._may_begin.set()
