"""Splits a request into each trace's part."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import Any

from spanward_processors.conventions.attributes import AttributeReader
from spanward_processors.conventions.info import Origin
from spanward_processors.conventions.reader import subjects_in
from spanward_processors.otlp.lazy import LAZY_ITEMS, lazy_request
from spanward_processors.otlp.signals import Signal
from spanward_processors.otlp.values import text
from spanward_processors.otlp.wire import Envelope, unwrap

_NO_TRACE = bytes(16)
_MOST_SOURCES, _LARGEST_REMEMBERED_SOURCE = 500, 4000


@dataclass(frozen=True, eq=False, slots=True)
class Source:
    """A resource and a scope."""

    full: Envelope
    pruned: Envelope
    origin: Origin


Item = tuple[Any, bytes]
"""A span or a log record, as `shallow` parses it and as it was on the wire."""
TraceItems = dict[Source, list[Item]]
"""One trace's share of a request."""


@dataclass
class AcceptResult:
    rejected: Counter[str] = field(default_factory=Counter)
    """Items that will never be taken, by cause."""
    deferred: bool = False
    """Some traces found no room. The sender is to try again; what was taken is not taken twice."""
    envelope_bytes: int = 0
    """Of the resources and scopes so far, which each trace has a copy of."""
    schema_steps: float = 0
    """The work that the traces' own schemas have taken so far."""


class Splitter:
    def __init__(self, attributes: AttributeReader, largest_request: int) -> None:
        self._attributes = attributes
        self._largest_request = largest_request
        self._sources: dict[Envelope, Source] = {}

    def spans(self, request: bytes, result: AcceptResult) -> dict[bytes, TraceItems]:
        parts = self._split(request, Signal.TRACES, result)
        for trace_id in [one for one in parts if not _is_trace_id(one)]:
            invalid = sum(map(len, parts.pop(trace_id).values()))
            result.rejected["a trace id must be 16 bytes and not all zero"] += invalid
        return parts

    def logs(self, request: bytes, result: AcceptResult) -> tuple[dict[bytes, TraceItems], TraceItems]:
        """Those of each trace, and those of none."""
        parts = self._split(request, Signal.LOGS, result)
        untraced: TraceItems = {}
        for no_trace in [one for one in parts if not _is_trace_id(one)]:
            for source, logs in parts.pop(no_trace).items():
                untraced.setdefault(source, []).extend(logs)
        return parts, untraced

    def _split(self, request: bytes, signal: Signal, result: AcceptResult) -> dict[bytes, TraceItems]:
        parts: dict[bytes, TraceItems] = {}
        for source, items in self.groups(request, signal):
            last_id = None
            for item in items:
                if (trace_id := item[0].trace_id) != last_id:
                    own, last_id = parts.setdefault(trace_id, {}).setdefault(source, []), trace_id
                own.append(item)
        for trace_id, part in list(parts.items()):
            for source in part:
                result.envelope_bytes += source.full.size
            if result.envelope_bytes > self._largest_request:
                why = "with a copy of its resource for each trace, the request is larger than limits.request_size"
                result.rejected[why] += sum(map(len, parts.pop(trace_id).values()))
        return parts

    def groups(self, request: bytes, signal: Signal) -> Iterator[tuple[Source, list[Item]]]:
        parse = LAZY_ITEMS[signal]
        for envelope, items in groupby(unwrap(request), itemgetter(0)):
            source = self._sources.get(envelope) or self._read_source(envelope)
            yield source, [(parse(whole), whole) for _, whole in items]

    def _read_source(self, envelope: Envelope) -> Source:
        (group,) = lazy_request(Signal.TRACES, envelope.wrap([])).resource_spans
        resource, scope = group.resource, group.scope_spans[0].scope
        layout, pairs = self._attributes.take(resource.attributes)
        found, outcomes = layout.find(pairs), self._attributes.outcomes(layout, pairs)
        self._attributes.take(scope.attributes)
        resource.ClearField("entity_refs")
        pruned = Envelope(
            resource.SerializeToString(), scope.SerializeToString(), envelope.resource_schema, envelope.scope_schema
        )
        service = text(found.get("service"))
        origin = Origin(service[:200], scope.name[:200], subjects_in(found), outcomes, pruned.resource)
        source = Source(envelope, pruned, origin)
        if len(self._sources) >= _MOST_SOURCES:
            self._sources.clear()
        if envelope.size <= _LARGEST_REMEMBERED_SOURCE:
            self._sources[envelope] = source
        return source


def _is_trace_id(trace_id: bytes) -> bool:
    return len(trace_id) == 16 and trace_id != _NO_TRACE
