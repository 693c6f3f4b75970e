"""Stands in front of one object's method, where a framework offers no hook."""

import functools
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from typing import Any

from spanward_guard import Guard
from spanward_guard.gateway.checkpoints import Step

Interceptor = Callable[..., object]
"""Is called in place of a method, with that method and then its arguments."""
Block = Callable[[], AbstractAsyncContextManager[None]]

_MARK = "_spanward_intercepts"


def intercept(target: object, name: str, interceptor: Interceptor) -> None:
    """Does nothing the second time: agents share model clients, and two checkpoints would reserve two turns."""
    method = getattr(target, name)
    if hasattr(method, _MARK):
        return

    @functools.wraps(method)
    def intercepted(*args: Any, **kwargs: Any) -> object:
        return interceptor(method, *args, **kwargs)

    setattr(intercepted, _MARK, True)
    object.__setattr__(target, name, intercepted)  # a pydantic model's own refuses what is not a field


def call_within(block: Block) -> Interceptor:
    async def call(method: Callable[..., Awaitable[object]], /, *args: Any, **kwargs: Any) -> object:
        async with block():
            return await method(*args, **kwargs)

    return call


def stream_within(block: Block) -> Interceptor:
    async def stream(
        method: Callable[..., AsyncGenerator[object, None]], /, *args: Any, **kwargs: Any
    ) -> AsyncIterator[object]:
        async with block(), aclosing(method(*args, **kwargs)) as items:
            async for item in items:
                yield item

    return stream


def checkpointed(guard: Guard, step: Step) -> Block:
    @asynccontextmanager
    async def block() -> AsyncIterator[None]:
        await guard.acheckpoint(step)
        yield

    return block
