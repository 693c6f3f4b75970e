"""The tool calls that a run's messages tell of, each once, however many prompts repeat it."""

from bisect import bisect_right, insort
from operator import attrgetter

from msgspec import Struct

from spanward_processors.conventions.info import MessageToolCall, SpanInfo, ToolCall

SHORTEST_UNIQUE_ID = 13
"""Some models number their calls afresh in each turn."""
_REMEMBERED = 32


class MessageCalls(Struct, eq=False, gc=False):
    by_id: dict[str, tuple[MessageToolCall, ...]] = {}
    by_time: dict[int, list[ToolCall]] = {}
    """By the start of the model call that got their results."""
    times: list[int] = []
    _seen: dict[str, tuple[str, set[int | None]]] = {}
    """By id, or by tool where there is none: who told of it, and a hash of each call and its place."""
    _unasked: dict[str, tuple[MessageToolCall, SpanInfo]] = {}

    def add(self, told: MessageToolCall, source: SpanInfo) -> ToolCall | None:
        """Returns the call if it is now known for the first time to have been both asked for and answered."""
        if told.call_id:
            self.by_id[told.call_id] = (*self.by_id.get(told.call_id, ())[1 - _REMEMBERED :], told)
        if told.has_result:
            asked = told if told.name else self.asked(told.call_id, told.at)
        elif told.call_id in self._unasked:
            asked, (told, source) = told, self._unasked.pop(told.call_id)
        else:
            return None
        if not (asked and asked.name):  # unless it is asked for in this run, it is left from an earlier one
            kept = SpanInfo(source.origin, source.span_id, source.parent_id, model_call=source.model_call)
            self._unasked.setdefault(told.call_id, (told, kept))
            return None
        label, scope = told.call_id or asked.name, source.origin.scope
        is_told_by_place = told.name and len(told.call_id) < SHORTEST_UNIQUE_ID
        place = hash((told.task, told.place, told.arguments)) if is_told_by_place else None
        # Two instrumentations number a history differently, so only the first to tell of a call is listened to.
        first_scope, places = self._seen.setdefault(label, (scope, set()))
        if places and (first_scope != scope or place in places or None in places or not place):
            return None
        places.add(place)
        if told.at not in self.by_time:
            insort(self.times, told.at)
        ended = told.at - 1000 + told.place[1]
        call = ToolCall(
            source.span_id, source.parent_id, ended, ended, (scope,), asked.name, told.call_id, asked.arguments,
            told.result, told.error, source.origin.service, source.model_call.agent if source.model_call else "",
            task=told.task,
        )  # fmt: skip
        self.by_time.setdefault(told.at, []).append(call)
        return call

    def asked(self, call_id: str, before: int) -> MessageToolCall | None:
        """Some models reuse ids, so the nearest in time counts."""
        asked = [one for one in self.by_id.get(call_id, ()) if one.name or one.arguments]
        return min(asked, key=lambda one: (one.at > before, one.has_result, abs(before - one.at)), default=None)

    def answered(self, call_id: str, after: int) -> MessageToolCall | None:
        answers = [one for one in self.by_id.get(call_id, ()) if one.has_result and one.at >= after]
        return min(answers, key=attrgetter("at"), default=None)

    def gap_at(self, time: int) -> tuple[int, int] | None:
        """The starts of the two model calls between which that time lies, if the second got results."""
        index = bisect_right(self.times, time)
        return (self.times[index - 1] if index else 0, self.times[index]) if index < len(self.times) else None
