"""Between OTLP's `AnyValue` and plain Python values."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import orjson
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span

Attribute = str | bool | int | float | tuple[str, ...]
_LARGEST_INTEGER, _LARGEST_COUNT = 2**63 - 1, 2**40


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


def text(attribute: KeyValue | None) -> str:
    return "" if attribute is None else attribute.value.string_value or as_text(plain(attribute.value))


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else orjson.dumps(value).decode()


def count(attribute: KeyValue | None) -> int:
    """A count, however its sender typed it. Nonsense is zero."""
    if attribute is None:
        return 0
    value = attribute.value
    try:
        number = value.int_value or int(value.double_value or float(value.string_value or 0))
    except (ValueError, OverflowError):
        return 0
    return number if 0 < number < _LARGEST_COUNT else 0


def decoded(value: Any) -> Any:
    """The object or array that a string holds as JSON; anything else as it is."""
    if isinstance(value, str) and value[:1] in "{[ \n":
        try:
            return parsed if isinstance(parsed := orjson.loads(value), (dict, list)) else value
        except orjson.JSONDecodeError:
            pass
    return value


def structured(attribute: KeyValue | None) -> Any:
    """Conventions allow structured values both as OTLP maps and as JSON text."""
    return None if attribute is None else decoded(attribute.value.string_value or plain(attribute.value))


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
