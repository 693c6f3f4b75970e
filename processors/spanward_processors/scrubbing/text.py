"""Scrubs one text, and in the same way every text that is encoded inside it.

Readings are cached, because agents repeat their whole history at every turn. The first depends only on the text and
its surroundings. The values already removed from a trace are looked for in what it leaves, and only a text that holds
one is read again, with those values.
"""

import string
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, starmap

from msgspec import Struct

from spanward_processors.base.cache import Cache, bytes_in
from spanward_processors.scrubbing.encodings import COLOURS, PLAIN, QUOTED, Encoding
from spanward_processors.scrubbing.known import Known
from spanward_processors.scrubbing.pairs import Chosen
from spanward_processors.scrubbing.paths import Target
from spanward_processors.scrubbing.people.words import NAME_IN_PROSE, NAME_RULES
from spanward_processors.scrubbing.phrases import is_distinctive
from spanward_processors.scrubbing.placing import Placer
from spanward_processors.scrubbing.rulebook import Rulebook
from spanward_processors.scrubbing.rules import TOO_DEEP, TOO_LARGE, Edit, Rule, UnscrubbableError, applied
from spanward_processors.scrubbing.scan import Scan, Surroundings

_CACHE_BYTES, _SCAN_CACHE_BYTES = 8 * 2**20, 2 * 2**20
_EDIT_BYTES = 200
_VALUE_ENDS = frozenset(string.ascii_letters + string.digits)
_VALUE_STARTS = _VALUE_ENDS | {"+", "("}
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


class WalkContext(Struct, frozen=True, gc=False):
    """What all the texts of one request share."""

    check_time: Callable[[], None]
    known: Known | None = None


_Key = tuple[str, Encoding, Surroundings, bytes]
"""The last is the digest of the known values that it was read with, if any."""


class TextReader:
    def __init__(self, rules: Rulebook) -> None:
        self.rules = rules
        self._readings: Cache[_Key, Reading] = Cache(_CACHE_BYTES)
        self._scans: Cache[tuple[object, ...], Scan] = Cache(_SCAN_CACHE_BYTES)
        """The latest ones. A second reading needs them, and so does a tool's result when the next prompt quotes it."""

    def read(self, raw: str, around: Surroundings, context: WalkContext, encoding: Encoding = PLAIN) -> Reading:
        """Raises `UnscrubbableError` past a limit."""
        if len(raw) > _LONGEST_WITH_LEAD and around.lead:
            around = Surroundings(around.scope, "", around.targets, around.depth)
        known = context.known
        key = (raw, encoding, around, known.digest if known else b"")
        if (reading := self._readings.get(key)) is None:
            if known:
                reading = self.read(raw, around, WalkContext(context.check_time), encoding)
            if not (known and reading) or known.occur_in(reading.remains):
                reading = self._read(raw, encoding, around, context)
            self._readings.put(key, reading, _size(raw, reading))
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
            if not (scan := self._scans.get(key := (text, around.scope, around.lead, around.targets))):
                scan = Scan(self.rules, text, around, context.check_time)
                self._scans.put(key, scan, 4 * bytes_in(text) + _EDIT_BYTES * (4 + 2 * len(scan.chosen)))
            if not (scan.chosen or scan.detected or scan.layers or scan.literals.nested or context.known):
                return Reading((), (), text)
            reading = _Editor(self, scan, around, context).reading()
        if reading.edits and encoding is not PLAIN:
            return Reading(
                encoding.lift(reading.edits, raw, text), reading.learned, reading.remains, reading.is_crowded
            )
        return reading


class _Editor:
    """Makes the edits of one level of one text."""

    def __init__(self, reader: TextReader, scan: Scan, around: Surroundings, context: WalkContext) -> None:
        self._reader = reader
        self._rules = reader.rules
        self._scan = scan
        self._text = scan.text
        self._around = around
        self._context = context
        self._learned: list[tuple[str, str]] = []
        self._remains: list[str] = []
        self._is_crowded = False

    def reading(self) -> Reading:
        scan = self._scan
        placer = Placer(scan.literals, self._rules.markers)
        # Where two edits cover the same stretch the earlier wins: paths and keys, inner texts, repeats, detectors.
        edits = placer.with_separators(filter(None, map(self._edit_for, scan.chosen))) if scan.chosen else []
        for literal in scan.literals.nested:
            targets = scan.selection.inside.get(literal.start - 1, ()) if scan.selection else ()
            if inner := self._read_layer(literal.start, literal.end, QUOTED[literal.mark], targets):
                edits += placer.inside(literal, inner)
        found = self._found() if scan.detected or self._context.known else []
        if layers := scan.layers:
            decoded = chain.from_iterable(starmap(self._read_layer, layers.found))
            found = [*decoded, *(edit for edit in found if not layers.hide(edit))]
        if found:
            edits += placer.fit(found)
        if not edits:
            return Reading((), (), "\n".join([self._text, *self._remains]))

        edits = placer.finish(edits)
        if self._context.known:  # nothing is looked for in what a second reading leaves
            return Reading(edits, self._learned, "", self._is_crowded)
        of_chosen = [edit for edit in edits if edit.is_chosen]
        left = applied(self._text, of_chosen) if of_chosen else self._text
        return Reading(edits, self._learned, "\n".join([left, *self._remains]), self._is_crowded)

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

    def _found(self) -> list[Edit]:
        """What is known or detected at this level."""
        scan, known, edits = self._scan, self._context.known, []
        if known:
            edits = [
                edit
                for edit in known.edits(self._text, scan.at_this_level(self._text))
                if scan.is_unmarked(edit.start, edit.end)
            ]
        for (start, end), rule in scan.detected:
            value = self._text[start:end]
            if rule == NAME_IN_PROSE:
                self._learned.append((value, rule.name))
            edits.append(Edit(start, end, marker_for(rule, value, self._rules, known), ((rule.type, rule.name),)))
            if scan.plain[start - 1 : start] in _VALUE_ENDS or scan.plain[end : end + 1] in _VALUE_STARTS:
                self._is_crowded = True
        return edits

    def _read_layer(self, start: int, end: int, encoding: Encoding, targets: tuple[Target, ...] = ()) -> list[Edit]:
        raw = self._text[start:end]
        is_short = len(raw) <= _LONGEST_WITH_LEAD
        lead = (self._around.lead + self._scan.plain[max(0, start - 40) : start])[-40:] if is_short else ""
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
