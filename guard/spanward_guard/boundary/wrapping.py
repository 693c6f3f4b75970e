"""Puts a check round a tool."""

import inspect
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from spanward_guard.runtime import ASYNCIO, BLOCKING, Function, Runtime, run_blocking, wrapper_for
from spanward_guard.tools.job import in_hook
from spanward_guard.tools.vetting import in_harness

Around = Callable[[Runtime, "partial[Any]"], Coroutine[Any, Any, Any]]
"""Is given the call with its arguments, and makes it or not."""

_MARK = "_spanward_checked"


def wrap_in_check(function: Function, around: Around) -> Function:
    def blocking(*args: Any, **kwargs: Any) -> Any:
        call = partial(function, *args, **kwargs)
        return run_blocking(around(BLOCKING, call)) if _is_called_by_the_model() else call()

    async def awaiting(*args: Any, **kwargs: Any) -> Any:
        call = partial(function, *args, **kwargs)
        return await (around(ASYNCIO, call) if _is_called_by_the_model() else call())

    wrapper = wrapper_for(function, blocking, awaiting)
    setattr(wrapper, _MARK, True)
    return wrapper


def _is_called_by_the_model() -> bool:
    """A call by an undo, a probe or the harness goes to no model, and must not be stopped."""
    return not (in_hook.get() or in_harness.get())


def name_of(function: Callable[..., Any]) -> str:
    """Raises `TypeError` for what a check cannot wrap."""
    if not (callable(function) and hasattr(function, "__name__")):
        raise TypeError(f"a {type(function).__name__} is not a function; put your framework's decorator above this one")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"{function.__name__} is a generator, whose results would come after the check")
    return function.__name__


def is_checked(function: Callable[..., Any]) -> bool:
    return hasattr(function, _MARK)
