"""Reads tool calls, their results and finish reasons out of a model's messages, old and new style."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from spanward_processors.conventions.guardrails import is_filtered
from spanward_processors.conventions.info import MessageToolCall
from spanward_processors.conventions.tools import canonical_arguments, result_hash
from spanward_processors.otlp.values import decoded, structured


def mentions_in(sent: bytes | None, answers: bytes | None, at: int) -> Iterator[MessageToolCall]:
    """From the attributes that hold a model call's messages."""
    yield from requested_calls(structured(answers), at)
    if sent and b"tool_call_response" in sent:
        yield from returned_results(structured(sent), at)


def requested_calls(output_messages: Any, at: int) -> Iterator[MessageToolCall]:
    for message in _objects(output_messages):
        for part in _objects(message.get("parts") or message.get("tool_calls")):
            match part:
                case {"id": str(call_id), "arguments": given} | {
                    "id": str(call_id),
                    "function": {"arguments": given},
                }:
                    yield MessageToolCall(call_id, at, arguments=canonical_arguments(decoded(given)))


def returned_results(input_messages: Any, at: int) -> Iterator[MessageToolCall]:
    """Only those since the model last spoke: the others were in the input of an earlier call."""
    newest_first = reversed(_objects(input_messages))
    for message in takewhile(lambda message: message.get("role") != "assistant", newest_first):
        for part in _objects(message.get("parts")):
            if part.get("type") == "tool_call_response":
                yield from tool_message(part.get("id"), part.get("response", part.get("result")), at)


def tool_message(call_id: Any, content: Any, at: int) -> Iterator[MessageToolCall]:
    if isinstance(call_id, str):
        yield MessageToolCall(call_id, at, result=result_hash(decoded(content)))


def any_filtered(output_messages: Any) -> bool:
    reasons = (message.get("finish_reason") for message in _objects(output_messages))
    return any(isinstance(reason, str) and is_filtered(reason) for reason in reasons)


def _objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict)]
