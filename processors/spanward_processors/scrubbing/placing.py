"""Fits edits to the syntax round them, so that JSON stays valid and the keys of a map stay distinct."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from operator import attrgetter

import regex
from msgspec.structs import replace

from spanward_processors.scrubbing.rules import Edit, Markers, Stretch, merged
from spanward_processors.scrubbing.syntax import LITERAL, Literals, Quoted, body_of

_JSON_SCALAR = re.compile(LITERAL.pattern + r"|[\w.+-]++", re.DOTALL)
_QUOTED_KEY_BEFORE = regex.compile(r"""(?r)(["']): ?""")
_VALUE_END = re.compile(r"\s*+(?:[,}]|\Z)")
_SEPARATOR = re.compile(r"\s*+[,&]\s*+")
_SEPARATOR_BEFORE = regex.compile(r"(?r)[,&]\s*+")
_START = attrgetter("start")


class Placer:
    def __init__(self, literals: Literals, markers: Markers) -> None:
        self._literals = literals
        self._text = literals.text
        self._markers = markers
        self._has_quotes = '"' in self._text or "'" in self._text
        self._in_values: set[int] = set()
        """Where edits start that are known not to be in a key."""

    def fit(self, edits: Iterable[Edit]) -> Iterator[Edit]:
        """Places edits that were found without regard to syntax."""
        for edit in edits:
            if not self._has_quotes and not self._literals.is_json:
                yield edit
            elif literal := self._literals.literal_around(edit.start, edit.end):
                if not literal.colon_end:
                    self._in_values.add(edit.start)
                if not literal.is_nested:  # which is read decoded, as a text of its own
                    yield edit
            elif self._literals.is_json:
                yield from self._scalar_by_scalar(edit)
            else:
                key = _QUOTED_KEY_BEFORE.match(self._text, 0, edit.start)
                quote = key[1] if key and _VALUE_END.match(self._text, edit.end) else ""
                yield edit.moved(edit.start, edit.end, quote + edit.replacement + quote)

    def inside(self, literal: Quoted, edits: list[Edit]) -> list[Edit]:
        """Takes note of edits that were made in a literal's content."""
        if not literal.colon_end:
            self._in_values.update(map(_START, edits))
        return edits

    def finish(self, edits: list[Edit]) -> list[Edit]:
        if not self._has_quotes:
            return merged(edits)
        return [edit if edit.start in self._in_values else self._distinct(edit) for edit in merged(edits)]

    @cached_property
    def _scalars(self) -> list[re.Match[str]]:
        return list(_JSON_SCALAR.finditer(self._text))

    def _scalar_by_scalar(self, edit: Edit) -> Iterator[Edit]:
        for index in range(bisect_right(self._scalars, edit.start, key=re.Match.end), len(self._scalars)):
            scalar = self._scalars[index]
            if scalar.start() >= edit.end:
                return
            if self._text[scalar.start()] != '"':
                yield edit.moved(*scalar.span(), f'"{edit.replacement}"')
            elif overlap := self._overlap(edit, scalar):
                yield edit.moved(*overlap, edit.replacement)

    @staticmethod
    def _overlap(edit: Edit, literal: re.Match[str]) -> Stretch | None:
        start, end = body_of(literal)
        if edit.end <= start or edit.start >= end:
            return None
        # A cut could fall in the middle of an escape.
        return (start, end) if literal.lastindex else (max(start, edit.start), min(end, edit.end))

    def _distinct(self, edit: Edit) -> Edit:
        literal = self._literals.literal_around(edit.start, edit.end)
        if literal and literal.colon_end:
            original = self._text[edit.start : edit.end]
            return replace(edit, replacement=self._markers.for_key(edit.replacement, original))
        return edit

    def with_separators(self, edits: Iterable[Edit]) -> list[Edit]:
        """A member that is taken out takes one separator with it: the next, or else the one before."""
        result: list[Edit] = []
        for edit in merged(list(edits)):
            if not edit.replacement:
                if result and not result[-1].replacement and result[-1].end == edit.start:
                    earlier = result.pop()
                    edit = replace(edit, start=earlier.start, removals=earlier.removals + edit.removals)
                if after := _SEPARATOR.match(self._text, edit.end):
                    edit = replace(edit, end=after.end())
                elif before := _SEPARATOR_BEFORE.match(self._text, result[-1].end if result else 0, edit.start):
                    edit = replace(edit, start=before.start())
            result.append(edit)
        return result
