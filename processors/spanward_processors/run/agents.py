"""Tells whether two tool calls were made by the same agent."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from spanward_processors.conventions.info import Agent, ToolCall

_DEEPEST = 100


class Caller(NamedTuple):
    top: bytes
    """The highest span above the call that is known of. Where two differ, an agent's span may be still to come."""
    tool_span: bytes
    """Of the tool call that started the agent, if it is a subagent."""
    name: str
    task: int
    span: Agent | None

    def is_same(self, other: "Caller") -> bool:
        """An agent may have a span for each of its turns. Two that overlap are two agents of one name."""
        if self[:4] != other[:4]:
            return False
        one, two = self.span, other.span
        if not one or not two or one is two:
            return True
        return one.start >= two.start + two.nanoseconds or two.start >= one.start + one.nanoseconds


class Callers:
    def __init__(
        self, parents: Mapping[bytes, bytes], agents: Mapping[bytes, Agent], tools: Mapping[bytes, ToolCall]
    ) -> None:
        self.awaited: dict[bytes, float] = {}
        """Spans that have not come, each with the earliest call whose caller it may change."""
        self._parents, self._agents, self._tools = parents, agents, tools

    def of(self, call: ToolCall) -> Caller:
        top, tool_span, span = call.parent_id, b"", None
        for _ in range(_DEEPEST):
            agent = self._agents.get(top)
            if agent and not tool_span and (span is None or agent.name == span.name):
                span = agent
            if not tool_span and top in self._tools:
                tool_span = top
            if not any(above := self._parents.get(top, b"")):
                break
            top = above
        if top not in self._parents:
            self.awaited[top] = min(self.awaited.get(top, math.inf), call.start)
        return Caller(top, tool_span, call.agent or (span.name if span else ""), call.task, span)
