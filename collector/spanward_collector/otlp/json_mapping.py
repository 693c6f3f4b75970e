"""OTLP's mapping between JSON values and protobuf fields, driven by the messages' descriptors.

protobuf's own `json_format` will not do: it takes hex ids for base64, quotes the data in its errors,
and is several times slower.
"""

import base64
import binascii
import math
import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

from google.protobuf.descriptor import Descriptor, EnumDescriptor
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from spanward_collector.otlp.errors import MalformedError
from spanward_collector.otlp.json_text import LargeArray, LargeObject
from spanward_processors.base.limits import MOST_VALUES
from spanward_processors.otlp import wire

MAX_DEPTH = 100
"""protobuf's parsers stop here, so a deeper message could be written but never read again."""

ID_SIZES = {"trace_id": 16, "span_id": 8, "parent_span_id": 8}

FORMER_NAMES = {
    "resource_spans": ("batches",),  # Tempo still writes it.
    "scope": ("instrumentationLibrary", "instrumentation_library"),
    "scope_spans": ("instrumentationLibrarySpans", "instrumentation_library_spans"),
    "scope_logs": ("instrumentationLibraryLogs", "instrumentation_library_logs"),
    "scope_metrics": ("instrumentationLibraryMetrics", "instrumentation_library_metrics"),
    "log_records": ("logs",),
}

_INTEGER_RANGES = {
    Field.CPPTYPE_INT32: range(-(2**31), 2**31),
    Field.CPPTYPE_INT64: range(-(2**63), 2**63),
    Field.CPPTYPE_UINT32: range(2**32),
    Field.CPPTYPE_UINT64: range(2**64),
}
_TOO_DEEP = "a value is nested too deeply"
_SURROGATE = re.compile("[\ud800-\udfff]")


def spellings(field: Field) -> tuple[str, ...]:
    """The JSON keys that stand for a field, the standard one first."""
    return field.json_name, field.name, *FORMER_NAMES.get(field.name, ())


def to_protobuf(kind: Any, node: object, depth: int, data: wire.Writer) -> wire.Writer:
    """Writes a JSON object as a serialized message that lies `depth` below the request."""
    if not isinstance(node, LargeObject):
        data.write(GetMessageClass(kind)(**_read_fields(kind, node, depth)).SerializeToString())
        return data
    if depth > MAX_DEPTH:
        raise MalformedError(_TOO_DEEP)
    for key, value in node.items():  # two messages, one after the other, read as their merger
        if (reader := _readers(kind).get(key)) is None:
            continue
        is_list = reader.repeated and isinstance(value, LargeArray)
        for count, one in enumerate(value if is_list else [value]):
            if count > MOST_VALUES:
                raise MalformedError(f"more than {MOST_VALUES:,} values")
            if reader.inner and isinstance(one, LargeObject) and is_list == reader.repeated:
                data.write_field(reader.number, to_protobuf(reader.inner, one, depth + 1, wire.Writer()))
            else:
                to_protobuf(kind, {key: [one] if is_list else one}, depth, data)
    return data


def _read_fields(kind: Descriptor, node: object, depth: int) -> dict[str, Any]:
    """As arguments for the message's constructor."""
    if not isinstance(node, dict):
        if node is None:
            return {}
        raise MalformedError(f"{kind.name} is not a JSON object")
    if depth > MAX_DEPTH:
        raise MalformedError(_TOO_DEEP)
    readers = _readers(kind)
    fields = {}
    for key, value in node.items():
        if value is None or key not in readers:
            continue
        name, _, repeated, inner, read = readers[key]
        try:
            if not repeated:
                fields[name] = _read_fields(inner, value, depth + 1) if inner else read(value)
            elif inner:
                fields[name] = [_read_fields(inner, one, depth + 1) for one in _only(list, value)]
            else:
                fields[name] = [read(one) for one in _only(list, value)]
        except MalformedError:
            raise
        except (TypeError, ValueError, OverflowError):
            # `key` is one of OTLP's own names, so naming it quotes nothing.
            raise MalformedError(f"{kind.name}.{key} has the wrong type or an invalid value") from None
    return fields


class _Reader(NamedTuple):
    name: str
    number: int
    repeated: bool
    inner: Descriptor | None
    read_scalar: Callable[[Any], object]


@cache
def _readers(kind: Descriptor) -> dict[str, _Reader]:
    return {
        key: _Reader(field.name, field.number, field.is_repeated, field.message_type, _scalar_reader(field))
        for field in kind.fields
        for key in spellings(field)
    }


def _scalar_reader(field: Field) -> Callable[[Any], object]:
    if field.name in ID_SIZES:
        return partial(_read_id, ID_SIZES[field.name])
    if field.enum_type:
        return partial(_read_enum, _enum_numbers(field.enum_type))
    if field.cpp_type in _INTEGER_RANGES:
        return partial(_read_integer, _INTEGER_RANGES[field.cpp_type])
    others: dict[int, Callable[[Any], object]] = {
        Field.TYPE_BOOL: partial(_only, bool),
        Field.TYPE_BYTES: _read_base64,
        Field.TYPE_DOUBLE: _read_double,
    }
    return others.get(field.type, _read_string)


def _only(kind: type, value: object) -> Any:
    if type(value) is not kind:
        raise TypeError
    return value


def _read_string(value: str) -> str:
    # JavaScript leaves half a surrogate pair where it cuts a string inside an emoji. UTF-8 has no such thing.
    return value if str.isascii(value) else _SURROGATE.sub("\N{REPLACEMENT CHARACTER}", value)


def _read_integer(allowed: range, value: Any) -> int:
    if isinstance(value, bool) or (isinstance(value, float) and not value.is_integer()):
        raise TypeError
    number = int(value)
    if number not in allowed:
        raise OverflowError
    return number


def _read_double(value: Any) -> float:
    if isinstance(value, bool):
        raise TypeError
    return float(value)


def _read_base64(value: object) -> bytes:
    text = _only(str, value).rstrip("=")
    return base64.b64decode(text + "=" * (-len(text) % 4), altchars="-_", validate=True)


def _read_id(size: int, value: str) -> bytes:
    """OTLP asks for hex, but whatever uses protobuf's own JSON printer writes base64."""
    try:
        return binascii.unhexlify(value)
    except binascii.Error:
        if len(identifier := _read_base64(value)) != size:
            raise
        return identifier


def _enum_numbers(kind: EnumDescriptor) -> dict[str, int]:
    """By full name (STATUS_CODE_ERROR) and by last word (ERROR)."""
    return {name: one.number for one in kind.values for name in (one.name, one.name.rpartition("_")[2])}


def _read_enum(numbers: dict[str, int], value: object) -> int:
    if isinstance(value, str) and not value.isdigit():
        return numbers.get(value.upper(), 0)  # A name from a later OTLP is like an unknown field.
    return _read_integer(_INTEGER_RANGES[Field.CPPTYPE_INT32], value)


def write_fields(message: Message) -> object:
    """A message as a JSON value."""
    if not message.DESCRIPTOR.full_name.startswith("opentelemetry."):
        return MessageToDict(message, use_integers_for_enums=True)
    node = {}
    for field, value in message.ListFields():
        key, repeated, write = _writer(field)
        node[key] = [write(one) for one in value] if repeated else write(value)
    return node


@cache
def _writer(field: Field) -> tuple[str, bool, Callable[[Any], object]]:
    write: Callable[[Any], object]
    if field.message_type:
        write = write_fields
    elif field.type == Field.TYPE_BYTES:
        write = bytes.hex if field.name in ID_SIZES else _write_base64
    elif field.cpp_type in (Field.CPPTYPE_INT64, Field.CPPTYPE_UINT64):
        write = str
    else:
        write = _write_plain
    return field.json_name, field.is_repeated, write


def _write_base64(value: bytes) -> str:
    return base64.b64encode(value).decode()


def _write_plain(value: object) -> object:
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value
