"""Checkpoints for AutoGen AgentChat, which has no hooks: the agent's model client and workbenches are intercepted."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import Any, TypeVar

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.base import ChatAgent, Team
from autogen_agentchat.messages import ToolCallExecutionEvent
from autogen_agentchat.teams import BaseGroupChat
from autogen_agentchat.tools import AgentTool, TeamTool
from autogen_core.code_executor import CodeExecutor
from autogen_core.models import ChatCompletionClient
from autogen_core.tools import StaticStreamWorkbench, TextResultContent, ToolResult, Workbench

from spanward_guard import Aborted, Guard
from spanward_guard.adapters._aborts import unwrapping
from spanward_guard.adapters._intercepting import call_within, checkpointed, intercept, stream_within
from spanward_guard.adapters._reaching import cannot_guard

__all__ = ["protect"]

AgentT = TypeVar("AgentT", bound=ChatAgent | Team)
_Stream = Callable[..., AsyncGenerator[object, None]]
_PROVIDERS_CLIENTS = {"OpenAI", "AsyncOpenAI", "Anthropic", "AsyncAnthropic", "AIProjectClient"}
_PRIVATE_ATTRIBUTES = {AssistantAgent: ("_model_client", "_workbench"), BaseGroupChat: ("_participants",)}
"""Where AutoGen keeps the parts. A release that keeps them elsewhere could run unguarded."""


def protect(agent: AgentT, guard: Guard) -> AgentT:
    """Takes an agent or a team, and covers the model clients, workbenches, code executors and agents that it holds."""
    if not isinstance(agent, ChatAgent | Team):
        raise cannot_guard(agent, "protect takes an agent or a team of AgentChat")
    for part in _parts_of(agent, {}):
        if isinstance(part, ChatCompletionClient):
            intercept(part, "create", call_within(checkpointed(guard, "model")))
            intercept(part, "create_stream", stream_within(checkpointed(guard, "model")))
        if isinstance(part, Workbench):
            intercept(part, "call_tool", partial(_call_tool, guard))
        if isinstance(part, StaticStreamWorkbench):
            intercept(part, "call_tool_stream", partial(_stream_tool, guard))
        if isinstance(part, CodeExecutor):
            intercept(part, "execute_code_blocks", call_within(checkpointed(guard, "tool")))
        if isinstance(part, ChatAgent):
            intercept(part, "on_messages_stream", partial(_stop_after_refused_tool, guard))
        if isinstance(part, ChatAgent | Team):  # a team's `run` goes through this too
            intercept(part, "run_stream", stream_within(partial(unwrapping, guard)))
    return agent


def _parts_of(holder: object, found: dict[int, object]) -> list[object]:
    """Itself and all that it holds. They are known by their types, since a custom agent names them as it likes."""
    found[id(holder)] = holder
    for kind, names in _PRIVATE_ATTRIBUTES.items():
        if isinstance(holder, kind) and (missing := [name for name in names if name not in vars(holder)]):
            raise cannot_guard(holder, f"it has no {missing[0]}; install the AutoGen of spanward-guard[autogen]")
    for held in getattr(holder, "__dict__", {}).values():
        for part in held.values() if isinstance(held, dict) else held if isinstance(held, list | tuple) else [held]:
            if isinstance(holder, ChatAgent) and _is_providers_client(part):
                raise cannot_guard(holder, "it calls its provider without a ChatCompletionClient")
            if isinstance(part, ChatCompletionClient | CodeExecutor):
                found[id(part)] = part
            elif isinstance(part, ChatAgent | Team | Workbench | AgentTool | TeamTool) and id(part) not in found:
                _parts_of(part, found)
    return list(found.values())


def _is_providers_client(part: object) -> bool:
    return any(kind.__name__ in _PROVIDERS_CLIENTS for kind in type(part).__mro__)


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
