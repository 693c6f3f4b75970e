"""Checkpoints for LangGraph, and so for LangChain's agents.

A callback, unlike a middleware, also reaches hand-built graphs, subgraphs and every attempt of a retry.
"""

import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager, aclosing, closing, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeVar
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers.context import register_configure_hook
from langgraph.errors import GraphBubbleUp
from langgraph.pregel import Pregel
from opentelemetry import trace

from spanward_guard import Aborted, Guard
from spanward_guard.adapters._aborts import aborting_as
from spanward_guard.adapters._reaching import cannot_guard, subclass
from spanward_guard.context_vars import capture_context, carried
from spanward_guard.gateway.checkpoints import Step
from spanward_guard.telemetry import mark_failed

__all__ = ["protect"]

AgentT = TypeVar("AgentT", bound="Pregel[Any, Any, Any, Any]")
_END = object()


def protect(agent: AgentT, guard: Guard) -> AgentT:
    """Takes a compiled graph, such as `create_agent` returns, and covers every model and tool that runs inside it.

    LangChain may never end the span of a refused call, and OpenInference then keeps that span in memory.
    """
    if not isinstance(agent, Pregel):
        raise cannot_guard(agent, "protect takes a compiled graph")
    # There it comes before a tracer's handler, so that a refused call opens no span.
    agent.config = agent.with_config(callbacks=[_Checkpoints(guard, agent.name)]).config
    subclass(agent, _guarded, guard)
    return agent


class GraphAborted(Aborted, GraphBubbleUp):
    """Passes retry, fallback and error handling as an interrupt does."""


class _Checkpoints(BaseCallbackHandler):
    """Synchronous, for both kinds of run: in an asynchronous one LangChain calls it in a thread."""

    raise_error = True

    def __init__(self, guard: Guard, graph: str | None) -> None:
        self._guard, self._graph = guard, graph

    def on_chat_model_start(self, *_: Any, run_id: UUID, metadata: dict[str, Any] | None = None, **__: Any) -> None:
        self._check("model", run_id, metadata)

    def on_llm_start(self, *_: Any, run_id: UUID, metadata: dict[str, Any] | None = None, **__: Any) -> None:
        self._check("model", run_id, metadata)

    def on_tool_start(self, *_: Any, run_id: UUID, metadata: dict[str, Any] | None = None, **__: Any) -> None:
        self._check("tool", run_id, metadata)

    def _check(self, step: Step, run_id: UUID, metadata: dict[str, Any] | None) -> None:
        agent = (metadata or {}).get("lc_agent_name") or self._graph  # `create_agent` sets it, also for a subagent
        # In a protected graph inside another, two handlers ask about one call. The id makes that one turn.
        with _in_trace_of_graph(), aborting_as(GraphAborted):
            self._guard.checkpoint(step, call_id=str(run_id), agent=agent)


_handler: ContextVar[_Checkpoints | None] = carried(ContextVar("spanward_langchain_handler", default=None))
"""LangChain adds it to every call that lacks it, as does one whose own callbacks have replaced the graph's."""
register_configure_hook(_handler, inheritable=True, handle_class=_Checkpoints)


def _guarded(base: Any, guard: Guard) -> type:
    class Guarded(base):  # type: ignore[misc, unused-ignore]
        """Every way to run a graph goes through these two. The code that reads the stream stays outside the run."""

        def stream(self, *args: Any, **kwargs: Any) -> Iterator[Any]:
            with _running(guard, self.name) as inside, closing(super().stream(*args, **kwargs)) as parts:
                while True:
                    with inside():
                        part = next(parts, _END)
                    if part is _END:
                        return
                    yield part

        async def astream(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
            with _running(guard, self.name) as inside:
                async with aclosing(super().astream(*args, **kwargs)) as parts:
                    while True:
                        with inside():
                            part = await anext(parts, _END)
                        if part is _END:
                            return
                        yield part

    return Guarded


@contextmanager
def _running(guard: Guard, graph: str | None) -> Iterator[Callable[[], AbstractContextManager[None]]]:
    """Yields what opens a block with the handler and a current span. Without the span, a call that has its own
    callbacks would start a trace, and so a budget, of its own.
    """
    with _in_trace_of_graph():
        is_traced = trace.get_current_span().get_span_context().is_valid
        tracer = trace.get_tracer("spanward_guard", tracer_provider=guard._services.telemetry.provider)
        span = trace.INVALID_SPAN if is_traced else tracer.start_span("spanward.run")
        with nullcontext() if is_traced else trace.use_span(span):
            inside = capture_context({_handler: _Checkpoints(guard, graph)})
    try:
        yield inside
    except Exception as error:
        if isinstance(error, Aborted) or not isinstance(error, GraphBubbleUp):  # an interrupt is no failure
            mark_failed(span, error)
        raise
    finally:
        span.end()


def _in_trace_of_graph() -> AbstractContextManager[object]:
    """OpenInference records spans without making them current."""
    openinference = sys.modules.get("openinference.instrumentation.langchain")
    span = openinference.get_current_span() if openinference else None
    return trace.use_span(span, record_exception=False, set_status_on_exception=False) if span else nullcontext()
