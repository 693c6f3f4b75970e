"""Finds a tool call's own arguments, result and error inside what instrumentations wrap them in."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import orjson

from spanward_processors.conventions.info import MessageToolCall
from spanward_processors.conventions.messages import Message
from spanward_processors.otlp.values import decoded

LONGEST_TEXT = 1000
_LONGEST_ARGUMENTS = 4000
_WITHHELD = ("__REDACTED__", "<not specified>", "<not serializable>", "[REDACTED]")
_TOO_DEEP = itertools.count()
_ENVELOPE_KEYS = frozenset({"kwargs", "data", "tool_call_id"})
_FAILURE_KEYS = frozenset({"isError", "is_error", "success", "ok", "status", "error_type", "error"})
_ERROR_TEXT_KEYS = ("error_details", "error_message", "error", "message", "content")


def calls_in(messages: Iterable[Message], at: int) -> Iterator[MessageToolCall]:
    for part in (part for message in messages for part in message.parts if part.call_id):
        if part.kind == "tool_call":
            yield MessageToolCall(part.call_id, at, arguments=canonical_arguments(decoded(part.value)))
        else:
            yield MessageToolCall(part.call_id, at, result=result_hash(decoded(part.value)))


def arguments_in(text: str) -> bytes | None:
    """Most are short, bare objects, which are kept unread until there is a repeat to compare them with."""
    if text[:1] == "{" and len(text) <= LONGEST_TEXT and '"input_str"' not in text and '"kwargs"' not in text:
        return text.encode()
    return canonical_arguments(decoded(text))


def canonical_arguments(arguments: Any) -> bytes | None:
    """JSON that is equal for equal calls, and small enough to keep in memory."""
    if isinstance(arguments, dict):
        if "input_str" in arguments:
            arguments = arguments.get("inputs") or decoded(arguments["input_str"])
        elif "kwargs" in arguments and arguments.get("args") == []:
            arguments = arguments["kwargs"]
    elif arguments is None or arguments == "" or arguments in _WITHHELD:
        return None
    canonical = _canonical(arguments)
    if len(canonical) > _LONGEST_ARGUMENTS and isinstance(arguments, dict):
        canonical = _canonical({key: _abridged(value) for key, value in arguments.items()})
    if len(canonical) > _LONGEST_ARGUMENTS:
        canonical = _canonical(_abridged(arguments))
    return bytes(memoryview(canonical))  # a copy, since orjson's own holds on to some kilobytes to spare


def unwrap_result(result: Any) -> tuple[Any, bool]:
    """The result without a message's ever-changing ids round it, and whether that message reports a failure."""
    if not isinstance(result, dict) or _ENVELOPE_KEYS.isdisjoint(result):
        return result, False
    if "output" in result and isinstance(result.get("kwargs"), dict):
        result = result["output"]
    match result:
        case (
            {"type": "tool", "data": {"content": _} as message}
            | {"lc": 1, "kwargs": {"content": _} as message}
            | ({"tool_call_id": _, "content": _} as message)
        ):
            return decoded(message["content"]), message.get("status") == "error"
    return result, False


def result_hash(result: Any) -> int | None:
    if isinstance(result, str):
        return None if result in _WITHHELD else hash(result)
    return None if result is None else hash(_canonical(result))


def is_error_shaped(result: Any) -> bool:
    """Many tools return their failure instead of raising it."""
    if not isinstance(result, dict) or _FAILURE_KEYS.isdisjoint(result):
        return False
    return (
        result.get("isError") is True
        or result.get("is_error") is True
        or result.get("success") is False
        or result.get("ok") is False
        or result.get("status") in ("error", "ERROR")
        or bool(result.get("error_type") and result.get("error_details"))
        # A record that merely has an error column is no failure.
        or (bool(result.get("error")) and len(result) <= 3)
    )


def error_in(result: Any) -> str:
    if isinstance(result, dict):
        result = next((result[key] for key in _ERROR_TEXT_KEYS if result.get(key) not in (None, True)), result)
    return result if isinstance(result, str) else "" if result is None else _canonical(result).decode()


def _canonical(value: Any) -> bytes:
    try:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
    except orjson.JSONEncodeError:  # orjson reads deeper nesting than it writes
        return orjson.dumps(f"unlike any other {next(_TOO_DEEP)}")


def _abridged(value: Any) -> Any:
    whole = _canonical(value)
    if len(whole) <= LONGEST_TEXT:
        return value
    return f"{whole[:200].decode(errors='ignore')} {int.from_bytes(hashlib.blake2b(whole, digest_size=8).digest())}"
