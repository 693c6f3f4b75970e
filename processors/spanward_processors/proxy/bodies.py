"""Parses what an agent or a provider sent, trusting neither its size nor its shape."""

import re
from collections.abc import Callable
from typing import Any

import msgspec
import orjson

from spanward_processors.base.limits import MOST_VALUES

Json = dict[str, Any]

_ESCAPE = re.compile(rb"\\(?:\\|ud[89ab]\w\w\\ud[c-f]\w\w|(ud[89a-f]\w\w))", re.I)
"""Its group is half a surrogate pair, which JavaScript leaves where it cuts a string inside an emoji."""


class UnreadableError(Exception):
    """Its message names the cause, and quotes nothing."""


def parse_object(body: bytes) -> Json:
    return _parse(body, orjson.loads)


def parse_request(body: bytes, history_key: str) -> Json:
    """The items of its history are left for `parse_item`. Most are not needed at once, and all would take too long."""

    def loads(data: bytes) -> Json:
        return {
            key: msgspec.json.decode(raw, type=list[msgspec.Raw] | str | None if key == history_key else Any)
            for key, raw in msgspec.json.decode(data, type=dict[str, msgspec.Raw]).items()
        }

    return _parse(body, loads)


def parse_item(item: Any) -> Any:
    try:
        return orjson.loads(memoryview(item)) if isinstance(item, msgspec.Raw) else item
    except orjson.JSONDecodeError:  # such as text that is not UTF-8
        return None


def _parse(body: bytes, loads: Callable[[bytes], Any]) -> Json:
    if len(body) > MOST_VALUES and body.count(b",") > MOST_VALUES:
        raise UnreadableError(f"it may hold more than {MOST_VALUES:,} values")
    try:
        try:
            parsed = loads(body)
        except (ValueError, msgspec.DecodeError):
            parsed = loads(_ESCAPE.sub(lambda found: rb"\ufffd" if found[1] else found[0], body))
    except (ValueError, msgspec.DecodeError, RecursionError):
        parsed = None
    if not isinstance(parsed, dict):
        raise UnreadableError("it is not a JSON object of that API")
    return parsed


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_string(value: Any) -> str:
    return value if isinstance(value, str) else ""
