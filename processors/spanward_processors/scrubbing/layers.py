"""Finds the encoded stretches of a text that no quotes mark out: base64, URL parameters, stray escapes."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import regex

from spanward_processors.scrubbing.encodings import BASE64, ENTITIES, FORM, PERCENT, QUOTED, Encoding
from spanward_processors.scrubbing.rules import Edit, Stretch
from spanward_processors.scrubbing.syntax import Literals

# Four base64 digits that stand for three printable ASCII characters. Words and ids rarely fit twice in a row.
_ASCII_QUAD = "[CDI-Za-f][A-HQ-Xg-nw-z0-3][ABEFIJMNQRUVYZcdghklopstwx014589][A-Za-z0-9+/_-]"
_PADDED_END = r"""[A-Za-z0-9+/]{7}==?(?:[^\w"'\[{]|["'][,}\]]|$)"""
LAYER_TRIGGERS = (
    ENTITIES.escape.pattern,
    rf"(?:\b|{_ASCII_QUAD})(?:{_ASCII_QUAD}){{2}}|{_PADDED_END}",
    r"%[0-9a-fA-F]{2}|=[\w.-]*\+\w",
    r"""\\["'\\/nrtuUx]""",
)
_ENTITY_HITS, _BASE64_HITS, _PERCENT_HITS, _BACKSLASH_HITS = range(len(LAYER_TRIGGERS))

_BASE64_BEFORE = regex.compile(r"(?r)(?:[A-Za-z0-9+/]{60,76}\r?\n)*+[A-Za-z0-9+/_-]*+={0,2}")
_BASE64_RUN = re.compile(r"(?:[A-Za-z0-9+/]{60}(?:[A-Za-z0-9+/]{4}){0,4}\r?\n)*+[A-Za-z0-9+/_-]*+={0,2}")
_BASE64_JOINT = re.compile(r"[/_\n-]")
_MOST_JOINTS = 8
_PERCENT_ESCAPE = re.compile(r"%[0-9a-fA-F]{2}")
_PARAMETER_BEFORE = regex.compile(r'(?r)[^\s"&?\\]*+')
_PARAMETER = re.compile(r'[^\s"&?\\]*+')


class Layer(NamedTuple):
    start: int
    end: int
    encoding: Encoding


class Layers:
    """Where two encodings could claim a stretch, the outer one does, and the inner is met after decoding."""

    def __init__(self, literals: Literals, hits: Mapping[int, Sequence[int]]) -> None:
        self._literals = literals
        self._text = literals.text
        self._has_percent = _PERCENT_HITS in hits
        self._markup = list(self._stretches(hits.get(_ENTITY_HITS, ()), ENTITIES))
        base64 = list(self._base64(_outside(self._markup, hits.get(_BASE64_HITS, ()))))
        parameters = self._parameters(_outside(base64, _outside(self._markup, hits.get(_PERCENT_HITS, ()))))
        escaped = self._stretches(_outside(self._markup, hits.get(_BACKSLASH_HITS, ())), QUOTED['"'])
        self.found = [*self._markup, *base64, *parameters, *escaped]

    def hide(self, edit: Edit) -> bool:
        """Whether something found in the text as it stands is better left to a decoded reading."""
        in_markup = _is_within(self._markup, edit.start + 1) and _is_within(self._markup, edit.end)
        return in_markup or (self._has_percent and self._is_in_percent_escape(edit.start))

    def _is_in_percent_escape(self, position: int) -> bool:
        return _PERCENT_ESCAPE.search(self._text, max(0, position - 2), position + 2) is not None

    def _stretches(self, hits: Iterable[int], encoding: Encoding) -> Iterator[Layer]:
        end = 0
        for hit in hits:
            if hit > end:
                start, end = self._literals.stretch_around(hit - 1)
                if encoding.decode(raw := self._text[start:end]) != raw:
                    yield Layer(start, end, encoding)

    def _parameters(self, hits: Iterable[int]) -> Iterator[Layer]:
        """Finds the parameters of URLs and forms. A plus is a space unless spaces are written as `%20`."""
        end = 0
        for hit in hits:
            if hit > end:
                first, last = self._literals.stretch_around(hit - 1)
                head = _PARAMETER_BEFORE.match(self._text, max(first, end), hit)
                tail = _PARAMETER.match(self._text, hit, last)
                if head and tail:
                    start, end = head.start(), tail.end()
                    yield Layer(start, end, PERCENT if "%20" in self._text[start:end] else FORM)

    def _base64(self, hits: Iterable[int]) -> Iterator[Layer]:
        for start, end in self._base64_runs(hits):
            is_escaped = self._is_in_percent_escape(start) or _PERCENT_ESCAPE.match(self._text, end)
            if (not is_escaped or "+" in self._text[start:end]) and (text := self._text_in_run(start, end)):
                yield Layer(*text, BASE64)

    def _base64_runs(self, hits: Iterable[int]) -> Iterator[Stretch]:
        end = 0
        for hit in (hit - 2 for hit in hits):  # a trigger may look two characters past the padding
            if hit > end and (head := _BASE64_BEFORE.match(self._text, end, hit)):
                start = head.start()
                while start < hit and (run := _BASE64_RUN.match(self._text, start)):
                    end = run.end()
                    yield start, end
                    start = max(end, start + 1)

    def _text_in_run(self, start: int, end: int) -> Stretch | None:
        """The part that decodes to text. It may be glued to a path or a prefix, which share its alphabet."""
        joints = [joint.start() for joint in _BASE64_JOINT.finditer(self._text, start, end)]
        for first in [start, *(joint + 1 for joint in joints[:_MOST_JOINTS])]:
            for last in [end, *reversed(joints[-_MOST_JOINTS:])]:
                head = self._text[first : min(last, first + 32)]
                if len(head) >= 8 and BASE64.decode(head) and BASE64.decode(self._text[first:last]):
                    return first, last
        return None


def _is_within(layers: Sequence[Layer], position: int) -> bool:
    """Whether the character before a position lies in one of these layers."""
    index = bisect_right(layers, position - 1, key=lambda layer: layer.start)
    return index > 0 and position <= layers[index - 1].end


def _outside(layers: Sequence[Layer], hits: Iterable[int]) -> Iterable[int]:
    return (hit for hit in hits if not _is_within(layers, hit)) if layers else hits
