"""What a detector is: a trigger that Hyperscan finds, and a closer look at the text round each hit."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import regex
from msgspec import Struct

from spanward_processors.scrubbing.candidates import to_ascii
from spanward_processors.scrubbing.rules import BLANK, Rule, Stretch

_WINDOW = 2048
"""Hits share a window up to this size. The bound keeps even a backtracking pattern linear in the text."""
_BEHIND, _AHEAD = 48, 128

_CAMEL_JOINT = re.compile(r"(?<=[a-z])(?=[A-Z])")
_WORD_JOINT = re.compile(rf"[_-]|{_CAMEL_JOINT.pattern}")


class Passage(Struct, frozen=True, gc=False):
    text: str
    lead: str
    """What stands before the text, such as the key it is the value of."""

    def before(self, position: int, reach: int = 40) -> str:
        """The words before a position, in lower case. They stop at a marker, so a second pass sees no new ones."""
        words = self.text[max(0, position - reach) : position]
        if position < reach:
            words = f"{self.lead} {words}"[-reach:]
        return _CAMEL_JOINT.sub(" ", words.rpartition(BLANK)[2]).lower()

    def after(self, position: int, reach: int = 14) -> str:
        return self.text[position : position + reach].partition(BLANK)[0].lower()


Find = Callable[[Passage, int, int], Iterable[Stretch]]
MatchFilter = Callable[[re.Match[str], Passage], Stretch | None]


@dataclass(frozen=True, slots=True)
class Detector:
    rule: Rule
    trigger: str | None
    """For Hyperscan. It may match too much but never too little. Without one, all text is looked at."""
    find: Find
    reach: int = 48
    """How far from the end of a trigger's match a value can start or become certain."""

    def windows(self, hits: Sequence[int]) -> list[Stretch]:
        """They may reach past the ends of the text."""
        windows, reach = [], self.reach
        first = last = hits[0]
        for hit in hits:
            if hit - last > 2 * reach or hit - first > _WINDOW:
                windows.append((first - reach, last + reach))
                first = hit
            last = hit
        windows.append((first - reach, last + reach))
        return windows


def _value(match: re.Match[str], _passage: Passage) -> Stretch:
    return match.span(match.lastgroup or 0)


def matching(pattern: "str | re.Pattern[str] | regex.Pattern[str]", select: MatchFilter = _value) -> Find:
    """Finds a pattern. `select` returns the part of a match to remove, if any. The default is its named group."""
    compiled: Any = re.compile(pattern) if isinstance(pattern, str) else pattern

    def find(passage: Passage, start: int, stop: int) -> Iterator[Stretch]:
        text = passage.text
        for candidate in compiled.finditer(text, start, stop):
            # The window's edge is not the value's end.
            match = candidate if stop >= len(text) else compiled.match(text, candidate.start())
            if match and (stretch := select(match, passage)):
                yield stretch

    return find


def cached(find: Find) -> Find:
    """Caches a detector that looks at most `_BEHIND` characters before a window and `_AHEAD` after it.

    An agent's history grows at every turn, so the text is new but the words round each value are not.
    """

    @lru_cache(maxsize=512)
    def find_in(excerpt: str, lead: str, start: int, stop: int) -> list[Stretch]:
        return list(find(Passage(excerpt, lead), start, stop))

    def recall(passage: Passage, start: int, stop: int) -> Iterator[Stretch]:
        offset, lead = (start - _BEHIND, "") if start > _BEHIND else (0, passage.lead)
        for first, last in find_in(passage.text[offset : stop + _AHEAD], lead, start - offset, stop - offset):
            yield offset + first, offset + last

    return recall


def any_word(words: Iterable[str]) -> re.Pattern[str]:
    """Finds context words in what `Passage` returns, however they are joined."""
    parted = (_WORD_JOINT.sub(" ", to_ascii(word)).lower().split() or [word] for word in words)
    spellings = (r"[\W_]?".join(map(re.escape, parts)) for parts in parted)
    return re.compile(rf"(?<![a-z])(?:{'|'.join(spellings)})s?(?![a-z])")
