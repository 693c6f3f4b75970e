"""A span's messages, tool arguments and result, and its error, in one shape whichever convention they came in."""

from spanward_collector.console.views.stored import Step
from spanward_collector.console.views.values import Json, shortened
from spanward_processors.conventions.convention import Field
from spanward_processors.conventions.info import SpanInfo
from spanward_processors.conventions.messages import Message, exchanges
from spanward_processors.conventions.table import TABLE
from spanward_processors.otlp.values import as_text, plain, plain_attributes

LONGEST_TEXT = 100_000

_KINDS = {"tool_call": "tool_call", "tool_result": "tool_result"}


def messages_of(step: Step) -> list[Json]:
    """Each has a `side`, a `role` and `parts`. Some instrumentations record them twice, so the first form wins."""
    events = [(event.name, plain_attributes(event.attributes), None) for event in step.span.events]
    events += [(log.event_name, plain_attributes(log.attributes), plain(log.body)) for log in step.logs]
    for exchange in exchanges(step.attributes, events):
        sides = exchange._asdict().items()
        if shown := [_message(side, message) for side, messages in sides for message in messages if message.parts]:
            return shown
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
    return as_text(TABLE.first(attributes, *fields))


def _message(side: str, message: Message) -> Json:
    parts = [
        {"kind": _KINDS.get(kind, "text"), "name": shortened(name, 200) or None, "text": shortened(value, LONGEST_TEXT)}
        for kind, value, name, *_ in message.parts
    ]
    return {"side": side, "role": message.role, "parts": parts}
