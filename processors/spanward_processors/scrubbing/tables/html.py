"""Reads HTML's tables."""

import re
from collections.abc import Iterator

from spanward_processors.scrubbing.syntax import Node
from spanward_processors.scrubbing.tables.table import Reader, Table

_ROW_END = re.compile(r"(?i)</tr>")
_CELL = re.compile(r"(?i)<t[hd]\b[^<>]{0,400}+>\s*+(?:<(?!/|t[hd]\b)[^<>]{1,400}+>\s*+){0,3}+([^<]*+)")


def _read(text: str, _previous: int, hit: int, following: int) -> Iterator[Table]:
    rows = _rows(text, hit, following)
    yield Table([cell.text for cell in next(rows, [])], rows)


def _rows(text: str, start: int, limit: int) -> Iterator[list[Node]]:
    for end in _ROW_END.finditer(text, start, limit):
        cells = ((cell.start(1), cell[1].rstrip()) for cell in _CELL.finditer(text, start, end.start()))
        yield [Node(first, first + len(value), text=value) for first, value in cells]
        start = end.end()


HTML = Reader(r"(?i:<table)[ >]", _read)
