"""Checkpoints for the OpenAI Agents SDK."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from agents import Agent, AgentHooks, AgentsException

from spanward_guard import Aborted, Guard
from spanward_guard.adapters._aborts import aborting_as
from spanward_guard.adapters._intercepting import intercept
from spanward_guard.gateway.checkpoints import Step

__all__ = ["protect"]

AgentT = TypeVar("AgentT", bound="Agent[Any]")
_Hook = Callable[..., Awaitable[None]]


def protect(agent: AgentT, guard: Guard) -> AgentT:
    """Also covers the agents that this one hands off to. Hooks that the agent has by now go on working."""
    agent.hooks = agent.hooks or AgentHooks()
    intercept(agent.hooks, "on_llm_start", partial(_check, guard, "model"))
    intercept(agent.hooks, "on_tool_start", partial(_check, guard, "tool"))
    intercept(agent.hooks, "on_handoff", partial(_follow_handoff, guard))
    return agent


class RunAborted(Aborted, AgentsException):
    """Any other exception would reach the caller as a `UserError`."""

    run_data = None


async def _check(guard: Guard, step: Step, hook: _Hook, *args: Any, **kwargs: Any) -> None:
    with aborting_as(RunAborted):
        await guard.acheckpoint(step)
    await hook(*args, **kwargs)


async def _follow_handoff(guard: Guard, hook: _Hook, context: object, agent: "Agent[Any]", source: object) -> None:
    await hook(context, agent=protect(agent, guard), source=source)
