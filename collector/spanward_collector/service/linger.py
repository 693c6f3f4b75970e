"""Gathers more for the next export, since a small one takes nearly as much CPU time as a large one."""

import asyncio
from contextlib import suppress

_LONGEST_SECONDS, _SPANS_FOR_LONGEST = 1, 300
_SHORTEST_SHARE = 0.1


class Linger:
    def __init__(self, accepted: int) -> None:
        self._accepted = accepted
        self._is_pressing = asyncio.Event()

    async def wait(self, accepted: int) -> None:
        """The more spans have been accepted since the last time, the longer it waits. A quiet gateway hardly does."""
        seconds = _LONGEST_SECONDS * min((accepted - self._accepted) / _SPANS_FOR_LONGEST, 1)
        self._accepted = accepted
        await asyncio.sleep(_SHORTEST_SHARE * seconds)
        with suppress(TimeoutError):
            async with asyncio.timeout((1 - _SHORTEST_SHARE) * seconds):
                await self._is_pressing.wait()

    def hurry(self, is_pressing: bool) -> None:
        """While that is so, a wait lasts only a tenth as long."""
        (self._is_pressing.set if is_pressing else self._is_pressing.clear)()
