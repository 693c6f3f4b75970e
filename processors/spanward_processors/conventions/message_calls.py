"""Finds tool calls in a model call's messages.

Each prompt repeats the whole history, so it is read from its end, and only as far back as the last request for tools.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from operator import itemgetter
from typing import Any, NamedTuple

from spanward_processors.base.effort import spend
from spanward_processors.conventions import tools
from spanward_processors.conventions.attributes import Found, Layout
from spanward_processors.conventions.convention import Field
from spanward_processors.conventions.info import MessageToolCall
from spanward_processors.conventions.messages import HOLDERS, Message, Part, read_messages, unflattened
from spanward_processors.conventions.table import LONGEST_NAME
from spanward_processors.otlp.lazy import Attributes
from spanward_processors.otlp.values import decoded, from_repr, structured, value_of

_MOST_ITEMS, _MOST_EARLIER, _OPENING = 200, 16, 3
_EFFORT_OF_A_CALL = 6
"""With that of matching it to its result, and of adding it to the tally."""
_FIRST_REQUEST = re.compile(r"'role': 'user'([^}]{0,4000})")


class History(NamedTuple):
    backwards: Iterable[tuple[int, Any]]
    """A prompt's items with their numbers, the last first."""
    opening: Iterable[Any] = ()
    """Its first few items."""


def calls_in(layout: Layout, attributes: Attributes, found: Found, at: int) -> Iterator[MessageToolCall]:
    """What the model asked for, and the results that it was newly given."""
    for history in _histories(layout, attributes, found, "output_messages", "output_tool_calls", "output"):
        items = [item for _, item in islice(history.backwards, _MOST_ITEMS)]
        if asked := list(calls_in_event(read_messages(items, "assistant"), at)):
            yield from asked
            break
    for history in _histories(layout, attributes, found, "input_messages", "input"):
        if answered := _newest_results(history, at):
            yield from answered
            break


def calls_in_event(messages: list[Message], at: int) -> Iterator[MessageToolCall]:
    for part in (part for message in messages for part in message.parts if part.call_id):
        yield _told(part, None, at) if part.kind == "tool_call" else _told(None, part, at)


def _histories(layout: Layout, attributes: Attributes, found: Found, *fields: Field) -> Iterator[History]:
    """The provider's own form comes before one that is spread over keys, which loses whether a call failed."""
    for field in fields:
        if field in found:
            yield _items_of(structured(found[field]))
    if entries := layout.spread.get(fields[0]):
        opening = (item for n, item in islice(_gathered(entries, attributes), _OPENING) if n < _OPENING)
        yield History(_gathered(reversed(entries), attributes), opening)


def _gathered(entries: Iterable[tuple[int, str, int]], attributes: Attributes) -> Iterator[tuple[int, Any]]:
    for number, own in groupby(entries, itemgetter(0)):
        yield number, unflattened((key, value_of(attributes[index])) for _, key, index in own)


def _items_of(value: Any) -> History:
    if isinstance(value, str) and value.startswith("[{'"):
        return _last_items_of_repr(value)
    for _ in range(3):
        if isinstance(value, dict) and "role" not in value:
            value = next(filter(None, map(value.get, HOLDERS)), value)
        elif isinstance(value, list) and len(value) == 1 and isinstance(value[0], list):
            value = value[0]
    items = value if isinstance(value, list) else [value]
    return History(zip(range(len(items) - 1, -1, -1), reversed(items), strict=True), items[:_OPENING])


def _last_items_of_repr(history: str) -> History:
    """LiteLLM writes Python's own notation, which is too slow to read whole."""
    start, number = history.rfind(marker := "'role': 'assistant'"), history.count(marker)
    for _ in range(_MOST_EARLIER):  # the message starts at one of the braces before its role
        if (start := history.rfind("{'", 0, start + 1)) < 0:
            break
        if isinstance(items := from_repr("[" + history[start:]), list):
            task = _FIRST_REQUEST.search(history, 0, start)
            opening = [{"role": "user", "content": task[1]}] if task else []
            return History([(number, item) for item in reversed(items)], opening)
    return History(())


def _newest_results(history: History, at: int) -> list[MessageToolCall]:
    results, calls, earlier, place = list[Part](), list[Part](), list[Part](), 0
    for number, item in islice(history.backwards, _MOST_ITEMS):
        messages = read_messages(item, "")
        parts = [part for message in messages for part in message.parts]
        its_results = [part for part in parts if part.kind == "tool_result"]
        # One call may be there twice, as content and as a call.
        its_calls = [*{part.call_id or id(part): part for part in parts if part.kind == "tool_call"}.values()]
        is_message = any(message.role for message in messages)
        if not calls:
            results[:0] = its_results
        elif is_message or len(earlier) >= _MOST_EARLIER:
            break
        else:  # in the Responses API the calls of one turn may alternate with their results
            earlier += its_results
        if its_calls and not earlier:
            calls[:0], place = its_calls, number
        if (calls or not results) and any(message.role == "assistant" for message in messages):
            break
    told = [_told(None, result, at) for result in earlier]
    task = _task_in(history.opening) if calls else 0
    for number, result in enumerate(results):
        index = next((index for index, one in enumerate(calls[:_MOST_ITEMS]) if _answers(result, one)), None)
        told.append(_told(None if index is None else calls.pop(index), result, at, (place, number), task))
    return told


def _task_in(opening: Iterable[Any]) -> int:
    messages = (message for item in opening for message in read_messages(item, ""))
    return hash(next((message.text for message in messages if message.role == "user"), ""))


def _answers(result: Part, call: Part) -> bool:
    return result.call_id == call.call_id if result.call_id and call.call_id else result.name in ("", call.name)


def _told(
    call: Part | None, result: Part | None, at: int, place: tuple[int, int] = (0, 0), task: int = 0
) -> MessageToolCall:
    spend(_EFFORT_OF_A_CALL)
    call_id = ((call and call.call_id) or (result.call_id if result else ""))[:LONGEST_NAME]
    name, arguments = (call.name[:LONGEST_NAME], tools.canonical_arguments(decoded(call.value))) if call else ("", None)
    if not result:
        return MessageToolCall(call_id, at, name, arguments)
    value = decoded(result.value)
    error = tools.error_in(value)[: tools.LONGEST_TEXT] if result.is_error or tools.reads_as_error(value) else None
    return MessageToolCall(call_id, at, name, arguments, True, tools.comparable(value), error, place, task)
