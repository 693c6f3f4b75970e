"""Keeps in the payload of a tool call that broke its schema, wherever the run repeats it."""

from collections.abc import Callable
from itertools import chain
from typing import Any

from spanward_processors.export.chunks import Content
from spanward_processors.export.jobs import ExportJob
from spanward_processors.otlp.signals import REQUEST_TYPES, Signal, items_in
from spanward_processors.otlp.values import key_values
from spanward_processors.run.schema_state import SchemaState
from spanward_processors.scrubbing.jobs import ScrubResult

_MARK = key_values({"spanward.payload_withheld": True})


def withhold(state: SchemaState, job: ExportJob, result: ScrubResult, prune: Callable[[bytes], bytes]) -> None:
    """Comes after scrubbing, so that the scrubber still learns from these payloads what to remove from the others."""
    for index, (chunk, _) in enumerate(job.unscrubbed if state.withheld else ()):
        signal, data = chunk.signal, result.requests[index]
        if chunk.content is not Content.FULL or not data:
            continue
        request = REQUEST_TYPES[signal].FromString(data)
        pruned = REQUEST_TYPES[signal].FromString(prune(data) if signal is Signal.TRACES else data)
        original = REQUEST_TYPES[signal].FromString(chunk.data)
        for item, bare, was in zip(*(chain(*items_in(one)) for one in (request, pruned, original)), strict=False):
            if signal is Signal.LOGS and _repeats(state, was):
                item.ClearField("body")
                item.ClearField("attributes")
                item.attributes.extend(_MARK)
            elif signal is Signal.TRACES and (was.span_id in state.withheld or _repeats(state, was)):
                item.CopyFrom(bare)
                item.attributes.extend(_MARK)
        result.requests[index] = request.SerializeToString()


def _repeats(schema_state: SchemaState, item: Any) -> bool:
    return any(map(item.SerializeToString().__contains__, schema_state.fingerprints))
