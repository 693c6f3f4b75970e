"""A child process that builds views, so that no reading holds the gateway's loop or its interpreter lock."""

import asyncio
import logging
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import ParamSpec

from spanward_collector.console.child import HEAD
from spanward_collector.console.refusal import RefusalError

log = logging.getLogger(__name__)

_LONGEST_WAIT_SECONDS, _HUNG_AFTER_SECONDS, _IDLE_SECONDS = 20, 60, 1800

Arguments = ParamSpec("Arguments")


class ViewProcess:
    """It starts with the first question and ends when idle, so an unused console costs nothing."""

    def __init__(self) -> None:
        self._process: asyncio.subprocess.Process | None = None
        self._turn = asyncio.Lock()
        self._idle: asyncio.TimerHandle | None = None

    async def ask(self, view: Callable[Arguments, object], *args: Arguments.args, **kwargs: Arguments.kwargs) -> bytes:
        """What the view returns: bytes as they are, and anything else as JSON."""
        try:
            await asyncio.wait_for(self._turn.acquire(), _LONGEST_WAIT_SECONDS)
        except TimeoutError:
            raise RefusalError(503, "the console is busy with other requests; try again") from None
        try:
            async with asyncio.timeout(_HUNG_AFTER_SECONDS):
                status, body = await self._exchange(pickle.dumps((view, args, kwargs)))
        except (OSError, asyncio.IncompleteReadError):
            log.error(
                "the process that builds the console's views has died or hung, and starts again with the next request"
            )
            raise RefusalError(503, "the process that builds this view stopped; try again") from None
        finally:
            self._turn.release()
        if status != 200:
            raise RefusalError(status, body.decode())
        return body

    async def get_ready(self) -> None:
        """Starts the process while the browser loads the page, or the person signs in."""
        if not self._turn.locked():
            async with self._turn:
                with suppress(OSError):  # the first question will say so
                    await self._living_process()

    async def close(self) -> None:
        if process := self._process:
            self._stop()
            await process.wait()

    async def _exchange(self, question: bytes) -> tuple[int, bytes]:
        process = await self._living_process()
        assert process.stdin and process.stdout
        try:
            process.stdin.write(question)
            status, length = HEAD.unpack(await process.stdout.readexactly(HEAD.size))
            return status, await process.stdout.readexactly(length)
        except BaseException:
            self._stop()  # or the next question would get this one's answer
            raise

    async def _living_process(self) -> asyncio.subprocess.Process:
        if self._idle:
            self._idle.cancel()
        self._idle = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._stop)
        if self._process is None or self._process.returncode is not None:
            command, pipe = (sys.executable, "-P", "-m", "spanward_collector.console.child"), asyncio.subprocess.PIPE
            self._process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe)
        return self._process

    def _stop(self) -> None:
        if self._process:
            with suppress(ProcessLookupError):
                self._process.kill()
            self._process = None
