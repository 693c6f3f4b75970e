"""Finds the messages that a run began with, in whichever convention they were recorded."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from spanward_processors.otlp.values import as_text, decoded, plain, plain_attributes
from spanward_processors.reports.past import PastRun

_LIST_KEYS = (
    "gen_ai.input.messages", "ai.prompt.messages", "gcp.vertex.agent.llm_request", "gen_ai.prompt", "ai.prompt",
)  # fmt: skip
_INPUT_KEYS = ("input.value", "traceloop.entity.input")
_FLATTENED = re.compile(
    r"(?:llm\.input_messages|gen_ai\.prompt)\.(\d{1,6})\.(?:message\.)?"
    r"(role|content|contents\.\d+\.message_content\.text)"
)
_MESSAGE_EVENT = re.compile(r"gen_ai\.(system|user|assistant)\.message")
_ROLES = {
    "system": "system", "developer": "system", "user": "user", "human": "user",
    "assistant": "assistant", "ai": "assistant", "model": "assistant",
}  # fmt: skip
_DEEPEST = 8


class Message(NamedTuple):
    role: str
    content: str


Events = list[tuple[str, dict[str, Any]]]


def opening_messages(past: PastRun) -> list[Message]:
    """The text that the first model call was sent, up to the user's last word. Failing that, the first span's input."""
    calls = {call.span_id for turn in past.run.tally.spending.turns.in_order() for call in turn.calls}
    logged = defaultdict[bytes, Events](list)
    for log in sorted(past.logs, key=lambda log: log.time_unix_nano or log.observed_time_unix_nano):
        said, body = plain_attributes(log.attributes), decoded(plain(log.body))
        name = log.event_name or as_text(said.get("event.name"))
        logged[log.span_id].append((name, said | (body if isinstance(body, dict) else {"content": body})))
    tools = {call.span_id for call in past.run.tally.spending.tool_calls.in_order}
    for span in sorted(past.spans, key=lambda span: (span.span_id not in calls, span.start_time_unix_nano)):
        events = [(event.name, plain_attributes(event.attributes)) for event in span.events]
        is_outermost = not span.parent_span_id or span.span_id in past.run.tally.agents
        may_be_plain = span.span_id not in tools and (is_outermost or span.span_id in calls)
        readings = _readings(plain_attributes(span.attributes), [events, logged.pop(span.span_id, [])], may_be_plain)
        if messages := _first_with_a_user(readings):
            return messages
    return _first_with_a_user(_readings({}, list(logged.values()), may_be_plain=False))


def _first_with_a_user(readings: Iterator[list[Message]]) -> list[Message]:
    for messages in readings:
        spoken = [message for message in messages if message.content.strip()]
        while spoken and spoken[-1].role != "user":
            spoken.pop()
        if spoken:
            return spoken
    return []


def _readings(attributes: dict[str, Any], event_lists: list[Events], may_be_plain: bool) -> Iterator[list[Message]]:
    """Each way in which a span might hold its messages, the most exact first."""
    for said in (attributes, *(said for events in event_lists for _, said in events)):
        instructions = _text(decoded(said.get("gen_ai.system_instructions")))
        for key in _LIST_KEYS:
            messages = _messages(decoded(said.get(key)))
            has_system = any(message.role == "system" for message in messages)
            yield messages if has_system else [Message("system", instructions), *messages]
    yield _unflattened(attributes)
    for events in event_lists:
        named = ((_MESSAGE_EVENT.fullmatch(name), said.get("content")) for name, said in events)
        yield list(dict.fromkeys(Message(role[1], _content(content)) for role, content in named if role))
    if may_be_plain:
        yield from (_messages(decoded(attributes.get(key))) for key in _INPUT_KEYS)


def _unflattened(attributes: dict[str, Any]) -> list[Message]:
    roles, texts = dict[int, str](), defaultdict[int, list[str]](list)
    for key, value in attributes.items():
        if (found := _FLATTENED.fullmatch(key)) and found[2] == "role":
            roles[int(found[1])] = as_text(value).lower()
        elif found:
            texts[int(found[1])].append(_content(value))
    return [Message(_ROLES[role], "\n".join(texts[at])) for at, role in sorted(roles.items()) if role in _ROLES]


def _messages(value: Any, depth: int = _DEEPEST) -> list[Message]:
    """A list of messages, one message, a bare prompt, or a request with any of these inside."""
    if isinstance(value, str):
        return [Message("user", value)]
    if isinstance(value, list) and depth:
        return [message for item in value for message in _messages(item, depth - 1)]
    if not (isinstance(value, dict) and depth):
        return []
    if role := _ROLES.get(as_text(value.get("role") or value.get("type")).lower()):
        return [Message(role, _text(value.get("data") or value))]
    config = value.get("config")
    system = value.get("system") or (config.get("system_instruction") if isinstance(config, dict) else None)
    keys = ("messages", "contents", "prompt", "inputs", "input", "kwargs", "question", "query")
    inner = next((value[key] for key in keys if value.get(key)), None) if "role" not in value else None
    return [Message("system", _text(system))] * bool(system) + _messages(inner, depth - 1)


def _content(value: Any) -> str:
    """Parts may come as JSON text, but so may what a user typed."""
    return _text(decoded(value)) or (value if isinstance(value, str) and not value.startswith("[{") else "")


def _text(value: Any, depth: int = _DEEPEST) -> str:
    """Images, tool calls and reasoning are left out."""
    if isinstance(value, list) and depth:
        return "\n".join(filter(None, (_text(part, depth - 1) for part in value)))
    if isinstance(value, dict) and depth:
        kind = as_text(value.get("type"))
        is_text = kind in ("", "text", "input_text", "output_text", "message", *_ROLES) and not value.get("thought")
        return _text(value.get("parts") or value.get("text") or value.get("content"), depth - 1) if is_text else ""
    return value if isinstance(value, str) else ""
