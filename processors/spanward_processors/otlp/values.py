"""Between OTLP's `AnyValue` and plain Python values."""

import ast
import hashlib
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any

import orjson
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanward_processors.base.effort import spend
from spanward_processors.otlp.wire import LARGE_BYTES, fields, weight

Attribute = str | bool | int | float | tuple[str, ...]
_LARGEST_INTEGER, _LARGEST_COUNT = 2**63 - 1, 2**40
_LONGEST_RECALLED, _LONGEST_REPR = 128, 50_000
_MOST_PARSED = 100_000
"""Values inside one attribute. More would hold up checkpoints, and take many times their size."""


def plain(value: AnyValue) -> Any:
    match value.WhichOneof("value"):
        case "array_value":
            return [plain(item) for item in value.array_value.values[:]]
        case "kvlist_value":
            return plain_attributes(value.kvlist_value.values)
        case "bytes_value":
            return value.bytes_value.hex()
        case None:
            return None
        case scalar:
            return getattr(value, scalar)


def plain_attributes(attributes: Iterable[KeyValue]) -> dict[str, Any]:
    return {pair.key: plain(pair.value) for pair in attributes}


def value_of(attribute: bytes) -> Any:
    """The plain value of a serialized attribute. A short one may be shared, so it is not to be changed."""
    return _recalled(attribute) if len(attribute) <= _LONGEST_RECALLED else _parsed(attribute)


def _parsed(attribute: bytes) -> Any:
    if len(attribute) > LARGE_BYTES:  # a key and a string, as a rule, which the parser would copy once more
        match list(islice(fields(attribute, 0, len(attribute)), 3)):
            case [(1, _, _), (2, start, end)]:
                match list(islice(fields(attribute, start, end), 1)):
                    case [(1, first, last)] if last == end:
                        return str(memoryview(attribute)[first:last], "utf-8", "replace")
    value = KeyValue.FromString(attribute).value
    return value.string_value or value.int_value or bounded_plain(value)


def bounded_plain(value: AnyValue) -> Any:
    """One that holds too many others is read as a digest, which still tells whether two are equal."""
    is_nested = value.WhichOneof("value") in ("array_value", "kvlist_value")
    if is_nested:
        if (count := weight(data := value.SerializeToString())) > _MOST_PARSED:
            return hashlib.blake2b(data, digest_size=16).hexdigest()
        spend(count / 8)
    return plain(value)


_recalled = lru_cache(maxsize=4096)(_parsed)


def text(attribute: bytes | None) -> str:
    if attribute is None:
        return ""
    value = _recalled(attribute) if len(attribute) <= _LONGEST_RECALLED else _parsed(attribute)
    return value if type(value) is str else as_text(value)


def as_text(value: Any) -> str:
    try:
        return value if isinstance(value, str) else "" if value is None else orjson.dumps(value).decode()
    except orjson.JSONEncodeError:  # orjson reads deeper nesting than it writes
        return ""


def count(attribute: bytes | None) -> int:
    """A count, however its sender typed it. Nonsense is zero."""
    if attribute is None:
        return 0
    return as_count(_recalled(attribute) if len(attribute) <= _LONGEST_RECALLED else 0)


def as_count(number: Any) -> int:
    if type(number) is not int:
        try:
            number = int(float(number)) if isinstance(number, str | float) else 0
        except (ValueError, OverflowError):
            return 0
    return number if 0 < number < _LARGEST_COUNT else 0


def decoded(value: Any) -> Any:
    """The object or array that a string holds as JSON; anything else as it is."""
    if isinstance(value, str) and value[:1] in "{[ \n" and not _is_crowded(value):
        spend(len(value) / 200)
        try:
            return parsed if isinstance(parsed := orjson.loads(value), (dict, list)) else value
        except orjson.JSONDecodeError:
            pass
    return value


def from_repr(value: Any) -> Any:
    """The map or list that a string holds as Python writes it; anything else as it is."""
    if isinstance(value, str) and value.startswith(("{'", "[{'")) and len(value) <= _LONGEST_REPR:
        spend(len(value) / 10)
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # an odd escape would be quoted in the log
            return orjson.loads(orjson.dumps(ast.literal_eval(value)))
    return value


def _is_crowded(json: str) -> bool:
    return len(json) > _MOST_PARSED and sum(map(json.count, ",[{")) > _MOST_PARSED


def structured(attribute: bytes | None) -> Any:
    """Conventions allow structured values both as OTLP maps and as JSON text."""
    return None if attribute is None else decoded(value_of(attribute))


def key_values(attributes: Mapping[str, Attribute | None]) -> list[KeyValue]:
    return [KeyValue(key=key, value=_any_value(value)) for key, value in attributes.items() if value is not None]


def span_attributes(attributes: Mapping[str, Attribute | None]) -> bytes:
    """To append to a serialized span."""
    return b"".join([_span_attribute(key, value) for key, value in attributes.items() if value is not None])


@lru_cache(maxsize=1024, typed=True)
def _span_attribute(key: str, value: Attribute) -> bytes:
    (span := Span()).attributes.add(key=key, value=_any_value(value))
    return span.SerializeToString()


def _any_value(value: Attribute) -> AnyValue:
    match value:
        case bool():
            return AnyValue(bool_value=value)
        case int():
            return AnyValue(int_value=min(value, _LARGEST_INTEGER))
        case float():
            return AnyValue(double_value=value)
        case str():
            return AnyValue(string_value=value)
    return AnyValue(array_value=ArrayValue(values=map(_any_value, value)))
