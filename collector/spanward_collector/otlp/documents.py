"""Finds the JSON documents in a text, however they are laid out, and goes on after a broken one.

Documents may be one a line, pretty-printed, run together, or the items of an array. The text is read a
passage at a time, so JSON Lines of any length take the memory of one line.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

from spanward_collector.otlp import json_text
from spanward_collector.otlp.json_requests import REQUEST_KEYS

# It cannot match inside a JSON string, where quotes are escaped.
REQUEST_OPENING = re.compile(r'(?:\{\s*"trace"\s*:\s*)?\{\s*"(?:' + "|".join(REQUEST_KEYS) + r')"\s*:')

# Arrays are only packaging. A byte order mark turns up in the middle where files were joined.
_BETWEEN_DOCUMENTS = re.compile(r"[\s,\[\]\ufeff\x1e]*")


@dataclass(frozen=True, slots=True)
class Document:
    line: int
    value: dict[str, object]


@dataclass(frozen=True, slots=True)
class Broken:
    line: int
    why: str


def find_documents(lines: Iterable[str]) -> Iterator[Document | Broken]:
    for line, passage in _passages(lines):
        yield from _documents(passage, line, recover=True)


def _passages(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Runs of lines, each with its first line's number, cut only where valid JSON cannot go on."""
    first, passage, more_is_due = 1, list[str](), True
    for number, line in enumerate(lines, start=1):
        if content := line.strip():
            goes_on = line[0] in " \t]},:" and not REQUEST_OPENING.match(content)
            if not (more_is_due or goes_on):
                yield first, "".join(passage)
                first, passage = number, []
            more_is_due = content[-1] in "[{,:"
        passage.append(line)
    yield first, "".join(passage)


def _documents(text: str, line: int, *, recover: bool) -> Iterator[Document | Broken]:
    text = text.rstrip()
    counted = position = open_arrays = 0
    while between := _BETWEEN_DOCUMENTS.match(text, position):
        open_arrays += between[0].count("[") - between[0].count("]")
        start = between.end()
        line += text.count("\n", counted, start)
        counted = start
        if start == len(text):
            break
        try:
            if text[start] != "{":
                raise json.JSONDecodeError("Expecting an object", text, start)
            value, position = json_text.FORGIVING.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            if recover and REQUEST_OPENING.search(text, start + 1):
                yield from _each_request_alone(text[start:], line)
            else:
                end = error.pos if isinstance(error, json.JSONDecodeError) else start
                yield Broken(line + text.count("\n", start, end), json_text.explain(error))
            return
        yield Document(line, value)
    if open_arrays > 0:
        yield Broken(line, "not valid JSON: the array is not closed")


def _each_request_alone(text: str, line: int) -> Iterator[Document | Broken]:
    """Keeps a broken document from swallowing the requests that follow it."""
    starts = sorted({0, *(opening.start() for opening in REQUEST_OPENING.finditer(text))})
    for start, end in pairwise([*starts, len(text)]):
        yield from _documents(text[start:end], line, recover=False)
        line += text.count("\n", start, end)
