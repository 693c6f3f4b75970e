"""What is known of a word: whether it is a given name, a surname or ordinary English."""

import re
import unicodedata
import zlib
from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache

from spanward_processors.scrubbing.rules import Rule

PERSON, STREET_ADDRESS = "PERSON", "STREET_ADDRESS"
GIVEN_NAME, FAMILY_NAME = Rule(PERSON, "key:given_name"), Rule(PERSON, "key:family_name")
FULL_NAME, NAME_IN_PROSE = Rule(PERSON, "key:name"), Rule(PERSON, "name")
NAME_RULES = frozenset({GIVEN_NAME, FAMILY_NAME, FULL_NAME, NAME_IN_PROSE})

PARTICLES = "van|von|de|der|den|del|della|di|da|dos|das|du|la|le|ten|ter|bin|bint|ibn|al|el|ben|y"
WORD = (
    r"(?:\p{Lu}['’]|[a-z]{1,2}['’-])?\p{Lu}[\p{Ll}\p{M}]{1,30}+"
    r"(?:-?\p{Lu}[\p{Ll}\p{M}]{1,30}+|-\p{Ll}{1,12}+){0,2}+(?![\p{L}\d_])"
)
NAME = rf"{WORD}(?: (?:(?:\p{{Lu}}\.?|{PARTICLES}) ){{0,2}}{WORD}){{0,3}}"
"""For the `regex` package: up to four capitalised words, with initials and particles between them."""

_EVERYDAY = """
    a an as at be by do go he i in is it me my no of on or so to up us we all and any are but can day did far few for
    get had has her him his how let low man may new not now off old one our out own per put run say see set she the too
    top try two use via was way who why win yes you april august june march summer winter spring sunday monday friday
    art back bank bar base bell best bill black block blue bond book bridge brown bush call car card case cash chance
    chase church city close code cook cross dawn day drew duty early east english faith fast field fine ford forest
    free french gold good grace grant gray green hall hand happy hill home hope house hunt job joy just key king lane
    large last law lead light link list little lock long love major mark max mile miles min more north page park pay
    place plan post power price read real rich ring rock rose sale sales sharp short sign small south star state still
    stone street strong sun test time true wall ward water week well west white will wise wood work young
"""
EVERYDAY_WORDS = frozenset(_EVERYDAY.split())
"""So common that a capital at the start of a sentence or in a label does not make them a name."""
_ENDINGS = re.compile(r"(?:ies|es|s|ed|d|ing)$")


def folded(word: str) -> str:
    """In lower case and without accents."""
    lower = word.lower()
    return lower if lower.isascii() else re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", lower))


def packed(words: Iterable[str]) -> bytes:
    """A word list as its sorted checksums, in a twentieth of the memory of a set."""
    return array("I", sorted({zlib.crc32(folded(word).encode()) for word in words})).tobytes()


class Words:
    def __init__(self, load: Callable[[], Iterable[bytes]]) -> None:
        """`load` gives packed given names, surnames, ordinary words and common surnames, when they are first needed."""
        self._load = load
        self._has = lru_cache(maxsize=4096)(self._look_up)

    def is_given_name(self, word: str) -> bool:
        return self._has(0, word.partition("-")[0])

    def is_surname(self, word: str) -> bool:
        return self._has(1, word.rpartition("-")[2])

    def is_common_surname(self, word: str) -> bool:
        return self._has(3, word)

    def is_ordinary(self, word: str) -> bool:
        if word.lower() in EVERYDAY_WORDS or self._has(2, word):
            return True
        stem = _ENDINGS.sub("", word)
        bases = (stem, f"{stem}e", f"{stem}y", re.sub(r"(.)\1$", r"\1", stem))
        is_inflected = len(stem) > 3 and stem != word and any(self._has(2, base) for base in bases)
        return is_inflected and not (self.is_given_name(word) or self.is_surname(word))

    @cached_property
    def _lists(self) -> "list[array[int]]":
        return [array("I", one) for one in self._load()]

    def _look_up(self, number: int, word: str) -> bool:
        sums, wanted = self._lists[number], zlib.crc32(folded(word).encode(errors="replace"))
        return (index := bisect_left(sums, wanted)) < len(sums) and sums[index] == wanted
