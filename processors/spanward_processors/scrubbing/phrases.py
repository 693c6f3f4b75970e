"""Finds many fixed phrases at once: a policy's word lists, and the values already removed from a trace."""

from collections.abc import Iterable

from ahocorasick_rs import AhoCorasick, Implementation, MatchKind

from spanward_processors.scrubbing.people.vocabulary import COMMON_WORDS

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
