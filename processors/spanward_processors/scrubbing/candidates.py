"""One Hyperscan pass says where in a text each detector should look."""

import re
import threading
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import hyperscan

BuildCache = Callable[[str, Callable[[], bytes]], bytes]
"""Given a key and a function, returns what that function returned for that key before, or else calls it."""

_LOOKALIKES = re.compile(r"[\u00a0\u2000-\u200a\u202f\u3000\u2010-\u2013\u2212\uff01-\uff5e]|(?![0-9])\d")


def _plain_form(match: re.Match[str]) -> str:
    character = match[0]
    if character.isdecimal():
        return str(int(character))
    plain = unicodedata.normalize("NFKC", character)
    return plain if plain.isascii() else "-"


def to_ascii(text: str) -> str:
    """The text with look-alike spaces, dashes, digits and wide letters in ASCII. Positions are kept."""
    return text if text.isascii() else _LOOKALIKES.sub(_plain_form, text)


def one_byte_each(text: str) -> bytes:
    """One byte a character, so that Hyperscan's offsets are positions in the text."""
    return text.encode("ascii", "replace")


def in_one_byte_each(pattern: str) -> str:
    """The pattern for such a text, which has a question mark for every character outside ASCII."""
    return re.sub(r"[^\x00-\x7f]", r"\\?", pattern)


def _note(trigger: int, _start: int, end: int, _flags: int, hits: dict[int, list[int]]) -> None:
    hits[trigger].append(end)


def _compiled(triggers: Sequence[str]) -> bytes:
    database = hyperscan.Database()
    patterns = [trigger.encode() for trigger in triggers]
    database.compile(patterns, ids=list(range(len(patterns))), flags=hyperscan.HS_FLAG_PREFILTER)
    return hyperscan.dumpb(database)


@lru_cache(maxsize=8)  # compiling takes half a second, and many policies have the same triggers
def _database_of(triggers: tuple[str, ...], cache: BuildCache) -> hyperscan.Database:
    # A database is made for one version of Hyperscan and one kind of processor, both of which it names.
    (sample := hyperscan.Database()).compile([b"a"])
    return hyperscan.loadb(
        cache(repr((sample.info(), triggers)), partial(_compiled, triggers)), hyperscan.HS_MODE_BLOCK
    )


class Candidates:
    def __init__(self, triggers: Sequence[str], cache: BuildCache) -> None:
        self._database = _database_of(tuple(triggers), cache)
        self._per_thread = threading.local()

    def scan(self, data: bytes) -> dict[int, list[int]]:
        """Where each trigger's matches end, in order, by the trigger's index."""
        try:
            scratch = self._per_thread.scratch
        except AttributeError:
            scratch = self._per_thread.scratch = hyperscan.Scratch(self._database)
        hits: dict[int, list[int]] = defaultdict(list)
        self._database.scan(data, _note, 0, hits, scratch)  # type: ignore[arg-type]
        return hits
