"""Bounds on one item and on its resource and scope, which are applied before anything is parsed.

An item is handled in one piece, while checkpoints wait, and each run stores its own copy of the resource. So the
largest values give way to the marker that the scrubber has for a text that is too large, and the item itself stays.
"""

from collections import Counter
from typing import Any

from google.protobuf.message import DecodeError
from msgspec.structs import replace
from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
from opentelemetry.proto.resource.v1.resource_pb2 import Resource

from spanward_processors.base.limits import MOST_ATTRIBUTES, MOST_VALUES, value_too_large
from spanward_processors.otlp.shortening import shortened
from spanward_processors.otlp.signals import ITEM_TYPES, Signal
from spanward_processors.otlp.wire import Bytes, Envelope, Item, fields, has_more_values
from spanward_processors.policy import Policy

MOST_COPIED_BYTES = 4 << 20
"""What the copies of resources and scopes may take in a slice. A request has that, and some times its own size."""
_COPIED_TIMES_SIZE = 4
_ITEM_BYTES, _ENVELOPE_BYTES, _SMALL_ENVELOPE_BYTES = 8 << 20, 1 << 20, 4 << 10


class _RefusedError(Exception):
    pass


class Bounds:
    """For one request. With no policy, as for a file, no value is replaced."""

    def __init__(self, signal: Signal, size: int, policy: Policy | None, rejected: Counter[str]) -> None:
        self.replaced = 0
        self._kind: Any = ITEM_TYPES[signal].DESCRIPTOR
        self._policy, self._rejected = policy, rejected
        self._room: float = MOST_COPIED_BYTES + _COPIED_TIMES_SIZE * size
        self._envelope = self._small_envelope = Envelope()
        self._fault, self._trace_id = "", b""

    def apply(self, envelope: Envelope, item: Bytes) -> Item | None:
        """None if the item is refused."""
        try:
            data = self._item(item)
            return self._envelope_for(envelope, data), data
        except _RefusedError as refusal:
            self._rejected[str(refusal)] += 1
        except DecodeError:
            self._rejected[damaged(self._kind)] += 1
        return None

    def _item(self, item: Bytes) -> bytes:
        if has_more_values(self._kind, item, MOST_VALUES):
            raise _RefusedError(f"more than {MOST_VALUES:,} values")
        if len(item) <= _ITEM_BYTES or not self._policy:
            return bytes(item)
        most, largest_value = max(_ITEM_BYTES, 2 * self._policy.scrub.max_size), self._policy.limits.attribute_size
        short = shortened(self._kind, item, most)
        if short.largest_value > largest_value:
            raise _RefusedError(value_too_large(largest_value))
        if len(short.data) > 2 * most:
            raise _RefusedError(f"its small values alone take more than {2 * most:,} bytes")
        self.replaced += short.replaced
        return short.data

    def _envelope_for(self, envelope: Envelope, item: bytes) -> Envelope:
        if envelope is not self._envelope:
            self._envelope, self._small_envelope, self._fault = envelope, envelope, _fault_in(envelope)
            self._trace_id = b""
        if self._fault:
            raise _RefusedError(self._fault)
        if envelope.size <= _SMALL_ENVELOPE_BYTES or not self._policy:
            return envelope
        if envelope.size <= _ENVELOPE_BYTES and self._has_room_for(envelope.size, item):
            return envelope
        if self._small_envelope is envelope:
            self._small_envelope = self._made_small(envelope)
        size = self._small_envelope.size
        if size > 2 * _SMALL_ENVELOPE_BYTES and not (size <= _ENVELOPE_BYTES and self._has_room_for(size, item)):
            raise _RefusedError("its resource is too large to be copied for so many items")
        return self._small_envelope

    def _has_room_for(self, size: int, item: bytes) -> bool:
        """Items of one trace that follow each other share a copy, as far as a slice holds them."""
        field = self._kind.fields_by_name.get("trace_id")
        ids = (item[start:end] for number, start, end in fields(item, 0, len(item)) if number == field.number)
        trace_id = (next(ids, b"") if field else b"") or b"none"
        if (cost := size * size / MOST_COPIED_BYTES if trace_id == self._trace_id else size) > self._room:
            return False
        self._room, self._trace_id = self._room - cost, trace_id
        return True

    def _made_small(self, envelope: Envelope) -> Envelope:
        resource = shortened(Resource.DESCRIPTOR, envelope.resource, _SMALL_ENVELOPE_BYTES)
        scope = shortened(InstrumentationScope.DESCRIPTOR, envelope.scope, _SMALL_ENVELOPE_BYTES)
        self.replaced += resource.replaced + scope.replaced
        return replace(envelope, resource=resource.data, scope=scope.data)


def _fault_in(envelope: Envelope) -> str:
    for kind, data in (Resource, envelope.resource), (InstrumentationScope, envelope.scope):
        try:
            if has_more_values(kind.DESCRIPTOR, data, 2 * MOST_ATTRIBUTES):
                return f"{kind.DESCRIPTOR.name} has more than {MOST_ATTRIBUTES:,} attributes"
            kind.FromString(data)
        except DecodeError:
            return damaged(kind.DESCRIPTOR)
    return ""


def damaged(kind: Any) -> str:
    return f"{kind.name} has invalid UTF-8, is nested too deeply or is damaged"
