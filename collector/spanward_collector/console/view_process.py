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

from spanward_collector.child import Handler
from spanward_collector.child_process import ChildDiedError, ChildProcess
from spanward_collector.console.refusal import RefusalError
from spanward_collector.errors import UserError, describe_safely

log = logging.getLogger(__name__)

_LONGEST_WAIT_SECONDS, _HUNG_AFTER_SECONDS, _IDLE_SECONDS = 20, 60, 1800
_NICENESS = 10

Arguments = ParamSpec("Arguments")


class ViewProcess:
    """The process starts with the first request and ends when idle, so an unused console costs nothing."""

    def __init__(self) -> None:
        self._child: ChildProcess | None = None
        self._lock = asyncio.Lock()
        self._used_at = 0.0
        self._lifetime: asyncio.Task[None] | None = None

    async def ask(self, view: Callable[Arguments, object], *args: Arguments.args, **kwargs: Arguments.kwargs) -> bytes:
        """Runs the view in the child. Returns its result as JSON, unless that is bytes already."""
        try:
            await asyncio.wait_for(self._lock.acquire(), _LONGEST_WAIT_SECONDS)
        except TimeoutError:
            raise RefusalError(503, "the console is busy with other requests; try again") from None
        try:
            status, body = await (await self._living_child()).call(partial(view, *args, **kwargs), _HUNG_AFTER_SECONDS)
        except (ChildDiedError, OSError):
            log.error("the process that builds the console's views has died or hung, and starts again when needed")
            raise RefusalError(503, "the process that builds this view stopped; try again") from None
        finally:
            self._lock.release()
            self.warm_up()
        if status != 200:
            raise RefusalError(status, body.decode())
        return bytes(body)

    def warm_up(self) -> None:
        """Starts the process while the browser loads the page, or the person signs in."""
        if not self._lifetime or self._lifetime.done():
            self._lifetime = asyncio.create_task(self._run_until_idle())

    async def close(self) -> None:
        if self._lifetime:
            self._lifetime.cancel()
        if self._child:
            await self._child.stop()

    async def _run_until_idle(self) -> None:
        async with self._lock:
            with suppress(ChildDiedError, OSError):  # the next request will say so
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
    importlib.import_module("spanward_collector.console.views.run")  # the slow part, done before the first request
    return _build


def _build(view: Callable[[], object]) -> tuple[int, bytes]:
    """Runs the view, and returns an HTTP status and a body."""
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
