"""Reads a span or a log record into facts, and leaves its metadata copy behind in the same pass."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import starmap
from typing import Any

from opentelemetry.proto.trace.v1.trace_pb2 import Status

from spanward_processors.base.cache import Cache
from spanward_processors.base.matching import AGENT, SPAN_NAME
from spanward_processors.conventions import definitions, guard, guardrails, messages, tools
from spanward_processors.conventions.attributes import AttributeReader, Layout, Pairs
from spanward_processors.conventions.info import (
    NO_USAGE,
    Agent,
    Check,
    ModelCall,
    Origin,
    SpanInfo,
    ToolCall,
    ToolContent,
    Total,
    Usage,
)
from spanward_processors.conventions.keys import LONGEST_NAME, Found, Kind
from spanward_processors.conventions.labels import Labels, read_labels
from spanward_processors.otlp.values import as_text, bounded_plain, count, decoded, structured, text
from spanward_processors.sampling.settings import explicit_randomness

_INFERENCE_EVENT = "gen_ai.client.inference.operation.details"
_ERROR = Status.STATUS_CODE_ERROR
_THROTTLED = re.compile(
    r"(?<![\w.,-])429(?![\w-]|[.,]\d)|rate.?limit|too.?many.?requests|throttl|resource.?exhausted", re.I
)
_CACHE_BYTES, _BYTES_FOR_A_KEY = 8 << 20, 150

Events = dict[str, Found]
_NO_EVENTS: Events = {}
_NOTHING: Found = {}


class Reader:
    """Takes spans and log records as `shallow` parses them."""

    def __init__(self, attributes: AttributeReader, *, with_content: bool = False) -> None:
        self._with_content = with_content
        self._attributes = attributes
        self._labels = Cache[tuple[Layout, tuple[bytes, ...]], Labels](_CACHE_BYTES)

    def read_spans(self, spans: Sequence[tuple[Any, Origin]]) -> list[SpanInfo]:
        """Prunes each span to its metadata. Two short loops are quicker than one that outgrows the CPU's cache."""
        taken = [(span, origin, *self._attributes.take(span.attributes)) for span, origin in spans]
        return list(starmap(self._read_span, taken))

    def _read_span(self, span: Any, origin: Origin, layout: Layout, pairs: Pairs) -> SpanInfo:
        labels = self._labels.get((layout, layout.labels(pairs))) or self._read_labels(layout, pairs)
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
            _read_model_call(info, layout.find(pairs), labels, events)
        elif kind == "tool":
            _read_tool_call(info, layout.find(pairs), labels, events, status_message, self._with_content)
        elif kind != "other" or layout.has_usage:
            _read_other(info, layout, pairs, labels)
        if info.failed or labels.reports_failure:
            _read_failure(info, layout.find(pairs) | events.get("exception", {}), status_message)
        if layout.notes:
            notes = {key: pairs[index] for key, index in layout.notes}
            info.role = guard.read(info, notes) or info.role
            info.definitions = definitions.read(notes, labels.tool or info.name[:LONGEST_NAME])
        if layout.names_people:
            _read_people(info, layout.find(pairs))
        if self._attributes.watched:
            self._judge_conditions(info, kind, layout, pairs)
        return info

    def read_log(self, log: Any, origin: Origin) -> SpanInfo:
        """Prunes the attributes of `log`."""
        at = log.time_unix_nano or log.observed_time_unix_nano
        found = Layout.find(*self._attributes.take(log.attributes))
        info = SpanInfo(origin, start=at, end=at, guardrail=guardrails.reports_hit(found), subjects=origin.subjects)
        _read_people(info, found)
        event = log.event_name or text(found.get("event"))
        if event == _INFERENCE_EVENT:
            _note_messages(info, found)
            identity = text(found.get("response_id")).encode() or log.span_id + at.to_bytes(8)
            info.total = Total(identity, read_labels(found).model, _usage(found), is_call="error_type" not in found)
        elif event in ("gen_ai.choice", "gen_ai.tool.message"):
            match body := decoded(bounded_plain(log.body)):
                case {"message": answer}:
                    info.mentions = messages.requested_calls(answer, at)
                case {"content": content}:
                    info.mentions = messages.tool_message(body.get("id") or body.get("tool_call_id"), content, at)
            info.guardrail |= messages.any_filtered(body)
        return info

    def _read_labels(self, layout: Layout, pairs: Pairs) -> Labels:
        labels, picked = read_labels(layout.find(pairs)), layout.labels(pairs)
        self._labels.put((layout, picked), labels, sum(map(len, picked)) + _BYTES_FOR_A_KEY * len(pairs))
        return labels

    def _read_events(self, span: Any, info: SpanInfo) -> Events:
        events: Events = {}
        for event in span.events[:]:
            layout, pairs = self._attributes.take(event.attributes)
            if layout.fields:
                found = events[event.name] = layout.find(pairs)
                if not guardrails.FIELDS.isdisjoint(found):
                    info.guardrail |= guardrails.reports_hit(found)
        return events

    def _judge_conditions(self, info: SpanInfo, kind: Kind, layout: Layout, pairs: Pairs) -> None:
        outcomes = self._attributes.outcomes(layout, pairs) + self._attributes.judge(SPAN_NAME, info.name)
        if agent := text(layout.find(pairs).get("agent")) or (kind == "agent" and info.name):
            outcomes += self._attributes.judge(AGENT, agent)
        info.outcomes = (*info.origin.outcomes, *outcomes)


def subjects_in(found: Found) -> tuple[str, ...]:
    """The people that the data is about."""
    return tuple(filter(None, (text(found.get("user")), text(found.get("end_user")))))


def _read_people(info: SpanInfo, found: Found) -> None:
    if "user" in found or "end_user" in found:
        info.subjects += subjects_in(found)
    if "conversation" in found:
        info.conversation = text(found["conversation"])[:LONGEST_NAME]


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
    if answers and "finish_reason" not in found:
        info.guardrail |= messages.any_filtered(structured(answers))
    if sent or answers:
        info.mentions = messages.mentions_in(sent, answers, info.start)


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


def _read_other(info: SpanInfo, layout: Layout, pairs: Pairs, labels: Labels) -> None:
    if labels.kind == "guardrail":
        found = layout.find(pairs)
        info.guardrail |= info.failed or guardrails.output_reports_hit(found)
        if text(found.get("inline")).lower() != "false":
            name = (text(found.get("guardrail")) or info.name)[:LONGEST_NAME]
            info.role = Check(info.span_id, info.parent_id, info.start, info.end, name)
    elif layout.has_usage and labels.kind != "lookup":
        info.total = Total(info.span_id, labels.model, _usage(layout.find(pairs)))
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
