"""Checkpoints for AutoGen AgentChat, which has no hooks: the agent's model client and workbenches are intercepted."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import Any, TypeVar

from autogen_agentchat.base import ChatAgent, Team
from autogen_agentchat.messages import ToolCallExecutionEvent
from autogen_core.tools import StaticStreamWorkbench, TextResultContent, ToolResult

from spanward_guard import Aborted, Guard
from spanward_guard.adapters._aborts import unwrapping
from spanward_guard.adapters._intercepting import call_within, checkpointed, intercept, stream_within

__all__ = ["protect"]

AgentT = TypeVar("AgentT", bound=ChatAgent | Team)
_Stream = Callable[..., AsyncGenerator[object, None]]


def protect(agent: AgentT, guard: Guard) -> AgentT:
    """Takes an agent, or a team with its members and the model that picks the speaker."""
    if client := getattr(agent, "_model_client", None):
        intercept(client, "create", call_within(checkpointed(guard, "model")))
        intercept(client, "create_stream", stream_within(checkpointed(guard, "model")))
    for workbench in getattr(agent, "_workbench", ()):
        if isinstance(workbench, StaticStreamWorkbench):
            intercept(workbench, "call_tool_stream", partial(_stream_tool, guard))
        else:
            intercept(workbench, "call_tool", partial(_call_tool, guard))
    for member in getattr(agent, "_participants", ()):
        protect(member, guard)
    if isinstance(agent, ChatAgent):
        intercept(agent, "on_messages_stream", partial(_stop_after_refused_tool, guard))
    intercept(agent, "run_stream", stream_within(partial(unwrapping, guard)))  # a team's `run` goes through it too
    return agent


async def _refusal(guard: Guard, tool: str) -> ToolResult | None:
    """An exception from a workbench would hang the agent."""
    try:
        await guard.acheckpoint("tool")
    except Aborted as abort:
        return ToolResult(name=tool, result=[TextResultContent(content=str(abort))], is_error=True)
    return None


async def _call_tool(
    guard: Guard, call: Callable[..., Awaitable[object]], name: str, *args: Any, **kwargs: Any
) -> object:
    return await _refusal(guard, name) or await call(name, *args, **kwargs)


async def _stream_tool(guard: Guard, stream: _Stream, name: str, *args: Any, **kwargs: Any) -> AsyncIterator[object]:
    if refusal := await _refusal(guard, name):
        yield refusal
        return
    async with aclosing(stream(name, *args, **kwargs)) as events:
        async for event in events:
            yield event


async def _stop_after_refused_tool(guard: Guard, stream: _Stream, *args: Any, **kwargs: Any) -> AsyncIterator[object]:
    """By default an agent ends with its tools' results, so a refusal would pass for its answer."""
    async with aclosing(stream(*args, **kwargs)) as events:
        async for event in events:
            yield event
            if isinstance(event, ToolCallExecutionEvent) and any(result.is_error for result in event.content):
                await guard.acheckpoint("none")
