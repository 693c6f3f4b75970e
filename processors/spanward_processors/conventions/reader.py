"""Reads a span or a log record into a `SpanInfo`. The same pass prunes it, in place, to its metadata."""

import re
from collections.abc import Iterable, Sequence
from functools import cache, partial
from operator import attrgetter

import orjson
from msgspec.structs import replace
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from spanward_processors.base.cache import Cache
from spanward_processors.base.matching import AGENT, SPAN_NAME, USER, Condition, Patterns, matches
from spanward_processors.conventions import calls, convention, definitions, guard, guardrails, message_calls, messages
from spanward_processors.conventions.attributes import AttributeReader, Layout
from spanward_processors.conventions.convention import Convention
from spanward_processors.conventions.info import (
    COUNTED_IN,
    NO_USAGE,
    USER_KEY,
    Agent,
    Check,
    CountedElsewhere,
    Origin,
    Pairs,
    SpanInfo,
    Total,
    Usage,
)
from spanward_processors.conventions.labels import Labels, name_in, read_labels
from spanward_processors.conventions.table import CONVENTIONS, LONGEST_NAME, Table, kind_named
from spanward_processors.conventions.usage import usage_of
from spanward_processors.otlp.lazy import Attributes, LazyLog, LazySpan, lazy_request, lazy_span
from spanward_processors.otlp.signals import Signal
from spanward_processors.otlp.trace_state import explicit_randomness
from spanward_processors.otlp.values import bounded_plain, key_values, text
from spanward_processors.otlp.wire import Envelope

EVENT_PREFIX = "spanward.event."
"""Of the name of a span that was made of a log event."""

_INFERENCE_EVENT = "gen_ai.client.inference.operation.details"
_ERROR = Status.STATUS_CODE_ERROR
_MODEL_API = re.compile(
    rb"/chat/completions|/v1/(messages|responses)(\?|\Z)|:(stream)?[gG]enerateContent|/converse(-stream)?\Z"
)
_MODEL_SPAN = re.compile(r"(?<![a-z])(llm|chat.?completions?)(?![a-z])", re.I)
_NO_MODEL_CALL = re.compile(r"(HTTP )?(GET|HEAD|OPTIONS|PUT|PATCH|DELETE|SELECT|INSERT|UPDATE)\b")
"""The name of a query, or of a request by any method but POST."""
_CACHE_BYTES, _BYTES_FOR_A_KEY = 8 << 20, 150
_LONGEST_URL = 2000
_NO_EVENTS: calls.Events = {}
_NO_ORIGIN = Origin()


class Reader:
    def __init__(
        self,
        conventions: Sequence[Convention] = (),
        metadata_keys: Patterns = (),
        conditions: Iterable[Condition] = (),
        *,
        kept: Sequence[str] = (),
        with_content: bool = False,
        with_definitions: bool = False,
    ) -> None:
        """`conventions` are the policy's own. The values of the `kept` keys go into `SpanInfo.attributes`."""
        self._kept = kept
        self._with_content, self._with_definitions = with_content, with_definitions
        self._conventions, self._metadata_keys, self._conditions = (
            [*conventions, *CONVENTIONS],
            metadata_keys,
            [*conditions],
        )
        self._selective = [one for one in self._conventions if one.spans or convention.SPAN_NAME in one.kinds]
        self._by_selection: dict[tuple[object, ...], AttributeReader] = {}
        self._by_name = Cache[str, tuple[AttributeReader, bool]](_CACHE_BYTES)
        self._origins = Cache[Envelope, Origin](_CACHE_BYTES)
        self._labels = Cache[tuple[Layout, Attributes], Labels](_CACHE_BYTES)
        self.general = self.for_name("")[0]

    def for_name(self, name: str) -> tuple[AttributeReader, bool]:
        """The reader of such spans' attributes, and whether the name seems to be a model call's."""
        if known := self._by_name.get(name):
            return known
        short = name[:LONGEST_NAME].removeprefix(EVENT_PREFIX)
        selection = tuple(
            (matches(one.spans, short), kind_named(one.kinds.get(convention.SPAN_NAME, {}), short))
            for one in self._selective
        )
        if not (reader := self._by_selection.get(selection)):
            reader = AttributeReader(Table(self._conventions, short), self._metadata_keys, self._conditions, self._kept)
            self._by_selection[selection] = reader
        self._by_name.put(name, known := (reader, _MODEL_SPAN.search(short) is not None), len(name))
        return known

    def origin_of(self, envelope: Envelope) -> Origin:
        if origin := self._origins.get(envelope):
            return origin
        (group,) = lazy_request(Signal.TRACES, envelope.wrap([])).resource_spans
        resource, scope = group.resource, group.scope_spans[0].scope
        layout, attributes = self.general.take(resource.attributes)
        self.general.take(scope.attributes)
        resource.ClearField("entity_refs")
        origin = Origin(
            text(layout.find(attributes).get("service"))[:LONGEST_NAME],
            scope.name[:LONGEST_NAME],
            _subjects_in(layout, attributes),
            self.general.outcomes(layout, attributes),
            replace(envelope, resource=resource.SerializeToString(), scope=scope.SerializeToString()),
            _pairs_in(layout, attributes),
        )
        self._origins.put(envelope, origin, 2 * envelope.size)
        return origin

    def read_span(self, span: LazySpan, origin: Origin) -> SpanInfo:
        """Also prunes `span`, in place, to its metadata."""
        reader, is_named_like_model = self._by_name.get(name := span.name) or self.for_name(name)
        layout, attributes = reader.take(span.attributes)
        labels = self._labels.get((layout, layout.labels(attributes))) or self.labels_of(layout, attributes)
        status, kind = span.status, labels.kind
        info = SpanInfo(
            origin, span.span_id, span.parent_span_id, name, span.start_time_unix_nano, span.end_time_unix_nano,
            status.code == _ERROR, labels.reports_hit, origin.subjects, origin.attributes,
        )  # fmt: skip
        events = self._read_events(span, info) if span.events else _NO_EVENTS
        if span.links:
            for link in span.links:
                self.general.take(link.attributes)
        if status_message := status.message:
            status.message = ""
        if span.trace_state:
            info.randomness = explicit_randomness(span.trace_state)

        if kind == "model" or (kind == "poll" and layout.has_usage):
            found = layout.find(attributes)
            found |= events.get(_INFERENCE_EVENT, ())
            info.model_call = call = calls.read_model_call(info, layout, found, labels)
            info.mentions = partial(message_calls.calls_in, layout, attributes, found, info.start)
            if not layout.has_usage and call.usage != NO_USAGE:
                span.attributes.extend(_as_attributes(call.model, call.usage))
        else:
            for index in layout.of_models_only:
                span.attributes.remove(attributes[index])
            if kind == "tool" or kind == "tool_part":
                found, with_content = layout.find(attributes), self._with_content
                info.tool_call = calls.read_tool_call(
                    info, found, labels, events, status_message, with_content=with_content
                )
            elif kind != "other" or layout.has_usage:
                _read_other(info, layout, attributes, labels)
            if kind == "other":
                hints = is_named_like_model or layout.hints or (labels.model and not labels.decided_by)
                if hints or _calls_model_api(span, layout, attributes):
                    info.hints_at_model = not _NO_MODEL_CALL.match(name)
        if info.failed or labels.reports_failure:
            found = layout.find(attributes) | events.get("exception", {})
            calls.read_failure(info, found, status_message, layout.table.pauses)
        if layout.of_guard:
            info.role = guard.read(info, {key: attributes[index] for key, index in layout.of_guard}) or info.role
        if self._with_definitions:
            offered, own = layout.every(attributes, "tool_definitions"), layout.every(attributes, "tool_schema")
            info.definitions = definitions.read(offered, own, labels.tool or name[:LONGEST_NAME])
        if layout.names_people:
            _read_people(info, layout, attributes)
        if self._conditions:
            self._match_conditions(info, labels, layout, attributes)
        return info

    def read_log(self, log: LazyLog, origin: Origin) -> SpanInfo:
        """Prunes the attributes of `log`."""
        at = log.time_unix_nano or log.observed_time_unix_nano
        layout, attributes = self.general.take(log.attributes)
        found, is_hit = layout.find(attributes), guardrails.reports_hit(layout, attributes)
        info = SpanInfo(origin, parent_id=log.span_id, start=at, end=at, guardrail=is_hit, subjects=origin.subjects)
        info.attributes = origin.attributes
        _read_people(info, layout, attributes)
        event = log.event_name or text(found.get("event"))
        if event == _INFERENCE_EVENT:
            info.mentions = partial(message_calls.calls_in, layout, attributes, found, at)
            info.guardrail |= any(
                map(guardrails.is_filtered, calls.finish_reasons_in(found.get("output_messages", b"")))
            )
            identity = text(found.get("response_id")).encode() or log.span_id + at.to_bytes(8)
            model = self.labels_of(layout, attributes).model
            info.total = Total(identity, model, usage_of(found), at, is_call="error_type" not in found)
        elif event in ("gen_ai.choice", "gen_ai.tool.message"):
            _, told = messages.in_event(event, {}, bounded_plain(log.body))
            info.mentions = partial(message_calls.calls_in_event, told, at)
            info.guardrail |= any(guardrails.is_filtered(message.finish_reason) for message in told)
        return info

    def labels_of(self, layout: Layout, attributes: Attributes) -> Labels:
        labels, picked = read_labels(layout, attributes), layout.labels(attributes)
        self._labels.put((layout, picked), labels, sum(map(len, picked)) + _BYTES_FOR_A_KEY * len(attributes))
        return labels

    def _read_events(self, span: LazySpan, info: SpanInfo) -> calls.Events:
        events: calls.Events = {}
        for event in filter(attrgetter("attributes"), span.events):
            layout, attributes = self.general.take(event.attributes)
            if layout.fields:
                events[event.name] = layout.find(attributes)
                if layout.has_verdict:
                    info.guardrail |= guardrails.reports_hit(layout, attributes)
        return events

    def _match_conditions(self, info: SpanInfo, labels: Labels, layout: Layout, attributes: Attributes) -> None:
        outcomes = self.general.outcomes(layout, attributes) + self.general.match(SPAN_NAME, info.name)
        if agent := labels.agent or (labels.kind == "agent" and info.name):
            outcomes += self.general.match(AGENT, agent)
        info.outcomes = (*info.origin.outcomes, *outcomes)


def describe(span: Span, origin: Origin = _NO_ORIGIN) -> SpanInfo:
    """Reads a span that is parsed already, and leaves it as it is."""
    return _plain_reader().read_span(lazy_span(span.SerializeToString()), origin)


@cache
def _plain_reader() -> Reader:
    return Reader()


def _subjects_in(layout: Layout, attributes: Attributes) -> tuple[str, ...]:
    """The people that the data is about."""
    return tuple(filter(None, (text(user).strip('"') for user in layout.every(attributes, "user"))))


def _pairs_in(layout: Layout, attributes: Attributes) -> Pairs:
    pairs = tuple([(key, value) for key, index in layout.kept if (value := name_in(attributes[index]))])
    user: Pairs = ()
    for index in layout.fields.get("user", ()):
        if (not user or layout.names[index] == USER) and (value := name_in(attributes[index])):
            user = (USER, value), (USER_KEY, layout.names[index])
    return user + pairs


def _read_people(info: SpanInfo, layout: Layout, attributes: Attributes) -> None:
    if "user" in layout.fields or layout.kept:
        info.subjects += _subjects_in(layout, attributes)
        info.attributes = _pairs_in(layout, attributes) + info.attributes
    for index in layout.fields.get("conversation", ()):
        info.conversation = info.conversation or name_in(attributes[index])


def _calls_model_api(span: LazySpan, layout: Layout, attributes: Attributes) -> bool:
    urls = layout.fields.get("url")
    return bool(urls and span.kind != Span.SPAN_KIND_SERVER and _MODEL_API.search(attributes[urls[0]], 0, _LONGEST_URL))


def _as_attributes(model: str, usage: Usage) -> list[bytes]:
    """For the metadata of a span that has these only inside its payload."""
    writes = {"cache_write": usage.cache_writes} if usage.cache_writes else {}
    counts = orjson.dumps({"input": usage.input, "output": usage.output, "cached": usage.cached, **writes}).decode()
    return [one.SerializeToString() for one in key_values({"spanward.model": model or None, "spanward.usage": counts})]


def _read_other(info: SpanInfo, layout: Layout, attributes: Attributes, labels: Labels) -> None:
    if labels.kind == "guardrail":
        found = layout.find(attributes)
        info.guardrail |= info.failed or guardrails.output_reports_hit(found)
        if text(found.get("inline")).lower() != "false":
            name = (text(found.get("guardrail")) or info.name)[:LONGEST_NAME]
            info.role = Check(info.span_id, info.parent_id, info.start, info.end, name)
    elif labels.decided_by == COUNTED_IN:
        info.role = CountedElsewhere()
    elif layout.has_usage and labels.kind != "lookup":
        info.total = Total(info.span_id, labels.model, usage_of(layout.find(attributes)), info.end)
    if labels.kind == "agent":
        name = labels.agent or labels.tool
        info.role = Agent(bool(name), info.end - info.start, name or info.name[:LONGEST_NAME], info.start)
