"""One run, read from the local workspaces and counted again as the breaker counts."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import orjson
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanward_collector.console.refusal import RefusalError
from spanward_collector.console.views.sources import Live, Sources
from spanward_collector.console.views.values import Json, number
from spanward_collector.exporters.local.chunks import StoredChunk, fullest_chunks, open_workspaces
from spanward_processors.conventions.convention import Field
from spanward_processors.conventions.info import Origin, SpanInfo
from spanward_processors.conventions.messages import Exchange, Message, exchanges, read_messages
from spanward_processors.conventions.reader import describe
from spanward_processors.conventions.table import TABLE, Table
from spanward_processors.export import spans as own_spans
from spanward_processors.export.chunks import Content
from spanward_processors.export.pending import Workspace
from spanward_processors.otlp.signals import Signal, logs_in
from spanward_processors.otlp.values import as_text, decoded, from_repr, plain, plain_attributes
from spanward_processors.pipeline.intake import Intake
from spanward_processors.policy import Policy
from spanward_processors.run.state import Run
from spanward_processors.run.turns import Turn

_DECISIONS = (own_spans.ABORT, own_spans.WOULD_ABORT, own_spans.LIFT)


@dataclass
class Step:
    """A span, with what the views need to know beside it."""

    span: Span
    service: str
    is_full: bool = False
    is_ours: bool = False
    """The gateway made it. An agent can give its own spans any name, so the name alone proves nothing."""
    logs: list[LogRecord] = field(default_factory=list)
    table: Table = TABLE
    """The conventions for spans of its name."""

    @cached_property
    def attributes(self) -> Json:
        return plain_attributes(self.span.attributes)

    @cached_property
    def exchange(self) -> Exchange:
        """Some instrumentations record the messages twice, so on each side the first form wins."""
        events = [(event.name, plain_attributes(event.attributes), None) for event in self.span.events]
        events += [(log.event_name, plain_attributes(log.attributes), plain(log.body)) for log in self.logs]
        sent, answered = list[Message](), list[Message]()
        for one in exchanges(self.attributes, events):
            sent = sent or [message for message in one.input if message.parts]
            answered = answered or [message for message in one.output if message.parts]
        return Exchange(sent, answered)

    @cached_property
    def model_exchange(self) -> Exchange:
        """Of a model call, whose plain input and output are messages too."""

        def read(role: str, *fields: Field) -> list[Message]:
            return [one for one in read_messages(from_repr(decoded(self.first(*fields))), role) if one.parts]

        sent, answered = self.exchange
        return Exchange(
            sent or read("user", "input_messages", "input"), answered or read("assistant", "output_messages", "output")
        )

    def first(self, *fields: Field) -> Any:
        """The value of the best key of the first of these fields that the span has, or None."""
        found = (
            (fields.index(name), rank, key)
            for key, value in self.attributes.items()
            if value not in (None, "")
            for rank, name in self.table.fields_of(key)
            if name in fields
        )
        return self.attributes[best[2]] if (best := min(found, default=None)) else None

    def own(self, key: str) -> Any:
        """The attribute `spanward.<key>`, or None."""
        return self.attributes.get(f"spanward.{key}")


@dataclass(frozen=True)
class AgentSpans:
    """By span id. The gateway's own spans are not among them."""

    steps: dict[bytes, Step]
    info: dict[bytes, SpanInfo]
    recounted: Run

    @cached_property
    def turns(self) -> list[Turn]:
        return self.recounted.tally.spending.turns.in_order()

    @cached_property
    def turn_of(self) -> dict[bytes, Turn]:
        return {call.span_id: turn for turn in self.turns for call in turn.calls}

    def main_span(self, turn: Turn) -> bytes:
        """Of the spans that describe one call, the innermost stands for it."""
        return max(turn.calls, key=lambda call: (call.start, -call.end, call.span_id)).span_id

    def exchange_of(self, turn: Turn) -> Exchange:
        """Each side from whichever span of the call tells most."""
        told = [self.steps[call.span_id].model_exchange for call in turn.calls if call.span_id in self.steps]
        return Exchange(*(max((one[side] for one in told), key=len, default=[]) for side in (0, 1)))


@dataclass(frozen=True)
class LoadedRun:
    spans: AgentSpans
    decisions: list[Step]
    """Trips and lifts, in the order in which they were made."""
    summaries: list[Step]
    workspaces: list[Workspace]

    @property
    def summary(self) -> Step | None:
        """The latest of the summaries that count the most spans, because a very late span gets its own summary."""
        return max(reversed(self.summaries), key=lambda one: number(one.own("run.spans")), default=None)

    def own(self, key: str) -> Any:
        """The attribute `spanward.<key>` of its summary, or None."""
        return self.summary and self.summary.own(key)


def load_run(sources: Sources, trace_id: bytes, live: Live | None) -> LoadedRun:
    with open_workspaces(sources.folder) as connections:
        chunks, workspaces = fullest_chunks(connections, trace_id)
    if not (chunks or live):
        raise RefusalError(404, _not_here(sources))
    ours = [chunk.request() for chunk in chunks if chunk.content in (Content.SUMMARY, Content.PRIORITY)]
    steps = own_steps([*ours, *(live.own_spans if live else ())])
    decisions = {step.span.span_id: step for step in steps if step.span.name in _DECISIONS}
    summaries = [step for step in steps if step.span.name == own_spans.SUMMARY]
    prices = sources.policy.model_dump_json(include={"prices", "currency", "conventions"}, exclude_defaults=True)
    spans = _read(tuple(chunk for chunk in chunks if chunk.content != Content.SUMMARY), prices)
    return LoadedRun(spans, list(decisions.values()), summaries, workspaces)


def own_steps(requests: Iterable[bytes]) -> list[Step]:
    return [Step(span, service, is_ours=True) for data in requests for span, service, _ in _spans_in(data)]


@lru_cache(maxsize=2)  # a page asks several times about one run
def _read(chunks: tuple[StoredChunk, ...], prices: str) -> AgentSpans:
    intake = Intake(Policy.model_validate({"findings": {"disabled": "schema_violation"}, **orjson.loads(prices)}))
    run, logs = Run(b""), list[LogRecord]()
    steps: dict[bytes, Step] = {}
    origins: dict[bytes, Origin] = {}
    for chunk in chunks:
        signal, content, data = chunk.signal, chunk.content, chunk.request()
        if signal == Signal.LOGS:
            intake.recount(run, signal, data)
            logs += logs_in(data)
        elif signal == Signal.TRACES:
            if content != Content.PRIORITY:
                intake.recount(run, signal, data)
            for span, service, scope in _spans_in(data):
                if content != Content.PRIORITY or span.name not in _DECISIONS:  # escalations have priority too
                    table = intake.reader.for_name(span.name)[0].table
                    steps[span.span_id] = Step(span, service, content != Content.METADATA, table=table)
                    origins[span.span_id] = Origin(service, scope)
    for log in logs:
        if step := steps.get(log.span_id):
            step.logs.append(log)
    return AgentSpans(steps, {key: describe(step.span, origins[key]) for key, step in steps.items()}, run)


def _spans_in(request: bytes) -> Iterator[tuple[Span, str, str]]:
    """Yields each span with the names of its service and scope."""
    for outer in ExportTraceServiceRequest.FromString(request).resource_spans:
        service = as_text(plain_attributes(outer.resource.attributes).get("service.name"))[:200]
        for inner in outer.scope_spans:
            yield from ((span, service, inner.scope.name) for span in inner.spans)


def _not_here(sources: Sources) -> str:
    if Workspace.COLD in sources.local:
        return "this gateway has no such run: it went to another one, was erased, or its retention is over"
    return "this gateway has no local copy of that run; look for its trace id in your backend"
