"""OTLP requests from and to bytes. An unreadable span, log record or metric costs only itself.

A request is cut into slices before anything is parsed, so what it takes to read grows only with its size.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import orjson
from google.protobuf.message import DecodeError, Message
from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
from opentelemetry.proto.resource.v1.resource_pb2 import Resource

from spanward_collector.otlp import json_text
from spanward_collector.otlp.errors import MalformedError
from spanward_collector.otlp.json_mapping import write_fields
from spanward_collector.otlp.json_requests import to_request
from spanward_processors.base.limits import MOST_ATTRIBUTES, MOST_VALUES
from spanward_processors.otlp.lazy import measure
from spanward_processors.otlp.signals import ITEM_TYPES, REQUEST_TYPES, RawRequest, Request, Signal
from spanward_processors.otlp.wire import Envelope, Item, has_more_values, unwrap, weight, wrap_all

# The limits on a slice, which is a part of a request. The event loop handles one at a time, while checkpoints wait.
_MOST_BYTES, _MOST_WEIGHT, _MOST_ITEMS = 1 << 20, 40_000, 400
_MOST_COPIED_BYTES = 4 << 20
"""The most that a slice's resources and scopes may take if each item gets its own copy."""
_QUICK_BYTES = 16 << 10
_MOST_REPEATED_BYTES = 64 << 20
"""How much a request may grow because each slice repeats its resources and scopes."""


@dataclass(slots=True)
class Decoded:
    signal: Signal
    slices: list[RawRequest] = field(default_factory=list)
    rejected: Counter[str] = field(default_factory=Counter)
    """The items that were left out, by cause."""

    def parsed(self) -> Request:
        return REQUEST_TYPES[self.signal].FromString(b"".join(one.data for one in self.slices))


Decoder = Callable[[Signal, bytes], Decoded]


async def decode_aside(decode: Decoder, signal: Signal, body: bytes) -> Decoded:
    """In a thread, unless it is so quick that checkpoints can wait for it."""
    if decode is decode_protobuf and (whole := _as_one_slice(signal, body)):
        return whole
    return decode(signal, body) if len(body) <= _QUICK_BYTES else await asyncio.to_thread(decode, signal, body)


def decode_protobuf(signal: Signal, body: bytes) -> Decoded:
    if whole := _as_one_slice(signal, body):
        return whole
    decoded, room = Decoded(signal), len(body) + _MOST_REPEATED_BYTES
    try:
        for items in _slices(_within_limits(decoded, unwrap(body))):
            if room < 0:
                decoded.rejected["its resource is too large to be copied for so many items"] += len(items)
            elif valid := _validated(decoded, items):
                decoded.slices.append(valid)
                room -= len(valid.data)
    except DecodeError:
        raise MalformedError("not valid protobuf: it is cut short, damaged or something else") from None
    return decoded


def decode_json(signal: Signal, body: bytes) -> Decoded:
    scanner = json_text.Scanner(body or b"{}")
    try:
        decoded = decode_document(signal, scanner.value())
        scanner.end()
    except MalformedError:
        raise
    except (ValueError, RecursionError) as error:
        raise MalformedError(json_text.explain(error)) from None
    return decoded


def decode_document(signal: Signal, document: object) -> Decoded:
    """Like `decode_json`, for JSON that is already parsed."""
    request, rejected = to_request(signal, document)
    decoded = decode_protobuf(signal, request)
    decoded.rejected += rejected
    return decoded


def encode_json(message: Message) -> bytes:
    """OTLP/JSON on one line."""
    return orjson.dumps(write_fields(message))


def _as_one_slice(signal: Signal, body: bytes) -> Decoded | None:
    """The quick way, for the usual request."""
    if len(body) <= _MOST_BYTES and weight(body) <= _MOST_WEIGHT:
        with suppress(DecodeError):
            items, largest_envelope = measure(body)
            if items <= _MOST_ITEMS and items * largest_envelope <= _MOST_COPIED_BYTES:
                request = REQUEST_TYPES[signal].FromString(body)
                return Decoded(signal, [RawRequest.of(request, body)] if items else [])
    return None


def _within_limits(decoded: Decoded, items: Iterable[Item]) -> Iterator[Item]:
    kind, checked, fault = ITEM_TYPES[decoded.signal].DESCRIPTOR, None, ""
    for envelope, item in items:
        if envelope is not checked:
            checked, fault = envelope, _fault_in(envelope)
        try:
            if why := fault or (has_more_values(kind, item, MOST_VALUES) and f"more than {MOST_VALUES:,} values"):
                decoded.rejected[why] += 1
            else:
                yield envelope, item
        except DecodeError:
            decoded.rejected[_damaged(kind)] += 1


def _fault_in(envelope: Envelope) -> str:
    for kind, data in (Resource, envelope.resource), (InstrumentationScope, envelope.scope):
        try:
            if has_more_values(kind.DESCRIPTOR, data, 2 * MOST_ATTRIBUTES):
                return f"{kind.DESCRIPTOR.name} has more than {MOST_ATTRIBUTES:,} attributes"
            kind.FromString(data)
        except DecodeError:
            return _damaged(kind.DESCRIPTOR)
    return ""


def _slices(items: Iterable[Item]) -> Iterator[list[Item]]:
    """An item that is too much for a slice gets one to itself."""
    gathered: list[Item] = []
    size = total_weight = copied = 0
    for envelope, item in items:
        own_size, own_weight = len(item), weight(item)
        if not gathered or envelope is not gathered[-1][0]:
            own_size += envelope.size
            own_weight += weight(envelope.resource) + weight(envelope.scope)
        size, total_weight, copied = size + own_size, total_weight + own_weight, copied + envelope.size
        is_over = size > _MOST_BYTES or total_weight > _MOST_WEIGHT or copied > _MOST_COPIED_BYTES
        if gathered and (is_over or len(gathered) == _MOST_ITEMS):
            yield gathered
            gathered, size, total_weight, copied = [], own_size, own_weight, envelope.size
        gathered.append((envelope, item))
    if gathered:
        yield gathered


def _validated(decoded: Decoded, items: list[Item]) -> RawRequest | None:
    def readable(some: list[Item]) -> RawRequest | None:
        try:
            # As a whole request, because the limit on nesting counts from the top.
            return RawRequest.of(REQUEST_TYPES[decoded.signal].FromString(data := wrap_all(some)), data)
        except DecodeError:
            return None

    if whole := readable(items):
        return whole
    valid = [item for item in items if readable([item])]
    decoded.rejected[_damaged(ITEM_TYPES[decoded.signal].DESCRIPTOR)] += len(items) - len(valid)
    return readable(valid) if valid else None


def _damaged(kind: Any) -> str:
    return f"{kind.name} has invalid UTF-8, is nested too deeply or is damaged"
