"""Reads tables that have a row on each line: CSV, TSV, Markdown, and what database shells and pandas print."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from spanward_processors.scrubbing.syntax import Node
from spanward_processors.scrubbing.tables.aligned import aligned_table
from spanward_processors.scrubbing.tables.table import Reader, Table

_TRIGGER = (
    r"""(?:^|\n)[ |"*]*[A-Za-z_?#][\w ?.#*-]*"?(?: *[,;\t|] *"?[\w ?.#*()/-]+"?)+[ |,;\t]*\r?\n"""
    r"""|(?:^|\n)[ |"]*[A-Za-z_?#][\w ?#-]*"?[ |]*\r?\n"""
)
_CELLS = {
    mark: re.compile(rf"""(?:(?<=[{mark}])|(?<![^\n])) *+(?:"(?P<quoted>(?:[^"]|"")*+)"|(?P<bare>[^{mark}\r\n]*+))""")
    for mark in ("|", "│┃┆", "\t", ";", ",")
}
_RULE_LINE = re.compile(r"[\s|+:=\u2500-\u257f-]++|-\[ RECORD \d+ \][+-]*+")
_STATEMENT = re.compile(r"\s*+(?:from|import|return|yield|raise|assert|global|del|use|using|export|const|let|var) \w")
_WITH_LINE_BREAKS = re.compile(r'(?:(?<![^,;\t\n])"(?:[^"]|""){0,1000}+"(?![^,;\t\r\n])|[^\n])*+')
_NUMBERED_ROW = re.compile(r"[A-Z-]{0,4}\d[\w-]*+[,;\t]\S")
_MOST_BROKEN_LINES = 2


def _read(text: str, _previous: int, hit: int, _next: int) -> Iterator[Table]:
    """The hit is at the end of a line that may be headings."""
    start = text.rfind("\n", 0, hit - 1) + 1
    heading = text[start : hit - 1]
    if _STATEMENT.match(heading):
        return
    marks = next((marks for marks in _CELLS if any(mark in heading for mark in marks)), None)
    if marks is None and " " in heading.strip():
        yield aligned_table(text, start, hit - 1, _lines(text, hit))
    if marks is None and not _may_head_one_column(text, start, hit):
        return
    rows = _rows(text, start, _CELLS[marks or "|"])
    first = next(rows, [])
    filled = [index for index, cell in enumerate(first) if cell.text]
    if len(filled) == 2 and marks in ("|", "│┃┆"):
        yield from _sideways(_rows(text, start, _CELLS[marks]), *filled)
    is_doubtful = len(filled) < 2 or _follows_a_row(text, start, heading, marks or "")
    yield Table([cell.text.strip("*") for cell in first], rows, is_doubtful=is_doubtful)


def _may_head_one_column(text: str, start: int, end: int) -> bool:
    """A line in the middle of a list does not."""
    is_underlined = text[end : end + 3].strip("-=\u2500 ") == ""
    return not start or is_underlined or text.endswith(("\n\n", ":\n", ";\n", "```\n", "csv\n"), 0, start)


def _follows_a_row(text: str, start: int, line: str, marks: str) -> bool:
    above = text[text.rfind("\n", 0, max(start - 1, 0)) + 1 : start].rstrip()
    return not above.endswith((".", ":")) and all(above.count(mark) == line.count(mark) for mark in marks)


def _sideways(rows: Iterator[Sequence[Node]], label: int, value: int) -> Iterator[Table]:
    """Two columns may be labels and their values. Each later row is a hit too, unless it has rarer characters."""
    pairs = [(row[label].text.strip("*:"), row[value]) for row in islice(rows, 12) if len(row) > value]
    yield Table([key for key, _ in pairs], [[cell for _, cell in pairs]], is_doubtful=True)


def _lines(text: str, start: int) -> Iterator[tuple[int, int]]:
    """Without those that only draw the table. An empty one ends them, unless plainly a row follows."""
    while start < len(text):
        end = found if (found := text.find("\n", start)) >= 0 else len(text)
        if text.count('"', start, end) % 2 and (row := _WITH_LINE_BREAKS.match(text, start)):
            end = row.end()
        if not text[start:end].strip("\r"):
            if not _NUMBERED_ROW.match(text, end + 1):
                return
        elif not _RULE_LINE.fullmatch(text, start, end):
            yield start, end
        start = end + 1


def _rows(text: str, position: int, cell: re.Pattern[str]) -> Iterator[Sequence[Node]]:
    """For as long as they have as many cells as the first, but for a broken row. The last may be cut short."""
    width = broken = 0
    for start, end in _lines(text, position):
        row = [_node(match) for match in cell.finditer(text, start, end)]
        width = width or len(row)
        if len(row) == width or (1 < len(row) < width and end == len(text) and not broken):
            broken = 0
            yield row
        elif len(row) == 1 or (broken := broken + 1) > _MOST_BROKEN_LINES:
            return


def _node(cell: re.Match[str]) -> Node:
    start, value = cell.start(group := cell.lastgroup or 0), cell[group].rstrip()
    if len(value) > 4 and value[:2] == value[-2:] == "**" and value[2].isalpha():
        start, value = start + 2, value[2:-2]
    return Node(start, start + len(value), text=value)


LINES = Reader(_TRIGGER, _read)
