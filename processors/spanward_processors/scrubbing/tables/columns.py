"""Chooses the cells that their headings say are sensitive."""

import re
from collections.abc import Callable, Iterator, Sequence

from spanward_processors.scrubbing.keys import Extent, KeyRule, is_worth_hiding
from spanward_processors.scrubbing.pairs import Chosen
from spanward_processors.scrubbing.people.objects import is_persons, may_hold_a_name, reads_as_name
from spanward_processors.scrubbing.people.words import FULL_NAME, PERSON, Weight, Words
from spanward_processors.scrubbing.tables.html import HTML
from spanward_processors.scrubbing.tables.lines import LINES
from spanward_processors.scrubbing.tables.lists import COLUMNS, HEADING_ROW
from spanward_processors.scrubbing.tables.sql import INSERT
from spanward_processors.scrubbing.tables.table import Reader, Table

READERS = (LINES, HEADING_ROW, COLUMNS, INSERT, HTML)
RuleFor = Callable[[str], KeyRule | None]

_EMPTY = frozenset({"", "-", "null", "none", "n/a", "nan"})
_LONGEST_HEADING_WORDS = 4
_LIKE_DATA = re.compile(r"(?=.*\d)(?!\d\. )[^()]{1,120}+")
"""A code, a date or a street, and not a word or a type such as `varchar(20)`."""


def cells_to_remove(
    text: str,
    reader: Reader,
    hits: Sequence[int],
    rule_for: RuleFor,
    words: Words | None,
    check_time: Callable[[], None],
) -> Iterator[Chosen]:
    done = 0
    for previous, hit, following in zip([0, *hits], hits, [*hits[1:], len(text)], strict=False):
        check_time()
        is_heading_data = False  # which one reading of these lines may show, and so cast doubt on the next
        for table in reader.read(text, previous, hit, following) if hit > done else ():
            chosen, end = _in_table(table._replace(is_doubtful=True) if is_heading_data else table, rule_for, words)
            done, is_heading_data = max(done, end), bool(chosen) and chosen[0].node.start < hit
            yield from chosen


def _in_table(table: Table, rule_for: RuleFor, words: Words | None) -> tuple[list[Chosen], int]:
    """And how far the table has been dealt with."""
    columns = [
        (index, heading, key)
        for index, heading in enumerate(table.headings)
        if (key := rule_for(heading)) or (words and may_hold_a_name(heading))
    ]
    is_prose = any(heading.count(" ") >= _LONGEST_HEADING_WORDS for heading in table.headings)
    chosen, done = list[Chosen](), 0
    for row in table.rows if columns and not is_prose else ():
        earlier = len(chosen)
        for index, heading, key in columns:
            if index >= len(row):
                break
            if not (cell := row[index]) or cell.members is not None or cell.text.lower() in _EMPTY:
                continue
            if key and _is_sensitive(key, cell.text, words, table.is_doubtful):
                chosen.append(Chosen(key.rule, cell, table.quote))
            elif not key and words and _is_a_name(heading, cell.text, table, words):
                chosen.append(Chosen(FULL_NAME, cell))
        if not table.is_doubtful:
            done = max([done, *(cell.end for cell in row if cell)])
        elif len(chosen) > earlier:
            done = chosen[-1].node.end
        else:
            break
    return chosen, done


def _is_sensitive(key: KeyRule, value: str, words: Words | None, is_doubtful: bool) -> bool:
    if not (key.is_exact or is_worth_hiding(key, value)):
        return False
    if not is_doubtful:
        return True
    if key.rule.type == PERSON:
        return words is not None and reads_as_name(value, words, least=Weight.SLIGHT)
    return _LIKE_DATA.fullmatch(value) is not None and (key.extent is Extent.PHRASE or " " not in value)


def _is_a_name(heading: str, value: str, table: Table, words: Words) -> bool:
    is_likely = not table.is_doubtful or reads_as_name(value, words, least=Weight.SLIGHT)
    return is_likely and is_persons(heading, value, table.name, table.headings[:64], words)
