"""Counts each model call once, however many spans describe it and in whatever order they arrive."""

import re
from bisect import bisect_left, insort
from collections.abc import Collection, Container, Iterator
from itertools import islice
from operator import attrgetter

from msgspec import Struct

from spanward_processors.conventions.info import NO_USAGE, ModelCall, Usage
from spanward_processors.run.prices import Pricer
from spanward_processors.run.shared import EMPTY, EMPTY_LIST, shared

_ID_PREFIX = re.compile(r"[a-z]{3,}[-_]")
_LOOKALIKES = 16
_MOST_DESCRIPTIONS, _FEW_TURNS, _MANY_TURNS = 16, 12, 500

_source = attrgetter("scope", "span_name")
_is_bare, _asks_for_tools = attrgetter("is_bare"), attrgetter("asks_for_tools")
_parent, _response = attrgetter("parent_id"), attrgetter("response_id")
_start, _end, _agent = attrgetter("start"), attrgetter("end"), attrgetter("agent")


class Turn(Struct, eq=False, gc=False):
    """One call of a model, and the spans that describe it."""

    calls: tuple[ModelCall, ...]
    start: int
    answered: bool
    usage: Usage
    consumer: tuple[str, str]
    """The service and the model."""
    end: int = 0
    agent: str = ""
    """If its spans name one."""
    is_bare: bool = False


def _merged(calls: tuple[ModelCall, ...], wrappers: Container[bytes], pricer: Pricer) -> Turn:
    # A wrapper may sum up several attempts, so it speaks only where the spans inside it are silent.
    inner = [call for call in calls if call.span_id not in wrappers] or calls
    answered = any(call.answered for call in inner) or any(call.usage.output for call in calls)
    reporting = [call for call in inner if call.usage.tokens] or (calls if answered else inner)
    usage = max((call.usage for call in reporting), key=lambda usage: (usage.tokens, usage.costed, usage.cached))
    named = next((call for call in calls if call.model), calls[0])
    if usage != NO_USAGE:  # the span that names the model best may not be the one with the usage
        priced = [pricer.call(call, usage) for call in (named, *calls)]
        usage = next((one for one in priced if one.costed), priced[0])
    start, end, agent = min(map(_start, inner)), max(map(_end, inner)), max(map(_agent, calls))
    return Turn(calls, start, answered, usage, (named.service, named.model), end, agent, all(map(_is_bare, calls)))


class Turns(Struct, eq=False, gc=False):
    tokens: int = 0
    asked_for_tools: int = 0
    without_usage: int = 0
    """The turns that show an answer and no tokens."""
    usage_by_consumer: dict[tuple[str, str], Usage] = EMPTY
    fresh: list[ModelCall] = EMPTY_LIST
    """What has been added since this was last emptied."""
    _answered: int = 0
    _bare: int = 0
    _by_span: dict[bytes, Turn] = EMPTY
    _by_response: dict[str, ModelCall] = EMPTY
    _by_parent: dict[bytes, ModelCall] = EMPTY
    _is_indexed: bool = False
    """The two above are filled once a span may describe a known call, or there are too many to look through."""
    _calls: list[ModelCall] = []
    _latest_end: int = 0
    _constant_id: str = ""
    _sorted: list[Turn] | None = None
    """Kept for a long run until its next call, since settling asks for it several times."""

    def __len__(self) -> int:
        return len(self._by_span)

    def __contains__(self, span_id: bytes) -> bool:
        return span_id in self._by_span

    @property
    def certain(self) -> int:
        """The calls that show usage or an answer."""
        return self._answered - self._bare

    @property
    def answered(self) -> int:
        """Spans that show neither are turns only in a run that has no better ones. Otherwise they are wrappers."""
        return self.certain or self._bare

    @property
    def followed_by_tools(self) -> int:
        """The turns that asked for tools, but for the latest, whose tools may not have run yet."""
        return self.asked_for_tools - (bool(self._calls) and self._calls[-1].asks_for_tools)

    @property
    def last(self) -> ModelCall | None:
        return self._calls[-1] if self._calls else None

    def in_order(self) -> list[Turn]:
        if self._sorted:
            return self._sorted[:]
        turns = list(dict.fromkeys(self._by_span.values()))  # as they arrived, which is nearly sorted
        if self._bare and self.certain:
            turns = [turn for turn in turns if not turn.is_bare]
        turns.sort(key=lambda turn: (turn.start, turn.calls[0].span_id))
        if len(turns) > _MANY_TURNS:
            self._sorted = turns[:]
        return turns

    def latest(self, spans: int | None = None) -> set[Turn]:
        """Those of the spans that arrived last, or all."""
        turns = set(islice(reversed(self._by_span.values()), spans))
        return {turn for turn in turns if not turn.is_bare} if self._bare and self.certain else turns

    def before(self, time: int, most: int) -> list[ModelCall]:
        """The last spans that started before then."""
        place = bisect_left(self._calls, time, key=_start)
        return self._calls[max(place - most, 0) : place]

    def add(self, call: ModelCall, pricer: Pricer) -> bool:
        """Whether this is the first that is heard of the call."""
        if call.span_id in self._by_span:
            return False
        if not self._calls:
            self._by_span, self.usage_by_consumer = {}, {}
        duplicates: Collection[Turn] = ()
        may_be_known = self._may_be_known(call)
        if not self._is_indexed and (may_be_known or len(self._calls) >= _FEW_TURNS):
            self._build_indices()
        if may_be_known:
            polled = self._by_response.get(call.response_id) if call.may_be_poll else None
            if polled and _source(polled) == _source(call):
                return False
            duplicates = {turn for turn in self._duplicates_of(call) if len(turn.calls) < _MOST_DESCRIPTIONS}
        if self._is_indexed:
            self._index(call)
        self._sorted, call.span_name = None, shared(call.span_name)
        if call.end > self._latest_end:
            self._latest_end = call.end
        if self._calls and call.start < self._calls[-1].start:
            insort(self._calls, call, key=_start)
        else:
            self._calls.append(call)

        consumer = shared((call.service, call.model))
        usage = NO_USAGE if call.usage == NO_USAGE else pricer.call(call, call.usage)
        turn = Turn((call,), call.start, call.answered, usage, consumer, call.end, call.agent, call.is_bare)
        self.fresh += [call]
        for duplicate in duplicates:
            call.is_repeat |= duplicate.usage != NO_USAGE or call.usage == NO_USAGE
            self._count(duplicate, -1)
            turn = _merged(duplicate.calls + turn.calls, self._by_parent, pricer)
        self._count(turn, +1)
        for described in turn.calls:
            self._by_span[described.span_id] = turn
        return not duplicates and not (call.is_bare and self.certain)

    def _may_be_known(self, call: ModelCall) -> bool:
        """Whether another span may describe the same call."""
        if call.start < self._latest_end or call.parent_id in self._by_span:
            return True
        if self._is_indexed:
            return call.response_id in self._by_response or call.span_id in self._by_parent
        is_parent = call.span_id in map(_parent, self._calls)
        return is_parent or bool(call.response_id and call.response_id in map(_response, self._calls))

    def _build_indices(self) -> None:
        self._is_indexed, self._by_response, self._by_parent = True, {}, {}
        for turn in self._by_span.values():
            self._index(turn.calls[0])

    def _index(self, call: ModelCall) -> None:
        if call.answered or call.parent_id not in self._by_parent:
            self._by_parent[call.parent_id] = call
        if call.response_id:
            self._by_response[call.response_id] = call

    def _duplicates_of(self, call: ModelCall) -> Iterator[Turn]:
        if (same_id := self._by_response.get(call.response_id)) and self._shares_more_than_an_id(call, same_id):
            yield self._by_span[same_id.span_id]
        if (inner := self._by_parent.get(call.span_id)) and not _are_distinct(call, inner):
            yield self._by_span[inner.span_id]
        if outer := self._by_span.get(call.parent_id):
            wrapper = next(other for other in outer.calls if other.span_id == call.parent_id)
            has_another = any(other.parent_id == call.parent_id and other.answered for other in outer.calls)
            if not has_another and not _are_distinct(call, wrapper):
                yield outer
        place = bisect_left(self._calls, call.start, key=_start)
        for other in self._calls[max(place - _LOOKALIKES, 0) : place + _LOOKALIKES]:
            if other.end > call.start and _look_alike(call, other):
                turn = self._by_span[other.span_id]
                if _source(call) not in map(_source, turn.calls):
                    yield turn
                    return

    def _shares_more_than_an_id(self, call: ModelCall, other: ModelCall) -> bool:
        """Some servers give every response the same id."""
        if _source(call) != _source(other):
            return call.overlaps(other) or not _usage_differs(call, other)
        is_third = sum(_source(one) == _source(call) for one in self._by_span[other.span_id].calls) > 1
        if is_third or _usage_differs(call, other) or not (call.usage.tokens or call.overlaps(other)):
            self._constant_id = call.response_id
        return call.response_id != self._constant_id

    def _count(self, turn: Turn, sign: int) -> None:
        self._answered += sign * turn.answered
        self._bare += sign * turn.is_bare
        self.asked_for_tools += sign * any(map(_asks_for_tools, turn.calls))
        if (usage := turn.usage) != NO_USAGE:
            before = self.usage_by_consumer.get(turn.consumer, NO_USAGE)
            self.usage_by_consumer[turn.consumer] = before.plus(usage, sign)
            self.tokens += sign * (usage.input + usage.output)
        elif turn.answered and not turn.is_bare:
            self.without_usage += sign


def _usage_differs(one: ModelCall, other: ModelCall) -> bool:
    return bool(one.usage.tokens and other.usage.tokens) and one.usage.tokens != other.usage.tokens


def _ids_differ(one: ModelCall, other: ModelCall) -> bool:
    return bool(one.response_id and other.response_id) and one.response_id != other.response_id


def _are_distinct(one: ModelCall, other: ModelCall) -> bool:
    """A wrapper may have an id of its own making, which has not the provider's prefix."""
    prefix = _ID_PREFIX.match(one.response_id)
    is_same_make = prefix and other.response_id.startswith(prefix[0])
    return _ids_differ(one, other) and bool(is_same_make or _usage_differs(one, other))


def _look_alike(one: ModelCall, other: ModelCall) -> bool:
    """Two instrumentations of one call, with no id to tie them together."""
    if not one.overlaps(other) or _ids_differ(one, other) or one.answered != other.answered:
        return False
    if one.usage.tokens and other.usage.tokens:
        # One that stops reading a stream early has no output yet.
        outputs = one.usage.output, other.usage.output
        return one.usage.input == other.usage.input and (outputs[0] == outputs[1] or min(outputs) <= 1)
    return one.parent_id == other.parent_id and one.scope != other.scope
