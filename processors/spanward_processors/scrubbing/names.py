"""Which parts of a text are shown to a model that finds names and places."""

import re
from collections.abc import Callable, Iterable, Iterator

from spanward_processors.scrubbing.rules import Stretch
from spanward_processors.scrubbing.syntax import LITERAL, Literals, quoted

NAME_TYPES = ("PERSON", "LOCATION")
_PASSAGE = re.compile(r"\S.{0,1200}(?=\s|\Z)|\S{1,1200}", re.DOTALL)
_PROSE = re.compile(r"[^\W\d_][,.:]?\s+[^\W\d_]|\A[^\W\d_a-z][^\W\d_A-Z]+\Z")


NameFinder = Callable[[str], Iterable[tuple[int, int, str]]]
"""Gives the start, end and type (one of `NAME_TYPES`) of each name in a text. Threads may call it at once."""


def prose_in(literals: Literals) -> Iterator[Stretch]:
    """The stretches that read like language, in parts that a model takes in one go."""
    stretches = [(0, len(literals.text))]
    if literals.is_json or literals.text.startswith(("{'", "[{", '{"', "['")):
        found = map(quoted, LITERAL.finditer(literals.text))
        stretches = [(one.start, one.end) for one in found if not one.is_nested and not one.colon_end]
    for start, end in stretches:
        for passage in _PASSAGE.finditer(literals.text, start, end):
            if _PROSE.search(passage[0]):
                yield passage.span()
