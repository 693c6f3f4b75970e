"""A span's messages, a tool call's content, and an error, in one shape whichever convention they came in."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

from spanward_collector.console.views.stored import AgentSpans, Step
from spanward_collector.console.views.values import Json, shortened
from spanward_processors.conventions import tools
from spanward_processors.conventions.convention import Field
from spanward_processors.conventions.info import SpanInfo, ToolCall
from spanward_processors.conventions.messages import Exchange, Message, Part
from spanward_processors.conventions.table import TABLE
from spanward_processors.otlp.values import as_text, decoded, plain_attributes

LONGEST_TEXT = 100_000

_NEAR_TURNS = 3
_TRACEBACK_ERROR = re.compile(r"^[A-Za-z_][\w.]*(?:: .*)?$", re.MULTILINE)


def described_exchange(exchange: Exchange) -> list[Json]:
    sides = exchange._asdict().items()
    return [{"side": side, **described_message(one, LONGEST_TEXT)} for side, messages in sides for one in messages]


def described_message(message: Message, longest: int) -> Json:
    """Several APIs send a tool's result in the user's name."""
    is_result = all(part.kind == "tool_result" for part in message.parts)
    parts = [
        {
            "kind": "text" if kind == "other" else kind,
            "name": shortened(name, 200) or None,
            "text": shortened(value, longest),
        }
        for kind, value, name, *_ in message.parts
    ]
    return {"role": "tool" if is_result else message.role, "parts": parts}


def tool_content(spans: AgentSpans, call: ToolCall, longest: int) -> Json:
    """Whole, where the tally has only enough to compare. What the call's span lacks comes from the model's messages."""
    step, info = spans.steps.get(call.span_id), spans.info.get(call.span_id)
    arguments, result = _recorded(step) if step and info and info.tool_call else (None, None)
    if arguments is None and call.arguments:
        asked = (part.value for part in _parts_near(spans, call) if _asks_for(part, call))
        arguments = next(asked, call.arguments.decode(errors="replace"))
    if result is None and call.result is not None:
        result = next((part.value for part in _parts_near(spans, call) if _answers(part, call)), None)
    error = None if call.error is None else _whole_error(call.error, step, result)
    return {
        "arguments": shortened(arguments, longest) or None,
        "result": shortened(result, longest) or None,
        "error": error and shortened(error, longest),
    }


def error_of(step: Step, info: SpanInfo, longest: int) -> Json | None:
    if not info.failed:
        return None
    found, call = _with_exception(step), info.tool_call
    message = as_text(
        _first(found, "error_message")
        or (call and call.error and _whole_error(call.error, step, _recorded(step)[1]))
        or step.span.status.message
        or step.own("content.error")
        or step.own("content.reason")
    )
    stack = as_text(found.get("exception.stacktrace"))
    return {
        "type": shortened(_first(found, "error_type"), 200),
        "message": shortened(message, longest),
        "line": shortened(_telling_line(message or stack), 300),
        "stack": shortened(stack, longest) or None,
    }


def _telling_line(error: str) -> str:
    """Python's traceback ends in the error, and others begin with it."""
    lines = _TRACEBACK_ERROR.findall(error) if "Traceback (most recent call last)" in error else []
    return str(lines[-1]) if lines else error.strip().partition("\n")[0]


def _recorded(step: Step) -> tuple[Any, Any]:
    """The arguments and the result, without what an instrumentation has wrapped them in."""
    events = {event.name: plain_attributes(event.attributes) for event in step.span.events}
    arguments = as_text(step.first("arguments", "input")) or events.get("gen_ai.tool.message", {}).get("content")
    result = as_text(step.first("result", "output")) or events.get("gen_ai.choice", {}).get("message")
    bare_arguments = tools.unwrap_arguments(whole_arguments := decoded(arguments))
    bare_result, _ = tools.unwrap_result(whole_result := decoded(result))
    # The text as it came is better than the same again, in which long numbers would be rounded.
    return (
        arguments if bare_arguments is whole_arguments else bare_arguments,
        result if bare_result is whole_result else bare_result,
    )


def _parts_near(spans: AgentSpans, call: ToolCall) -> Iterator[Part]:
    place = bisect_left(spans.turns, call.start, key=lambda turn: turn.start)
    near = range(max(place - _NEAR_TURNS, 0), min(place + _NEAR_TURNS, len(spans.turns)))
    for index in sorted(near, key=lambda index: abs(index - place)):
        sent, answered = spans.exchange_of(spans.turns[index])
        yield from (part for message in reversed([*sent, *answered]) for part in message.parts)


def _asks_for(part: Part, call: ToolCall) -> bool:
    return part.kind == "tool_call" and tools.canonical_arguments(decoded(part.value)) == call.arguments


def _answers(part: Part, call: ToolCall) -> bool:
    return part.kind == "tool_result" and tools.comparable(decoded(part.value)) == call.result


def _whole_error(known: str, step: Step | None, result: Any) -> str:
    """The tally keeps only the beginning of a long one."""
    if len(known) < tools.LONGEST_TEXT:
        return known
    told = [_first(_with_exception(step), "error_message"), step.span.status.message] if step else []
    opening = known[-tools.LONGEST_TEXT // 2 :]
    return next((one for one in (*told, tools.error_in(decoded(result))) if opening in one), f"{known}… (cut short)")


def _with_exception(step: Step) -> Json:
    thrown = (plain_attributes(one.attributes) for one in step.span.events if one.name == "exception")
    return step.attributes | next(thrown, {})


def _first(attributes: Json, *fields: Field) -> str:
    return as_text(TABLE.first(attributes, *fields))
