"""Puts a tool behind a function that looks, to a framework, just like the one that the user wrote."""

from collections.abc import Callable
from typing import Any

from spanward_guard.errors import NoRunError
from spanward_guard.journal.ledger import Ledger
from spanward_guard.runs.calls import Calls
from spanward_guard.runs.scope import current_scope
from spanward_guard.runtime import ASYNCIO, BLOCKING, Runtime, run_blocking, wrapper_for
from spanward_guard.tools.declaration import Tool
from spanward_guard.tools.job import Job, Services, in_hook
from spanward_guard.tools.vetting import vetted

_ATTRIBUTE = "_spanward_tool"


def wrap(services: Services, tool: Tool) -> Callable[..., Any]:
    def blocking(*args: Any, **kwargs: Any) -> Any:
        if in_hook.get():
            return vetted(tool).function(*args, **kwargs)
        return run_blocking(_call(services, tool, BLOCKING, args, kwargs))

    async def awaiting(*args: Any, **kwargs: Any) -> Any:
        if in_hook.get():
            return await vetted(tool).function(*args, **kwargs)
        return await _call(services, tool, ASYNCIO, args, kwargs)

    wrapper = wrapper_for(tool.function, blocking, awaiting)
    setattr(wrapper, _ATTRIBUTE, tool)
    return wrapper


def is_tool(function: Callable[..., Any]) -> bool:
    return hasattr(function, _ATTRIBUTE)


def tool_behind(function: Callable[..., Any]) -> Tool:
    if not isinstance(tool := getattr(function, _ATTRIBUTE, None), Tool):
        raise TypeError(f"{function!r} is not decorated with guard.tool")
    return tool


async def _call(services: Services, tool: Tool, runtime: Runtime, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    scope = current_scope.get()
    if scope and (tool.effect != "read" or scope._calls.is_open(0)):
        return await scope._calls.make(runtime, scope._branch, tool, args, kwargs)
    if tool.effect != "read":
        raise NoRunError(f"{tool.name} writes, so call it inside `with guard.run()`; in a thread, use run.bind")
    return await Calls(Job(services, Ledger.unstored(services.journal))).make(runtime, 0, tool, args, kwargs)
