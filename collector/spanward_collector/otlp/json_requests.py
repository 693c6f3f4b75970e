"""Turns a request in OTLP/JSON into protobuf, an item at a time."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from spanward_collector.otlp.errors import MalformedError
from spanward_collector.otlp.json_mapping import spellings, to_protobuf
from spanward_collector.otlp.json_text import LargeArray, LargeObject
from spanward_processors.otlp import wire
from spanward_processors.otlp.signals import NESTING, REQUEST_TYPES, Signal

REQUEST_KEYS = {key: signal for signal, kind in REQUEST_TYPES.items() for key in spellings(kind.DESCRIPTOR.fields[0])}
"""The JSON keys that tell which signal a request holds."""


def signals_in(document: object) -> list[Signal]:
    keys = document if isinstance(document, dict) else {}
    return list(dict.fromkeys(signal for key, signal in REQUEST_KEYS.items() if key in keys))


def to_request(signal: Signal, document: object) -> tuple[wire.Writer, Counter[str]]:
    """Also the items that were left out, by cause."""
    rejected, found = Counter[str](), list[Signal]()

    def noting_signals(members: Iterable[tuple[str, object]]) -> Iterator[tuple[str, object]]:
        for key, value in members:
            found.extend(signals_in({key: value}))
            yield key, value

    if isinstance(document, dict | LargeObject):
        document = LargeObject(noting_signals(document.items()))
    request, _ = _group(REQUEST_TYPES[signal].DESCRIPTOR, document, NESTING[signal], rejected)
    if found and signal not in found:
        raise MalformedError(f"the request holds {found[0]}, not {signal}")
    return request, rejected


def _group(kind: Any, node: object, path: tuple[str, ...], rejected: Counter[str]) -> tuple[wire.Writer, int]:
    """A request, resource or scope whose children are in the field `path[0]`, and how many items it holds."""
    field, depth = kind.fields_by_name[path[0]], 3 - len(path)
    if not isinstance(node, dict | LargeObject):
        raise MalformedError(f"what should hold {field.json_name} is not a JSON object")
    data, items, has_children, fault = wire.Writer(), 0, False, ""
    for key, value in node.items():
        if key not in spellings(field):
            try:
                to_protobuf(kind, LargeObject(iter([(key, value)])), depth, data)
            except MalformedError as error:
                fault = str(error)
        elif not isinstance(value, list | LargeArray | None):
            raise MalformedError(f"{field.json_name} is not a JSON array")
        elif not has_children:  # in the years between two names, writers filled both with the same items
            for child in value or ():
                if child is not None:
                    content, count = _child(field.message_type, child, path[1:], rejected)
                    if count:
                        data.write_field(field.number, content)
                    items, has_children = items + count, True
    if fault and items:
        rejected[fault] += items
    return (wire.Writer(), 0) if fault else (data, items)


def _child(kind: Any, node: object, path: tuple[str, ...], rejected: Counter[str]) -> tuple[wire.Writer, int]:
    if path:
        return _group(kind, node, path, rejected)
    try:
        return to_protobuf(kind, node, 3, wire.Writer()), 1
    except MalformedError as error:
        rejected[str(error)] += 1
        return wire.Writer(), 0
