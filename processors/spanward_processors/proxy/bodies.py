"""Parses what an agent or a provider sent, trusting neither its size nor its shape."""

import re
from typing import Any

import orjson

from spanward_processors.base.limits import MOST_VALUES

Json = dict[str, Any]

_ESCAPE = re.compile(rb"\\(?:\\|ud[89ab]\w\w\\ud[c-f]\w\w|(ud[89a-f]\w\w))", re.I)
"""Its group is half a surrogate pair, which JavaScript leaves where it cuts a string inside an emoji."""


class UnreadableError(Exception):
    """Its message names the cause, and quotes nothing."""


def parse_object(body: bytes) -> Json:
    if len(body) > MOST_VALUES and body.count(b",") > MOST_VALUES:
        raise UnreadableError(f"it may hold more than {MOST_VALUES:,} values")
    try:
        try:
            parsed = orjson.loads(body)
        except orjson.JSONDecodeError:
            parsed = orjson.loads(_ESCAPE.sub(lambda found: rb"\ufffd" if found[1] else found[0], body))
    except orjson.JSONDecodeError:
        raise UnreadableError("it is not JSON") from None
    if not isinstance(parsed, dict):
        raise UnreadableError("it is not a JSON object")
    return parsed


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_string(value: Any) -> str:
    return value if isinstance(value, str) else ""
