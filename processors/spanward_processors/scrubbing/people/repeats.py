"""Gives each person of a run a numbered marker, and finds their names wherever the run repeats them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import groupby

import regex

from spanward_processors.scrubbing.people.prose import DEEDS
from spanward_processors.scrubbing.people.vocabulary import EVERYDAY_WORDS
from spanward_processors.scrubbing.people.words import (
    FAMILY_NAME,
    GIVEN_NAME,
    PARTICLES,
    PERSON,
    Weight,
    Words,
    folded,
)
from spanward_processors.scrubbing.rules import Edit

NUMBERED = re.compile(rf"<{PERSON}_(\d+)>")
_REPEATED = ((PERSON, "repeated"),)
_FEW = 24
"""So many names are searched for one by one more quickly than a text is split into words."""
_LOWER = "a-zß-öø-ÿ"
_HUMP = re.compile(rf"[A-Z](?<=[{_LOWER}].)")
_CAMEL_CASE = re.compile(rf"(?<![A-Z{_LOWER}])[A-Z]{{0,9}}+[{_LOWER}]{{1,40}}+[A-Z][A-Z{_LOWER}]{{0,80}}+")
_PIECE = re.compile(rf"[A-Z]?[{_LOWER}]+|[A-Z]")
_NO_LETTER = regex.compile(r"[^\p{L}\p{M}]")
_LOWER_LETTERS = bytes(code if bytes([code]).isalpha() else ord(" ") for code in range(256)).lower()
_NO_NAMES = frozenset([*PARTICLES.split("|"), "mr", "mrs", "ms", "dr", "prof", "jr", "sr", "and"]) - {"ben", "le", "al"}
_EVERYDAY = EVERYDAY_WORDS | set(PARTICLES.split("|")) - {"ben"}
_PREFIX = re.compile(r"(?<!\w)[ODNMLodn]['’]\Z")
_WITHOUT_SPACES = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff\uac00-\ud7af]")
_JOINT = re.compile(rf"[_.+-]|%20|,? (?:(?:\w\.?|(?i:{PARTICLES})) ){{0,2}}(?:\w['’])?")
_SENTENCE_START = re.compile(r"""(?:\A|[.!?:\n*>-])[\s"'*]*\Z|["']\Z""")
_GOES_ON = re.compile(rf"(?!{DEEDS}) [\w$€£]")
_LABEL_OR_DATE = re.compile(r"""["'*]*\s*[:=]| \d| \|""")
_IN_AN_ID = re.compile(r"[_.-]?\d")


def parts_of(name: str) -> list[str]:
    """Without initials, titles and particles. At the end, a particle is a surname, such as Das."""
    parts = _only_letters(name).split()
    surname = [part for part in parts[-1:] if part in PARTICLES.split("|")]
    kept = (part for part in parts if part not in _NO_NAMES or part in surname)
    return [part for part in kept if len(part) > 1 or is_written_without_spaces(part)] or parts


def is_written_without_spaces(name: str) -> bool:
    return _WITHOUT_SPACES.search(name) is not None


def numbered(found: Iterable[tuple[str, str]], known: Mapping[str, str]) -> dict[str, str]:
    """From names with the rules that found them, in order, to the markers of those that are new."""
    people: dict[str, set[str]] = {}
    by_part: dict[str, list[str]] = {}

    def note(marker: str, parts: set[str]) -> None:
        for part in parts - people.setdefault(marker, set()):
            by_part.setdefault(part, []).append(marker)
        people[marker] |= parts

    for name, marker in known.items():
        if NUMBERED.fullmatch(marker):
            note(marker, set(parts_of(name)))
    markers = {}
    for name in sorted(_whole_names(found), key=lambda name: len(parts_of(name)) < 2):
        if name not in known and (parts := set(parts_of(name))):
            sharing = (marker for part in sorted(parts) for marker in by_part.get(part, [])[:50])
            same = next((one for one in sharing if parts <= people[one] or people[one] <= parts), None)
            markers[name] = marker = same or f"<{PERSON}_{len(people) + 1}>"
            note(marker, parts)
    return markers


def _whole_names(found: Iterable[tuple[str, str]]) -> dict[str, None]:
    """A given name and a family name that stand next to each other are one person's."""
    names, waiting = list[str](), ""
    for name, rule in found:
        if {waiting, rule} == {GIVEN_NAME.name, FAMILY_NAME.name}:
            names[-1], waiting = f"{names[-1]} {name}" if rule == FAMILY_NAME.name else f"{name} {names[-1]}", ""
        else:
            names.append(name)
            waiting = rule
    return dict.fromkeys(names)


class People:
    """The people who are known to be in one run."""

    def __init__(self, markers: Mapping[str, str], words: Words) -> None:
        self._words = words
        self._by_part: dict[str, dict[str, None]] = {}
        """The markers of those who have each part, in order."""
        for name, marker in markers.items():
            parts = parts_of(name)
            for part in {*parts, "".join(parts), "".join(reversed(parts)), *_logins(parts, words)}:
                for spelling in {part, folded(part), part.upper().lower()}:
                    self._by_part.setdefault(spelling, {})[marker] = None

    def occur_in(self, text: str) -> bool:
        return bool(self._parts_in(f" {_only_letters(text)} ")) or any(self._in_camel_case(text))

    def marker_of(self, name: str) -> str | None:
        return self._marker([part for part in parts_of(name) if part in self._by_part])

    def edits(self, text: str) -> Iterator[Edit]:
        for start, end, parts in self._in_camel_case(text):
            yield Edit(start, end, self._marker(parts) or "", _REPEATED)
        groups: list[list[tuple[int, int, str]]] = []
        for one in sorted(self._places_in(f" {_only_letters(text)} ")):
            last = groups[-1] if groups else []
            if 0 < len(last) < 6 and self._are_one(last[-1][2], one[2]) and _JOINT.fullmatch(text, last[-1][1], one[0]):
                last.append(one)
            else:
                groups.append([one])
        for group in groups:
            start, end = group[0][0], group[-1][1]
            if (len(group) > 1 and not _is_a_phrase(text[start:end])) or self._is_a_name_here(text, start, end):
                start -= 2 if text[start - 1] in "'’" and _PREFIX.search(text, max(start - 2, 0), start) else 0
                yield Edit(start, end, self._marker([part for _, _, part in group]) or "", _REPEATED)

    def _in_camel_case(self, text: str) -> Iterator[tuple[int, int, list[str]]]:
        """Two parts of one name side by side, or one that is no ordinary word, as in `userMiaLi`."""
        for word in _CAMEL_CASE.finditer(text) if _HUMP.search(text) else ():
            if self._by_part.keys().isdisjoint(_pieces(word[0])):
                continue
            start = word.start()
            for is_known, run in groupby(_pieces(word[0]), self._by_part.__contains__):
                parts = list(run)
                end = start + sum(map(len, parts))
                if is_known and (self._are_one(*parts[:2]) if len(parts) > 1 else self._stands_out(parts[0], word[0])):
                    yield start, end, parts
                start = end

    def _stands_out(self, part: str, word: str) -> bool:
        """Three letters may lie by chance in a random id, whose other pieces are short too."""
        is_long = len(part) > 3 or (len(part) == 3 and min(map(len, _pieces(word))) > 2)
        return is_long and not self._words.is_ordinary(part)

    def _places_in(self, letters: str) -> Iterator[tuple[int, int, str]]:
        """By positions in the text, which `letters` has a space before."""
        if len(parts := self._parts_in(letters)) > _FEW:
            words = re.finditer(r"\S+", letters)
            yield from ((word.start() - 1, word.end() - 1, word[0]) for word in words if word[0] in parts)
            return
        for part in parts:
            start = -1
            while (start := letters.find(f" {part} ", start + 1)) >= 0:
                yield start, start + len(part), part

    def _parts_in(self, letters: str) -> set[str]:
        if len(self._by_part) <= _FEW:
            return {part for part in self._by_part if f" {part} " in letters}
        return self._by_part.keys() & letters.split()

    def _are_one(self, part: str, other: str) -> bool:
        return part != other and not self._by_part[part].keys().isdisjoint(self._by_part[other].keys())

    def _marker(self, parts: list[str]) -> str | None:
        """Of the first person who has all these parts, or else the first."""
        if not parts:
            return None
        first = next(iter(self._by_part[parts[0]]))
        if len(parts) == 1:
            return first
        rarest, *others = sorted((self._by_part[part] for part in parts), key=len)
        return next((marker for marker in rarest if all(marker in own for own in others)), first)

    def _is_a_name_here(self, text: str, start: int, end: int) -> bool:
        """One word of a name may also be an ordinary word, or lie by chance in a random id."""
        word, before = text[start:end], text[max(start - 24, 0) : start]
        if " " in word or (len(word) < 4 and (before[-1:].isdigit() or text[end : end + 1].isdigit())):
            return False
        if len(word) < 2:
            return is_written_without_spaces(word)
        if word.lower() not in _EVERYDAY:
            if not self._words.is_ordinary(word):
                return True
            is_mostly_a_name = len(word) > 2 and self._words.weight(word) > Weight.SLIGHT
            return is_mostly_a_name or not word.islower() or bool(_IN_AN_ID.match(text, end))
        if not word.istitle() or _LABEL_OR_DATE.match(text, end):
            return False
        return not (_SENTENCE_START.search(before) and _GOES_ON.match(text, end))


def _is_a_phrase(words: str) -> bool:
    return words.islower() and _EVERYDAY.issuperset(words.split())


def _logins(parts: list[str], words: Words) -> list[str]:
    """An initial with the other name, such as `xoduya`."""
    logins = (parts[0][0] + parts[-1], parts[0] + parts[-1][0]) if len(parts) > 1 else ()
    return [login for login in logins if len(login) > 5 and words.weight(login) == Weight.UNKNOWN]


@lru_cache(maxsize=1024)
def _pieces(word: str) -> list[str]:
    return [piece.lower() for piece in _PIECE.findall(word)]


def _only_letters(text: str) -> str:
    """In lower case, with a space for everything else. Positions are kept."""
    if text.isascii():
        return text.encode().translate(_LOWER_LETTERS).decode()
    return _NO_LETTER.sub(" ", text.replace("\u0130", "i").lower())
