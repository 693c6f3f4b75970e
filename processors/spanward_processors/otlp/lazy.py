"""Reads OTLP without parsing most of it. Every trick that rests on protobuf's encoding of attributes is here.

Making a Python object of each attribute would cost more than all else that the gateway does with a span. So attributes
stay the bytes that they came as, are recognised by those bytes, and are parsed only where a value is needed.
"""

import re
from collections.abc import Callable, Iterable, Iterator, MutableSequence, Sequence
from typing import Any, Protocol

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto, FileDescriptorProto
from google.protobuf.unknown_fields import UnknownFieldSet
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue, KeyValueList
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from spanward_processors.otlp.signals import ITEM_TYPES, NESTING, REQUEST_TYPES, RawRequest, Signal
from spanward_processors.otlp.wire import LARGE_BYTES, Bytes, Envelope, field, fields, unwrap

Attributes = tuple[bytes, ...]
"""Each is a serialized `KeyValue`."""

EMPTY_ENDINGS = (b"\x12\x00", b"\x12\x02\x0a\x00", b"\x12\x02\x18\x00")
"""How an attribute ends whose value is unset, an empty string or zero."""
NUMBER_OPENINGS = frozenset({b"\x12\x02\x10", b"\x12\x09\x21", *(b"\x12%c\x18" % size for size in range(2, 12))})
"""The three bytes after the key of an attribute whose value is a boolean, a double or an integer."""

_ONE_WORD = re.compile(
    rb"\x0a[\x01-\x7f]([\w.]+)\x12[\x00-\x7f](?:\x0a([\x01-\x7f])([\w-]+)|\x18[\x80-\xff]{0,9}[\x00-\x7f])"
)
_FIELD = FieldDescriptorProto


class LazyEvent(Protocol):
    name: str
    attributes: MutableSequence[bytes]


class LazySpan(LazyEvent, Protocol):
    trace_id: bytes
    span_id: bytes
    parent_span_id: bytes
    trace_state: str
    kind: int
    start_time_unix_nano: int
    end_time_unix_nano: int
    status: Status
    events: Sequence[LazyEvent]
    links: Sequence[Any]

    def SerializeToString(self) -> bytes: ...  # noqa: N802


class LazyLog(Protocol):
    trace_id: bytes
    span_id: bytes
    event_name: str
    time_unix_nano: int
    observed_time_unix_nano: int
    body: AnyValue
    attributes: MutableSequence[bytes]


class KeyPattern:
    """Tells in one call whether a list of attributes has just these keys, in this order."""

    def __init__(self, openings: Sequence[bytes]) -> None:
        self.value_offsets = list(map(len, openings))
        self._cutter = b"".join([b"%%.%db" % offset for offset in self.value_offsets])  # cuts each after its key
        self._openings = b"".join(openings)

    def fits(self, attributes: Attributes) -> bool:
        """For attributes with the same `key_lengths`."""
        return self._cutter % attributes == self._openings


def key_lengths(attributes: Attributes) -> bytes:
    """A cheap guess at which keys they have."""
    return b"%2.2b" * len(attributes) % attributes


def with_keys_first(attributes: Attributes) -> Attributes:
    """Each with its key before its value, which is not how the Collector writes them."""
    if all(attribute.startswith(b"\x0a") for attribute in attributes):
        return attributes
    return tuple([KeyValue.FromString(attribute).SerializeToString() for attribute in attributes])


def openings(attributes: Attributes) -> Attributes:
    """Of attributes `with_keys_first`, each up to its value."""
    return tuple(
        [one[: one[1] + 2] if one[:1] == b"\x0a" and one[1] < 0x80 else _long_opening(one) for one in attributes]
    )


def _long_opening(attribute: bytes) -> bytes:
    return attribute[: next(fields(attribute, 0, len(attribute)))[2]] if attribute[:1] == b"\x0a" else b""


def key_in(opening: bytes) -> str:
    return KeyValue.FromString(opening).key


def one_word(attribute: bytes) -> tuple[str, str] | None:
    """The key and the word of an attribute that has nothing else in it. A count is an empty word."""
    if not (match := _ONE_WORD.fullmatch(attribute)):
        return None
    key, length, word = match.groups(b"")
    if attribute[1] != len(key) or attribute[len(key) + 3] != len(attribute) - len(key) - 4:
        return None
    return (key.decode(), word.decode()) if not word or length[0] == len(word) else None


def string_finder(keys: Iterable[str]) -> Callable[[bytes], Iterator[str]]:
    """Makes a function that finds, anywhere in a request, the strings under those keys that are not empty."""
    openings, length = b"|".join(re.escape(field(1, key.encode())) for key in keys), rb"[\x80-\xff]?[\x00-\x7f]"
    pattern = re.compile(rb"(?:%b)\x12%b\x0a(%b)" % (openings, length, length))

    def find(request: bytes) -> Iterator[str]:
        for found in pattern.finditer(request):
            varint = found[1]
            if size := varint[0] if len(varint) == 1 else varint[0] & 0x7F | varint[1] << 7:
                yield request[found.end() : found.end() + size].decode(errors="replace")

    return find


def lazy_request(signal: Signal, data: bytes) -> Any:
    """Without unknown fields, other than those inside attributes."""
    request = _REQUESTS[signal](data)
    request.DiscardUnknownFields()
    return request


def item_groups(request: RawRequest) -> Iterator[tuple[Envelope, list[tuple[Any, Bytes]]]]:
    """Each scope's items, both parsed and as they came, for a request that is known to hold few enough of them."""
    if len(request.data) > LARGE_BYTES:
        views, parse = unwrap(memoryview(request.data)), LAZY_ITEMS[request.signal]
        return ((envelope, [(parse(view), view)]) for envelope, view in views)
    groups = list(_unparsed_groups(request.data))
    # Parsing them one by one would take twice as long, since each would have memory allocated for it alone.
    parsed = _merged_requests[request.signal](request.data)
    for name in NESTING[request.signal]:
        parsed = getattr(parsed, name)
    in_order = iter(parsed[:])
    return ((envelope, [(next(in_order), data) for data in items]) for envelope, items in groups)


def _unparsed_groups(request: bytes) -> Iterator[tuple[Envelope, list[bytes]]]:
    for outer in _unparsed_items(request).resource_spans[:]:
        resource, schema_url = outer.resource, outer.schema_url
        for inner in outer.scope_spans[:]:
            yield Envelope(resource, inner.scope, schema_url, inner.schema_url), inner.spans[:]


def measure(request: bytes) -> tuple[int, int]:
    """How many items it has, and the size of its largest resource and its largest scope together."""
    outer = _merged_unparsed(request).resource_spans
    heads = outer.resource[:], outer.scope_spans.scope[:]
    return len(outer.scope_spans.spans), sum([max(map(len, each), default=0) for each in heads])


def distinct_strings(spans: bytes) -> set[bytes | str] | None:
    """The attributes and other strings of a request. None if it has unknown fields, which could hold anything."""
    strings: set[bytes | str] = set()
    messages = [_flat_request(spans)]
    for message in messages:
        if len(UnknownFieldSet(message)):
            return None
        for declared, value in message.ListFields():
            if declared.message_type:
                messages.append(value)
            elif declared.name == "attributes" or declared.type == declared.TYPE_STRING:
                strings.update(value[:])
    return strings


def _parsers(originals: dict[Signal, Any], *changes: Callable[[Any], None]) -> dict[Signal, Callable[..., Any]]:
    """For copies of OTLP's messages in which attributes are bytes, and each field has had those changes."""
    pool = descriptor_pool.DescriptorPool()

    def declare(original: Any) -> None:
        for dependency in original.dependencies:
            declare(dependency)
        file = FileDescriptorProto.FromString(original.serialized_pb)
        for message in file.message_type:
            if message.name not in (AnyValue.DESCRIPTOR.name, KeyValueList.DESCRIPTOR.name):  # values stay as they are
                edit(message)
        pool.Add(file)

    def edit(message: DescriptorProto) -> None:
        for declared in message.field:
            if declared.type_name == f".{KeyValue.DESCRIPTOR.full_name}":
                _make_bytes(declared)
            for change in changes:
                change(declared)
        for inner in message.nested_type:
            edit(inner)

    for original in originals.values():
        declare(original.DESCRIPTOR.file)
    copies = {signal: pool.FindMessageTypeByName(one.DESCRIPTOR.full_name) for signal, one in originals.items()}
    return {signal: message_factory.GetMessageClass(copy).FromString for signal, copy in copies.items()}


def _make_bytes(declared: FieldDescriptorProto) -> None:
    declared.type = _FIELD.TYPE_BYTES
    declared.ClearField("type_name")


def _leave_items_unparsed(declared: FieldDescriptorProto) -> None:
    if declared.name in ("resource", "scope", "spans", "schema_url"):
        _make_bytes(declared)


def _merge_groups(declared: FieldDescriptorProto) -> None:
    """Protobuf merges a single message that comes several times, so all of a request's items end up in one list."""
    if any(declared.name in names[:2] for names in NESTING.values()):
        declared.label = _FIELD.LABEL_OPTIONAL
    elif declared.name in ("resource", "scope"):
        declared.label = _FIELD.LABEL_REPEATED
        _make_bytes(declared)


def _flatten(declared: FieldDescriptorProto) -> None:
    """By the same merging, every span's strings end up in one list."""
    if declared.type == _FIELD.TYPE_MESSAGE:
        declared.label = _FIELD.LABEL_OPTIONAL
    elif declared.type == _FIELD.TYPE_STRING:
        declared.label = _FIELD.LABEL_REPEATED


_REQUESTS = _parsers(REQUEST_TYPES)
_flat_request = _parsers(REQUEST_TYPES, _flatten)[Signal.TRACES]
_unparsed_items = _parsers(REQUEST_TYPES, _leave_items_unparsed)[Signal.TRACES]
_merged_requests = _parsers(REQUEST_TYPES, _merge_groups)
_merged_unparsed = _parsers(REQUEST_TYPES, _merge_groups, _leave_items_unparsed)[Signal.TRACES]
LAZY_ITEMS = _parsers(ITEM_TYPES)
lazy_span: Callable[[Bytes], LazySpan] = LAZY_ITEMS[Signal.TRACES]
