"""Reads a table whose columns are aligned with spaces, to the left or to the right."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, takewhile

from spanward_processors.scrubbing.rules import Stretch
from spanward_processors.scrubbing.syntax import Node
from spanward_processors.scrubbing.tables.table import Row, Table

_MOST_COLUMNS = 100
_WORD = re.compile(r"\S++")
_PHRASE = re.compile(r"\S++(?: \S++)*+")
_HEADING = re.compile(r"(?i:(?:first|last|full|given|family|customer) name|date of birth)\b|\S++")


def aligned_table(text: str, start: int, end: int, lines: Iterable[Stretch]) -> Table:
    """One space lies within a heading such as `Date of Birth`, but between those such as `id first_name`."""
    line = text[start:end]
    pattern = _HEADING if "_" in line or line.islower() else _PHRASE
    headings = [found.span() for found in islice(pattern.finditer(line), _MOST_COLUMNS)]
    is_tight = "  " not in line.strip()
    if is_tight:  # as are any two lines of a program, unless the rows are padded
        lines = takewhile(lambda row: "  " in text[row[0] : row[1]].strip(), lines)
    return Table([line[first:last] for first, last in headings], _rows(text, headings, lines), is_doubtful=is_tight)


def _rows(text: str, headings: Sequence[Stretch], lines: Iterable[Stretch]) -> Iterator[Row]:
    """They end at a line that does not keep to the columns, as prose does not."""
    for start, end in lines if len(headings) > 1 else ():
        line = text[start:end]
        cells: Sequence[Stretch | None] = [found.span() for found in _PHRASE.finditer(line)]
        if len(cells) != len(headings) or line[: headings[0][0]].strip().isdigit():
            cells = _by_position(line, headings)
            filled = [(cell, heading) for cell, heading in zip(cells, headings, strict=True) if cell]
            if len(filled) < 2 or any(cell[0] != first and cell[1] != last for cell, (first, last) in filled):
                return
        yield [cell and Node(start + cell[0], start + cell[1], text=line[cell[0] : cell[1]]) for cell in cells]


def _by_position(line: str, headings: Sequence[Stretch]) -> list[Stretch | None]:
    """A word is in the column whose heading it stands under. Any other joins a word that is one space away."""
    cells: list[Stretch | None] = [None] * len(headings)
    loose: Stretch | None = None
    for word in _WORD.finditer(line):
        first, last = word.span()
        column = bisect_right(headings, (last, 0)) - 1
        cell = cells[column] if column >= 0 else None
        is_under = column >= 0 and first < headings[column][1]
        if cell and (is_under or (cell[0] == headings[column][0] and first == cell[1] + 1)):
            cells[column] = cell[0], last
            continue
        if loose and loose[1] + 1 == first and not (is_under and first == headings[column][0]):
            first = loose[0]
        if is_under:
            cells[column], loose = (first, last), None
        elif not word[0].isdigit():  # and so no index of pandas
            loose = first, last
    return cells
