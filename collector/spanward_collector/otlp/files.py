"""Reads OTLP files as other tools write them, telling the format by content and never by name."""

import gzip
import io
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import IO, Any, BinaryIO

from spanward_collector.otlp import codec
from spanward_collector.otlp.documents import REQUEST_OPENING, Broken, find_documents
from spanward_collector.otlp.errors import MalformedError
from spanward_collector.otlp.json_requests import signals_in
from spanward_collector.otlp.streams import Rewound, Stream, Unzstd
from spanward_processors.otlp.signals import NESTING, Request, Signal, items_in

_MAX_LAYERS = 4  # Of compression and framing, one inside another.

_GZIP = b"\x1f\x8b"
_ZSTD = b"\x28\xb5\x2f\xfd"
# A request opens with the byte of a line feed, as text may; but no text has the tag of field 2.
_PROTOBUF = re.compile(rb"\n.*\x12", re.DOTALL)
# The Collector's file exporter puts four bytes of length before each request, which it may compress.
_FRAMED = re.compile(rb"[\0-\x08]...(?:\n|\{\"|" + re.escape(_ZSTD) + rb")", re.DOTALL)
_NOT_TEXT = re.compile("[\0-\x08]")

# Protobuf does not say which signal it holds, and each parses as the others. Their items differ, though.
_LOOKS_RIGHT: dict[Signal, Callable[[Any], object]] = {
    Signal.TRACES: lambda span: span.start_time_unix_nano or (len(span.trace_id), len(span.span_id)) == (16, 8),
    Signal.METRICS: lambda metric: metric.name and metric.WhichOneof("data"),
    Signal.LOGS: lambda log: log.time_unix_nano or log.observed_time_unix_nano or log.HasField("body"),
}


@dataclass(frozen=True, slots=True)
class Located:
    request: Request
    where: str


@dataclass(frozen=True, slots=True)
class Unreadable:
    where: str
    why: str


def read_requests(source: BinaryIO, name: str) -> Iterator[Located | Unreadable]:
    """Every request in `source`, and every place that holds none. Bad content never raises."""
    return _read(source, name, _MAX_LAYERS)


def _read(source: Stream, name: str, layers: int) -> Iterator[Located | Unreadable]:
    rewound = Rewound(source)
    head, stream = rewound.head, io.BufferedReader(rewound)
    if not layers:
        yield Unreadable(name, "it is compressed too many times over")
    elif head.startswith(_GZIP):
        yield from _read(gzip.GzipFile(fileobj=stream), name, layers - 1)
    elif head.startswith(_ZSTD):
        yield from _read(Unzstd(stream), name, layers - 1)
    elif _FRAMED.match(head):
        yield from _read_frames(stream, name, layers - 1)
    elif _PROTOBUF.match(head):
        yield from _read_protobuf(stream.read(), name)
    else:
        yield from _read_text(stream, head, name)
    if rewound.damaged:
        yield Unreadable(name, "the compressed data is cut short or damaged")


def _read_frames(stream: IO[bytes], name: str, layers: int) -> Iterator[Located | Unreadable]:
    for number in count(1):
        if not (prefix := stream.read(4)):
            return
        where, size = f"{name}, request {number}", int.from_bytes(prefix)
        if len(prefix) < 4 or len(frame := stream.read(size)) < size:
            yield Unreadable(where, "it is cut short")
            return
        yield from _read(io.BytesIO(frame), where, layers)


def _read_protobuf(body: bytes, where: str) -> Iterator[Located | Unreadable]:
    try:
        yield from _report(_decode_any_signal(body), where)
    except MalformedError as error:
        yield Unreadable(where, str(error))


def _decode_any_signal(body: bytes) -> codec.Decoded:
    for signal, looks_right in _LOOKS_RIGHT.items():
        decoded = codec.decode_protobuf(signal, body)
        if any(looks_right(item) for items in items_in(decoded.parsed()) for item in items):
            return decoded
    return codec.decode_protobuf(Signal.TRACES, body)


def _read_text(stream: IO[bytes], head: bytes, name: str) -> Iterator[Located | Unreadable]:
    encoding = json.detect_encoding(head)
    opening = head.decode(encoding, errors="replace")
    if _NOT_TEXT.search(opening) and not REQUEST_OPENING.search(opening):
        yield Unreadable(name, "it is not OTLP in JSON or protobuf, plain or compressed with gzip or zstd")
        return
    for found in find_documents(io.TextIOWrapper(stream, encoding, errors="replace")):
        where = f"{name}:{found.line}"
        if isinstance(found, Broken):
            yield Unreadable(where, found.why)
        else:
            yield from _read_document(found.value, where)


def _read_document(document: dict[str, object], where: str) -> Iterator[Located | Unreadable]:
    request = document if signals_in(document) else document.get("trace")  # Tempo's wrapper.
    signals = signals_in(request)
    if document and not signals:
        yield Unreadable(where, "not an OTLP request: it has no resourceSpans, resourceLogs or resourceMetrics")
    for signal in signals:
        try:
            yield from _report(codec.decode_document(signal, request), where)
        except MalformedError as error:
            yield Unreadable(where, str(error))


def _report(decoded: codec.Decoded, where: str) -> Iterator[Located | Unreadable]:
    yield Located(decoded.parsed(), where)
    for why, items in decoded.rejected.items():
        yield Unreadable(where, f"{items} of its {NESTING[decoded.signal][-1].replace('_', ' ')} cannot be read: {why}")
