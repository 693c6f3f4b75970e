"""Takes spans, log records or metrics out of a request as bytes, and puts them into another.

Traces, logs and metrics number their fields alike, and joined requests are one valid request.
"""

from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from typing import Any

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from msgspec import Struct

_HEAD, _CHILD, _SCHEMA_URL = 1, 2, 3
_LONGEST_RECALLED, _PREFIXES_KEPT = 4000, 8192


class Envelope(Struct, frozen=True, gc=False, cache_hash=True):
    """A resource and a scope, serialized, to go round some items."""

    resource: bytes = b""
    scope: bytes = b""
    resource_schema: str = ""
    scope_schema: str = ""

    def wrap(self, items: Iterable[bytes]) -> bytes:
        return b"".join(self.around(items))

    def around(self, items: Iterable[bytes]) -> list[bytes]:
        """The pieces of a request that holds the items."""
        outer, inner = _headings(self) if len(self.resource) + len(self.scope) > _LONGEST_RECALLED else _recalled(self)
        parts = [b"", inner]
        for item in items:
            parts += _CHILD_PREFIXES[len(item)], item
        size = sum(map(len, parts))
        outer += _CHILD_PREFIXES[size]
        parts[0] = _HEAD_PREFIXES[len(outer) + size] + outer
        return parts


def unwrap(request: bytes) -> Iterator[tuple[Envelope, list[bytes]]]:
    """Each scope's items. This is several times quicker than serializing them one by one."""
    for outer in _shallow_request().FromString(request).children[:]:
        for inner in outer.children[:]:
            yield Envelope(outer.head, inner.head, outer.schema_url, inner.schema_url), inner.children[:]


def slices(request: bytes, size: int) -> Iterator[bytes]:
    """Requests of about `size` bytes that together hold the same items."""
    items, gathered = [], 0
    for envelope, own in unwrap(request):
        for item in own:
            items.append((envelope, item))
            if (gathered := gathered + len(item)) >= size:
                yield wrap_all(items)
                items, gathered = [], 0
    yield wrap_all(items)


@cache
def _shallow_request() -> Any:
    """A message type for any signal's request, which leaves resources, scopes and items unparsed."""
    field, file = FieldDescriptorProto, FileDescriptorProto(name="shallow.proto", syntax="proto3")
    for name, child, number in (("Scope", None, _CHILD), ("Resource", "Scope", _CHILD), ("Request", "Resource", _HEAD)):
        fields = file.message_type.add(name=name).field
        kind = field.TYPE_MESSAGE if child else field.TYPE_BYTES
        fields.add(name="children", number=number, label=field.LABEL_REPEATED, type=kind, type_name=child)
        if number == _CHILD:
            fields.add(name="head", number=_HEAD, type=field.TYPE_BYTES)
            fields.add(name="schema_url", number=_SCHEMA_URL, type=field.TYPE_STRING)
    (pool := DescriptorPool()).Add(file)
    return GetMessageClass(pool.FindMessageTypeByName("Request"))


def wrap_all(items: Iterable[tuple[Envelope, bytes]]) -> bytes:
    by_envelope: dict[Envelope, list[bytes]] = {}
    for envelope, item in items:
        by_envelope.setdefault(envelope, []).append(item)
    return b"".join(envelope.wrap(own) for envelope, own in by_envelope.items())


def _headings(envelope: Envelope) -> tuple[bytes, bytes]:
    return _heading(envelope.resource, envelope.resource_schema), _heading(envelope.scope, envelope.scope_schema)


_recalled = lru_cache(maxsize=256)(_headings)


def _heading(head: bytes, schema_url: str) -> bytes:
    url = schema_url.encode()
    return _HEAD_PREFIXES[len(head)] + head + (_URL_PREFIXES[len(url)] + url if url else b"")


class _Prefixes(dict[int, bytes]):
    """By length: the tag and the varint with which a length-delimited field starts."""

    def __init__(self, field: int) -> None:
        self._tag = field << 3 | 2

    def __missing__(self, length: int) -> bytes:
        prefix, rest = [self._tag], length
        while rest > 0x7F:
            prefix.append(rest & 0x7F | 0x80)
            rest >>= 7
        prefix.append(rest)
        return self.setdefault(length, bytes(prefix)) if length < _PREFIXES_KEPT else bytes(prefix)


_HEAD_PREFIXES, _CHILD_PREFIXES, _URL_PREFIXES = map(_Prefixes, (_HEAD, _CHILD, _SCHEMA_URL))
