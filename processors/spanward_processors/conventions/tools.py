"""Finds a tool call's own arguments, result and error inside what instrumentations wrap them in."""

import hashlib
import itertools
import re
from typing import Any

import orjson

from spanward_processors.base.effort import spend
from spanward_processors.otlp.values import decoded
from spanward_processors.otlp.wire import LARGE_BYTES

LONGEST_TEXT = 1000
_LONGEST_ARGUMENTS, _END_OF_RESULT = 4000, 150
_ERROR_TEXT = re.compile(
    r"\s*(<tool_use_error>|(Tool )?(\w*Error|ERROR|error|\w*Exception)(:|\(| (executing|calling|running|invoking) )"
    r"|Traceback \(most recent|An error occurred while )"
)
_OPENING = re.compile(rb"(?:[^,\n]{0,45}[,\n]){3}")
_EXIT_CODE = re.compile(r"^Process exited with code [1-9]", re.MULTILINE)
_PLACEHOLDER = re.compile(
    r'"?([<\[(_*]+[\w ]*(redacted|masked|hidden|omitted|scrubbed|too_large|not specified|not serializable)'
    r'[\w \':-]*[>\])_*]+|(?-i:REDACTED|MASKED)|\*{3,})"?',
    re.I,
)
_LONGEST_PLACEHOLDER = 60
_TOO_DEEP = itertools.count()
_ENVELOPE_KEYS = frozenset({"kwargs", "data", "tool_call_id"})
_FAILURE_KEYS = frozenset({"isError", "is_error", "success", "ok", "status", "error_type", "error"})
_ERROR_TEXT_KEYS = ("error_details", "error_message", "error", "message", "content")


def arguments_in(text: str) -> bytes | None:
    """Most are short, bare objects, which are kept unread until there is a repeat to compare them with."""
    is_bare = text[:1] == "{" and len(text) <= LONGEST_TEXT and '"input_str"' not in text and '"kwargs"' not in text
    if is_bare and not text.startswith('{"tool_name"'):
        return text.encode()
    return canonical_arguments(decoded(text), is_large=len(text) > LARGE_BYTES)


def unwrap_arguments(arguments: Any) -> Any:
    if not isinstance(arguments, dict):
        return arguments
    if "input_str" in arguments:
        return arguments.get("inputs") or decoded(arguments["input_str"])
    if "kwargs" in arguments and arguments.get("args") == []:
        return arguments["kwargs"]
    return arguments["arguments"] if arguments.keys() == {"tool_name", "arguments"} else arguments


def canonical_arguments(arguments: Any, *, is_large: bool = False) -> bytes | None:
    """JSON that is equal for equal calls, and small enough to keep in memory."""
    if isinstance(arguments, dict):
        arguments = unwrap_arguments(arguments)
    elif arguments in (None, "", "null") or _is_withheld(arguments):
        return None
    canonical = None if is_large else _canonical(arguments)
    if (canonical is None or len(canonical) > _LONGEST_ARGUMENTS) and isinstance(arguments, dict):
        spend(len(arguments) / 4)
        canonical = _canonical({key: _abridged(value) for key, value in arguments.items()})
    if canonical is None or len(canonical) > _LONGEST_ARGUMENTS:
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


def comparable(result: Any) -> bytes | None:
    """Small enough to keep in memory. Times and ids, which two equal results may differ in, are mostly at the ends."""
    if result is None or _is_withheld(result):
        return None
    whole = result.encode(errors="replace") if isinstance(result, str) else _canonical(result)
    if len(whole) <= 3 * _END_OF_RESULT:
        return bytes(memoryview(whole))
    # Cut at separators, so that a duration of another length moves nothing into the middle or out of it.
    first = found.end() if (found := _OPENING.match(whole)) else _END_OF_RESULT
    last = len(whole) - (
        found.end() if (found := _OPENING.match(whole[: -_END_OF_RESULT - 1 : -1])) else _END_OF_RESULT
    )
    return b"%b #%d# %b" % (whole[:first], hash(whole[first:last]), whole[last:])


def reads_as_error(result: Any) -> bool:
    """For a result that no span vouches for, such as one in a model's messages."""
    match result:
        case [{"json": inner}]:
            return is_error_shaped(inner)
        case [{"text": str(text)}] | str(text):
            return bool(_ERROR_TEXT.match(text) or is_error_shaped(decoded(text)))
    return is_error_shaped(result)


def is_error_shaped(result: Any) -> bool:
    """Many tools return their failure instead of raising it."""
    if isinstance(result, str):
        return _EXIT_CODE.search(result, 0, _END_OF_RESULT) is not None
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


def _is_withheld(value: Any) -> bool:
    """A mask makes different calls look the same."""
    return type(value) is str and len(value) <= _LONGEST_PLACEHOLDER and _PLACEHOLDER.fullmatch(value) is not None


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
