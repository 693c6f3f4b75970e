"""Checkpoints for Pydantic AI."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

from pydantic_ai import RunContext
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import (
    AbstractCapability,
    CapabilityOrdering,
    Instrumentation,
    WrapModelRequestHandler,
    WrapToolExecuteHandler,
)
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import ModelRequestContext

from spanward_guard import Guard
from spanward_guard.adapters._intercepting import intercept
from spanward_guard.adapters._reaching import cannot_guard

__all__ = ["protect"]

AgentT = TypeVar("AgentT", bound="AbstractAgent[Any, Any]")


def protect(agent: AgentT, guard: Guard) -> AgentT:
    """Adds a capability to each run of the agent."""
    if not isinstance(agent, AbstractAgent):
        raise cannot_guard(agent, "protect takes an agent of Pydantic AI")

    def start_run(
        start: Callable[..., object], /, *args: Any, capabilities: Sequence[object] | None = None, **kwargs: Any
    ) -> object:
        # A protected wrapper round this agent has added one, and two would reserve two turns.
        others = [one for one in capabilities or () if not isinstance(one, _Checkpoints)]
        return start(*args, capabilities=[*others, _Checkpoints(guard)], **kwargs)

    def refuse_session(*_: Any, **__: Any) -> NoReturn:
        raise cannot_guard(agent, "a realtime session has no step before a model call")

    intercept(agent, "iter", start_run)  # every other way to run an agent goes through it
    if hasattr(agent, "realtime"):
        intercept(agent, "realtime", refuse_session)
    return agent


@dataclass
class _Checkpoints(AbstractCapability[Any]):
    guard: Guard

    def get_ordering(self) -> CapabilityOrdering:
        """Outside the spans, so that a refused call is not recorded as one that failed."""
        return CapabilityOrdering(position="outermost", wraps=[Instrumentation])

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, handler: WrapModelRequestHandler
    ) -> ModelResponse:
        await self.guard.acheckpoint("model", agent=ctx.agent.name if ctx.agent else None)
        return await handler(request_context)

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if request_context.attempt > 1:  # a retry or a fallback, in the turn that the first attempt reserved
            await self.guard.acheckpoint("none")
        return request_context

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, args: dict[str, Any], handler: WrapToolExecuteHandler, **_: Any
    ) -> Any:
        await self.guard.acheckpoint("tool", agent=ctx.agent.name if ctx.agent else None)
        return await handler(args)
