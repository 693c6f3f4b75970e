"""OTLP requests from and to bytes. An unreadable span, log record or metric costs only itself."""

from dataclasses import dataclass
from typing import Any

import orjson
from google.protobuf.message import DecodeError, Message

from spanward_collector.otlp import json_text
from spanward_collector.otlp.errors import MalformedError
from spanward_collector.otlp.json_mapping import spellings, write_fields
from spanward_collector.otlp.parts import JsonPart, Part, ProtobufPart
from spanward_processors.signals import NESTING, REQUEST_TYPES, Request, Signal

__all__ = [
    "REQUEST_KEYS",
    "Decoded",
    "MalformedError",
    "decode_document",
    "decode_json",
    "decode_protobuf",
    "encode_json",
    "signals_in",
]

REQUEST_KEYS = {key: signal for signal, kind in REQUEST_TYPES.items() for key in spellings(kind.DESCRIPTOR.fields[0])}
"""The JSON keys that tell which signal a request holds."""


@dataclass(slots=True)
class Decoded:
    request: Request
    rejected: int = 0
    """How many items were left out as unreadable."""
    why: str = ""
    """What was wrong with the first of them."""


def decode_protobuf(signal: Signal, body: bytes) -> Decoded:
    try:
        return Decoded(REQUEST_TYPES[signal].FromString(body))
    except DecodeError:
        return _decode_by_parts(signal, ProtobufPart(body))


def decode_json(signal: Signal, body: bytes) -> Decoded:
    return decode_document(signal, json_text.parse(body) if body else {})


def decode_document(signal: Signal, document: object) -> Decoded:
    """Like `decode_json`, for JSON that is already parsed."""
    if (found := signals_in(document)) and signal not in found:
        raise MalformedError(f"the request holds {found[0]}, not {signal}")
    return _decode_by_parts(signal, JsonPart(document))


def signals_in(document: object) -> list[Signal]:
    keys = document if isinstance(document, dict) else {}
    return list(dict.fromkeys(signal for key, signal in REQUEST_KEYS.items() if key in keys))


def encode_json(message: Message) -> bytes:
    """OTLP/JSON on one line."""
    return orjson.dumps(write_fields(message))


def _decode_by_parts(signal: Signal, whole: Part) -> Decoded:
    decoded = Decoded(REQUEST_TYPES[signal]())

    def adopt(parent: Any, parts: list[Part], path: tuple[str, ...]) -> None:
        """Add each readable part to the field `path[0]`, and its own parts likewise below it."""
        siblings = getattr(parent, path[0])
        kind = parent.DESCRIPTOR.fields_by_name[path[0]].message_type
        below = path[1:]
        for part in parts:
            head, children = part.split(kind.fields_by_name[below[0]]) if below else (part, [])
            try:
                siblings.append(head.read(kind))
            except MalformedError as error:
                decoded.rejected += _count_items(part, kind, below)
                decoded.why = decoded.why or str(error)
                continue
            if below:
                adopt(siblings[-1], children, below)

    _, resources = whole.split(decoded.request.DESCRIPTOR.fields[0])
    adopt(decoded.request, resources, NESTING[signal])
    return decoded


def _count_items(part: Part, kind: Any, path: tuple[str, ...]) -> int:
    if not path:
        return 1
    field = kind.fields_by_name[path[0]]
    return sum(_count_items(child, field.message_type, path[1:]) for child in part.split(field)[1])
