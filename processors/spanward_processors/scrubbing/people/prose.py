"""Finds names that nothing announces: two words that weigh enough together, or one that acts as a person does."""

import re
from dataclasses import dataclass
from typing import Any

import regex

from spanward_processors.scrubbing.candidates import in_one_byte_each
from spanward_processors.scrubbing.detectors import Detector, Passage, cached, matching
from spanward_processors.scrubbing.people.streets import KINDS_OF_STREET
from spanward_processors.scrubbing.people.vocabulary import ASSISTANTS, COMMON_WORDS
from spanward_processors.scrubbing.people.words import NAME_IN_PROSE, NEXT_WORD, WORD, Weight, Words
from spanward_processors.scrubbing.rules import Stretch

TITLES = r"(?:Mr|Mrs|Ms|Mx|Dr|Prof|Sr|Sra|Mme|Mlle)\.?|Miss|Herrn?|Frau|Monsieur|Madame|Señora?|Signora?"
TITLE = re.compile(TITLES)

_START = r"(?<![\p{L}\d_/.'’-])"
_PAIR = rf"\p{{Lu}}(?<={_START}(?=(?P<name>{WORD}(?:{NEXT_WORD}){{1,5}})).)"  # a capital is quick to search for
_PAIR_TRIGGER = r"[A-Z?][a-z?]+ (?:[A-Z]\.? |(?:[vdtlbiae][a-z]{1,4}|y) ){0,2}(?:[ae]l-)?[A-Z?]['a-z?]"
DEEDS = r" (?:said|says|asked|asks|agreed|approved|wrote|replied|told|mentioned|wants|thinks|phoned|emailed|here)\b"
_DETAILS = r"[ ,(*-]{1,5}(?i:dob|born|date of birth)| <[\w.+-]{1,40}@"
_BELONGINGS = r"['’]s (?:address|phone|e-?mail|birthday|salary|laptop|manager|wife|husband|son|daughter|passport)"
_ALONE = rf"{_START}(?P<name>{WORD})(?:(?P<detail>{_DETAILS})|{DEEDS}|{_BELONGINGS})"
_ANY_WORD = rf"{_START}(?P<name>{WORD})"
_IN_CAPITALS = r"(?<![\w-])(?=(?P<name>\p{Lu}{3,20}+ (?:\p{Lu}\.? )?\p{Lu}{3,20}+)(?![\w-]))."
_IN_AN_ID = r"(?<=[^\w./-])(?P<name>[a-z]{2,20}+_[a-z]{2,20}+)_\d\d"

_PLACE_OPENINGS = frozenset({"san", "santa", "santo", "sao", "são", "monte", "las", "los", "la", "el", "fort", "saint"})
_NO_FIRST_WORDS = _PLACE_OPENINGS | ASSISTANTS | COMMON_WORDS
_DETAIL = re.compile(_DETAILS)
_BEFORE_A_THING = re.compile(
    r"(?<![a-z])(?:the|an?|san|santa|st\.?|saint|fort|port|lake|mount) $"
    r"""|(?:product|brand|model|city|tool|agent|company|hotel|item|driver)[\W_]?(?:name)?["']?\s*[:=]\s*["']?$"""
)
_NAME_KEY = re.compile(r"""(?<![a-z])name["']\s*:\s*["']$""")
_AFTER_A_THING = re.compile(
    r",? (?:algorithm|architecture|method|model|simulation|theorem|distance|filter|tree|hash|protocol|licen[cs]e"
    r"|award|prize|airport|university|international|hotel|library|framework|inc|ltd|llc|gmbh|corp|city|island"
    r"|airlines|airways|foundation|institute|hospital|museum|stadium)\b"
    r"|, (?:your|an?|the) (?:\w+ ){0,2}(?:ai|assistant|bot|chatbot)\b"
)
_STREET = re.compile(rf"\d\w? (?:[A-Z]\w* )+(?:{KINDS_OF_STREET})$")
_SENTENCE_START = re.compile(r"""(?:^|[.!?:\n"'*#>|-])\s*$""")
_WORD_BEFORE, _WORD_AFTER = re.compile(r"([^\W\d_]+) $"), re.compile(r" ([^\W\d_]+)")
_WORDS = regex.compile(WORD)


def prose_detectors(words: Words, *, is_strict: bool) -> list[Detector]:
    reader = _ProseReader(words, is_strict)
    forms = [
        (_PAIR_TRIGGER, _PAIR, reader.pair),
        (rf"[A-Z?][a-z?]+(?:{_DETAILS}|{DEEDS}|{_BELONGINGS})", _ALONE, reader.alone),
        (r"[A-Z]{3} (?:[A-Z]\.? )?[A-Z]{3}", _IN_CAPITALS, reader.in_capitals),
        (r"[^\w./-][a-z]{2,}_[a-z]{2,}_\d\d", _IN_AN_ID, reader.in_an_id),
        *([(r"[A-Z?][a-z?]+[^a-z?]|[a-z?]$", _ANY_WORD, reader.any_word)] if is_strict else ()),
    ]
    return [
        Detector(NAME_IN_PROSE, in_one_byte_each(trigger), cached(matching(regex.compile(pattern), select)), reach=36)
        for trigger, pattern, select in forms
    ]


def words_in(match: re.Match[str]) -> list[Any]:
    return list(_WORDS.finditer(match.string, *match.span("name")))


def end_of_name(parts: list[Any], words: Words, trusted: int = 1) -> int:
    """A name goes on for as long as its words can be a name's. The first `trusted` need only be short or rare."""
    taken = 1
    while taken < len(parts) and (word := parts[taken][0]).lower() not in COMMON_WORDS:
        is_trusted = taken < trusted and (len(word) < 4 or not words.is_frequent(word))
        if TITLE.fullmatch(word) or not (is_trusted or words.weight(word)):
            break
        taken += 1
    return int(parts[taken - 1].end())


def names_a_thing(passage: Passage, start: int, end: int) -> bool:
    return bool(_AFTER_A_THING.match(passage.after(end, 40)) or _BEFORE_A_THING.search(passage.before(start, 24)))


@dataclass(frozen=True)
class _ProseReader:
    words: Words
    is_strict: bool

    def pair(self, match: re.Match[str], passage: Passage) -> Stretch | None:
        parts, text = words_in(match), match.string
        first, start = parts[0][0], parts[0].start()
        if first.lower() in _NO_FIRST_WORDS or TITLE.fullmatch(first):
            return None
        if _DETAIL.match(text, match.end("name")) and self._fits_details(parts):
            return match.span("name")
        if not self.words.weight(first):
            return None
        if (end := end_of_name(parts, self.words)) == parts[0].end():
            return None
        before = text[max(start - 24, 0) : start]
        if self.words.weight(first) == Weight.FAINT:  # "Add Maria Garcia" begins with a verb
            is_name = self.words.is_given_name(first) and not _SENTENCE_START.search(before)
            is_name = is_name and self.words.weight(parts[1][0]) >= Weight.UNKNOWN
        else:
            second = max((part[0] for part in parts[1:3] if part.end() <= end), key=self.words.weight)
            is_name = self._weighs_enough(first, second, before, text[end : end + 24])
        if not is_name or self._is_in_a_place_or_firm(before, text[start:end]):
            return None
        # Under a bare `name`, the object's other keys have decided already.
        is_thing = names_a_thing(passage, start, end) or _NAME_KEY.search(before)
        return (start, end) if self.is_strict or not is_thing else None

    def alone(self, match: re.Match[str], passage: Passage) -> Stretch | None:
        word, start = match["name"], match.start("name")
        weight = self.words.weight(word)
        is_given = weight >= Weight.LIKELY and self.words.is_given_name(word)
        is_name = is_given or (weight >= Weight.UNKNOWN and bool(match["detail"]))
        is_thing = word.lower() in ASSISTANTS or names_a_thing(passage, start, match.end("name"))
        return match.span("name") if is_name and not is_thing else None

    def any_word(self, match: re.Match[str], _passage: Passage) -> Stretch | None:
        is_name = self.words.weight(match["name"]) == Weight.SURE and match["name"].lower() not in _NO_FIRST_WORDS
        before = match.string[max(match.start() - 24, 0) : match.start()]
        return match.span("name") if is_name and not self._is_in_a_place_or_firm(before, match[0]) else None

    def in_capitals(self, match: re.Match[str], _passage: Passage) -> Stretch | None:
        """As on a parcel or a bank statement. SQL and warnings are in capitals too, so both words must be listed."""
        name = match["name"].title()
        is_name = (
            self.words.is_given_name(name.split()[0]) and self.words.weight_of_name(name) > Weight.SURE + Weight.UNKNOWN
        )
        return match.span("name") if is_name and not self.words.is_place_or_firm(name) else None

    def in_an_id(self, match: re.Match[str], passage: Passage) -> Stretch | None:
        """As in `mia_li_3668`."""
        first, last = match["name"].split("_")
        weights = self.words.weight(first), self.words.weight(last)
        is_of_a_user = re.search(r"user[ _]?(?:id|name)\b", passage.before(match.start(), 24)) is not None
        least = Weight.UNKNOWN + Weight.SLIGHT if is_of_a_user else 2 * Weight.UNKNOWN
        return match.span("name") if min(weights) >= Weight.SLIGHT and sum(weights) >= least else None

    def _fits_details(self, parts: list[Any]) -> bool:
        """Before a date of birth or an e-mail address, one word of two may be any word, such as Gift."""
        weights = [self.words.weight(part[0]) for part in parts]
        return max(weights) >= Weight.SLIGHT and (len(parts) == 2 or weights[0] > Weight.FAINT)

    def _weighs_enough(self, first: str, second: str, before: str, after: str) -> bool:
        one, other = self.words.weight(first), self.words.weight(second)
        if self.is_strict:
            return one + other >= Weight.LIKELY
        if one + other > Weight.SURE:
            return other > Weight.FAINT or self.words.is_given_name(first)
        if one + other == Weight.SURE and Weight.SLIGHT in (one, other):
            return self.words.is_given_name(first)
        if one + other < Weight.UNKNOWN + Weight.SLIGHT or other == Weight.FAINT:
            return False
        # Other languages have many words that no list knows, so the words round these must be English.
        neighbours = (one[1] for one in (_WORD_BEFORE.search(before), _WORD_AFTER.match(after)) if one)
        return (first + second).isascii() and all(map(self.words.is_english, neighbours))

    def _is_in_a_place_or_firm(self, before: str, name: str) -> bool:
        first, earlier = name.partition(" ")[0], _WORD_BEFORE.search(before)
        is_a_town = self.words.is_place_or_firm(first) and not self.words.is_given_name(first)
        if is_a_town or _STREET.search(before + name):
            return True
        is_its_end = earlier and self.words.is_place_or_firm(f"{earlier[1]} {name}")
        return bool(is_its_end) or self.words.is_place_or_firm(name)
