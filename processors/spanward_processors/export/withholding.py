"""Keeps in the payload of a tool call that broke its schema, wherever the run repeats it."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from spanward_processors.export.jobs import Content, ExportJob, ScrubResult
from spanward_processors.otlp.signals import NESTING, REQUEST_TYPES, Signal
from spanward_processors.otlp.values import key_values
from spanward_processors.run.schema_state import SchemaState

_MARK = key_values({"spanward.payload_withheld": True})
_PLAIN = re.compile(r"[\w @.,:+-]{6,40}", re.ASCII)
"""Text that reads the same under any number of JSON encodings."""
_MOST_OF_A_VALUE = 50


def fingerprints(call_id: str, value: Any) -> set[bytes]:
    """The call's id, by which a model's messages quote it, and pieces of the value."""
    pieces = (_PLAIN.search(str(leaf)) for leaf in _leaves([value, call_id]))
    return {piece[0].encode() for piece in islice(filter(None, pieces), _MOST_OF_A_VALUE)}


def withhold(
    schema_state: SchemaState, shipment: ExportJob, scrubbed: ScrubResult, prune: Callable[[bytes], bytes]
) -> ScrubResult:
    """Comes after scrubbing, so that the scrubber still learns from these payloads what to remove from the others."""
    if not schema_state.withheld:
        return scrubbed
    requests = list(scrubbed.requests)
    for index in {one.request for own in shipment.entries.values() for one in own if one.content is Content.FULL}:
        (signal, original), clean = shipment.job.requests[index], requests[index]
        if not (data := original if clean is None else clean):
            continue
        request = REQUEST_TYPES[signal].FromString(data)
        pruned = _items(signal, REQUEST_TYPES[signal].FromString(prune(data) if signal is Signal.TRACES else data))
        originals = _items(signal, REQUEST_TYPES[signal].FromString(original))
        for item, bare, was in zip(_items(signal, request), pruned, originals, strict=False):
            if signal is Signal.LOGS and _repeats(schema_state, was):
                item.ClearField("body")
                item.ClearField("attributes")
                item.attributes.extend(_MARK)
            elif signal is Signal.TRACES and (was.span_id in schema_state.withheld or _repeats(schema_state, was)):
                item.CopyFrom(bare)
                item.attributes.extend(_MARK)
        requests[index] = request.SerializeToString()
    return ScrubResult(requests, scrubbed.removals, scrubbed.learned)


def _repeats(schema_state: SchemaState, item: Any) -> bool:
    return any(map(item.SerializeToString().__contains__, schema_state.fingerprints))


def _items(signal: Signal, request: Any) -> list[Any]:
    resources, scopes, items = NESTING[signal]
    groups = [scope for resource in getattr(request, resources) for scope in getattr(resource, scopes)]
    return [item for scope in groups for item in getattr(scope, items)]


def _leaves(value: Any) -> Iterator[Any]:
    stack = [value]
    while stack:
        if isinstance(value := stack.pop(), dict | list):
            stack += value.values() if isinstance(value, dict) else value
        else:
            yield value
