"""JSON text to Python values, forgiving what real writers get wrong."""

import json

import orjson

from spanward_collector.otlp.errors import MalformedError

# Unlike orjson, it reads NaN, Infinity, lone surrogates and raw control characters.
FORGIVING = json.JSONDecoder(strict=False)


def parse(body: bytes) -> object:
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError:
        text = body.decode(json.detect_encoding(body), errors="replace")
    try:
        return FORGIVING.decode(text)
    except (ValueError, RecursionError) as error:
        raise MalformedError(explain(error)) from None


def explain(error: ValueError | RecursionError) -> str:
    if isinstance(error, json.JSONDecodeError):
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        return f"not valid JSON: {cause[0].lower()}{cause[1:]} at column {error.colno}"
    if isinstance(error, RecursionError):
        return "the JSON is nested too deeply"
    return "the JSON has a number with too many digits"
