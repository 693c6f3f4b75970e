"""A forgiving reader of JSON and Python reprs that keeps positions. Any text has a reading.

Parsing and dumping again would change long numbers and hide duplicate keys, and no library reads a
document that is cut short or stands in the middle of a traceback.
"""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from msgspec import Struct

from spanward_processors.scrubbing.encodings import QUOTED
from spanward_processors.scrubbing.rules import TOO_DEEP, Stretch, UnscrubbableError

MOST_BRACKETS = 90
"""How deep brackets may nest. The JSONPath library gives up at 100."""
LONGEST_SIMPLE = 200
"""A longer literal is read as a text of its own, so that it is found in the cache when a history repeats it."""


def _literal(mark: str) -> str:
    # A quote after a letter is an apostrophe or an inch. The group takes part only if the literal may
    # hold a document or an escape, or is long. One that is not closed ends with its line.
    opening = rf"{mark}(?:(?<![\w\\].)|(?<=\b[bruf].))"
    unescaped = rf"[^{mark}\\\n]*+"
    tail = rf"(?=[^{mark}\n]){unescaped}(?:\\.?{unescaped})*+"
    return rf"""{opening}[^"'\\\[{{\n]{{0,{LONGEST_SIMPLE}}}+({tail})?{mark}?"""


LITERAL = re.compile(_literal('"') + "|" + _literal("'"), re.DOTALL)
# Most of a JSON text is short, simple literals. They are passed over many at a time, and told from
# the gaps between them by counting quotes.
_SIMPLE = rf'[ !#-%(-Z^-z]{{0,{LONGEST_SIMPLE}}}+"'
_GAP = r'[ ,.0-:\[\]a-{}]{0,32}+"(?<![0-9a-z]")'  # with numbers, `true` and `null`
_STRETCH = re.compile(rf'"(?<![\w\\]"){_SIMPLE}(?:{_GAP}{_SIMPLE}){{0,32}}+()|{LITERAL.pattern}', re.DOTALL)
_ROW = 1  # the group that marks such a row
_NESTED = (2, 3)  # and those of `LITERAL`
_START = re.Match.start
_TOKEN = re.compile(
    LITERAL.pattern + r"""|(?:[A-Za-z_][\w.]{0,63}+)?\(|[{}\[\]),:=]|(?![bruf]["'])[^\s"'{}\[\](),:=]++""",
    re.DOTALL,
)
_JSON_START = re.compile(r'\s*+[{\["]')
_COLON = re.compile(r"\s*+:")


def body_of(literal: re.Match[str]) -> Stretch:
    """Where the literal's content is, without its quotes."""
    start, end = literal.span()
    if literal.lastindex:
        return start + 1, literal.end(literal.lastindex)
    return start + 1, end - (end - start > 1 and literal.string[end - 1] == literal.string[start])


class Quoted(Struct, frozen=True, gc=False):
    """A string literal, by where its content is."""

    start: int
    end: int
    mark: str
    colon_end: int | None
    """If it is a key."""
    is_nested: bool
    """It may hold a document or an escape, or it is long."""


def quoted(literal: re.Match[str]) -> Quoted:
    text, (start, end) = literal.string, body_of(literal)
    colon = _COLON.match(text, literal.end())
    return Quoted(start, end, text[start - 1], colon and colon.end(), literal.lastindex is not None)


class Literals:
    """Where a text's string literals are."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.nested: list[Quoted] = []
        """The literals that are read as texts of their own."""
        self.has_nested_keys = False
        self._stretches: list[re.Match[str]] = []
        if '"' in text or "'" in text:
            self._stretches += _STRETCH.finditer(text)
            for stretch in self._stretches:
                if stretch.lastindex in _NESTED:
                    self.nested.append(literal := quoted(stretch))
                    self.has_nested_keys |= literal.colon_end is not None

    def literal_around(self, start: int, end: int) -> Quoted | None:
        index = bisect_left(self._stretches, start, key=_START)
        if not index or (stretch := self._stretches[index - 1]).end() < start:
            return None
        if stretch.lastindex != _ROW:
            literal = quoted(stretch)
            return literal if end <= literal.end else None
        text = self.text
        if not text.count('"', stretch.start(), start) % 2 or (closing := text.index('"', start)) < end:
            return None
        colon = _COLON.match(text, closing + 1)
        return Quoted(text.rindex('"', 0, start) + 1, closing, '"', colon and colon.end(), False)

    def stretch_around(self, position: int) -> Stretch:
        """The content of the literal that a character is in, or else the text between two literals."""
        if literal := self.literal_around(position, position + 1):
            return literal.start, literal.end
        index = bisect_right(self._stretches, position, key=_START)
        start = self._stretches[index - 1].end() if index else 0
        return start, self._stretches[index].start() if index < len(self._stretches) else len(self.text)

    @cached_property
    def is_json(self) -> bool:
        """An object, an array or a string."""
        try:
            return bool(_JSON_START.match(self.text)) and json.loads(self.text, parse_int=len) is not None
        except ValueError:
            return False
        except RecursionError:
            return True


@dataclass(slots=True)
class Node:
    """A value: brackets with their members, a string literal or a bare word."""

    start: int
    end: int
    opening: str = ""
    """The bracket or quote that it starts with, if any."""
    text: str = ""
    """A scalar's content, decoded."""
    members: "list[Node] | None" = None
    key: "Node | None" = field(default=None, repr=False)

    def scalars(self) -> Iterator[str]:
        if self.members is None:
            yield self.text
        for member in self.members or ():
            yield from member.scalars()


def read_values(text: str, position: int = 0, limit: int | None = None) -> Iterator[Node]:
    """The outermost values from a position on. Brackets that are left open close at the end."""
    limit = len(text) if limit is None else limit
    stack: list[tuple[Node, list[Node]]] = []
    key = None
    for token in _TOKEN.finditer(text, position, limit):
        word, (start, end) = token[0], token.span()
        siblings = stack[-1][1] if stack else []
        if word in (":", "="):
            if siblings and siblings[-1].members is None and siblings[-1].key is None:
                key = siblings.pop()
        elif word == ",":
            key = None
        elif word in ("}", "]", ")"):
            if stack:
                closed, _ = stack.pop()
                closed.end, key = end, None
                if not stack:
                    yield closed
        else:
            node = Node(start, end, text=word, key=key)
            siblings.append(node)
            key = None
            if word[0] in QUOTED:
                node.opening, node.text = word[0], QUOTED[word[0]].decode(text[slice(*body_of(token))])
            elif word[-1] in "{[(":
                node.opening, node.members, node.end = word[-1], [], limit
                stack.append((node, node.members))
                if len(stack) > MOST_BRACKETS:
                    raise UnscrubbableError(TOO_DEEP)
            if not stack:
                yield node
    if stack:
        yield stack[0][0]
