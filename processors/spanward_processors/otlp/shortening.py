"""Makes a serialized message smaller by replacing its largest values, without parsing or copying them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from opentelemetry.proto.common.v1.common_pb2 import AnyValue

from spanward_processors.otlp.wire import Bytes, field, fields

TOO_LARGE_TYPE = "UNSCRUBBED_TOO_LARGE"
MARKER = f"<{TOO_LARGE_TYPE}>"
_SHORTEST_REPLACED = 256


class Shortened(NamedTuple):
    data: bytes
    replaced: int
    largest_value: int
    """Of the attributes' values and the log's body, as they came."""


class _Value(NamedTuple):
    size: int
    start: int
    is_any_value: bool


def shortened(kind: Any, data: Bytes, most: float) -> Shortened:
    """It is still larger than `most` if it is made of small values. Raises `DecodeError` if it is damaged."""
    values = sorted(_values(kind, data, 0, len(data)), reverse=True)
    size, replacements, marker = len(data), dict[int, bytes](), MARKER.encode()
    for value in values:
        if size <= most:
            break
        replacements[value.start] = field(1, marker) if value.is_any_value else marker
        size -= value.size - len(replacements[value.start])
    largest = next((value.size for value in values if value.is_any_value), 0)
    return Shortened(b"".join(_parts(kind, data, 0, len(data), replacements)), len(replacements), largest)


def _values(kind: Any, data: Bytes, start: int, end: int) -> Iterator[_Value]:
    for number, first, last in fields(data, start, end):
        if last - first < _SHORTEST_REPLACED:
            continue
        known = kind.fields_by_number.get(number)
        if inner := _holder(kind, number):
            yield from _values(inner, data, first, last)
        elif not known or known.message_type or (known.type == known.TYPE_STRING and known.name != "key"):
            yield _Value(last - first, first, bool(known and known.message_type))


def _parts(kind: Any, data: Bytes, start: int, end: int, replacements: dict[int, bytes]) -> Iterator[Bytes]:
    copied_to = field_start = start
    for number, first, last in fields(data, start, end, numbers_too=True):
        if last - first >= _SHORTEST_REPLACED and (first in replacements or _holder(kind, number)):
            content = replacements.get(first) or b"".join(
                _parts(_holder(kind, number), data, first, last, replacements)
            )
            yield data[copied_to:field_start]
            yield field(number, content)
            copied_to = last
        field_start = last
    yield data[copied_to:end]


def _holder(kind: Any, number: int) -> Any:
    """The kind of the field, if it is a message with values in it. A nested value is replaced only as a whole."""
    inner = (known := kind.fields_by_number.get(number)) and known.message_type
    return None if inner is AnyValue.DESCRIPTOR else inner
