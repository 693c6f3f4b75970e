"""Finds many fixed phrases at once: a policy's word lists, and the values already removed from a trace."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping

from ahocorasick_rs import AhoCorasick, Implementation, MatchKind

from spanward_processors.scrubbing.people.repeats import NUMBERED, People, is_written_without_spaces
from spanward_processors.scrubbing.people.vocabulary import COMMON_WORDS
from spanward_processors.scrubbing.people.words import PERSON, Words
from spanward_processors.scrubbing.rules import Edit

SHORTEST_KNOWN = 6


def lowered(text: str) -> str:
    """Lower case with every position kept: only the dotted capital I would grow."""
    return text.replace("\u0130", "i").lower().replace("\u03c2", "\u03c3")


def is_distinctive(value: str) -> bool:
    """Whether a removed value is worth removing wherever else it stands."""
    return len(value) >= SHORTEST_KNOWN and value.lower() not in COMMON_WORDS and any(map(str.isalnum, value))


class Phrases:
    """Case does not matter."""

    def __init__(self, phrases: Iterable[str]) -> None:
        self._automaton = AhoCorasick(
            [lowered(phrase) for phrase in phrases],
            matchkind=MatchKind.LeftmostLongest,
            implementation=Implementation.ContiguousNFA,  # quick to build, which is done for every trace
            store_patterns=False,
        )

    def find(self, text: str) -> list[tuple[int, int, int]]:
        """The index, start and end of each phrase in the text."""
        return self._automaton.find_matches_as_indexes(lowered(text))


class Known:
    """The values that path and key rules have removed from one trace, and its people."""

    def __init__(self, markers: Mapping[str, str], words: Words) -> None:
        names = {name: marker for name, marker in markers.items() if NUMBERED.fullmatch(marker)}
        values = {value: marker for value, marker in markers.items() if value not in names}
        for name in filter(is_written_without_spaces, names):
            parts = name.split()
            values |= dict.fromkeys(
                [one for one in (*parts, "".join(parts), "".join(reversed(parts))) if len(one) > 1], names[name]
            )
        self.people = People(names, words) if names else None
        self.digest = hashlib.blake2b(repr(markers).encode(), digest_size=16).digest()
        self._phrases = Phrases(values) if values else None
        self._markers = list(values.values())

    def occur_in(self, text: str) -> bool:
        return bool((self._phrases and self._phrases.find(text)) or (self.people and self.people.occur_in(text)))

    def edits(self, text: str, own: str) -> Iterator[Edit]:
        """`own` is the text without its nested literals. A value, unlike a name, may run across their quotes."""
        if self.people:
            yield from self.people.edits(own)
        for index, start, end in self._phrases.find(text) if self._phrases else ():
            in_longer_number = text[start:end].isdigit() and (
                text[start - 1 : start].isdigit() or text[end : end + 1].isdigit()
            )
            if not in_longer_number:
                marker = self._markers[index]
                yield Edit(
                    start, end, marker, ((NUMBERED.sub(PERSON, marker).strip("<>").partition(":")[0], "repeated"),)
                )
