"""One body of logic for blocking and for asyncio callers.

The logic is written as coroutines that wait only through a `Runtime`. `BLOCKING` never suspends, so `run_blocking`
can take such a coroutine to its end in the caller's thread with no event loop.
"""

import asyncio
import functools
import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, Protocol, TypeVar, cast

from spanward_guard.forks import ProcessBound

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])

_LOOP_THREAD = "spanward-loop"


class Runtime(Protocol):
    async def call(self, function: Callable[[], Any], *, in_this_thread: bool = False) -> Any:
        """The result of a function that may block, or may be a coroutine."""

    async def sleep(self, seconds: float) -> None: ...

    async def shield(self, work: Coroutine[Any, Any, T]) -> T:
        """Lets the work go on if the caller is cancelled."""


class _Blocking(ProcessBound):
    def start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None

    async def call(self, function: Callable[[], Any], *, in_this_thread: bool = False) -> Any:
        result = function()
        return self._wait_for(result) if inspect.isawaitable(result) else result

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251

    async def shield(self, work: Coroutine[Any, Any, T]) -> T:
        return await work

    def _wait_for(self, awaitable: Awaitable[T]) -> T:
        """One loop serves every call, because an async client keeps connections that belong to its loop."""

        async def result() -> T:
            return await awaitable

        if threading.current_thread().name == _LOOP_THREAD:  # it would wait for itself for ever
            if inspect.iscoroutine(awaitable):
                awaitable.close()
            raise RuntimeError("a coroutine hook cannot block on another coroutine: use `async with` and `await` in it")
        with self._lock:
            if not self._loop:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=self._loop.run_forever, name=_LOOP_THREAD, daemon=True).start()
        future = asyncio.run_coroutine_threadsafe(result(), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()


class _Asyncio:
    def __init__(self) -> None:
        self._shielded: set[asyncio.Task[Any]] = set()  # the loop holds its tasks only weakly

    async def call(self, function: Callable[[], Any], *, in_this_thread: bool = False) -> Any:
        result = function() if in_this_thread or is_async(function) else await asyncio.to_thread(_for_future, function)
        return await result if inspect.isawaitable(result) else result

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def shield(self, work: Coroutine[Any, Any, T]) -> T:
        task = asyncio.create_task(work)
        self._shielded.add(task)
        task.add_done_callback(self._shielded.discard)
        return await asyncio.shield(task)


BLOCKING: Runtime = _Blocking()
ASYNCIO: Runtime = _Asyncio()


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """The result of a coroutine that waits only through `BLOCKING`."""
    try:
        work.send(None)
    except StopIteration as end:
        return cast(T, end.value)
    except RuntimeError as error:
        # Python puts this in the place of a tool's StopIteration, but the caller knows of no coroutine.
        if str(error) == "coroutine raised StopIteration" and error.__cause__:
            raise error.__cause__ from None
        raise
    raise AssertionError("a coroutine waited on something other than the BLOCKING runtime")


def _for_future(function: Callable[[], T]) -> T:
    """Before Python 3.12, a future that is given a StopIteration never finishes."""
    try:
        return function()
    except StopIteration as error:
        raise RuntimeError("the function raised StopIteration") from error


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def wrapper_for(function: Function, blocking: Callable[..., Any], awaiting: Callable[..., Any]) -> Function:
    """`awaiting` for a coroutine function and `blocking` for any other, with the function's name and signature."""
    wrapper = functools.update_wrapper(awaiting if is_async(function) else blocking, function)
    with suppress(Exception):  # AutoGen looks up postponed annotations in the wrapper's module, not the function's
        wrapper.__annotations__ = inspect.get_annotations(function, eval_str=True)
    return cast(Function, wrapper)
