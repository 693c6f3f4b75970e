"""Checkpoints for the OpenAI Agents SDK."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from agents import Agent, AgentHooks, AgentsException

from spanward_guard import Aborted, Guard
from spanward_guard.adapters._aborts import aborting_as
from spanward_guard.adapters._intercepting import intercept
from spanward_guard.adapters._reaching import cannot_guard, subclass
from spanward_guard.gateway.checkpoints import Step

__all__ = ["protect"]

AgentT = TypeVar("AgentT", bound="Agent[Any]")
_Hook = Callable[..., Awaitable[None]]


def protect(agent: AgentT, guard: Guard) -> AgentT:
    """Also covers its clones, and the agents that it hands off to or has as tools. Its own hooks go on working.

    The attempts of a retried model call share one checkpoint.
    """
    if not isinstance(agent, Agent):
        raise cannot_guard(agent, "protect takes an agents.Agent")
    if subclass(agent, _guarded, guard):
        agent.hooks = agent.hooks  # through the subclass
        # At once, and not only when they are reached, since a saved run may resume at any of them.
        for route in (*agent.handoffs, *agent.tools):
            _follow(route, guard)
    return agent


def _guarded(base: Any, guard: Guard) -> type:
    class Guarded(base):  # type: ignore[misc, unused-ignore]
        def __setattr__(self, name: str, value: Any) -> None:
            if name == "hooks":
                value = value or AgentHooks()
                intercept(value, "on_llm_start", partial(_check, guard, "model"))
                intercept(value, "on_tool_start", partial(_before_tool, guard))
                intercept(value, "on_handoff", partial(_follow_handoff, guard))
            super().__setattr__(name, value)

    return Guarded


def _follow(route: object, guard: Guard) -> None:
    """Protects the agent, if any, that a hand-off or a tool leads to."""
    reference = getattr(route, "_agent_ref", None)
    if isinstance(agent := reference() if reference else getattr(route, "_agent_instance", route), Agent):
        protect(agent, guard)


class RunAborted(Aborted, AgentsException):
    """Any other exception would reach the caller as a `UserError`."""

    run_data = None


async def _check(
    guard: Guard, step: Step, hook: _Hook, context: object, agent: "Agent[Any]", *args: Any, **kwargs: Any
) -> None:
    with aborting_as(RunAborted):
        await guard.acheckpoint(step, agent=agent.name)
    await hook(context, agent, *args, **kwargs)


async def _before_tool(guard: Guard, hook: _Hook, context: object, agent: "Agent[Any]", tool: object) -> None:
    _follow(tool, guard)
    await _check(guard, "tool", hook, context, agent, tool)


async def _follow_handoff(guard: Guard, hook: _Hook, context: object, agent: "Agent[Any]", source: object) -> None:
    await hook(context, agent=protect(agent, guard), source=source)
