"""Reads the rows of SQL's INSERT."""

import re
from collections.abc import Iterator
from itertools import islice

from spanward_processors.scrubbing.syntax import Node
from spanward_processors.scrubbing.tables.table import Reader, Row, Table

_HEAD = re.compile(r"\s*+(?P<table>[^\s(]{1,200}+)\s*+(?:\((?P<columns>[^()]{1,8192}+)\)\s*+)?(?i:values)")
_NEXT_ROW = re.compile(r"\s*+,?\s*+\(")
_STRING = r"(?:[^'\\]|''|\\.)*+"
_VALUE = re.compile(
    rf"""\s*+(?:[NE]?'(?P<string>{_STRING})(?:'|\Z)(?:::\w++)?|"(?P<quoted>[^"]*+)"|(?P<number>[0-9]++)(?=\s*+[,)])"""
    rf"|(?:[^,()']|\((?:[^()']|'{_STRING}')*+\)|'{_STRING}')*+)\s*+(?P<end>[,)]|\Z)",
    re.DOTALL,
)
_QUOTES = '`"[] \t\r\n'


def _read(text: str, _previous: int, hit: int, following: int) -> Iterator[Table]:
    """Without a list of columns, the table's name has to do for every heading."""
    if head := _HEAD.match(text, hit, following):
        name = head["table"].rpartition(".")[2].strip(_QUOTES)
        headings = [column.strip(_QUOTES) for column in (head["columns"] or "").split(",") if column]
        first = next(islice(_rows(text, head.end(), following), 0 if headings else 1), ())
        yield Table(headings or [name] * len(first), _rows(text, head.end(), following), name)


def _rows(text: str, position: int, limit: int) -> Iterator[Row]:
    while opening := _NEXT_ROW.match(text, position, limit):
        row: list[Node | None] = []
        position = opening.end()
        while value := _VALUE.match(text, position, limit):
            group = next((one for one in ("string", "quoted", "number") if value[one]), None)
            row.append(Node(*value.span(group), text=value[group].replace("''", "'")) if group else None)
            position = value.end()
            if value["end"] != ",":
                break
        yield row


INSERT = Reader(r"(?i:(?:insert|replace|ignore)\s+into)\s", _read)
