"""Spans as OTLP requests, whole or without their long values."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.sdk.trace import ReadableSpan

from spanward_guard.gateway.connection import UnacceptableError

_LONGEST_VALUE = 1024
_MOST_ATTRIBUTES = 256
_MOST_EVENTS = 16
_SPAN_BYTES, _VALUE_BYTES = 200, 10
_LIST_ITEM = re.compile(r"\.\d+(\.|$)")


def encode(spans: Sequence[ReadableSpan]) -> bytes:
    """Two such requests, joined, are one request."""
    try:
        return encode_spans(spans).SerializeToString() if spans else b""
    except Exception as error:
        raise UnacceptableError(f"spans cannot be encoded: {type(error).__name__}") from error


def encode_shortened(span: ReadableSpan) -> bytes:
    """Keeps what a budget counts. A long value becomes its digest, so that equal calls are still equal."""
    try:
        request = encode_spans([span])
        short = request.resource_spans[0].scope_spans[0].spans[0]
    except Exception as error:
        raise UnacceptableError(f"spans cannot be encoded: {type(error).__name__}") from error
    # Some instrumentations spread a prompt over thousands of numbered attributes, so those go first.
    short.attributes.sort(key=lambda pair: bool(_LIST_ITEM.search(pair.key)))
    del short.attributes[_MOST_ATTRIBUTES:], short.events[:-_MOST_EVENTS], short.links[:]
    for attributes in (short.attributes, *(event.attributes for event in short.events)):
        _shorten(attributes)
    if len(short.status.message) > _LONGEST_VALUE:
        short.status.message = _digest(short.status.message.encode())
    short.attributes.add(key="spanward.payload_lost", value=AnyValue(bool_value=True))
    return request.SerializeToString()


def size_of(span: ReadableSpan) -> int:
    """Roughly its bytes in a request, at a fraction of the cost of encoding it."""
    parts = [span.attributes, span.status.description, *(one.attributes for one in span.events)]
    return _SPAN_BYTES + _size_of(parts)


def _size_of(value: object) -> int:
    if isinstance(value, str | bytes):
        return _VALUE_BYTES + len(value)
    if isinstance(value, Mapping):
        return sum(_size_of(key) + _size_of(item) for key, item in value.items())
    return sum(map(_size_of, value)) if isinstance(value, Sequence) else _VALUE_BYTES


def _shorten(attributes: Iterable[KeyValue]) -> None:
    for pair in attributes:
        if len(value := pair.value.SerializeToString()) > _LONGEST_VALUE:
            pair.value.string_value = _digest(value)


def _digest(value: bytes) -> str:
    return f"<LOST {hashlib.sha256(value).hexdigest()}>"
