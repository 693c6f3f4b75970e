"""One walk over every string, number and key of an OTLP request."""

import re
from collections.abc import Callable, Collection, Iterator, MutableSequence, Sequence
from typing import Any, NamedTuple

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue

from spanward_processors.dialects.keys import TOOL_NAME_KEYS
from spanward_processors.scrubbing.cache import Cache
from spanward_processors.scrubbing.deadline import Deadline
from spanward_processors.scrubbing.keys import CONVENTION_KEY, is_worth_hiding
from spanward_processors.scrubbing.paths import Scope, Target, as_document, by_first_step
from spanward_processors.scrubbing.phrases import Known
from spanward_processors.scrubbing.rules import (
    FAILED,
    TOO_LARGE,
    Rule,
    UnscrubbableError,
    applied,
)
from spanward_processors.scrubbing.text import Job, Setting, TextReader, learned_from
from spanward_processors.signals import NESTING, Request, Signal, signal_of

Tools = frozenset[str]
Harmless = Cache[bytes | str, str]
"""Serialized attributes and names in which nothing was found, each with its decoded text."""

_NO_TOOL: Tools = frozenset()
_LONGEST_HARMLESS = 512
_VERSION = re.compile(r"[0-9]{1,4}(?:\.[0-9]{1,4}){0,3}")  # four parts would pass for an IP address
_serialized = KeyValue.SerializeToString


class Finding(NamedTuple):
    type: str
    rule: str
    key: str
    """The attribute that it stood in, if any."""
    value: str
    """As it was written there."""


class Walk:
    """Edits one request in place and notes what it removed, learned and left."""

    def __init__(
        self,
        reader: TextReader,
        harmless: Callable[[Tools], Harmless],
        clock: Callable[[], float],
        known: Known | None = None,
    ) -> None:
        self.findings: list[Finding] = []
        self.learned: dict[str, str] = {}
        self.remains: list[str] = []
        self._reader = reader
        self._rules = reader.rules
        self._harmless_for = harmless
        self._clock = clock
        self._known = known
        self._attribute = ""
        self._tools = _NO_TOOL
        self._harmless = harmless(_NO_TOOL)

    def finds_nothing_in(self, pieces: Collection[bytes | str]) -> bool:
        """Looks at a request's distinct attributes and strings, whichever tool they belong to."""
        if self._rules.names:
            return False  # the model reads status messages, which cannot be told from labels here
        self._use_tools(self._rules.scopes.all_tools)
        remains = list(map(self._harmless.get, pieces))
        self.remains += filter(None, remains)
        unseen = [piece for piece, seen in zip(pieces, remains, strict=True) if seen is None] if None in remains else []
        if any(len(piece) > _LONGEST_HARMLESS for piece in unseen):
            return False
        for piece in unseen:
            if isinstance(piece, bytes):
                self._attributes([KeyValue.FromString(piece)])
            else:
                self._label(piece)
            if self.findings:
                return False
        return True

    def request(self, request: Request) -> None:
        signal = signal_of(request)
        resources, scopes, items = NESTING[signal]
        visit = {Signal.TRACES: self._span, Signal.LOGS: self._log, Signal.METRICS: self._metric}[signal]
        for group in getattr(request, resources):
            self._labels(group, "schema_url")
            resource = group.resource
            self._attributes(resource.attributes)
            for entity in resource.entity_refs:
                self._labels(entity, "schema_url", "type")
                for keys in (entity.id_keys, entity.description_keys):
                    keys[:] = [self._key(key) for key in keys]
            for scoped in getattr(group, scopes):
                self._labels(scoped, "schema_url")
                self._labels(scope := scoped.scope, "name")
                if scope.version and not _VERSION.fullmatch(scope.version):
                    self._labels(scope, "version")
                self._attributes(scope.attributes)
                for item in getattr(scoped, items):
                    visit(item)
                self._use_tools(_NO_TOOL)

    def _span(self, span: Any) -> None:
        attributes = span.attributes
        if self._rules.scopes.all_tools:
            self._use_tools(self._tools_named_in(attributes))
        self._labels(span, "name", "trace_state")
        self._attributes(attributes)
        if message := span.status.message:
            span.status.message = self._text(message, Setting(self._scope("")))
        for event in span.events or ():
            self._labels(event, "name")
            self._attributes(event.attributes)
        for link in span.links or ():
            self._labels(link, "trace_state")
            self._attributes(link.attributes)

    def _log(self, record: Any) -> None:
        if self._rules.scopes.all_tools:
            self._use_tools(self._tools_named_in(record.attributes))
        self._labels(record, "severity_text", "event_name")
        self._attributes(record.attributes)
        if not self._entry("body", record.body):
            record.ClearField("body")

    def _metric(self, metric: Any) -> None:
        self._labels(metric, "name", "description", "unit")
        self._attributes(metric.metadata)
        kind = metric.WhichOneof("data")
        for point in getattr(metric, kind).data_points if kind else ():
            self._attributes(point.attributes)
            for exemplar in getattr(point, "exemplars", ()):
                self._attributes(exemplar.filtered_attributes)

    def _tools_named_in(self, attributes: Sequence[KeyValue]) -> Tools:
        names = (one.value.string_value for one in attributes if one.key in TOOL_NAME_KEYS)
        return _NO_TOOL.union(*map(self._rules.scopes.tools_like, names))

    def _use_tools(self, tools: Tools) -> None:
        if tools != self._tools:
            self._tools, self._harmless = tools, self._harmless_for(tools)

    def _scope(self, attribute: str, is_label: bool = False) -> Scope:
        return self._rules.scopes.of(self._tools, attribute, is_label)

    def _labels(self, message: Any, *fields: str) -> None:
        for field in fields:
            if (label := getattr(message, field)) and (scrubbed := self._label(label)) is not label:
                setattr(message, field, scrubbed)

    def _label(self, label: str) -> str:
        """A text that names something, and so is the same again and again."""
        if self._known is None and (remains := self._harmless.get(label)) is not None:
            self.remains.append(remains)
            return label
        mark = self._mark()
        scrubbed = self._text(label, Setting(self._scope("", is_label=True)))
        self._remember(label, mark)
        return scrubbed

    def _attributes(self, attributes: MutableSequence[KeyValue]) -> None:
        # Nearly all traffic ends here, so the loop over attributes seen before runs in C.
        wires = list(map(_serialized, attributes))
        remains = list(map(self._harmless.get, wires)) if self._known is None else [None] * len(wires)
        self.remains += filter(None, remains)
        if None in remains:
            for index in reversed([index for index, seen in enumerate(remains) if seen is None]):
                attribute, mark = attributes[index], self._mark()
                if self._entry(attribute.key, attribute.value):
                    self._rename(attribute)
                else:
                    del attributes[index]
                self._remember(wires[index], mark)

    def _mark(self) -> tuple[int, int]:
        return len(self.findings), len(self.remains)

    def _remember(self, key: bytes | str, mark: tuple[int, int]) -> None:
        if len(key) <= _LONGEST_HARMLESS and len(self.findings) == mark[0]:
            remains = "\n".join(self.remains[mark[1] :])
            self._harmless.put(key, remains, 2 * (len(key) + len(remains)))

    def _entry(self, key: str, value: AnyValue) -> bool:
        """Scrubs an attribute's value. False if the attribute is to go."""
        if value.WhichOneof("value") in ("int_value", "double_value") and CONVENTION_KEY.fullmatch(key):
            return True
        self._attribute = key
        scope, targets = self._scope(key), []
        if scope.queries:
            try:
                targets = scope.targets_in_attribute(key, self._document(value, self._deadline()))
            except Exception as error:
                value.string_value = self._fail_closed(error, _as_text(value))
        stays = self._value(key, value, scope, targets)
        self._attribute = ""
        return stays

    def _value(self, key: str, value: AnyValue, scope: Scope, targets: Sequence[Target]) -> bool:
        kind = value.WhichOneof("value")
        if rule := next((target.rule for target in targets if not target.steps), None) or _key_rule(key, value, scope):
            return self._replace(value, rule)
        if kind == "kvlist_value":
            members, onward = value.kvlist_value.values, by_first_step(targets)
            for index, member in reversed(list(enumerate(members))):
                if self._value(member.key, member.value, scope, onward.get(member.key, ())):
                    self._rename(member)
                else:
                    del members[index]
        elif kind == "array_value":
            items, onward = value.array_value.values, by_first_step(targets)
            for index, item in reversed(list(enumerate(items))):
                if not self._value(key, item, scope, onward.get(index, ())):
                    del items[index]
        elif text := _as_text(value):
            scrubbed = self._text(text, Setting(scope, key[-40:], tuple(targets)))
            if scrubbed is not text and kind == "bytes_value":
                value.bytes_value = scrubbed.encode(_charset(value.bytes_value), "replace")
            elif scrubbed is not text:
                value.string_value = scrubbed
        return True

    def _replace(self, value: AnyValue, rule: Rule) -> bool:
        scalars = list(_scalars(value))
        if len(scalars) == 1 and self._rules.markers.pattern.fullmatch(scalars[0]):
            return True
        self.findings.append(Finding(rule.type, rule.name, self._attribute, " ".join(scalars)))
        self.learned.update(learned_from(iter(scalars), rule, self._rules))
        value.string_value = self._rules.markers.of(rule, "\n".join(scalars))
        return rule.action != "remove"

    def _rename(self, member: KeyValue) -> None:
        key = member.key
        if (scrubbed := self._key(key)) is not key:
            member.key = scrubbed

    def _key(self, key: str) -> str:
        scrubbed = self._label(key)
        return key if scrubbed is key else self._rules.markers.for_key(scrubbed, key)

    def _text(self, text: str, setting: Setting) -> str:
        """The very same object if nothing was found."""
        try:
            reading = self._reader.read(text, setting, Job(self._deadline(), self._known))
        except Exception as error:
            return self._fail_closed(error, text)
        self.remains.append(reading.remains)
        if not reading.edits:
            return text
        self.learned.update(reading.learned)
        for edit in reading.edits:
            for kind, rule in edit.removals:
                self.findings.append(Finding(kind, rule, self._attribute, text[edit.start : edit.end]))
        return applied(text, reading.edits)

    def _document(self, value: AnyValue, check_time: Callable[[], None]) -> Any:
        match value.WhichOneof("value"):
            case "kvlist_value":
                return {member.key: self._document(member.value, check_time) for member in value.kvlist_value.values}
            case "array_value":
                return [self._document(item, check_time) for item in value.array_value.values]
            case "string_value" | "bytes_value":
                if len(text := _as_text(value)) > self._rules.settings.max_size:
                    raise UnscrubbableError(TOO_LARGE)
                return as_document(text, check_time)
            case kind:
                return getattr(value, kind) if kind else None

    def _fail_closed(self, error: Exception, text: str) -> str:
        """Whatever went wrong, the text does not get through. Nor does the error, which may quote it."""
        rule = error.rule if isinstance(error, UnscrubbableError) else FAILED
        self.findings.append(Finding(rule.type, rule.name, self._attribute, text))
        return self._rules.markers.of(rule, "")

    def _deadline(self) -> Callable[[], None]:
        return Deadline(self._clock, self._rules.settings.timeout).check


def _key_rule(key: str, value: AnyValue, scope: Scope) -> Rule | None:
    found = scope.rule_for(key)
    if found and (found.is_exact or any(is_worth_hiding(found, scalar) for scalar in _scalars(value))):
        return found.rule
    return None


def _charset(data: bytes) -> str:
    """Latin-1 reads any bytes, so text in the middle of binary data is still seen."""
    return "utf-8" if data.decode(errors="ignore").encode() == data else "latin-1"


def _as_text(value: AnyValue) -> str:
    match value.WhichOneof("value"):
        case "string_value":
            return value.string_value
        case "bytes_value":
            return value.bytes_value.decode(_charset(value.bytes_value))
        case "int_value":
            return str(value.int_value)
        case "double_value":
            return repr(value.double_value).removesuffix(".0")
    return ""


def _scalars(value: AnyValue) -> Iterator[str]:
    for member in value.kvlist_value.values:
        yield from _scalars(member.value)
    for item in value.array_value.values:
        yield from _scalars(item)
    if text := _as_text(value):
        yield text
