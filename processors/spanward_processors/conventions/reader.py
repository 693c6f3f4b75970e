"""Reads a span or a log record into what it says of its run, and leaves its metadata copy behind in the same pass."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from msgspec.structs import replace
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from spanward_processors.base.cache import Cache
from spanward_processors.base.matching import AGENT, SPAN_NAME
from spanward_processors.conventions import definitions, guard, guardrails, messages, tools
from spanward_processors.conventions.attributes import AttributeReader, Found, Layout
from spanward_processors.conventions.info import (
    NO_USAGE,
    Agent,
    Check,
    MessageToolCall,
    ModelCall,
    Origin,
    SpanInfo,
    ToolCall,
    ToolContent,
    Total,
    Usage,
)
from spanward_processors.conventions.labels import Labels, read_labels
from spanward_processors.conventions.table import LONGEST_NAME
from spanward_processors.otlp.lazy import Attributes, LazyLog, LazySpan, lazy_request, lazy_span
from spanward_processors.otlp.signals import Signal
from spanward_processors.otlp.trace_state import explicit_randomness
from spanward_processors.otlp.values import as_text, bounded_plain, count, structured, text
from spanward_processors.otlp.wire import Envelope

_INFERENCE_EVENT = "gen_ai.client.inference.operation.details"
_ERROR = Status.STATUS_CODE_ERROR
_THROTTLED = re.compile(
    r"(?<![\w.,-])429(?![\w-]|[.,]\d)|rate.?limit|too.?many.?requests|throttl|resource.?exhausted", re.I
)
_CACHE_BYTES, _BYTES_FOR_A_KEY = 8 << 20, 150

Events = dict[str, Found]
_NO_EVENTS: Events = {}
_NOTHING: Found = {}
_NO_ORIGIN = Origin()


class Reader:
    def __init__(
        self, attributes: AttributeReader, *, with_content: bool = False, with_definitions: bool = False
    ) -> None:
        self._with_content, self._with_definitions = with_content, with_definitions
        self._attributes = attributes
        self._origins = Cache[Envelope, Origin](_CACHE_BYTES)
        self._labels = Cache[tuple[Layout, Attributes], Labels](_CACHE_BYTES)

    def origin_of(self, envelope: Envelope) -> Origin:
        if origin := self._origins.get(envelope):
            return origin
        (group,) = lazy_request(Signal.TRACES, envelope.wrap([])).resource_spans
        resource, scope = group.resource, group.scope_spans[0].scope
        layout, attributes = self._attributes.take(resource.attributes)
        self._attributes.take(scope.attributes)
        resource.ClearField("entity_refs")
        origin = Origin(
            text(layout.find(attributes).get("service"))[:LONGEST_NAME],
            scope.name[:LONGEST_NAME],
            _subjects_in(layout, attributes),
            self._attributes.outcomes(layout, attributes),
            replace(envelope, resource=resource.SerializeToString(), scope=scope.SerializeToString()),
        )
        self._origins.put(envelope, origin, 2 * envelope.size)
        return origin

    def read_span(self, span: LazySpan, origin: Origin) -> SpanInfo:
        """Also prunes the span to its metadata."""
        layout, attributes = self._attributes.take(span.attributes)
        labels = self._labels.get((layout, layout.labels(attributes))) or self._read_labels(layout, attributes)
        status, kind = span.status, labels.kind
        info = SpanInfo(
            origin, span.span_id, span.parent_span_id, span.name, span.start_time_unix_nano, span.end_time_unix_nano,
            status.code == _ERROR, labels.reports_hit, origin.subjects,
        )  # fmt: skip
        events = self._read_events(span, info) if span.events else _NO_EVENTS
        if span.links:
            for link in span.links:
                self._attributes.take(link.attributes)
        if status_message := status.message:
            status.message = ""
        if span.trace_state:
            info.randomness = explicit_randomness(span.trace_state)

        if kind == "model":
            _read_model_call(info, layout.find(attributes), labels, events)
        elif kind == "tool":
            _read_tool_call(info, layout.find(attributes), labels, events, status_message, self._with_content)
        elif kind != "other" or layout.has_usage:
            _read_other(info, layout, attributes, labels)
        if info.failed or labels.reports_failure:
            _read_failure(info, layout.find(attributes) | events.get("exception", {}), status_message)
        if layout.of_guard:
            info.role = guard.read(info, {key: attributes[index] for key, index in layout.of_guard}) or info.role
        if self._with_definitions:
            offered, own = layout.every(attributes, "tool_definitions"), layout.every(attributes, "tool_schema")
            info.definitions = definitions.read(offered, own, labels.tool or info.name[:LONGEST_NAME])
        if layout.names_people:
            _read_people(info, layout, attributes)
        if self._attributes.watched:
            self._match_conditions(info, labels, layout, attributes)
        return info

    def read_log(self, log: LazyLog, origin: Origin) -> SpanInfo:
        """Prunes the attributes of `log`."""
        at = log.time_unix_nano or log.observed_time_unix_nano
        layout, attributes = self._attributes.take(log.attributes)
        found, is_hit = layout.find(attributes), guardrails.reports_hit(layout, attributes)
        info = SpanInfo(origin, start=at, end=at, guardrail=is_hit, subjects=origin.subjects)
        _read_people(info, layout, attributes)
        event = log.event_name or text(found.get("event"))
        if event == _INFERENCE_EVENT:
            _note_messages(info, found)
            identity = text(found.get("response_id")).encode() or log.span_id + at.to_bytes(8)
            model = self._read_labels(layout, attributes).model
            info.total = Total(identity, model, _usage(found), is_call="error_type" not in found)
        elif event in ("gen_ai.choice", "gen_ai.tool.message"):
            _, told = messages.in_event(event, {}, bounded_plain(log.body))
            info.mentions = tools.calls_in(told, at)
            info.guardrail |= _any_filtered(told)
        return info

    def _read_labels(self, layout: Layout, attributes: Attributes) -> Labels:
        labels, picked = read_labels(self._attributes.table, layout, attributes), layout.labels(attributes)
        self._labels.put((layout, picked), labels, sum(map(len, picked)) + _BYTES_FOR_A_KEY * len(attributes))
        return labels

    def _read_events(self, span: LazySpan, info: SpanInfo) -> Events:
        events: Events = {}
        for event in span.events[:]:
            layout, attributes = self._attributes.take(event.attributes)
            if layout.fields:
                events[event.name] = layout.find(attributes)
                info.guardrail |= guardrails.reports_hit(layout, attributes)
        return events

    def _match_conditions(self, info: SpanInfo, labels: Labels, layout: Layout, attributes: Attributes) -> None:
        outcomes = self._attributes.outcomes(layout, attributes) + self._attributes.match(SPAN_NAME, info.name)
        if agent := labels.agent or (labels.kind == "agent" and info.name):
            outcomes += self._attributes.match(AGENT, agent)
        info.outcomes = (*info.origin.outcomes, *outcomes)


def describe(span: Span, origin: Origin = _NO_ORIGIN) -> SpanInfo:
    """Reads a span that is parsed already, and leaves it as it is."""
    return _plain_reader().read_span(lazy_span(span.SerializeToString()), origin)


@cache
def _plain_reader() -> Reader:
    return Reader(AttributeReader())


def _subjects_in(layout: Layout, attributes: Attributes) -> tuple[str, ...]:
    """The people that the data is about."""
    return tuple(filter(None, map(text, layout.every(attributes, "user"))))


def _read_people(info: SpanInfo, layout: Layout, attributes: Attributes) -> None:
    if "user" in layout.fields:
        info.subjects += _subjects_in(layout, attributes)
    for index in layout.fields.get("conversation", ()):
        info.conversation = info.conversation or text(attributes[index])[:LONGEST_NAME]


def _usage(found: Found) -> Usage:
    spent, answered = count(found.get("input_tokens")), count(found.get("output_tokens"))
    spent = spent or max(count(found.get("total_tokens")) - answered, 0)
    if not (spent or answered):
        return NO_USAGE
    cached = count(found["cached_tokens"]) if "cached_tokens" in found else 0
    # Some providers leave cache reads out of the input count, against the convention.
    return Usage(spent + cached if cached > spent else spent, answered, cached)


def _read_model_call(info: SpanInfo, found: Found, labels: Labels, events: Events) -> None:
    origin = info.origin
    usage, response_id = _usage(found), text(found.get("response_id"))[:LONGEST_NAME]
    answered = usage.output > 0 or not (info.failed or labels.reports_failure)
    info.model_call = ModelCall(
        info.span_id, info.parent_id, info.start, info.end,
        origin.scope, info.name[:LONGEST_NAME], origin.service, labels.model, response_id, usage, answered,
        labels.agent, labels.deployment, labels.served_by,
    )  # fmt: skip
    _note_messages(info, found | events[_INFERENCE_EVENT] if _INFERENCE_EVENT in events else found)


def _note_messages(info: SpanInfo, found: Found) -> None:
    """Messages are costly to read, and needless where the tool spans and the finish reason say as much."""
    sent, answers = found.get("input_messages"), found.get("output_messages")
    if answers and "finish_reason" not in found and b"finish_reason" in answers:
        info.guardrail |= _any_filtered(messages.read_messages(structured(answers), "assistant"))
    if sent or answers:
        info.mentions = _calls_in_messages(sent, answers, info.start)


def _calls_in_messages(sent: bytes | None, answers: bytes | None, at: int) -> Iterator[MessageToolCall]:
    yield from tools.calls_in(messages.read_messages(structured(answers), "assistant"), at)
    if sent and b"tool_call_response" in sent and isinstance(history := structured(sent), list):
        for item in reversed(history):
            told = messages.read_messages(item, "user")
            if any(message.role == "assistant" for message in told):  # the rest was in the input of an earlier call
                break
            yield from tools.calls_in(told, at)


def _any_filtered(answers: list[messages.Message]) -> bool:
    return any(guardrails.is_filtered(message.finish_reason) for message in answers)


def _read_tool_call(
    info: SpanInfo, found: Found, labels: Labels, events: Events, status_message: str, with_content: bool
) -> None:
    arguments, recorded = found.get("arguments") or found.get("input"), found.get("result") or found.get("output")
    if events:
        arguments = arguments or events.get("gen_ai.tool.message", _NOTHING).get("content")
        recorded = recorded or events.get("gen_ai.choice", _NOTHING).get("message")
    result, reported = tools.unwrap_result(structured(recorded))
    error = None
    if info.failed or reported or labels.reports_failure or tools.is_error_shaped(result):
        exception = events.get("exception", found)
        error = text(exception.get("error_message")) or status_message or tools.error_in(result)
        error = (error or text((exception | found).get("error_type")))[: tools.LONGEST_TEXT]
        info.failed = True
    info.tool_call = ToolCall(
        info.span_id, info.parent_id, info.start, info.end, (info.origin.scope,),
        labels.tool or info.name[:LONGEST_NAME], text(found.get("call_id"))[:LONGEST_NAME],
        tools.arguments_in(text(arguments)), tools.result_hash(result), error, info.origin.service, labels.agent,
    )  # fmt: skip
    if with_content:
        with suppress(TypeError):  # nested too deeply to be written out
            info.content = ToolContent(info.tool_call, text(arguments), as_text(result) if error is None else "")


def _read_other(info: SpanInfo, layout: Layout, attributes: Attributes, labels: Labels) -> None:
    if labels.kind == "guardrail":
        found = layout.find(attributes)
        info.guardrail |= info.failed or guardrails.output_reports_hit(found)
        if text(found.get("inline")).lower() != "false":
            name = (text(found.get("guardrail")) or info.name)[:LONGEST_NAME]
            info.role = Check(info.span_id, info.parent_id, info.start, info.end, name)
    elif layout.has_usage and labels.kind != "lookup":
        info.total = Total(info.span_id, labels.model, _usage(layout.find(attributes)))
    if labels.kind == "agent":
        name = labels.agent or labels.tool
        info.role = Agent(bool(name), info.end - info.start, name or info.name[:LONGEST_NAME])


def _read_failure(info: SpanInfo, found: Found, status_message: str) -> None:
    error = text(found.get("error_type"))
    if call := info.model_call:
        error += " " + (text(found.get("error_message")) or status_message)[: tools.LONGEST_TEXT]
        call.was_throttled = not call.answered and bool(_THROTTLED.search(f"{text(found.get('http_status'))} {error}"))
    if info.failed:
        info.failed = info.name != "spanward.abort"  # another gateway's, and no error of the run's own
        info.guardrail |= guardrails.is_refusal(error)
