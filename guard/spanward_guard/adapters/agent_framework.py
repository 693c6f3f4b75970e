"""Checkpoints for Microsoft Agent Framework."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from agent_framework import (
    Agent,
    ChatContext,
    ChatMiddleware,
    FunctionInvocationContext,
    FunctionMiddleware,
    MiddlewareFailure,
)

from spanward_guard import Aborted, Guard
from spanward_guard.adapters._aborts import aborting_as

__all__ = ["protect"]

AgentT = TypeVar("AgentT", bound="Agent[Any]")


def protect(agent: AgentT, guard: Guard) -> AgentT:
    """The checkpoints come after the agent's own middleware, so that each attempt of a retry meets one."""
    others = [one for one in agent.middleware or () if not isinstance(one, _BeforeModel | _BeforeTool)]
    agent.middleware = [*others, _BeforeModel(guard), _BeforeTool(guard)]
    return agent


class MiddlewareAborted(Aborted, MiddlewareFailure):
    """Any other exception would go to the model as the tool's result."""


@dataclass
class _BeforeModel(ChatMiddleware):
    guard: Guard

    async def process(self, context: ChatContext, call_next: Callable[[], Awaitable[None]]) -> None:
        with aborting_as(MiddlewareAborted):
            await self.guard.acheckpoint("model")
        await call_next()


@dataclass
class _BeforeTool(FunctionMiddleware):
    guard: Guard

    async def process(self, context: FunctionInvocationContext, call_next: Callable[[], Awaitable[None]]) -> None:
        with aborting_as(MiddlewareAborted):
            await self.guard.acheckpoint("tool")
        await call_next()
