"""What the word lists say of a word, and how much it therefore looks like a part of a name."""

import re
import unicodedata
import zlib
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from functools import cached_property, lru_cache

from spanward_processors.scrubbing.people.vocabulary import EVERYDAY_WORDS, MODERN_WORDS, NAMESAKES
from spanward_processors.scrubbing.rules import Rule

PERSON, STREET_ADDRESS = "PERSON", "STREET_ADDRESS"
GIVEN_NAME, FAMILY_NAME = Rule(PERSON, "key:given_name"), Rule(PERSON, "key:family_name")
FULL_NAME, NAME_IN_PROSE = Rule(PERSON, "key:name"), Rule(PERSON, "name")
NAME_RULES = frozenset({GIVEN_NAME, FAMILY_NAME, FULL_NAME, NAME_IN_PROSE})

PARTICLES = "van|von|de|der|den|del|della|di|da|dos|das|du|la|le|ten|ter|bin|bint|binti|ibn|al|el|ben|ap|y"
WORD = (
    r"(?:\p{Lu}['’]|[a-z]{1,2}['’-])?\p{Lu}[\p{Ll}\p{M}]{1,30}+"
    r"(?:-?\p{Lu}[\p{Ll}\p{M}]{1,30}+|-\p{Ll}{1,12}+|['’](?!(?:s|d|m|t|ll|re|ve)\b)\p{Ll}{1,12}+){0,2}+(?![\p{L}\d_])"
)
NEXT_WORD = rf" (?:(?:\p{{Lu}}\.?|{PARTICLES}) ){{0,2}}{WORD}"
NAME = rf"{WORD}(?:{NEXT_WORD}){{0,5}}"
"""For the `regex` package: up to six capitalised words, with initials and particles between them."""

_ENDINGS = (("s", ""), ("es", ""), ("ies", "y"), ("d", ""), ("ed", ""), ("ied", "y"), ("ing", ""), ("ing", "e"))
_DOUBLED = re.compile(r"(.)\1(?:ed|ing)$")
_LIKE_A_NAME = re.compile(r"[^\x00-\x7f]|(?:[eo]va?|sk[iay]|sson|sen|ez|cci|vich|enko|oglu|poulos|nen|yan|shvili)$")
"""An accent, or one of the endings that make surnames."""
_LIKE_A_TERM = re.compile(
    r"[a-z]{3}(?:tions?|ments?|ness|ings?|able|i[sz]e[drs]?|ity|ware|base|flow|ops|db|js|sql|[lrn]ung|[hk]eit|ción)$"
)
_SHORT_NAMES = frozenset({"an", "do", "go", "he", "oh", "so", "te"})
_PARTICLE = frozenset(PARTICLES.split("|"))


class Weight(IntEnum):
    """How much a capitalised word looks like a part of a name. The weights of a name's words add up."""

    NONE = 0
    FAINT = 1
    """A frequent word that is a name somewhere, such as Add, or another proper noun, such as Canadian."""
    SLIGHT = 2
    """A frequent word that is a common name, such as Price, or an obscure one that ends in a vowel."""
    UNKNOWN = 3
    """In no list, as most of the world's names are."""
    LIKELY = 4
    """A name that is also in the dictionary, such as Smith, or an unknown word that is spelt like a name."""
    SURE = 6
    """A name and nothing else."""


def folded(word: str) -> str:
    """In lower case and without accents."""
    lower = word.lower()
    return lower if lower.isascii() else re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", lower))


class Words:
    def __init__(self, load: Callable[[], Mapping[str, bytes]]) -> None:
        """`load` gives each list, when one is first needed, as the sorted CRC-32s of its folded entries."""
        self._load = load
        self.weight: Callable[[str], Weight] = lru_cache(maxsize=8192)(self._weight)
        self.is_ordinary: Callable[[str], bool] = lru_cache(maxsize=4096)(self._is_ordinary)

    def is_given_name(self, word: str) -> bool:
        return self._has("given names", word.partition("-")[0])

    def is_top_level_domain(self, label: str) -> bool:
        return self._has("top-level domains", label)

    def is_frequent(self, word: str) -> bool:
        lower = word.lower()
        return lower in EVERYDAY_WORDS or lower in MODERN_WORDS or self._has("frequent words", word)

    def is_english(self, word: str) -> bool:
        is_only_english = self.is_ordinary(word) and not self._has("foreign words", word)
        return word.isascii() and (is_only_english or self.is_frequent(word))

    def is_place_or_firm(self, name: str) -> bool:
        """By its first two words."""
        opening = " ".join([word for word in folded(name).split() if word not in _PARTICLE][:2])
        return opening in NAMESAKES or self._has("places", " ".join(name.split()[:2]))

    def weight_of_name(self, name: str) -> int:
        """Of its two best words, or nothing if any word cannot be in a name."""
        parts = [part for part in name.replace(",", " ").split() if part not in _PARTICLE and len(part.strip(".")) > 1]
        weights = sorted(map(self.weight, parts))
        return sum(weights[-2:]) if all(weights) else 0

    def _is_ordinary(self, word: str) -> bool:
        if self.is_frequent(word) or self._has("dictionary", word):
            return True
        return not self._is_listed(word) and any(
            stem in MODERN_WORDS or self._has("dictionary", stem) for stem in _stems(word.lower())
        )

    def _is_listed(self, word: str) -> bool:
        return self._has("given names", word) or self._has("surnames", word)

    def _weight(self, word: str) -> Weight:
        if "-" in word:  # Ji-woo and Adeyemi-Clarke, but not Follow-up or Redis-backed
            parts = [self.weight(part) for part in word.split("-") if part.lower() not in _PARTICLE]
            is_short = len(word) < 11 and not any(map(self.is_frequent, word.split("-")))
            return max([*parts, Weight.UNKNOWN]) if is_short else max(parts) if parts and all(parts) else Weight.NONE
        is_listed = self._is_listed(word) or word.lower() in _SHORT_NAMES
        if self.is_frequent(word) or (not is_listed and any(map(self.is_frequent, _stems(word.lower())))):
            is_common = self._has("common names", word)
            return Weight(is_common) if word.lower() in MODERN_WORDS else Weight(is_listed + is_common)
        if is_listed:
            return Weight.LIKELY if self.is_ordinary(word) or self._has("foreign words", word) else Weight.SURE
        if self._has("foreign words", word) or _LIKE_A_TERM.search(word) or _is_camel_case(word):
            return Weight.NONE
        if self.is_ordinary(word) or self._has("proper nouns", word):
            return Weight.SLIGHT if word[-1] in "aiou" else Weight(not self.is_ordinary(word))
        return Weight.LIKELY if _LIKE_A_NAME.search(word) else Weight.UNKNOWN

    @cached_property
    def _lists(self) -> dict[str, Sequence[int]]:
        return {name: memoryview(packed).cast("I") for name, packed in self._load().items()}

    def _has(self, name: str, word: str) -> bool:
        sums, wanted = self._lists[name], zlib.crc32(folded(word).encode(errors="replace"))
        return (index := bisect_left(sums, wanted)) < len(sums) and sums[index] == wanted


def _stems(word: str) -> list[str]:
    """What an inflected word may come from."""
    stems = [word.removesuffix(ending) + restored for ending, restored in _ENDINGS if word.endswith(ending)]
    return [stem for stem in (*stems, _DOUBLED.sub(r"\1", word)) if len(stem) > 2 and stem != word]


def _is_camel_case(word: str) -> bool:
    """As GitHub is, and McKay and DeShawn are not."""
    return re.fullmatch(r"(?!Mac|Fitz|Van)[A-Z][a-z]{2,}[A-Z][a-z].*", word) is not None
