"""Checkpoints for LangGraph, and so for LangChain's agents.

A callback, unlike a middleware, also reaches hand-built graphs, subgraphs and every attempt of a retry.
"""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langgraph.errors import GraphBubbleUp
from langgraph.pregel import Pregel
from opentelemetry import trace

from spanward_guard import Aborted, Guard
from spanward_guard.adapters._aborts import aborting_as
from spanward_guard.gateway.checkpoints import Step

__all__ = ["protect"]

AgentT = TypeVar("AgentT", bound="Pregel[Any, Any, Any, Any]")


def protect(agent: AgentT, guard: Guard) -> AgentT:
    """Takes a compiled graph, such as `create_agent` returns, and covers every model and tool that runs inside it."""
    agent.config = agent.with_config(callbacks=[_Checkpoints(guard)]).config
    return agent


class GraphAborted(Aborted, GraphBubbleUp):
    """Passes retry, fallback and error handling as an interrupt does."""


class _Checkpoints(BaseCallbackHandler):
    """Synchronous, for both kinds of run: in an asynchronous one LangChain calls it in a thread."""

    raise_error = True

    def __init__(self, guard: Guard) -> None:
        self._guard = guard

    def on_chat_model_start(self, *_: Any, run_id: UUID, **__: Any) -> None:
        self._check("model", run_id)

    def on_llm_start(self, *_: Any, run_id: UUID, **__: Any) -> None:
        self._check("model", run_id)

    def on_tool_start(self, *_: Any, run_id: UUID, **__: Any) -> None:
        self._check("tool", run_id)

    def _check(self, step: Step, run_id: UUID) -> None:
        # In a protected graph inside another, two handlers ask about one call. The id makes that one turn.
        with _in_trace_of_graph(), aborting_as(GraphAborted):
            self._guard.checkpoint(step, call_id=str(run_id))


def _in_trace_of_graph() -> AbstractContextManager[object]:
    """OpenInference records spans without making them current."""
    openinference = sys.modules.get("openinference.instrumentation.langchain")
    span = openinference.get_current_span() if openinference else None
    return trace.use_span(span, record_exception=False, set_status_on_exception=False) if span else nullcontext()
