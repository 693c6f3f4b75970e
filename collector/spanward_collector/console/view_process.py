"""Builds the console's views in a child process, one at a time."""

import asyncio
import importlib
import logging
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import ParamSpec

import orjson

from spanward_collector.child_process import ChildDiedError, ChildProcess, Handler
from spanward_collector.console.refusal import RefusalError
from spanward_collector.errors import UserError, describe_safely

log = logging.getLogger(__name__)

_LONGEST_WAIT_SECONDS, _HUNG_AFTER_SECONDS, _IDLE_SECONDS = 20, 60, 1800
_NICENESS = 10

Arguments = ParamSpec("Arguments")


class ViewProcess:
    """It starts with the first question and ends when idle, so an unused console costs nothing."""

    def __init__(self) -> None:
        self._child: ChildProcess | None = None
        self._turn = asyncio.Lock()
        self._used_at = 0.0
        self._upkeep: asyncio.Task[None] | None = None

    async def ask(self, view: Callable[Arguments, object], *args: Arguments.args, **kwargs: Arguments.kwargs) -> bytes:
        """What the view returns: bytes as they are, and anything else as JSON."""
        try:
            await asyncio.wait_for(self._turn.acquire(), _LONGEST_WAIT_SECONDS)
        except TimeoutError:
            raise RefusalError(503, "the console is busy with other requests; try again") from None
        try:
            status, body = await (await self._living_child()).call(partial(view, *args, **kwargs), _HUNG_AFTER_SECONDS)
        except (ChildDiedError, OSError):
            log.error("the process that builds the console's views has died or hung, and starts again when needed")
            raise RefusalError(503, "the process that builds this view stopped; try again") from None
        finally:
            self._turn.release()
            self.get_ready()
        if status != 200:
            raise RefusalError(status, body.decode())
        return bytes(body)

    def get_ready(self) -> None:
        """Starts the process while the browser loads the page, or the person signs in."""
        if not self._upkeep or self._upkeep.done():
            self._upkeep = asyncio.create_task(self._live())

    async def close(self) -> None:
        if self._upkeep:
            self._upkeep.cancel()
        if self._child:
            await self._child.stop()

    async def _live(self) -> None:
        async with self._turn:
            with suppress(ChildDiedError, OSError):  # the next question will say so
                await self._living_child()
        while (left := self._used_at + _IDLE_SECONDS - time.monotonic()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(left)
        if self._child:
            await self._child.stop()

    async def _living_child(self) -> ChildProcess:
        self._used_at = time.monotonic()
        if not (self._child and self._child.is_alive):
            self._child = await ChildProcess.start("console", _prepare)
        return self._child


def _prepare() -> Handler:
    os.nice(_NICENESS)
    importlib.import_module("spanward_collector.console.views.run")  # the slow part, done before the first question
    return _build


def _build(view: Callable[[], object]) -> tuple[int, bytes]:
    """An HTTP status and a body."""
    try:
        result = view()
        return 200, result if isinstance(result, bytes) else orjson.dumps(result)
    except RefusalError as refusal:
        return refusal.status, str(refusal).encode()
    except UserError as error:
        return 503, str(error).encode()
    except Exception as error:
        print(f"the console failed to build a view: {describe_safely(error)}", file=sys.stderr, flush=True)
        return 500, b"the console failed to build this view; the gateway's log says where"
