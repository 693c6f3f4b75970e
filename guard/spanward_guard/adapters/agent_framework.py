"""Checkpoints for Microsoft Agent Framework."""

import secrets
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from agent_framework import (
    Agent,
    AgentMiddlewareLayer,
    ChatContext,
    ChatMiddleware,
    ChatMiddlewareLayer,
    FunctionInvocationContext,
    FunctionMiddleware,
    MiddlewareFailure,
)

from spanward_guard import Aborted, Guard
from spanward_guard.adapters._aborts import aborting_as
from spanward_guard.adapters._reaching import cannot_guard, owner_of, subclass

__all__ = ["protect"]

AgentT = TypeVar("AgentT", bound="Agent[Any]")
_CALL_ID = "spanward.call_id"


def protect(agent: AgentT, guard: Guard) -> AgentT:
    """Also covers the agents that it has as tools."""
    if not isinstance(agent, AgentMiddlewareLayer):
        raise cannot_guard(agent, "it runs no middleware; for a workflow, protect each of its agents")
    if not isinstance(getattr(agent, "client", None), ChatMiddlewareLayer):
        raise cannot_guard(agent, "its chat client runs no middleware")
    subclass(agent, _guarded, guard)
    agent.middleware = agent.middleware  # through the subclass
    return agent


def _guarded(base: Any, guard: Guard) -> type:
    class Guarded(base):  # type: ignore[misc, unused-ignore]
        """The checkpoints come after all other middleware, so that each attempt of a retry meets one."""

        middleware: Any

        def __setattr__(self, name: str, value: Any) -> None:
            if name == "middleware":
                others = [one for one in value or () if not isinstance(one, _BeforeModel | _BeforeTool)]
                value = [*others, _BeforeModel(guard), _BeforeTool(guard)]
            super().__setattr__(name, value)

        def run(self, *args: Any, middleware: Sequence[object] | None = None, **kwargs: Any) -> Any:
            self.middleware = self.middleware  # the list may have been changed in place
            if middleware:  # which comes after the agent's
                middleware = [*middleware, _BeforeModel(guard, is_second=True), _BeforeTool(guard)]
            return super().run(*args, middleware=middleware, **kwargs)

    return Guarded


class MiddlewareAborted(Aborted, MiddlewareFailure):
    """Any other exception would go to the model as the tool's result."""


@dataclass
class _BeforeModel(ChatMiddleware):
    guard: Guard
    is_second: bool = False
    """Its first attempt takes the turn that the agent's own checkpoint has reserved."""

    async def process(self, context: ChatContext, call_next: Callable[[], Awaitable[None]]) -> None:
        if self.is_second:
            call_id = context.metadata.pop(_CALL_ID, None)
        else:
            call_id = context.metadata[_CALL_ID] = secrets.token_hex(8)
        with aborting_as(MiddlewareAborted):
            await self.guard.acheckpoint("model", call_id=call_id)
        await call_next()


@dataclass
class _BeforeTool(FunctionMiddleware):
    guard: Guard

    async def process(self, context: FunctionInvocationContext, call_next: Callable[[], Awaitable[None]]) -> None:
        with aborting_as(MiddlewareAborted):
            await self.guard.acheckpoint("tool")
        if isinstance(subagent := owner_of(context.function.func), Agent):
            protect(subagent, self.guard)
        await call_next()
