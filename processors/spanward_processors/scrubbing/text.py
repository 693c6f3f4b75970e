"""Scrubs one text, and in the same way every text that is encoded inside it.

A reading depends only on the text and its surroundings, never on the trace, so readings are cached: agents
repeat their whole history at every turn. The values already removed from a trace are looked for in
what a reading leaves, and only a text that holds one is read again.
"""

import string
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, starmap

from msgspec import Struct

from spanward_processors.base.cache import Cache, bytes_in
from spanward_processors.scrubbing.candidates import one_byte_each, to_ascii
from spanward_processors.scrubbing.detectors import Passage
from spanward_processors.scrubbing.encodings import COLOURS, PLAIN, QUOTED, Encoding
from spanward_processors.scrubbing.forms import values_in_forms
from spanward_processors.scrubbing.layers import LAYER_TRIGGERS, Layers
from spanward_processors.scrubbing.names import prose_in
from spanward_processors.scrubbing.pairs import Chosen, Pairs
from spanward_processors.scrubbing.paths import Scope, Selection, Target
from spanward_processors.scrubbing.people.objects import names_at
from spanward_processors.scrubbing.people.words import NAME_IN_PROSE, NAME_RULES
from spanward_processors.scrubbing.phrases import Known, is_distinctive
from spanward_processors.scrubbing.placing import Placer
from spanward_processors.scrubbing.rulebook import FORM_HITS, KEY_HITS, NAME_HITS, TABLE_HITS, Rulebook
from spanward_processors.scrubbing.rules import (
    BLANK,
    TOO_DEEP,
    TOO_LARGE,
    Edit,
    Rule,
    Stretch,
    UnscrubbableError,
    applied,
)
from spanward_processors.scrubbing.syntax import Literals, Node
from spanward_processors.scrubbing.tables import cells_to_remove

_CACHE_BYTES = 16 * 2**20
_EDIT_BYTES = 200
_VALUE_ENDS = frozenset(string.ascii_letters + string.digits)
_VALUE_STARTS = _VALUE_ENDS | {"+", "("}
_SECRET_TYPES = frozenset({"PASSWORD", "API_KEY", "PRIVATE_KEY", "SECRET"})
_LONGEST_WITH_LEAD = 96
"""Only a short text takes its meaning from its key. A longer one is cached whatever it stands under."""


class Reading(Struct, frozen=True, gc=False):
    edits: Sequence[Edit]
    learned: Sequence[tuple[str, str]]
    """What path and key rules removed, with its markers."""
    remains: str
    """All that path and key rules left, decoded."""
    is_crowded: bool = False
    """A value ran into its neighbour, which its marker may expose as another."""


class Surroundings(Struct, frozen=True, gc=False):
    """Where a text stands."""

    scope: Scope
    lead: str = ""
    """The key or the words before it."""
    targets: tuple[Target, ...] = ()
    """What paths have chosen inside it."""
    depth: int = 0
    """How many encodings are round it."""


class WalkContext(Struct, frozen=True, gc=False):
    """What all the texts of one request share. It is no part of a reading's key in the cache."""

    check_time: Callable[[], None]
    known: Known | None = None


class TextReader:
    def __init__(self, rules: Rulebook) -> None:
        self.rules = rules
        self._readings: Cache[tuple[str, Encoding, Surroundings], Reading] = Cache(_CACHE_BYTES)

    def read(self, raw: str, around: Surroundings, context: WalkContext, encoding: Encoding = PLAIN) -> Reading:
        """Raises `UnscrubbableError` past a limit."""
        if len(raw) > _LONGEST_WITH_LEAD and around.lead:
            around = Surroundings(around.scope, "", around.targets, around.depth)
        key = (raw, encoding, around)
        reading = self._readings.get(key)
        if reading is None:
            reading = self._read(raw, encoding, around, WalkContext(context.check_time) if context.known else context)
            self._readings.put(key, reading, _size(raw, reading))
        if context.known and context.known.occur_in(reading.remains):
            if key not in context.known.readings:
                context.known.readings[key] = self._read(raw, encoding, around, context)
            reading = context.known.readings[key]
        return reading

    def _read(self, raw: str, encoding: Encoding, around: Surroundings, context: WalkContext) -> Reading:
        if len(raw) > self.rules.settings.max_size:
            raise UnscrubbableError(TOO_LARGE)
        if around.depth > self.rules.settings.max_depth:
            raise UnscrubbableError(TOO_DEEP)
        context.check_time()
        text = encoding.decode(raw)
        if encoding is not COLOURS and "\x1b[" in text:
            reading = self.read(text, around, context, COLOURS)
        else:
            reading = _Scan(self, text, around, context).reading()
        if reading.edits and encoding is not PLAIN:
            return Reading(
                encoding.lift(reading.edits, raw, text), reading.learned, reading.remains, reading.is_crowded
            )
        return reading


class _Scan:
    """One level of one text."""

    def __init__(self, reader: TextReader, text: str, around: Surroundings, context: WalkContext) -> None:
        self._reader = reader
        self._rules = reader.rules
        self._text = text
        self._around = around
        self._context = context
        self._literals = Literals(text)
        self._plain = self._rules.markers.blanked(to_ascii(text))
        self._learned: list[tuple[str, str]] = []
        self._remains: list[str] = []
        self._is_crowded = False

    def reading(self) -> Reading:
        scope, hits = self._around.scope, self._hits()
        looks_everywhere = self._context.known or scope.queries or scope.finds_names or self._rules.everywhere
        if not (self._text and (hits or self._literals.nested or looks_everywhere)):
            return Reading((), (), self._text)
        placer = Placer(self._literals, self._rules.markers)
        chosen = self._chosen_by_keys(hits.get(KEY_HITS, ())) + self._chosen_otherwise(hits)
        inside: dict[int, tuple[Target, ...]] = {}
        if scope.queries:
            selection = Selection(self._text, scope, self._around.targets, self._context.check_time)
            chosen, inside = selection.chosen + chosen, selection.inside

        # Where two edits cover the same stretch the earlier wins: paths and keys, inner texts, repeats, detectors.
        edits = placer.with_separators(filter(None, map(self._edit_for, chosen))) if chosen else []
        for literal in self._literals.nested:
            targets = inside.get(literal.start - 1, ())
            if inner := self._read_layer(literal.start, literal.end, QUOTED[literal.mark], targets):
                edits += placer.inside(literal, inner)
        found = self._found(hits) if hits or looks_everywhere else []
        if hits and min(hits) < len(LAYER_TRIGGERS):
            layers = Layers(self._literals, hits)
            decoded = chain.from_iterable(starmap(self._read_layer, layers.found))
            found = [*decoded, *(edit for edit in found if not layers.hide(edit))]
        if found:
            edits += placer.fit(found)
        if not edits:
            return Reading((), (), "\n".join([self._text, *self._remains]))

        edits = placer.finish(edits)
        of_chosen = [edit for edit in edits if edit.is_chosen]
        left = applied(self._text, of_chosen) if of_chosen else self._text
        return Reading(edits, self._learned, "\n".join([left, *self._remains]), self._is_crowded)

    def _hits(self) -> dict[int, list[int]]:
        """Nested literals are blanked first, since each is read as a text of its own."""
        data = one_byte_each(self._plain)
        if self._literals.nested:
            parts: list[bytes] = []
            position = 0
            for literal in self._literals.nested:
                parts += (data[position : literal.start], bytes(literal.end - literal.start))
                position = literal.end
            data = b"".join(parts) + data[position:]
        return self._rules.candidates.scan(data)

    def _chosen_by_keys(self, hits: Sequence[int]) -> list[Chosen]:
        if not (hits or self._literals.has_nested_keys):
            return []
        pairs = Pairs(self._literals, self._around.scope.rule_for)
        return [*pairs.after(hits, self._context.check_time), *pairs.after_escaped_keys()]

    def _chosen_otherwise(self, hits: dict[int, list[int]]) -> list[Chosen]:
        text, rule_for, chosen = self._text, self._around.scope.rule_for, list[Chosen]()
        words = self._rules.words if self._rules.finds_people else None
        if FORM_HITS in hits:
            chosen += filter(self._is_at_this_level, values_in_forms(text, hits[FORM_HITS], rule_for))
        if TABLE_HITS in hits:
            chosen += cells_to_remove(text, hits[TABLE_HITS], rule_for, words)
        if self._rules.is_for_models:  # a model's task may need the rest of a table or a form
            chosen = [one for one in chosen if one.rule.type in _SECRET_TYPES]
        for hit in hits.get(NAME_HITS, ()) if self._around.scope.reads_prose else ():
            self._context.check_time()
            chosen += names_at(text, hit, words) if words else ()
        return chosen

    def _is_at_this_level(self, chosen: Chosen) -> bool:
        """And not a part of a literal that is read as a text of its own."""
        node = chosen.node
        around = self._literals.literal_around(node.start, node.start)
        return (
            not around
            or (node.start, node.end) == (around.start, around.end)
            or (not around.is_nested and node.end <= around.end)
        )

    def _edit_for(self, chosen: Chosen) -> Edit | None:
        rule, node, quote, member_start = chosen
        markers, removals = self._rules.markers, ((rule.type, rule.name),)
        is_scalar = node.members is None
        # Without quotes nothing says where a value ended, other than the marker that took its place.
        if is_scalar and (markers.pattern.fullmatch if node.opening else markers.pattern.match)(node.text):
            return None
        is_name = rule in NAME_RULES
        if is_name and self._rules.allows(node.text):
            return None
        self._learned += learned_from(node.scalars(), rule, self._rules)
        if rule.action == "remove" and member_start is not None:
            return Edit(member_start, node.end, "", removals, is_chosen=True)
        marker = marker_for(
            rule, node.text if is_scalar else self._text[node.start : node.end], self._rules, self._context.known
        )
        if is_scalar and node.opening:
            is_closed = node.end - node.start > 1 and self._text[node.end - 1] == node.opening
            return Edit(node.start + 1, node.end - is_closed, marker, removals, is_chosen=not is_name)
        return Edit(node.start, node.end, quote + marker + quote, removals, is_chosen=not is_name)

    def _found(self, hits: dict[int, list[int]]) -> list[Edit]:
        """What is known or detected at this level."""
        rules, edits = self._rules, []
        if self._context.known:
            edits = [edit for edit in self._context.known.edits(self._text) if self._is_unmarked(edit.start, edit.end)]
        detected = rules.detect(
            Passage(self._plain, self._around.lead),
            hits,
            self._context.check_time,
            reads_prose=self._around.scope.reads_prose,
        )
        if self._around.scope.finds_names:
            for stretch, rule in self._names():
                detected.setdefault(stretch, rule)
        for (start, end), rule in detected.items():
            if self._is_unmarked(start, end) and not rules.allows(value := self._text[start:end]):
                if rule == NAME_IN_PROSE:
                    if not self._is_at_this_level(Chosen(rule, Node(start, end))) or self._text.startswith("\\", end):
                        continue
                    self._learned.append((value, rule.name))
                edits.append(
                    Edit(start, end, marker_for(rule, value, rules, self._context.known), ((rule.type, rule.name),))
                )
                if self._plain[start - 1 : start] in _VALUE_ENDS or self._plain[end : end + 1] in _VALUE_STARTS:
                    self._is_crowded = True
        return edits

    def _is_unmarked(self, start: int, end: int) -> bool:
        return self._plain[start:end].strip(BLANK) != ""

    def _names(self) -> Iterator[tuple[Stretch, Rule]]:
        if self._rules.names:
            for start, end in prose_in(self._literals):
                self._context.check_time()
                for first, last, kind in self._rules.names(self._text[start:end]):
                    yield (start + first, start + last), Rule(kind, "names")

    def _read_layer(self, start: int, end: int, encoding: Encoding, targets: tuple[Target, ...] = ()) -> list[Edit]:
        raw = self._text[start:end]
        lead = (
            (self._around.lead + self._plain[max(0, start - 40) : start])[-40:]
            if len(raw) <= _LONGEST_WITH_LEAD
            else ""
        )
        around = Surroundings(self._around.scope, lead, targets, self._around.depth + 1)
        reading = self._reader.read(raw, around, self._context, encoding)
        self._learned += reading.learned
        self._remains.append(reading.remains)
        self._is_crowded |= reading.is_crowded
        return [edit.shifted(start) for edit in reading.edits] if reading.edits else []


def _size(raw: str, reading: Reading) -> int:
    size = bytes_in(raw) + _EDIT_BYTES * (1 + len(reading.edits))
    return size if reading.remains is raw else size + bytes_in(reading.remains) + len(raw) // 2


def learned_from(values: Iterator[str], rule: Rule, rules: Rulebook) -> Iterator[tuple[str, str]]:
    """Each value with its marker; but a name with its rule's name, since its marker depends on the run."""
    for value in values:
        if rule in NAME_RULES:
            yield value.strip(), rule.name
        elif is_distinctive(bare := value.strip()) and not rules.markers.pattern.fullmatch(bare):
            yield bare, rules.markers.of(rule, value)


def marker_for(rule: Rule, value: str, rules: Rulebook, known: Known | None) -> str:
    numbered = known.people.marker_of(value) if known and known.people and rule in NAME_RULES else None
    return numbered or rules.markers.of(rule, value)
