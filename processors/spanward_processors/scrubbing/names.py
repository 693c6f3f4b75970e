"""Which parts of a text are shown to a model that finds names and places."""

import re
from collections.abc import Callable, Iterable, Iterator

from spanward_processors.scrubbing.rules import Stretch
from spanward_processors.scrubbing.syntax import LITERAL, Outline, quoted

NAME_TYPES = ("PERSON", "LOCATION")
_PIECE = re.compile(r"\S.{0,1200}(?=\s|\Z)|\S{1,1200}", re.DOTALL)
_PROSE = re.compile(r"[^\W\d_][,.:]?\s+[^\W\d_]|\A[^\W\d_a-z][^\W\d_A-Z]+\Z")


NameFinder = Callable[[str], Iterable[tuple[int, int, str]]]
"""Gives the start, end and type (one of `NAME_TYPES`) of each name in a text. Threads may call it at once."""


def prose_in(outline: Outline) -> Iterator[Stretch]:
    """The stretches that read like language, in pieces that a model takes in one go."""
    stretches = [(0, len(outline.text))]
    if outline.is_json or outline.text.startswith(("{'", "[{", '{"', "['")):
        literals = map(quoted, LITERAL.finditer(outline.text))
        stretches = [(one.start, one.end) for one in literals if not one.is_nested and not one.colon_end]
    for start, end in stretches:
        for piece in _PIECE.finditer(outline.text, start, end):
            if _PROSE.search(piece[0]):
                yield piece.span()
