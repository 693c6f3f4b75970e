"""A run's tool calls in order of their start, each once, whether spans or the model's messages tell of it."""

import math
from bisect import bisect_left, insort
from collections.abc import Collection, Iterator
from operator import attrgetter

from msgspec import Struct

from spanward_processors.conventions.info import MessageToolCall, SpanInfo, ToolCall
from spanward_processors.otlp.values import decoded
from spanward_processors.run.message_calls import MessageCalls
from spanward_processors.run.shared import EMPTY, shared
from spanward_processors.run.turns import Turns

_start, _parent = attrgetter("start"), attrgetter("parent_id")
_order = attrgetter("start", "span_id")
_NEIGHBOURS, _FEW_SPANS, _MOST_IN_A_TURN, _MOST_NAMES_COMPARED = 8, 12, 64, 100


class _Index(Struct, eq=False, gc=False):
    """Of the tools' spans."""

    by_parent: dict[bytes, list[bytes]] = {}
    by_call_id: dict[str, tuple[bytes, ...]] = {}
    """The last few with each."""
    names: set[str] = set()

    def add(self, call: ToolCall) -> None:
        self.by_parent.setdefault(call.parent_id, []).append(call.span_id)
        if call.call_id:
            self.by_call_id[call.call_id] = (*self.by_call_id.get(call.call_id, ())[1 - _NEIGHBOURS :], call.span_id)


class ToolCalls(Struct, eq=False, gc=False):
    _turns: Turns
    in_order: list[ToolCall] = []
    by_span: dict[bytes, ToolCall] = EMPTY
    failures: int = 0
    changed_since: float = math.inf
    """The earliest start among the calls that changed since this was last reset."""
    _latest_end: int = 0
    _index: _Index | None = None
    """Most runs do without: they have a few calls, each with one span that records its arguments."""
    _merged: dict[ToolCall, list[bytes]] = EMPTY
    """The further spans of a call."""
    _incomplete: dict[ToolCall, str | None] = EMPTY
    """The calls whose spans record no arguments, each with the error that those spans report."""
    _has_content: bool = False
    _told_only: int = 0
    _messages: MessageCalls | None = None
    _without_span: dict[str, list[ToolCall]] = EMPTY

    def __len__(self) -> int:
        return len(self.in_order)

    @property
    def need_messages(self) -> bool:
        """They are costly to read, and needless where every call has a span with its own arguments."""
        return not self._are_spans_enough or bool(self._incomplete)

    @property
    def _are_spans_enough(self) -> bool:
        """They record their arguments, and there is one for each turn that has had its tools called."""
        return self._has_content and len(self.in_order) - self._told_only >= self._turns.followed_by_tools

    def index_at(self, start: float) -> int:
        return bisect_left(self.in_order, start, key=_start)

    def add(self, call: ToolCall) -> None:
        span_id = call.span_id
        if span_id in self.by_span:
            return
        is_nested = call.parent_id in self.by_span or self._is_parent_of_a_call(span_id)
        may_be_known = is_nested or call.start < self._latest_end
        known = [*dict.fromkeys(self._duplicates_of(call))] if may_be_known else []
        self._latest_end, self.by_span = max(self._latest_end, call.end), self.by_span or {}
        self.by_span[span_id], call.scopes = call, shared(call.scopes)
        if self._index:
            self._index.add(call)
        if known:
            call = self._merge([*known, call])
        self._insert(call)
        self._has_content = self._has_content or call.arguments is not None
        self._note_spans_of(call.name)
        if call.arguments is None:
            self._incomplete |= {call: call.error}
            self._complete_near(call.start, call.call_id)

    def mention(self, mention: MessageToolCall, source: SpanInfo) -> None:
        self._messages = self._messages or MessageCalls()
        if (call := self._messages.add(mention, source)) and not self._has_spans(call.name):
            self._without_span = self._without_span or {}
            self._without_span.setdefault(call.name, []).append(call)
            self._told_only += 1
            self._insert(call)
        if self._incomplete:
            self._complete_near(mention.at - 1, mention.call_id)
            self._complete_near(mention.at, "")

    def _indexed(self) -> _Index:
        """It is built before the first merge, after which `by_span` no longer has each span's own parent and id."""
        if not self._index:
            self._index = _Index(names={call.name for call in self.by_span.values()})
            for call in self.by_span.values():
                self._index.add(call)
        return self._index

    def _is_parent_of_a_call(self, span_id: bytes) -> bool:
        if self._index or len(self.by_span) >= _FEW_SPANS:
            return span_id in self._indexed().by_parent
        return span_id in map(_parent, self.by_span.values())

    def _note_spans_of(self, tool: str) -> None:
        if self._index:
            self._index.names.add(tool)
        if not self._without_span:
            return
        for name in list(self._without_span) if self._are_spans_enough else _names_of(tool, self._without_span):
            for told in self._without_span.pop(name):
                self._told_only -= 1
                self._remove(told)

    def _has_spans(self, name: str) -> bool:
        if self._are_spans_enough or not self.by_span:
            return self._are_spans_enough
        names = self._indexed().names
        return name in names or (name not in self._without_span and bool(_names_of(name, names)))

    def _insert(self, call: ToolCall) -> None:
        if self.in_order and call.start <= self.in_order[-1].start:
            insort(self.in_order, call, key=_order)
        else:
            self.in_order.append(call)
        self.failures += call.error is not None
        self.changed_since = min(self.changed_since, call.start)

    def _remove(self, call: ToolCall) -> None:
        del self.in_order[self.in_order.index(call, self.index_at(call.start))]
        self.failures -= call.error is not None

    def _duplicates_of(self, call: ToolCall) -> Iterator[ToolCall]:
        """The same call from another instrumentation: round this one, inside it, or beside it."""
        by_span, index, is_nested = self.by_span, self._indexed(), False
        if (outer := by_span.get(call.parent_id)) and (is_nested := call.is_part or _is_same_call(call, outer)):
            yield outer
        for inner in map(by_span.__getitem__, index.by_parent.get(call.span_id, ())):
            if inner.is_part or _is_same_call(call, inner):
                is_nested = True
                yield inner
        place = self.index_at(call.start)
        same_id = [by_span[one] for one in index.by_call_id.get(call.call_id, ())]
        nearby = self.in_order[max(place - _NEIGHBOURS, 0) : place + _NEIGHBOURS]
        beside = [one for one in same_id if is_same_tool(one.name, call.name) and one.overlaps(call)]
        if not (beside or is_nested):
            beside = [one for one in nearby if by_span.get(one.span_id) is one and _is_another_view(call, one)][:1]
        yield from beside

    def _merge(self, same: list[ToolCall]) -> ToolCall:
        """The last of them is new. A framework's span speaks for the call, or else a client's, or else a server's."""
        for known in same[:-1]:
            self._remove(known)
            if known in self._incomplete:
                known.arguments, known.error = None, self._incomplete.pop(known)
        first, *others = sorted(same, key=lambda call: (call.is_part, call.is_part and call.start - call.end))
        self._merged = self._merged or {}
        spans = self._merged.setdefault(first, [])
        for other in others:
            spans += (further := [other.span_id, *self._merged.pop(other, ())])
            self.by_span |= dict.fromkeys(further, first)
            first.error = first.error or (first.error if other.error is None else other.error)
            first.scopes = (first.scopes + other.scopes)[:_NEIGHBOURS]
            first.name, first.call_id = first.name or other.name, first.call_id or other.call_id
            first.arguments = first.arguments or other.arguments
            first.result = other.result if first.result is None else first.result
        return first

    def _complete_near(self, time: int, call_id: str) -> None:
        """Gives spans without content what the messages say: by id, or else by their place between two turns."""
        if not (messages := self._messages):
            return
        for call in map(self.by_span.__getitem__, self._indexed().by_call_id.get(call_id, ())):
            if call in self._incomplete and (asked := messages.asked(call_id, call.end)):
                self._complete(call, asked.arguments, messages.answered(call_id, call.start))
                self._note_spans_of(asked.name)  # the model may know the tool by another name
        if gap := messages.gap_at(time):
            first = self.index_at(gap[0])
            between = self.in_order[first : min(self.index_at(gap[1]), first + _MOST_IN_A_TURN)]
            spans = [call for call in between if call in self._incomplete and call.call_id not in messages.by_id]
            for name in {call.name for call in spans}:
                own = [call for call in spans if call.name == name]
                told = [one for one in messages.by_time[gap[1]] if is_same_tool(one.name, name)]
                for call, one in zip(own, told if len(told) == len(own) else [None] * len(own), strict=True):
                    self._complete(call, one.arguments if one else None, one)

    def _complete(self, call: ToolCall, arguments: bytes | None, answer: MessageToolCall | ToolCall | None) -> None:
        own_error = self._incomplete[call]
        error = (answer.error or own_error) if answer and answer.error is not None else own_error
        self.failures += (error is not None) - (call.error is not None)
        call.arguments, call.error, call.result = arguments, error, answer.result if answer else call.result
        self.changed_since = min(self.changed_since, call.start)


def _names_of(tool: str, names: Collection[str]) -> list[str]:
    """Among very many, only its own name is looked for."""
    if len(names) > _MOST_NAMES_COMPARED:
        return [tool] if tool in names else []
    return [name for name in names if is_same_tool(name, tool)]


def is_same_tool(one: str, other: str) -> bool:
    """A framework may put the server's name before the tool's."""
    short, long = sorted((one, other), key=len)
    return short == long or (bool(short) and long.endswith(short) and not long[-len(short) - 1].isalnum())


def _is_same_call(one: ToolCall, other: ToolCall) -> bool:
    return one.name == other.name and not (one.call_id and other.call_id not in ("", one.call_id))


def _is_another_view(call: ToolCall, other: ToolCall) -> bool:
    is_named_alike = call.name == other.name or (call.is_part != other.is_part and is_same_tool(call.name, other.name))
    has_same_source = call.scopes[0] in other.scopes and call.service == other.service
    if not is_named_alike or has_same_source or not call.overlaps(other):
        return False
    if call.call_id and other.call_id and call.call_id != other.call_id:
        return False
    ours, theirs = call.arguments, other.arguments
    return not (ours and theirs) or decoded(ours.decode()) == decoded(theirs.decode())
