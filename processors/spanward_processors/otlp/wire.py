"""Takes spans, log records or metrics out of a request as bytes, and puts them into another.

Traces, logs and metrics number their fields alike, and joined requests are one valid request.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import TypeVar

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import DecodeError
from msgspec import Struct

from spanward_processors.base.cache import Cache

_HEAD, _CHILD, _SCHEMA_URL = 1, 2, 3
_VARINT, _DELIMITED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}
_EIGHT_BYTES = FieldDescriptor.TYPE_DOUBLE, FieldDescriptor.TYPE_FIXED64
_PRINTABLE = bytes(range(32, 256))
_WEIGHED_AT_ONCE = 4 << 20
_LARGEST_COPIED = 4000
_LISTED_CHILDREN = 2000
"""More would take memory out of all proportion if they were tiny, so they are looked for a second time instead."""

LARGE_BYTES = 1 << 20
"""Checkpoints wait while more than this is copied, so it is worth some trouble to copy it less often."""

Bytes = bytes | memoryview
_Data = TypeVar("_Data", bytes, memoryview)


class Envelope(Struct, frozen=True, gc=False, cache_hash=True):
    """A resource and a scope, serialized, to go round some items."""

    resource: bytes = b""
    scope: bytes = b""
    resource_schema: bytes = b""
    scope_schema: bytes = b""

    @property
    def size(self) -> int:
        return len(self.resource) + len(self.scope) + len(self.resource_schema) + len(self.scope_schema)

    def wrap(self, items: Iterable[Bytes]) -> bytes:
        """A request that holds the items."""
        outer, inner = _HEADINGS.get(self) or _headings(self)
        parts: list[Bytes] = [b"", inner]
        for item in items:
            parts += prefix(_CHILD, len(item)), item
        size = sum(map(len, parts))
        outer += prefix(_CHILD, size)
        parts[0] = prefix(_HEAD, len(outer) + size) + outer
        return b"".join(parts)


_HEADINGS = Cache[Envelope, list[bytes]](1 << 20)

Item = tuple[Envelope, bytes]
"""A span, log record or metric."""


class Writer:
    """Gathers serialized fields. A large one is not copied until the end, and other threads run while it is."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []
        self._small, self._size = bytearray(), 0

    def write(self, data: bytes) -> None:
        self._size += len(data)
        if len(data) <= _LARGEST_COPIED:
            self._small += data
        else:
            self._parts += bytes(self._small), data
            self._small.clear()

    def write_field(self, number: int, content: "Writer") -> None:
        for part in prefix(number, content._size), *content._parts, bytes(content._small):
            self.write(part)

    def joined(self) -> bytes:
        return b"".join([*self._parts, bytes(self._small)])


def unwrap(request: _Data) -> Iterator[tuple[Envelope, _Data]]:
    """One at a time, and unparsed. Raises `DecodeError` where the request's own framing is broken."""
    for number, start, end in fields(request, 0, len(request)):
        if number == _HEAD:
            resource, resource_schema, scopes = _group(request, start, end)
            for scope_start, scope_end in scopes:
                scope, scope_schema, items = _group(request, scope_start, scope_end)
                envelope = Envelope(resource, scope, resource_schema, scope_schema)
                for item_start, item_end in items:
                    yield envelope, request[item_start:item_end]


def wrap_all(items: Iterable[tuple[Envelope, Bytes]]) -> bytes:
    by_envelope: dict[Envelope, list[Bytes]] = {}
    for envelope, item in items:
        by_envelope.setdefault(envelope, []).append(item)
    return b"".join([envelope.wrap(own) for envelope, own in by_envelope.items()])


def field(number: int, content: bytes) -> bytes:
    return prefix(number, len(content)) + content


@lru_cache(maxsize=4096)  # it is called six times for a span that comes alone
def prefix(number: int, length: int) -> bytes:
    """The tag and the length with which a message, a string or bytes start."""
    encoded = bytearray()
    for value in (number << 3 | _DELIMITED, length):
        while value > 0x7F:
            encoded.append(value & 0x7F | 0x80)
            value >>= 7
        encoded.append(value)
    return bytes(encoded)


def weight(data: bytes) -> int:
    """About the most messages that `data` can hold, found without parsing it.

    Parsing takes time and memory for each message, however small. A small one has a control character for its length,
    and text has few of those.
    """
    starts = range(0, len(data), _WEIGHED_AT_ONCE)  # other threads get their turn between two
    return sum([len(data[start : start + _WEIGHED_AT_ONCE].translate(None, _PRINTABLE)) for start in starts])


def has_more_values(kind: Descriptor, data: Bytes, most: int) -> bool:
    """Whether a message holds more than `most` messages and items of lists, at any depth. It stops counting there."""
    if len(data) <= most:
        return False
    unread = [(kind, fields(data, 0, len(data), numbers_too=True))]
    while unread and most >= 0:
        kind, rest = unread[-1]
        if (found := next(rest, None)) is None:
            unread.pop()
        elif known := kind.fields_by_number.get(found[0]):
            _, start, end = found
            if known.message_type:
                most -= 1
                unread.append((known.message_type, fields(data, start, end, numbers_too=True)))
            elif known.is_repeated:  # numbers, packed or alone; a varint may be as short as a byte
                most -= max((end - start) // (8 if known.type in _EIGHT_BYTES else 1), 1)
    return most < 0


def _headings(envelope: Envelope) -> list[bytes]:
    """What comes before the scopes in a resource's group, and before the items in a scope's."""
    pairs = (envelope.resource, envelope.resource_schema), (envelope.scope, envelope.scope_schema)
    headings = [field(_HEAD, head) + (field(_SCHEMA_URL, url) if url else b"") for head, url in pairs]
    _HEADINGS.put(envelope, headings, 2 * envelope.size)
    return headings


def _group(data: Bytes, start: int, end: int) -> tuple[bytes, bytes, Iterable[tuple[int, int]]]:
    """The resource or scope, the schema URL, and where each child is."""
    head = schema_url = b""
    children: list[tuple[int, int]] = []
    for number, first, last in fields(data, start, end):
        if number == _HEAD:
            head = bytes(data[first:last])
        elif number == _SCHEMA_URL:
            schema_url = bytes(data[first:last])
        elif number == _CHILD and len(children) <= _LISTED_CHILDREN:
            children.append((first, last))
    if len(children) <= _LISTED_CHILDREN:
        return head, schema_url, children
    return head, schema_url, (found[1:] for found in fields(data, start, end) if found[0] == _CHILD)


def fields(data: Bytes, at: int, end: int, *, numbers_too: bool = False) -> Iterator[tuple[int, int, int]]:
    """The number, start and end of each field that is a message, a string or bytes."""
    while at < end:
        tag, at = _varint(data, at, end)
        number, wire_type = tag >> 3, tag & 7
        if wire_type == _DELIMITED:
            length, at = _varint(data, at, end)
        elif wire_type == _VARINT:
            length = _varint(data, at, end)[1] - at
        else:
            length = _FIXED_SIZES.get(wire_type, end)
        start, at = at, at + length
        if at > end or not number:
            raise DecodeError
        if wire_type == _DELIMITED or numbers_too:
            yield number, start, at


def _varint(data: Bytes, at: int, end: int) -> tuple[int, int]:
    value = shift = 0
    while at < end and shift < 70:
        byte, at = data[at], at + 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
        shift += 7
    raise DecodeError
