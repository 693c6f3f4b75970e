"""Reads a model's messages, in whichever shape a convention or a provider's API gives them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from spanward_processors.base.effort import spend
from spanward_processors.conventions.convention import Field
from spanward_processors.conventions.table import TABLE
from spanward_processors.otlp.values import as_text, decoded

Event = tuple[str, Mapping[str, Any], Any]
"""A span's event or a log record: its name, its attributes and its body."""

_ROLES = {
    "system": "system", "developer": "system", "user": "user", "human": "user",
    "assistant": "assistant", "ai": "assistant", "aimessagechunk": "assistant", "model": "assistant",
    "tool": "tool", "function": "tool",
}  # fmt: skip
_CONTENT_KEYS = ("parts", "content", "contents", "tool_calls", "function_call")
HOLDERS = (
    "messages", "contents", "prompt", "inputs", "input", "kwargs", "question", "query",
    "choices", "candidates", "replies", "generations", "output",
)  # fmt: skip
"""The keys under which a request or a response holds its messages."""
_ID_KEYS = ("call_id", "tool_use_id", "toolCallId", "toolUseId", "id")
_EVENT = re.compile(r"gen_ai\.(?:(system|user|assistant|tool)\.message|choice)")
_INDEXED = re.compile(r"(.+?)\.(\d{1,6}\..+)")
_DEEPEST = 8
_MARKS = frozenset({"type", *_ID_KEYS})
_TEXT_KEYS = frozenset({"text", "role", "thought", "thought_signature", "thoughtSignature", "cache_control"})


class Part(NamedTuple):
    kind: Literal["text", "reasoning", "tool_call", "tool_result", "other"]
    value: Any
    """The text, the call's arguments, or its result."""
    name: str = ""
    call_id: str = ""
    is_error: bool = False


class Message(NamedTuple):
    role: str
    parts: list[Part]
    finish_reason: str = ""

    @property
    def text(self) -> str:
        return "\n".join(part.value for part in self.parts if part.kind == "text" and part.value)


class Exchange(NamedTuple):
    """What a model was sent, and what it answered."""

    input: list[Message]
    output: list[Message]


def exchanges(attributes: Mapping[str, Any], *event_lists: Iterable[Event]) -> Iterator[Exchange]:
    """Each way in which a span may tell of its call, the most exact first. Some tell it twice, and most not at all."""
    yield _in_attributes(attributes)
    for events in event_lists:
        told = Exchange([], [])
        for name, own, body in events:
            yield _in_attributes(own)
            side, messages = in_event(name or as_text(TABLE.first(own, "event")), own, body)
            told[side == "output"].extend(messages)
        yield told


def in_event(name: str, attributes: Mapping[str, Any], body: Any) -> tuple[Literal["input", "output"], list[Message]]:
    """For the older conventions, which have an event for each message."""
    if not (found := _EVENT.fullmatch(name)):
        return "input", []
    value = decoded(body or attributes.get("gen_ai.event.content"))
    if found[1] == "tool" and [] in (body, value):
        return "input", [Message("tool", [Part("tool_result", [], "", as_text(attributes.get("id")))])]
    return "input" if found[1] else "output", read_messages(value or attributes, found[1] or "assistant")


def read_messages(value: Any, role: str, depth: int = _DEEPEST) -> list[Message]:
    """From a list of messages, one message, bare parts or text, or a request that holds any of these.

    `role` is that of whatever names none.
    """
    messages, loose = list[Message](), list[Any]()
    spend(len(value) if isinstance(value, list) else 1)
    if role and value and _is_data(value):
        return [Message(role, _parts_of(value, role))]
    for item in (value if isinstance(value, list) else [value]) if depth else ():
        if isinstance(item, list):
            messages += read_messages(item, role, depth - 1)
        elif isinstance(item, dict) and (found := _messages_in(item, role, depth)) is not None:
            messages += found
        elif item not in (None, ""):
            loose.append(item)
    return [*messages, Message(role, _parts_of(loose, role))] if loose else messages


def _is_data(value: Any) -> bool:
    """A list of numbers, say, is one thing that was said, and no list of messages or parts."""
    return (
        isinstance(value, list)
        and any(isinstance(item, int | float) for item in value)
        and not any(isinstance(item, dict) for item in value)
    )


def _parts_of(content: Any, role: str) -> list[Part]:
    """People call no tools, so what a user sends in the bare shape of a call is only their data."""
    parts = []
    spend(len(content) if isinstance(content, list) else 1)
    for item in content if isinstance(content, list) and not _is_data(content) else [content]:
        if item not in (None, ""):
            part = read_part(item)
            is_lookalike = role == "user" and part.kind == "tool_call" and "name" in item and not item.keys() & _MARKS
            parts.append(Part("other", item) if is_lookalike else part)
    return parts


def _messages_in(item: dict[str, Any], role: str, depth: int) -> list[Message] | None:
    """None if it is only a part of one."""
    kind, finish_reason = as_text(item.get("type")).lower(), as_text(item.get("finish_reason"))
    named = as_text(item.get("role"))[:100].lower() or (kind if kind in _ROLES else "")
    match item:
        case (
            {"lc": 1, "kwargs": inner}
            | {"message": inner}
            | {"content": {"parts": _} as inner}
            | {"data": {"content": _} as inner}
        ):
            inner = _as_parts(inner, role := _ROLES.get(named, named) or role)
            found = read_messages(
                decoded(inner) if isinstance(inner, str) and inner[:1] == "{" else inner, role, depth - 1
            )
            return [
                one._replace(finish_reason=one.finish_reason or finish_reason) for one in found or [Message(role, [])]
            ]
    if named or (not kind and not item.keys().isdisjoint(("parts", "content", "tool_calls"))):
        role, parts = _ROLES.get(named, named) or role, list[Part]()
        for key in _CONTENT_KEYS:
            if (content := item.get(key)) is not None:
                parts += _parts_of(_as_parts(content, role), role)
        if (
            (role == "tool" or (role == "user" and item.get("tool_call_id")))
            and ("content" in item or "tool_call_id" in item)
            and all(part.kind != "tool_result" for part in parts)
        ):
            call_id = as_text(item.get("tool_call_id") or item.get("id"))
            is_error = item.get("status") == "error"
            parts = [
                Part(
                    "tool_result",
                    item.get("content", item.get("contents")),
                    as_text(item.get("name")),
                    call_id,
                    is_error,
                )
            ]
        return [Message(role, parts, finish_reason)]
    if not kind and (inner := next(filter(None, map(item.get, HOLDERS)), None)) and read_part(item).kind == "other":
        config = item.get("config")
        system = item.get("system") or (config.get("system_instruction") if isinstance(config, dict) else None)
        return read_messages(system, "system", depth - 1) + read_messages(inner, role, depth - 1)
    return None


def _as_parts(content: Any, role: str) -> Any:
    """Parts may come as JSON text, but so may what a user typed."""
    if isinstance(content, str) and content.startswith("[{"):
        parts = decoded(content)
        if isinstance(parts, list) and any(
            part.kind != "other" for part in _parts_of([one for one in parts if isinstance(one, dict)], role)
        ):
            return parts
    return content


def read_part(part: Any) -> Part:
    match part:
        case str():
            return Part("text", part)
        case {"message_content": dict(inner)} | {"tool_call": dict(inner)}:
            return read_part(inner)
        case (
            {"type": "reasoning", "content": text}
            | {"type": "reasoning", "text": text}
            | {"type": "thinking", "thinking": text}
            | {"thought": True, "text": text}
        ):
            return Part("reasoning", text)
        case {"type": "text", "content": str(text)} | {"type": _, "text": str(text)}:
            return Part("text", text)
        case {"text": str(text)} if all(key in _TEXT_KEYS or value is None for key, value in part.items()):
            return Part("text", text)
        case (
            ({"name": name, "arguments": value} as call)
            | ({"function": {"name": name, "arguments": value}} as call)
            | ({"custom": {"name": name, "input": value}} as call)
            | ({"toolName": name, "input": value} as call)
            | ({"tool_name": name, "arguments": value} as call)
            | ({"type": "tool_use" | "custom_tool_call", "name": name, "input": value} as call)
            | ({"name": name, "args": value} as call)
            | {"functionCall": {"name": name, "args": value} as call}
            | {"function_call": {"name": name, "args": value} as call}
            | {"function_call": {"name": name, "arguments": value} as call}
            | {"toolUse": {"name": name, "input": value} as call}
        ):
            return Part("tool_call", value, as_text(name), _id_in(call))
        case {"functionCall": {"name": name} as call} | {"function_call": {"name": name} as call}:
            return Part("tool_call", {}, as_text(name), _id_in(call))  # Gemini leaves out empty arguments
        case {"type": "tool_result", "tool_use_id": call_id} if "content" not in part:
            return Part("tool_result", "", "", as_text(call_id), part.get("is_error") is True)
        case {"id": _, "arguments": value}:
            return Part("tool_call", value, "", _id_in(part))
        case (
            ({"type": "tool_call_response", "response": value} as result)
            | ({"type": "tool_call_response", "result": value} as result)
            | ({"type": "tool-result", "output": value} as result)
            | ({"type": "tool_result", "content": value} as result)
            | ({"type": "function_call_output" | "custom_tool_call_output", "output": value} as result)
            | {"function_response": {"response": value} as result}
            | {"functionResponse": {"response": value} as result}
            | {"toolResult": {"content": value} as result}
        ):
            is_error = result.get("is_error") is True or result.get("status") == "error"
            return Part("tool_result", value, as_text(result.get("name")), _id_in(result), is_error)
        case {"tool_call_result": {"result": value, "origin": dict(call)} as result}:
            return Part("tool_result", value, "", _id_in(call), result.get("error") is True)
        case {"function": {"name": name}} | {"type": "tool_call", "name": name} if call_id := _id_in(part):
            return Part("tool_call", None, as_text(name), call_id)  # its arguments were not recorded
        # The Responses API's tools that the agent runs, such as `shell_call` and `computer_call`
        case {"type": str(kind), "call_id": call_id} if kind.endswith("_call"):
            return Part("tool_call", part.get("action") or part.get("operation"), kind[:-5], as_text(call_id))
        case {"type": str(kind), "call_id": call_id} if kind.endswith("_call_output"):
            return Part("tool_result", part.get("output"), "", as_text(call_id), part.get("status") == "failed")
        case {"type": "mcp_approval_response", "approval_request_id": call_id}:
            return Part("tool_result", {"approve": part.get("approve")}, "", as_text(call_id))
    return Part("other", part)


def _id_in(part: Any) -> str:
    return as_text(next(filter(None, map(part.get, _ID_KEYS)), None))


def _in_attributes(attributes: Mapping[str, Any]) -> Exchange:
    spread: dict[str, list[tuple[str, Any]]] = {}
    for key, value in attributes.items():
        if (found := _INDEXED.fullmatch(key)) and TABLE.fields_of(found[1]):
            spread.setdefault(found[1], []).append((found[2], value))
    whole = {**{key: unflattened(entries) for key, entries in spread.items()}, **attributes}

    def read(field: Field, role: str) -> list[Message]:
        return read_messages(decoded(TABLE.first(whole, field)), role)

    sent = read("input_messages", "user")
    if all(message.role != "system" for message in sent):
        sent = read("system_instructions", "system") + sent
    return Exchange(sent, read("output_messages", "assistant") + read("output_tool_calls", "assistant"))


def unflattened(entries: Iterable[tuple[str, Any]]) -> Any:
    """The maps and lists that keys such as `0.message.role` describe."""
    tree: dict[str, Any] = {}
    for key, value in entries:
        spend(0.5)
        _put(tree, key.split(".", _DEEPEST), value)
    return _with_lists(tree)


def _put(tree: dict[str, Any], path: list[str], value: Any) -> None:
    for step in path[:-1]:
        if not isinstance(tree := tree.setdefault(step, {}), dict):
            return
    tree.setdefault(path[-1], value)


def _with_lists(node: Any) -> Any:
    """A map whose keys are all indexes becomes a list."""
    if not isinstance(node, dict):
        return node
    if node and all(key.isdecimal() and len(key) < 7 for key in node):
        return [_with_lists(node[key]) for key in sorted(node, key=int)]
    return {key: _with_lists(value) for key, value in node.items()}
