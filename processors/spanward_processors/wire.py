"""Puts serialized spans or log records into a request without copying them through protobuf objects.

Traces, logs and metrics number their fields alike, and joined requests are one valid request.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from msgspec import Struct

_HEAD, _CHILD, _SCHEMA_URL = 1, 2, 3


class Envelope(Struct, frozen=True, gc=False):
    """A resource and a scope, serialized, to go round some items."""

    resource: bytes = b""
    scope: bytes = b""
    resource_schema: str = ""
    scope_schema: str = ""

    @classmethod
    def of(cls, outer: Any, inner: Any) -> "Envelope":
        """From a request's `ResourceSpans` and one of its `ScopeSpans`, or their like in another signal."""
        return cls(
            outer.resource.SerializeToString(), inner.scope.SerializeToString(), outer.schema_url, inner.schema_url
        )

    def wrap(self, items: Iterable[bytes]) -> bytes:
        scoped = _group(self.scope, items, self.scope_schema)
        body = _group(self.resource, [scoped], self.resource_schema)
        return _prefix(_HEAD, len(body)) + body


def wrap_all(items: Iterable[tuple[Envelope, bytes]]) -> bytes:
    by_envelope: dict[Envelope, list[bytes]] = {}
    for envelope, item in items:
        by_envelope.setdefault(envelope, []).append(item)
    return b"".join(envelope.wrap(own) for envelope, own in by_envelope.items())


def _group(head: bytes, children: Iterable[bytes], schema_url: str) -> bytes:
    parts = [_prefix(_HEAD, len(head)), head]
    for child in children:
        parts += (_prefix(_CHILD, len(child)), child)
    if url := schema_url.encode():
        parts += (_prefix(_SCHEMA_URL, len(url)), url)
    return b"".join(parts)


@lru_cache(maxsize=1 << 14)
def _prefix(field: int, length: int) -> bytes:
    """The tag and the varint length of a length-delimited field."""
    prefix = bytearray([field << 3 | 2])
    while length > 0x7F:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    prefix.append(length)
    return bytes(prefix)
