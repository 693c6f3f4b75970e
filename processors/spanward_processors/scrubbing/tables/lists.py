"""Reads tables that are lists of lists, with their headings in the first row or under a key such as `columns`."""

import re
from collections.abc import Iterator

import regex

from spanward_processors.scrubbing.syntax import Node, read_values
from spanward_processors.scrubbing.tables.table import Reader, Row, Table

_LABEL = r"""["'][^\W\d][\w .#()/-]{0,63}+["']"""
_HEADING_ROW = re.compile(rf"[\[(]\s*+(?:{_LABEL}\s*+,?\s*+){{1,200}}+[\])](?=\s*+,\s*+[\[(])")
_ROWS = r"""["'](?:rows|data|values|results?|records|data_array)["']: ?(?=\[\s*+[\[(])"""
_ROWS_AFTER, _ROWS_BEFORE = re.compile(_ROWS), regex.compile(f"(?r){_ROWS}")
_NEXT_ROW = re.compile(r"\s*+,?\s*+(?=[\[(])")
_LONGEST_HEADINGS = 16384


def _with_heading_row(text: str, _previous: int, hit: int, _next: int) -> Iterator[Table]:
    """The hit is just inside the first row's first string."""
    start = max(text.rfind("[", max(hit - 80, 0), hit), text.rfind("(", max(hit - 80, 0), hit))
    if start >= 0 and (found := _HEADING_ROW.match(text, start)):
        headings = [label[1:-1] for label in re.findall(_LABEL, found[0])]
        # Pairs are as often keys with their values.
        yield Table(headings, _rows(text, found.end()), is_doubtful=len(headings) <= 2, quote=text[hit - 1])


def _with_columns(text: str, previous: int, hit: int, following: int) -> Iterator[Table]:
    """The hit is just inside the list of columns. Its rows are the nearest in the same object."""
    columns = next(read_values(text, hit - 1, min(hit + _LONGEST_HEADINGS, following)))
    found = _ROWS_AFTER.search(text, columns.end, following)
    if not found or text.count("}", columns.end, found.start()) > text.count("{", columns.end, found.start()):
        found = _ROWS_BEFORE.search(text, previous, hit) or found  # type: ignore[assignment]
    if found:
        yield Table(list(map(_heading, columns.members or ())), _rows(text, found.end() + 1), quote=found[0][0])


def _heading(column: Node) -> str:
    """A column may be an object with a name and a type."""
    named = (one.text for one in column.members or () if not one.key or one.key.text.lower() in ("name", "label"))
    return next(named, column.text)


def _rows(text: str, position: int) -> Iterator[Row]:
    while gap := _NEXT_ROW.match(text, position):
        row = next(read_values(text, gap.end()))
        position = row.end
        yield row.members or []


HEADING_ROW = Reader(r"""\[\s*[\[(]\s*["']""", _with_heading_row)
COLUMNS = Reader(r"""["'](?:columns|cols|column_?[nN]ames|headers?|fields)["']: ?\[""", _with_columns)
