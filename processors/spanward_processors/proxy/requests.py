"""Reads a request to a model. Its history is read from the end, and only as far back as the reply that it answers."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from spanward_processors.conventions.messages import Message, Part, read_messages
from spanward_processors.otlp.values import as_text
from spanward_processors.proxy.api import Api
from spanward_processors.proxy.bodies import Json, UnreadableError, as_list, as_object, as_string, parse_item

_MOST_ITEMS, _OPENING, _END_OF_A_TEXT = 500, 8, 1 << 15
_AGENTS_NOTE = re.compile(r"\s*<[\w-]*(system|reminder|environment|context)[\w-]*>", re.I)
"""How coding agents begin what they add to the person's messages."""


@dataclass(slots=True)
class Request:
    model: str
    user: str = ""
    conversation: str = ""
    """One that the provider stores."""
    previous_response_id: str = ""
    is_streamed: bool = False
    stops_for_tools: bool = False
    """The agent cuts the model off where it would make up a tool's result, as ReAct agents do."""
    forces_a_tool: bool = False
    items: int = 0
    """How many there are in the history."""
    task: str = ""
    """The first message of the user."""
    answered: list[Part] = field(default_factory=list)
    """The last reply in the history."""
    place: int = 0
    """How many items come before that reply."""
    before: Message | None = None
    """The message before that reply."""
    after: list[Message] = field(default_factory=list)
    """The messages after it."""
    is_said_before: bool = False
    """What the user says after it, the user has said earlier too."""

    @property
    def results(self) -> list[Part]:
        return [part for message in self.after for part in message.parts if part.kind == "tool_result"]

    @property
    def said(self) -> str:
        return "\n".join(filter(None, map(_said_in, self.after)))

    @property
    def is_said_with_results(self) -> bool:
        """In the message that holds the results, which only Anthropic's API allows."""
        return all(any(part.kind == "tool_result" for part in one.parts) for one in self.after if _said_in(one))


def read_request(api: Api, body: Json) -> Request:
    items = _without_prefill(_history(api, body))
    stops = as_text(body.get("stop") or body.get("stop_sequences"))
    choice = as_object(body.get("tool_choice"))
    request = Request(
        as_string(body.get("model")),
        _user_in(body),
        as_string(body.get("conversation")) or as_string(as_object(body.get("conversation")).get("id")),
        as_string(body.get("previous_response_id")),
        body.get("stream") is True,
        "observation" in stops.lower(),
        bool(choice.get("name") or choice.get("function")),
        len(items),
        next(filter(None, (_said_in(one) for item in items[:_OPENING] for one in _messages_in(item))), ""),
    )
    backwards = islice(_backwards(items), _MOST_ITEMS)
    for place, message in backwards:
        if message.role == "assistant":
            request.answered[:0], request.place = message.parts, place
        elif request.answered:
            request.before = message
            break
        else:
            request.after.append(message)
    request.after.reverse()
    if request.results and (said := request.said):
        earlier = [request.before] if request.before else []
        request.is_said_before = said in map(_said_in, [*earlier, *(message for _, message in backwards)])
    return request


def calls_and_results(api: Api, body: Json, call_ids: Iterable[str]) -> list[Part]:
    """For an agent that puts each result right after its call, so that one reply looks like several."""
    missing, parts = set(call_ids), list[Part]()
    for _, message in islice(_backwards(_history(api, body)), _MOST_ITEMS):
        parts[:0] = [part for part in message.parts if part.call_id and part.call_id in missing]
        missing -= {part.call_id for part in message.parts if part.kind == "tool_call"}
        if not missing:
            break
    return parts


def abridged(text: str) -> str:
    """Its ends tell a long text from others, and take little time to search and hash."""
    return text if len(text) <= 2 * _END_OF_A_TEXT else text[:_END_OF_A_TEXT] + text[-_END_OF_A_TEXT:]


def all_messages(api: Api, body: Json) -> tuple[list[Message], list[Message]]:
    """The instructions that stand apart from the history, and the history."""
    instructions = read_messages(body.get(api.instructions_key), "system") if api.instructions_key else []
    return instructions, [message for item in _history(api, body) for message in _messages_in(item)]


def _history(api: Api, body: Json) -> list[Any]:
    history = body.get(api.history_key)
    if history is None and api.history_key == "messages":
        raise UnreadableError("it has no messages")
    return [{"role": "user", "content": history}] if isinstance(history, str) else as_list(history)


def _without_prefill(items: list[Any]) -> list[Any]:
    """After the tools' results, an agent may begin the model's reply for it."""
    for place, message in islice(_backwards(items), _OPENING):
        kinds = {part.kind for part in message.parts}
        if message.role != "assistant" or "tool_call" in kinds:
            return items[: place + 1] if "tool_result" in kinds else items
    return items


def _backwards(items: list[Any]) -> Iterator[tuple[int, Message]]:
    for place in range(len(items) - 1, -1, -1):
        for message in reversed(_messages_in(items[place])):
            yield place, message


def _messages_in(item: Any) -> list[Message]:
    """In the Responses API, calls, results and reasoning stand in the history with no role."""
    messages = read_messages(parse_item(item), "")
    for index, message in enumerate(messages):
        if not message.role:
            is_result = any(part.kind == "tool_result" for part in message.parts)
            messages[index] = message._replace(role="tool" if is_result else "assistant")
    return messages


def _said_in(message: Message) -> str:
    if message.role != "user":
        return ""
    texts = (abridged(part.value) for part in message.parts if part.kind == "text")
    return "\n".join(text for text in texts if not _is_note(text)).strip()


def _is_note(text: str) -> bool:
    """A person's words may follow a note in the same text."""
    return _AGENTS_NOTE.match(text) is not None and text.rstrip().endswith(">")


def _user_in(body: Json) -> str:
    user = as_string(
        body.get("safety_identifier") or body.get("user") or as_object(body.get("metadata")).get("user_id")
    )
    return "" if user.startswith("{") else user  # Claude Code describes its session there
