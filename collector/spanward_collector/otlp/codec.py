"""OTLP requests from and to bytes. An unreadable span, log record or metric costs only itself.

A request is cut into slices before anything is parsed, so what it takes to read grows only with its size.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import starmap

import orjson
from google.protobuf.message import DecodeError, Message

from spanward_collector.otlp import json_text
from spanward_collector.otlp.bounds import MOST_COPIED_BYTES, Bounds, damaged
from spanward_collector.otlp.errors import MalformedError
from spanward_collector.otlp.json_mapping import write_fields
from spanward_collector.otlp.json_requests import to_request
from spanward_processors.base.effort import in_background
from spanward_processors.otlp.lazy import measure
from spanward_processors.otlp.signals import ITEM_TYPES, REQUEST_TYPES, RawRequest, Request, Signal
from spanward_processors.otlp.wire import Item, Writer, unwrap, weight, wrap_all
from spanward_processors.policy import Policy

# The limits on a slice, which is a part of a request. The event loop handles one at a time, while checkpoints wait.
_MOST_BYTES, _MOST_WEIGHT, _MOST_ITEMS = 1 << 20, 40_000, 400
_QUICK_BYTES = 16 << 10


@dataclass(slots=True)
class Decoded:
    signal: Signal
    slices: list[RawRequest] = field(default_factory=list)
    rejected: Counter[str] = field(default_factory=Counter)
    """The items that were left out, by cause."""
    replaced: int = 0
    """The values that gave way to a marker, since their item or resource was too large."""

    def parsed(self) -> Request:
        return REQUEST_TYPES[self.signal].FromString(b"".join(one.data for one in self.slices))


Decoder = Callable[[Signal, bytes, Policy], Decoded]


async def decode_aside(decode: Decoder, signal: Signal, body: bytes, policy: Policy) -> Decoded:
    """In a thread, unless it is so quick that checkpoints can wait for it."""
    if decode is decode_protobuf and (whole := _as_one_slice(signal, body)):
        return whole
    if len(body) <= _QUICK_BYTES:
        return decode(signal, body, policy)
    return await asyncio.to_thread(in_background, partial(decode, signal, body, policy))


def decode_protobuf(signal: Signal, body: bytes, policy: Policy | None = None) -> Decoded:
    if whole := _as_one_slice(signal, body):
        return whole
    bounds = Bounds(signal, len(body), policy, (decoded := Decoded(signal)).rejected)
    try:
        for items in _slices(filter(None, starmap(bounds.apply, unwrap(memoryview(body))))):
            if valid := _validated(decoded, items):
                decoded.slices.append(valid)
    except DecodeError:
        raise MalformedError("not valid protobuf: it is cut short, damaged or something else") from None
    decoded.replaced = bounds.replaced
    return decoded


def decode_json(signal: Signal, body: bytes, policy: Policy | None = None) -> Decoded:
    return _decode_converted(signal, *_from_json(signal, body), policy)


def decode_document(signal: Signal, document: object) -> Decoded:
    """Like `decode_json`, for JSON that is already parsed."""
    return _decode_converted(signal, *to_request(signal, document), None)


def encode_json(message: Message) -> bytes:
    """OTLP/JSON on one line."""
    return orjson.dumps(write_fields(message))


def _from_json(signal: Signal, body: bytes) -> tuple[Writer, Counter[str]]:
    scanner = json_text.Scanner(body or b"{}")
    try:
        converted = to_request(signal, scanner.value())
        scanner.end()
    except MalformedError:
        raise
    except (ValueError, RecursionError) as error:
        raise MalformedError(json_text.explain(error)) from None
    return converted


def _decode_converted(signal: Signal, request: Writer, rejected: Counter[str], policy: Policy | None) -> Decoded:
    decoded = decode_protobuf(signal, request.joined(), policy)
    decoded.rejected += rejected
    return decoded


def _as_one_slice(signal: Signal, body: bytes) -> Decoded | None:
    """The quick way, for the usual request."""
    if len(body) <= _MOST_BYTES and weight(body) <= _MOST_WEIGHT:
        with suppress(DecodeError):
            items, largest_envelope = measure(body)
            if items <= _MOST_ITEMS and items * largest_envelope <= MOST_COPIED_BYTES:
                request = REQUEST_TYPES[signal].FromString(body)
                return Decoded(signal, [RawRequest.of(request, body)] if items else [])
    return None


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
        is_over = size > _MOST_BYTES or total_weight > _MOST_WEIGHT or copied > MOST_COPIED_BYTES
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
    decoded.rejected[damaged(ITEM_TYPES[decoded.signal].DESCRIPTOR)] += len(items) - len(valid)
    return readable(valid) if valid else None
