"""Looks at one level of one text: where its literals and layers are, and what keys, paths and detectors find."""

from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

from spanward_processors.scrubbing.candidates import one_byte_each, to_ascii
from spanward_processors.scrubbing.detectors import Passage
from spanward_processors.scrubbing.forms import values_in_forms
from spanward_processors.scrubbing.layers import LAYER_TRIGGERS, Layers
from spanward_processors.scrubbing.names import prose_in
from spanward_processors.scrubbing.pairs import Chosen, Pairs
from spanward_processors.scrubbing.paths import Scope, Selection, Target
from spanward_processors.scrubbing.people.objects import names_at, names_in_a_row
from spanward_processors.scrubbing.people.words import NAME_IN_PROSE
from spanward_processors.scrubbing.rulebook import FORM_HITS, KEY_HITS, NAME_HITS, ROW_HITS, TABLE_HITS, Rulebook
from spanward_processors.scrubbing.rules import BLANK, Rule, Stretch
from spanward_processors.scrubbing.syntax import Literals, Node
from spanward_processors.scrubbing.tables.columns import cells_to_remove

_SECRET_TYPES = frozenset({"PASSWORD", "API_KEY", "PRIVATE_KEY", "SECRET"})
_STRUCTURE_HITS = frozenset({KEY_HITS, FORM_HITS, NAME_HITS, ROW_HITS, *TABLE_HITS})

Hits = dict[int, list[int]]


class Surroundings(Struct, frozen=True, gc=False):
    """Where a text stands."""

    scope: Scope
    lead: str = ""
    """The key or the words before it."""
    targets: tuple[Target, ...] = ()
    """What paths have chosen inside it."""
    depth: int = 0
    """How many encodings are round it."""


class Scan:
    """It does not depend on the trace, and does not change once it is made."""

    chosen: Sequence[Chosen] = ()
    detected: Sequence[tuple[Stretch, Rule]] = ()
    layers: Layers | None = None
    selection: Selection | None = None

    def __init__(self, rules: Rulebook, text: str, around: Surroundings, check_time: Callable[[], None]) -> None:
        self.text = text
        self.literals = Literals(text)
        self.plain = rules.markers.blanked(to_ascii(text))
        self._rules = rules
        self._scope = scope = around.scope
        hits = rules.candidates.scan(one_byte_each(self.at_this_level(self.plain)))
        if self.literals.has_nested_keys or not _STRUCTURE_HITS.isdisjoint(hits):
            self.chosen = self._chosen(hits, check_time)
        if scope.queries:
            self.selection = Selection(text, scope, around.targets, check_time)
            self.chosen = [*self.selection.chosen, *self.chosen]
        if text and (hits or scope.finds_names or rules.everywhere):
            self.detected = self._detected(hits, around.lead, check_time)
        if hits and min(hits) < len(LAYER_TRIGGERS):
            self.layers = Layers(self.literals, hits)

    def is_unmarked(self, start: int, end: int) -> bool:
        return self.plain[start:end].strip(BLANK) != ""

    def at_this_level(self, text: str) -> str:
        """With blanks for the nested literals, since each is read as a text of its own."""
        parts: list[str] = []
        position = 0
        for literal in self.literals.nested:
            parts += (text[position : literal.start], BLANK * (literal.end - literal.start))
            position = literal.end
        return "".join(parts) + text[position:] if parts else text

    def _chosen(self, hits: Hits, check_time: Callable[[], None]) -> list[Chosen]:
        text, rule_for, chosen = self.text, self._scope.rule_for, list[Chosen]()
        words = self._rules.words if self._rules.finds_people else None
        if FORM_HITS in hits:
            chosen += (one for one in values_in_forms(text, hits[FORM_HITS], rule_for) if self._is_here(one.node))
        for index in sorted(TABLE_HITS.keys() & hits.keys()):
            for cell in cells_to_remove(text, TABLE_HITS[index], hits[index], rule_for, words, check_time):
                if cell.node.opening or not self.literals.is_json or self._is_here(cell.node):
                    chosen.append(cell)
        if self._rules.is_for_models:  # a model's task may need the rest of a table or a form
            chosen = [one for one in chosen if one.rule.type in _SECRET_TYPES]
        if words and self._scope.reads_prose:
            for hit in hits.get(NAME_HITS, ()):
                check_time()
                chosen += names_at(text, hit, words)
            for hit in hits.get(ROW_HITS, ()):
                chosen += names_in_a_row(text, hit, words)
        pairs = Pairs(self.literals, rule_for)
        return [*pairs.after(hits.get(KEY_HITS, ()), check_time), *pairs.after_escaped_keys(), *chosen]

    def _detected(self, hits: Hits, lead: str, check_time: Callable[[], None]) -> list[tuple[Stretch, Rule]]:
        found = self._rules.detect(Passage(self.plain, lead), hits, check_time, reads_prose=self._scope.reads_prose)
        if self._scope.finds_names:
            for stretch, rule in self._by_the_model(check_time):
                found.setdefault(stretch, rule)
        return [(stretch, rule) for stretch, rule in found.items() if self._counts(*stretch, rule)]

    def _counts(self, start: int, end: int, rule: Rule) -> bool:
        if not self.is_unmarked(start, end) or self._rules.allows(self.text[start:end]):
            return False
        return rule != NAME_IN_PROSE or (self._is_here(Node(start, end)) and not self.text.startswith("\\", end))

    def _is_here(self, node: Node) -> bool:
        """And not a part of a literal that is read as a text of its own."""
        around = self.literals.literal_around(node.start, node.start)
        return (
            not around
            or (node.start, node.end) == (around.start, around.end)
            or (not around.is_nested and node.end <= around.end)
        )

    def _by_the_model(self, check_time: Callable[[], None]) -> Iterator[tuple[Stretch, Rule]]:
        if self._rules.names:
            for start, end in prose_in(self.literals):
                check_time()
                for first, last, kind in self._rules.names(self.text[start:end]):
                    yield (start + first, start + last), Rule(kind, "names")
