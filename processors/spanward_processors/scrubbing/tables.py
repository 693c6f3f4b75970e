"""Takes a table's headings for the keys of its columns: in CSV, TSV, Markdown and the results of SQL."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from spanward_processors.scrubbing.keys import KeyRule, is_worth_hiding, words_of
from spanward_processors.scrubbing.pairs import Chosen
from spanward_processors.scrubbing.people.objects import BARE_NAMES, is_persons
from spanward_processors.scrubbing.people.words import FULL_NAME, Words
from spanward_processors.scrubbing.syntax import Node, read_values

TRIGGER = (
    r"""(?:^|\n)[ |"*]*[A-Za-z_?#][\w ?.#*-]*"?(?: *[,;\t|] *"?[\w ?.#*()/-]+"?)+[ |]*\r?\n"""
    r"""|["'](?:columns|headers?|fields)["']: ?\["""
)
RuleFor = Callable[[str], KeyRule | None]

_CELLS = {
    mark: re.compile(rf"""(?:(?<=[{mark}])|(?<![^\n])) *+(?:"(?P<quoted>(?:[^"\n]|"")*+)"|(?P<bare>[^{mark}\r\n]*+))""")
    for mark in "|\t;,"
}
_RULE_LINE = re.compile(r"[\s|+:=-]++")
_ROWS = re.compile(r"""["'](?:rows|data|values|results?|records)["']: ?(?=\[)""")
_EMPTY = frozenset({"", "-", "null", "none", "n/a", "nan"})
_LONGEST_HEADING_WORDS = 4
_MOST_BROKEN_LINES = 2


def cells_to_remove(text: str, hits: Iterable[int], rule_for: RuleFor, words: Words | None) -> Iterator[Chosen]:
    """Each hit is at the end of a line that may be headings, or at the start of a list of them."""
    done = 0
    for hit in hits:
        if hit <= done:
            continue
        is_list = text[hit - 1] == "["
        rows = _lists(text, hit - 1) if is_list else _lines(text, text.rfind("\n", 0, hit - 1) + 1)
        headings = [cell.text.strip("*") for cell in next(rows, [])]
        if any(heading.count(" ") >= _LONGEST_HEADING_WORDS for heading in headings):
            continue
        rules = [rule_for(heading) for heading in headings]
        bare = [words is not None and words_of(heading) in BARE_NAMES for heading in headings]
        for row in rows if any(rules) or any(bare) else ():
            done = max(done, row[-1].end)
            for cell, key, is_bare in zip(row, rules, bare, strict=False):
                if cell.members is not None or cell.text.lower() in _EMPTY:
                    continue
                if key and (key.is_exact or is_worth_hiding(key, cell.text)):
                    yield Chosen(key.rule, cell, '"' if is_list else "")
                elif is_bare and words and is_persons(cell.text, "", headings, words):
                    yield Chosen(FULL_NAME, cell)


def _lines(text: str, start: int) -> Iterator[Sequence[Node]]:
    """For as long as they have as many cells as the first, but for a broken row. The last may be cut short."""
    heading = text[start : text.index("\n", start)]
    cell, width = next((pattern for mark, pattern in _CELLS.items() if mark in heading), _CELLS[","]), 0
    broken = 0
    while start < len(text) and broken <= _MOST_BROKEN_LINES:
        end = found if (found := text.find("\n", start)) >= 0 else len(text)
        if not _RULE_LINE.fullmatch(text, start, end):
            row = [_node(match) for match in cell.finditer(text, start, end)]
            width = width or len(row)
            if len(row) == width or (1 < len(row) < width and end == len(text) and not broken):
                broken = 0
                yield row
            elif len(row) == 1:
                return
            else:
                broken += 1
        start = end + 1


def _node(cell: re.Match[str]) -> Node:
    start, value = cell.start(group := cell.lastgroup or 0), cell[group].rstrip()
    if len(value) > 4 and value[:2] == value[-2:] == "**" and value[2].isalpha():
        start, value = start + 2, value[2:-2]
    return Node(start, start + len(value), text=value)


def _lists(text: str, start: int) -> Iterator[Sequence[Node]]:
    headings = next(read_values(text, start, min(start + 4096, len(text))))
    yield headings.members or []
    if found := _ROWS.search(text, headings.end, headings.end + 200):
        rows = next(read_values(text, found.end())).members or []
        yield from (row.members for row in rows if row.members and row.opening in "[(")
