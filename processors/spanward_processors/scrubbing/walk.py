"""One walk over every string, number and key of an OTLP request."""

import re
from collections.abc import Callable, Collection, Iterator, MutableSequence, Sequence
from typing import Any, NamedTuple

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue

from spanward_processors.dialects.keys import TOOL_NAME_KEYS
from spanward_processors.scrubbing.deadline import Deadline
from spanward_processors.scrubbing.keys import COUNT_KEY, is_schema, is_worth_hiding
from spanward_processors.scrubbing.memory import LONGEST_HARMLESS, Memory, Outcome
from spanward_processors.scrubbing.paths import Scope, Target, as_document, by_first_step
from spanward_processors.scrubbing.phrases import Known
from spanward_processors.scrubbing.rules import (
    FAILED,
    TOO_DEEP,
    TOO_LARGE,
    Removal,
    Rule,
    UnscrubbableError,
    applied,
)
from spanward_processors.scrubbing.text import Job, Reading, Setting, TextReader, learned_from
from spanward_processors.scrubbing.words import is_harmless, single_word
from spanward_processors.shallow import shallow_request
from spanward_processors.signals import NESTING, Signal

Tools = frozenset[str]

_MOST_PASSES = 8
_COMMAND_ARGUMENTS = "process.command_args"
_NO_TOOL: Tools = frozenset()
_VERSION = re.compile(r"[0-9]{1,4}(?:\.[0-9]{1,4}){0,3}")  # four parts would pass for an IP address


class Finding(NamedTuple):
    type: str
    rule: str
    key: str
    """The attribute that it stood in, if any."""
    value: str
    """As it was written there."""


class Walk:
    """Scrubs one request and notes what it removed, learned and left."""

    def __init__(
        self,
        reader: TextReader,
        memory: Callable[[Tools], Memory],
        clock: Callable[[], float],
        known: Known | None = None,
        explains: bool = False,
    ) -> None:
        self.wire = b""
        """The request, scrubbed."""
        self.removals: list[Removal] = []
        self.findings: list[Finding] = []
        """The removals with their values, if the walk `explains`."""
        self.learned: list[tuple[str, str]] = []
        self.remains: list[str] = []
        self._reader = reader
        self._rules = reader.rules
        self._memory_for = memory
        self._deadline = Deadline(clock, self._rules.settings.timeout)
        self._job = Job(self._deadline.check, known)
        self._known = known
        self._explains = explains
        self._attribute = ""
        self._tools = _NO_TOOL
        self._memory = memory(_NO_TOOL)
        self._recalls = known is None and not explains
        """Whether an attribute's outcome depends on nothing but its bytes."""

    def finds_nothing_in(self, pieces: Collection[bytes | str]) -> bool:
        """Looks at a request's distinct attributes and strings, whichever tool they belong to."""
        if any(len(piece) > LONGEST_HARMLESS for piece in pieces):
            return False
        self._use_tools(self._rules.scopes.all_tools)
        for piece in pieces:
            scrubbed = self._scrubbed_attribute(piece) if isinstance(piece, bytes) else self._label(piece)
            if self.removals or scrubbed != piece:
                return False
        return True

    def request(self, signal: Signal, wire: bytes) -> None:
        request = shallow_request(signal, wire)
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
        self.wire = request.SerializeToString()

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

    def _tools_named_in(self, attributes: Sequence[bytes]) -> Tools:
        names = (one.value.string_value for one in map(KeyValue.FromString, attributes) if one.key in TOOL_NAME_KEYS)
        return _NO_TOOL.union(*map(self._rules.scopes.tools_like, names))

    def _use_tools(self, tools: Tools) -> None:
        if tools != self._tools:
            self._tools, self._memory = tools, self._memory_for(tools)

    def _scope(self, attribute: str, is_label: bool = False) -> Scope:
        return self._rules.scopes.of(self._tools, attribute, is_label)

    def _labels(self, message: Any, *fields: str) -> None:
        for field in fields:
            if (label := getattr(message, field)) and (scrubbed := self._label(label)) is not label:
                setattr(message, field, scrubbed)

    def _label(self, label: str) -> str:
        """A text that names something, and so is the same again and again."""
        if self._known is None and (seen := self._memory.harmless.get(label)) is not None:
            self.remains.append(seen)
            return label
        removals, remains = len(self.removals), len(self.remains)
        scrubbed = self._text(label, Setting(self._scope("", is_label=True)))
        if len(self.removals) == removals:
            self._memory.note_harmless(label, self.remains[remains:])
        return scrubbed

    def _attributes(self, attributes: MutableSequence[bytes]) -> None:
        # Nearly all traffic ends here, so the loop over attributes seen before runs in C.
        wires = attributes[:]
        remains = list(map(self._memory.harmless.get, wires)) if self._known is None else [None] * len(wires)
        self.remains += filter(None, remains)
        if None in remains:
            for index in reversed([index for index, seen in enumerate(remains) if seen is None]):
                if (scrubbed := self._scrubbed_attribute(wires[index])) is None:
                    del attributes[index]
                elif scrubbed != wires[index]:
                    attributes[index] = scrubbed

    def _scrubbed_attribute(self, wire: bytes) -> bytes | None:
        """None if the attribute is to go."""
        if self._recalls and (outcome := self._memory.outcomes.get(wire)):
            self.removals += outcome.removals
            self.learned += outcome.learned
            self.remains += outcome.remains
            return outcome.wire
        removals, learned, remains = len(self.removals), len(self.learned), len(self.remains)
        if self._recalls and self._is_harmless_word(wire):
            self._memory.note_harmless(wire, self.remains[remains:])
            return wire
        attribute = KeyValue.FromString(wire)
        attribute.DiscardUnknownFields()
        if not self._entry(key := attribute.key, attribute.value):
            return None
        self._rename(attribute, key)
        scrubbed = attribute.SerializeToString()
        if self._recalls:
            outcome = Outcome(scrubbed, self.removals[removals:], self.learned[learned:], self.remains[remains:])
            self._memory.note(wire, outcome)
        return scrubbed

    def _is_harmless_word(self, wire: bytes) -> bool:
        key, word = single_word(wire) or ("", "")
        if self._memory.harmless.get(key) and is_harmless(key, word, self._scope(key), self._rules):
            self.remains += key, word
            return True
        return False

    def _entry(self, key: str, value: AnyValue) -> bool:
        """Scrubs an attribute's value. False if the attribute is to go."""
        if value.WhichOneof("value") in ("int_value", "double_value") and COUNT_KEY.fullmatch(key):
            return True
        self._attribute = key
        scope, targets = self._scope(key), []
        if scope.queries:
            self._deadline.restart()
            try:
                targets = scope.targets_in_attribute(key, self._document(value), self._deadline.check)
            except Exception as error:
                value.string_value = self._fail_closed(error, _as_text(value))
        stays = self._value(key, value, scope, targets)
        self._attribute = ""
        return stays

    def _value(self, key: str, value: AnyValue, scope: Scope, targets: Sequence[Target]) -> bool:
        if rule := (targets and _path_rule(targets)) or _key_rule(key, value, scope):
            return self._replace(value, rule)
        kind = value.WhichOneof("value")
        if kind == "kvlist_value":
            members, onward = value.kvlist_value.values, by_first_step(targets)
            for index, member in reversed(list(enumerate(members))):
                if self._value(member.key, member.value, scope, onward.get(member.key, ())):
                    self._rename(member, member.key)
                else:
                    del members[index]
        elif kind == "array_value":
            items, onward = value.array_value.values, by_first_step(targets)
            for index, item in reversed(list(enumerate(items))):
                item_key = _option_before(items, index) if key == _COMMAND_ARGUMENTS else key
                if not self._value(item_key, item, scope, onward.get(index, ())):
                    del items[index]
        elif text := value.string_value or _as_text(value):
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
        self._note(rule, " ".join(scalars))
        self.learned += learned_from(iter(scalars), rule, self._rules)
        value.string_value = self._rules.markers.of(rule, "\n".join(scalars))
        return rule.action != "remove"

    def _rename(self, member: KeyValue, key: str) -> None:
        if (scrubbed := self._key(key)) is not key:
            member.key = scrubbed

    def _key(self, key: str) -> str:
        scrubbed = self._label(key)
        return key if scrubbed is key else self._rules.markers.for_key(scrubbed, key)

    def _text(self, text: str, setting: Setting) -> str:
        """The very same object if nothing was found."""
        self._deadline.restart()
        scrubbed = text
        try:
            for _ in range(_MOST_PASSES):
                reading = self._reader.read(scrubbed, setting, self._job)
                self.remains.append(reading.remains)
                if reading.edits:
                    scrubbed = self._edited(scrubbed, reading)
                if not reading.is_crowded:
                    return scrubbed
                setting = Setting(setting.scope, setting.lead)  # its targets are dealt with, and items have moved
            raise UnscrubbableError(TOO_DEEP)
        except Exception as error:
            return self._fail_closed(error, text)

    def _edited(self, text: str, reading: Reading) -> str:
        self.learned += reading.learned
        for edit in reading.edits:
            self.removals += edit.removals
            if self._explains:
                value = text[edit.start : edit.end]
                self.findings += [Finding(kind, rule, self._attribute, value) for kind, rule in edit.removals]
        return applied(text, reading.edits)

    def _document(self, value: AnyValue) -> Any:
        match value.WhichOneof("value"):
            case "kvlist_value":
                return {member.key: self._document(member.value) for member in value.kvlist_value.values}
            case "array_value":
                return [self._document(item) for item in value.array_value.values]
            case "string_value" | "bytes_value":
                if len(text := _as_text(value)) > self._rules.settings.max_size:
                    raise UnscrubbableError(TOO_LARGE)
                return as_document(text, self._deadline.check)
            case kind:
                return getattr(value, kind) if kind else None

    def _fail_closed(self, error: Exception, text: str) -> str:
        """Whatever went wrong, the text does not get through. Nor does the error, which may quote it."""
        rule = error.rule if isinstance(error, UnscrubbableError) else FAILED
        self._note(rule, text)
        self._recalls = False  # a text that ran out of time gets another chance
        return self._rules.markers.of(rule, "")

    def _note(self, rule: Rule, value: str) -> None:
        self.removals.append((rule.type, rule.name))
        if self._explains:
            self.findings.append(Finding(rule.type, rule.name, self._attribute, value))


def _path_rule(targets: Sequence[Target]) -> Rule | None:
    return next((target.rule for target in targets if not target.steps), None)


def _key_rule(key: str, value: AnyValue, scope: Scope) -> Rule | None:
    found = scope.rule_for(key)
    if not found or found.is_exact:
        return found.rule if found else None
    if (members := value.kvlist_value.values) and is_schema(member.key for member in members):
        return None
    return found.rule if any(is_worth_hiding(found, scalar) for scalar in _scalars(value)) else None


def _option_before(arguments: Sequence[AnyValue], index: int) -> str:
    """An option is the key of the argument after it, as in `--password x`."""
    option = arguments[index - 1].string_value if index else ""
    takes_value = option.startswith("--") and "=" not in option and not arguments[index].string_value.startswith("-")
    return option if takes_value else _COMMAND_ARGUMENTS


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
