"""Tells whether two tool calls were made by the same agent."""

import math
from collections.abc import Mapping
from itertools import product, starmap
from typing import NamedTuple

from msgspec import Struct

from spanward_processors.conventions.info import Agent, Call, ToolCall
from spanward_processors.run.shared import EMPTY
from spanward_processors.run.tool_calls import ToolCalls
from spanward_processors.run.turns import Turns

_DEEPEST, _CALLS_COMPARED = 100, 32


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


class Callers(Struct, eq=False, gc=False):
    _parents: Mapping[bytes, bytes]
    _agents: Mapping[bytes, Agent]
    _tools: ToolCalls
    _turns: Turns
    awaited: dict[bytes, float] = EMPTY
    """Spans that have not come, each with the earliest call whose caller it may change."""

    def of(self, call: ToolCall) -> Caller:
        top, tool_span, span = call.parent_id, b"", None
        for _ in range(_DEEPEST):
            agent = self._agents.get(top)
            if agent and not tool_span and (span is None or agent.name == span.name):
                span = agent
            if not tool_span and top in self._tools.by_span:
                tool_span = top
            if not any(above := self._parents.get(top, b"")):
                break
            top = above
        if top not in self._parents:
            self.awaited |= {top: min(self.awaited.get(top, math.inf), call.start)}
        return Caller(top, tool_span, call.agent or (span.name if span else ""), call.task, span)

    def work_side_by_side(self, one: ToolCall, other: ToolCall) -> bool:
        """Two branches of a trace that call the model at the same time are two agents, though no span says so."""
        if one.parent_id == other.parent_id:
            return False
        ours, theirs = self._above(one), self._above(other)
        recent = [
            (call, self._above(call)) for call in self._turns.before(max(one.start, other.start), _CALLS_COMPARED)
        ]
        first, second = ([call for call, above in recent if above & own] for own in (ours - theirs, theirs - ours))
        return any(starmap(Call.overlaps, product(first, second)))

    def _above(self, call: Call) -> set[bytes]:
        above, span_id = set[bytes](), call.parent_id
        while any(span_id) and span_id not in above and len(above) < _DEEPEST:
            above.add(span_id)
            span_id = self._parents.get(span_id, b"")
        return above
