"""Scrubs one OTLP value, key or label, and fails closed."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue

from spanward_processors.scrubbing import media
from spanward_processors.scrubbing.deadline import Deadline
from spanward_processors.scrubbing.keys import COUNT_KEY, is_about_people, is_schema, is_worth_hiding
from spanward_processors.scrubbing.known import Known
from spanward_processors.scrubbing.memory import Memory
from spanward_processors.scrubbing.paths import Scope, Target, as_document, by_first_step
from spanward_processors.scrubbing.people.objects import is_persons, may_hold_a_name
from spanward_processors.scrubbing.people.words import FULL_NAME, NAME_RULES
from spanward_processors.scrubbing.rules import (
    FAILED,
    TOO_DEEP,
    TOO_LARGE,
    Edit,
    Removal,
    Rule,
    UnscrubbableError,
    applied,
)
from spanward_processors.scrubbing.scan import Surroundings
from spanward_processors.scrubbing.text import Reading, TextReader, WalkContext, learned_from, marker_for

Tools = frozenset[str]

_MOST_PASSES, _LONGEST_KEY = 8, 512
_COMMAND_ARGUMENTS = "process.command_args"
NO_TOOL: Tools = frozenset()


class RemovedValue(NamedTuple):
    type: str
    rule: str
    key: str
    """The attribute that it stood in, if any."""
    value: str
    """As it was written there."""


class ValueScrubber:
    """Notes what it removed, learned and left. `Walk` extends it, and takes it through one request."""

    def __init__(
        self,
        reader: TextReader,
        memory: Callable[[Tools], Memory],
        clock: Callable[[], float],
        known: Known | None = None,
        explains: bool = False,
    ) -> None:
        self.removals: list[Removal] = []
        self.removed_values: list[RemovedValue] = []
        """The removals with their values, if the walk `explains`."""
        self.learned: list[tuple[str, str]] = []
        self.remains: list[str] = []
        self._reader = reader
        self._rules = reader.rules
        self._removes_media = media.MEDIA.type not in self._rules.settings.keep_types
        self._memory_for = memory
        self._deadline = Deadline(clock, self._rules.settings.timeout)
        self._context = WalkContext(self._deadline.check, known)
        self._known = known
        self._explains = explains
        self._attribute = ""
        self._tools = NO_TOOL
        self._memory = memory(NO_TOOL)
        self._recalls = known is None and not explains
        """Whether an attribute's outcome depends on nothing but its bytes."""

    def _scope(self, attribute: str, is_label: bool = False) -> Scope:
        return self._rules.scopes.of(self._tools, attribute[-_LONGEST_KEY:], is_label)

    def _label(self, label: str) -> str:
        """Scrubs a name or key. These repeat often, so the clean ones are cached."""
        if self._known is None and (seen := self._memory.harmless.get(label)) is not None:
            self.remains.append(seen)
            return label
        removals, remains = len(self.removals), len(self.remains)
        scrubbed = self._text(label, Surroundings(self._scope("", is_label=True)))
        if len(self.removals) == removals:
            self._memory.note_harmless(label, self.remains[remains:])
        return scrubbed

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
        if kind == "bytes_value" and self._removes_media and (media_type := media.type_of(value.bytes_value)):
            self._note(media.MEDIA, "")
            value.string_value = media.marker(media_type, len(value.bytes_value))
        elif kind == "kvlist_value":
            members, onward = value.kvlist_value.values, by_first_step(targets)
            for index, member in reversed(list(enumerate(members))):
                if member.key not in onward and self._names_a_person(member, key, members, scope):
                    self._replace(member.value, FULL_NAME)
                elif self._value(member.key, member.value, scope, onward.get(member.key, ())):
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
            scrubbed = self._text(text, Surroundings(scope, key[-40:], tuple(targets)))
            if scrubbed is not text and kind == "bytes_value":
                value.bytes_value = scrubbed.encode(_charset(value.bytes_value), "replace")
            elif scrubbed is not text:
                value.string_value = scrubbed
        return True

    def _names_a_person(self, member: KeyValue, parent: str, members: Sequence[KeyValue], scope: Scope) -> bool:
        if not (self._rules.finds_people and may_hold_a_name(member.key)) or scope.rule_for(member.key):
            return False
        neighbours = (one.key for one in members[:64])
        return is_persons(member.key, member.value.string_value, parent, neighbours, self._rules.words)

    def _replace(self, value: AnyValue, rule: Rule) -> bool:
        scalars = list(_scalars(value))
        if len(scalars) == 1 and self._rules.markers.pattern.fullmatch(scalars[0]):
            return True
        if rule in NAME_RULES:
            if self._rules.allows(" ".join(scalars)):
                return True
            self.remains += scalars
        self._note(rule, " ".join(scalars))
        self.learned += learned_from(iter(scalars), rule, self._rules)
        value.string_value = marker_for(rule, "\n".join(scalars), self._rules, self._known)
        return rule.action != "remove"

    def _rename(self, member: KeyValue, key: str) -> None:
        if (scrubbed := self._key(key)) is not key:
            member.key = scrubbed

    def _key(self, key: str) -> str:
        scrubbed = self._label(key)
        return key if scrubbed is key else self._rules.markers.for_key(scrubbed, key)

    def _text(self, text: str, around: Surroundings) -> str:
        """Returns the same object if nothing was found, so that callers can compare with `is`."""
        self._deadline.restart()
        scrubbed = text
        try:
            if len(text) >= media.SHORTEST and (inline := list(media.media_in(text))):
                return self._text_with_media(text, inline, around)
            for _ in range(_MOST_PASSES):
                reading = self._reader.read(scrubbed, around, self._context)
                self.remains.append(reading.remains)
                if reading.edits:
                    scrubbed = self._edited(scrubbed, reading)
                if not reading.is_crowded:
                    return scrubbed
                around = Surroundings(around.scope, around.lead)  # its targets are dealt with, and items have moved
            raise UnscrubbableError(TOO_DEEP)
        except Exception as error:
            return self._fail_closed(error, text)

    def _text_with_media(self, text: str, inline: list[Edit], around: Surroundings) -> str:
        """Media that the policy keeps are taken out too, and put back, so that their size costs the text nothing."""
        if self._removes_media:
            return self._text(self._edited(text, Reading(inline, (), "")), around)
        stand_in = f"<KEPT{chr(0xE000)}>"
        without = applied(
            text.replace(stand_in, " " * len(stand_in)), [replace(one, replacement=stand_in) for one in inline]
        )
        first, *others = (scrubbed := self._text(without, around)).split(stand_in)
        if len(others) != len(inline):
            return scrubbed.replace(stand_in, f"<{media.MEDIA.type}>")
        restored = first + "".join(text[one.start : one.end] + after for one, after in zip(inline, others, strict=True))
        return text if restored == text else restored

    def _edited(self, text: str, reading: Reading) -> str:
        self.learned += reading.learned
        for edit in reading.edits:
            self.removals += edit.removals
            if self._explains:
                value = text[edit.start : edit.end]
                self.removed_values += [
                    RemovedValue(kind, rule, self._attribute, value) for kind, rule in edit.removals
                ]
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
            self.removed_values.append(RemovedValue(rule.type, rule.name, self._attribute, value))


def _path_rule(targets: Sequence[Target]) -> Rule | None:
    return next((target.rule for target in targets if not target.steps), None)


def _key_rule(key: str, value: AnyValue, scope: Scope) -> Rule | None:
    found = scope.rule_for(key)
    if not found or found.is_exact:
        return found.rule if found else None
    if is_about_people(found) and value.WhichOneof("value") in ("kvlist_value", "array_value"):
        return None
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
