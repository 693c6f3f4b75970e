"""A span's messages, tool arguments and result, and its error, in one shape whichever convention they came in."""

import re
from collections.abc import Iterator
from typing import Any

from spanward_collector.console.views.stored import Step
from spanward_collector.console.views.values import Json, shortened
from spanward_processors.conventions.info import SpanInfo
from spanward_processors.conventions.keys import KEYS, Field
from spanward_processors.otlp.values import as_text, decoded, plain, plain_attributes

LONGEST_TEXT = 100_000

_WHOLE = {
    "gen_ai.system_instructions": ("input", "system"),
    "gen_ai.input.messages": ("input", "user"),
    "ai.prompt.messages": ("input", "user"),
    "gen_ai.prompt": ("input", "user"),
    "gen_ai.output.messages": ("output", "assistant"),
    "gen_ai.completion": ("output", "assistant"),
    "ai.response.text": ("output", "assistant"),
    "ai.response.toolCalls": ("output", "assistant"),
}
"""Keys that hold a list of messages or of parts, with the side and the role that goes without saying."""
_FLAT = re.compile(r"(llm\.input_messages|gen_ai\.prompt|llm\.output_messages|gen_ai\.completion)\.([0-9]{1,6})\.(.+)")
_FLAT_CALL = re.compile(r"tool_calls\.([0-9]{1,6})\.(?:.*\.)?(name|arguments)")
_EVENT = re.compile(r"gen_ai\.(?:(system|user|assistant|tool)\.message|choice)")


def messages_of(step: Step) -> list[Json]:
    """Each has a `side`, a `role` and `parts`. Some instrumentations say it twice, so the first form found stands."""
    for form in (_whole(step.attributes), _flat(step.attributes), _in_events(step)):
        if found := [message for message in form if message["parts"]]:
            return found
    return []


def tool_content(step: Step) -> Json:
    events = {event.name: plain_attributes(event.attributes) for event in step.span.events}
    arguments = _first(step.attributes, "arguments", "input") or events.get("gen_ai.tool.message", {}).get("content")
    result = _first(step.attributes, "result", "output") or events.get("gen_ai.choice", {}).get("message")
    return {"arguments": shortened(arguments, LONGEST_TEXT) or None, "result": shortened(result, LONGEST_TEXT) or None}


def error_of(step: Step, info: SpanInfo, longest: int) -> Json | None:
    if not info.failed:
        return None
    thrown = next((plain_attributes(one.attributes) for one in step.span.events if one.name == "exception"), {})
    found = step.attributes | thrown
    message = (
        _first(found, "error_message")
        or (info.tool_call and info.tool_call.error)
        or step.span.status.message
        or step.own("content.error")
        or step.own("content.reason")
    )
    return {"type": shortened(_first(found, "error_type"), 200), "message": shortened(message, longest)}


def _first(attributes: Json, *fields: Field) -> str:
    return next((as_text(attributes[key]) for field in fields for key in KEYS[field] if key in attributes), "")


def _whole(attributes: Json) -> Iterator[Json]:
    for key, (side, role) in _WHOLE.items():
        value = decoded(attributes.get(key))
        for item in value if isinstance(value, list) else [value]:
            yield _message(side, role, item)


def _flat(attributes: Json) -> Iterator[Json]:
    fields: dict[tuple[str, int], Json] = {}
    for key, value in attributes.items():
        if found := _FLAT.fullmatch(key):
            side = "input" if found[1].endswith(("input_messages", "prompt")) else "output"
            fields.setdefault((side, int(found[2])), {})[found[3].removeprefix("message.")] = value
    for (side, _), said in sorted(fields.items()):
        calls: dict[str, Json] = {}
        for key, value in said.items():
            if found := _FLAT_CALL.fullmatch(key):
                calls.setdefault(found[1], {})[found[2]] = value
        texts = [value for key, value in said.items() if key == "content" or key.endswith(".text")]
        yield _message(side, "assistant", {"role": said.get("role"), "parts": [*texts, *calls.values()]})


def _in_events(step: Step) -> Iterator[Json]:
    told = [(event.name, plain_attributes(event.attributes), None) for event in step.span.events]
    told += [(log.event_name, plain_attributes(log.attributes), plain(log.body)) for log in step.logs]
    for name, attributes, body in told:
        yield from _whole(attributes)
        if found := _EVENT.fullmatch(name or as_text(attributes.get("event.name"))):
            said = decoded(body or attributes.get("gen_ai.event.content")) or attributes
            if isinstance(said, dict) and "message" in said:
                said = decoded(said["message"])
            yield _message("input" if found[1] else "output", found[1] or "assistant", said)


def _message(side: str, role: str, said: Any) -> Json:
    match said:
        case {"content": {"parts": _} as inner}:
            said = inner
    parts = [said]
    if isinstance(said, dict) and not {"role", "parts", "content", "tool_calls"}.isdisjoint(said):
        role = shortened(said.get("role"), 100) or role
        role = "assistant" if role == "model" else role
        parts = [decoded(said.get(key)) for key in ("parts", "content", "tool_calls")]
    flat = [part for some in parts for part in (some if isinstance(some, list) else [some])]
    return {"side": side, "role": role, "parts": [_part(part) for part in flat if part not in (None, "")]}


def _part(part: Any) -> Json:
    kind, name, text = "text", None, part
    match part:
        case {"type": "text" | "reasoning", "content": text} | {"text": str(text)}:
            pass
        case (
            {"name": name, "arguments": text}
            | {"function": {"name": name, "arguments": text}}
            | {"function_call": {"name": name, "args": text}}
            | {"toolName": name, "input": text}
            | {"toolUse": {"name": name, "input": text}}
        ):
            kind = "tool_call"
        case (
            {"type": "tool_call_response", "response": text}
            | {"type": "tool_call_response", "result": text}
            | {"type": "tool-result", "output": text}
            | {"function_response": {"response": text}}
            | {"toolResult": {"content": text}}
        ):
            kind = "tool_result"
    return {"kind": kind, "name": shortened(name, 200) or None, "text": shortened(text, LONGEST_TEXT)}
