"""A run's tool calls in order of their start, each once, completed from the model's messages."""

import math
from bisect import bisect_left, insort
from operator import attrgetter

from spanward_processors.conventions.info import MessageToolCall, ToolCall
from spanward_processors.otlp.values import decoded

_start = attrgetter("start")
_order = attrgetter("start", "span_id")
_NEIGHBOURS = 8


class ToolCalls:
    def __init__(self) -> None:
        self.in_order: list[ToolCall] = []
        self.failures = 0
        self.changed_since = math.inf
        """The earliest start among the calls that changed since this was last reset."""
        self.need_mentions = True
        """Until the run's tool spans are seen to record their own arguments."""
        self._latest_end = 0
        self._by_span: dict[bytes, ToolCall] = {}
        self._by_parent: dict[bytes, ToolCall] = {}
        self._by_call_id: dict[str, list[ToolCall]] = {}
        self._mentions: dict[str, list[MessageToolCall]] = {}
        self._without_content: set[bytes] = set()

    def __len__(self) -> int:
        return len(self.in_order)

    def index_at(self, start: float) -> int:
        return bisect_left(self.in_order, start, key=_start)

    def add(self, call: ToolCall) -> None:
        if call.span_id in self._by_span:
            return
        may_be_duplicate = (
            call.start < self._latest_end or call.parent_id in self._by_span or call.span_id in self._by_parent
        )
        if call.end > self._latest_end:
            self._latest_end = call.end
        known = self._duplicate_of(call) if may_be_duplicate else None
        self._by_span[call.span_id] = self._by_parent[call.parent_id] = known or call
        if known:
            self._merge(known, call)
            return
        if self.in_order and call.start <= self.in_order[-1].start:
            insort(self.in_order, call, key=_order)
        else:
            self.in_order.append(call)
        self.failures += call.error is not None
        if call.start < self.changed_since:
            self.changed_since = call.start
        if call.call_id:
            self._by_call_id.setdefault(call.call_id, []).append(call)
            if call.arguments is None:
                self._without_content.add(call.span_id)
                self._complete(call)
        self.need_mentions = bool(self._without_content)

    def mention(self, mention: MessageToolCall) -> None:
        calls = self._by_call_id.get(mention.call_id, [])[-_NEIGHBOURS:]
        self._mentions.setdefault(mention.call_id, []).append(mention)
        for call in calls:
            if call.span_id in self._without_content:
                self._complete(call)

    def _duplicate_of(self, call: ToolCall) -> ToolCall | None:
        """The same call from another instrumentation: round this one, inside it, or beside it."""
        for other in (self._by_span.get(call.parent_id), self._by_parent.get(call.span_id)):
            if other and other.name == call.name and not (other.call_id and call.call_id not in ("", other.call_id)):
                return other
        for other in self._by_call_id.get(call.call_id, [])[-_NEIGHBOURS:]:
            if other.name == call.name and other.overlaps(call):
                return other
        place = self.index_at(call.start)
        nearby = self.in_order[max(place - _NEIGHBOURS, 0) : place + _NEIGHBOURS]
        return next((other for other in nearby if _is_another_view(call, other)), None)

    def _merge(self, known: ToolCall, duplicate: ToolCall) -> None:
        self.failures += known.error is None and duplicate.error is not None
        self.changed_since = min(self.changed_since, known.start)
        known.error = known.error or (known.error if duplicate.error is None else duplicate.error)
        known.scopes += duplicate.scopes if len(known.scopes) < _NEIGHBOURS else ()
        known.arguments = known.arguments or duplicate.arguments
        known.result = duplicate.result if known.result is None else known.result

    def _complete(self, call: ToolCall) -> None:
        """Some models reuse call ids, so the mentions nearest in time are the ones that count."""
        mentions = self._mentions.get(call.call_id, [])[-4 * _NEIGHBOURS :]
        asked = [one for one in mentions if one.arguments is not None]
        answered = [one for one in mentions if one.result is not None and one.at >= call.start]
        if asked:
            call.arguments = min(asked, key=lambda one: (one.at > call.end, abs(call.start - one.at))).arguments
        if answered:
            call.result = min(answered, key=attrgetter("at")).result
        self.changed_since = min(self.changed_since, call.start)


def _is_another_view(call: ToolCall, other: ToolCall) -> bool:
    if call.name != other.name or call.scopes[0] in other.scopes or not call.overlaps(other):
        return False
    if call.call_id and other.call_id and call.call_id != other.call_id:
        return False
    return not (call.arguments and other.arguments) or decoded(call.arguments.decode()) == decoded(
        other.arguments.decode()
    )
