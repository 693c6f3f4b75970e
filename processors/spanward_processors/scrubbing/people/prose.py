"""Finds names in prose by the words before them or as a given name with a surname, and streets by their form."""

import re
from typing import Any

import regex

from spanward_processors.scrubbing.detectors import Detector, Passage, cached, matching
from spanward_processors.scrubbing.people.words import (
    EVERYDAY_WORDS,
    NAME,
    NAME_IN_PROSE,
    PARTICLES,
    STREET_ADDRESS,
    WORD,
    Words,
)
from spanward_processors.scrubbing.phrases import COMMON_WORDS
from spanward_processors.scrubbing.rules import Rule, Stretch

_INTRODUCTIONS = (
    r"(?:my|his|her|their|the|full|first|last|family|given|middle) name(?: is|'s|’s)|name on the \w+ is|mein name ist"
    r"|(?:my|his|her) surname is"
    r"|ich hei(?:ß|ss)e|je m['’]appelle|me llamo|mi nombre es|mi chiamo|mijn naam is|ik heet|meu nome é|me chamo"
)
_TITLES = r"(?:Mr|Mrs|Ms|Mx|Dr|Prof|Sr|Sra|Mme|Mlle)\.?|Miss|Herrn?|Frau|Monsieur|Madame|Señora?|Signora?"
_GREETINGS = (
    r"hi|hello|hey|dear|thanks|thank you|welcome|good (?:morning|afternoon|evening)|hallo|liebe|lieber|bonjour|hola"
    r"|ciao|olá|regards|sincerely|cheers|best wishes|best,"
)
_MENTIONS = (
    r"i['’]m|i am|this is|it['’]s|call me|named|signed by|attn:|(?:my|our|his|her|your) (?:wife|husband|partner|son"
    r"|daughter|kid|child|mother|mom|mum|father|dad|sister|brother|friend|colleague|boss|spouse)(?: is)?"
    r"|says|said"
)
_LABELS = r"(?:passenger|customer|patient|guest|travell?er|recipient|cardholder)s?(?: name)?(?: is)?"
_POLITENESS = r"(?:[Tt]hanks?|[Ss]orry|[Ww]elcome|apologi[sz]e)[^.,!\n]{1,32},"
_CUES = (
    rf"(?P<sure>(?i:{_INTRODUCTIONS})|{_TITLES})|(?P<greeting>(?i:{_GREETINGS}))|(?P<label>(?i:{_LABELS}))"
    rf"|(?P<polite>{_POLITENESS})|(?i:{_MENTIONS})"
)
_GAP = r"[,:*]{0,3}\s{1,6}(?:[-*] |\d\. )?\**"
_AFTER_CUE = rf"(?<![\p{{L}}.])(?:{_CUES}){_GAP}(?:(?:{_TITLES}) )?(?=(?P<name>{NAME}))"
_MY_NAME_IS = "(?i:my (?:first |last |full |sur)?name is)"
_IN_ONE_CASE = r"(?:\p{Ll}{2,20}|\p{Lu}{2,20})(?!\w)"
_TYPED_IN_ONE_CASE = rf"{_MY_NAME_IS} (?P<name>{_IN_ONE_CASE}(?: (?:(?i:{PARTICLES}) ){{0,2}}{_IN_ONE_CASE})?)"
_PAIR = rf"(?<![\p{{L}}\d_/.-])(?={WORD} )(?=(?P<name>{NAME}))\p{{L}}"
_ASSISTANTS = frozenset({"claude", "gemini", "alexa", "siri", "cortana", "copilot", "llama", "grok", "mistral", "qwen"})
_PLACE_OPENINGS = frozenset({"san", "santa", "santo", "sao", "são", "monte", "las", "los", "la", "el", "fort", "saint"})
_NO_GIVEN_NAMES = _PLACE_OPENINGS | _ASSISTANTS | COMMON_WORDS
_LIKE_A_NAME = re.compile(
    r"[^\x00-\x7f]| [A-Z]\. |(?:[eo]va?|sk[iay]|sson|sen|ez|cci|vich|enko|oglu|poulos|nen|yan|shvili)$"
)
"""An accent, an initial, or one of the endings that make surnames."""
_BIRTH_DATE = re.compile(r"[ ,(*-]{1,5}(?i:dob|born|date of birth)")
_ARTICLE = re.compile(r"(?<![a-z])(?:the|an?|san|santa|st\.?|saint|fort|port|lake|mount) $")
_THING_KEY = re.compile(
    r"""(?:product|brand|model|city|tool|agent|company|hotel|item)[\W_]?(?:name)?["']?\s*[:=]\s*["']?$"""
)
_NAME_KEY = re.compile(r"""(?<![a-z])name["']\s*:\s*["']$""")
_NAMED_AFTER = re.compile(
    r" (?:algorithm|architecture|method|model|simulation|theorem|test|distance|filter|tree|hash|protocol|licen[cs]e"
    r"|award|prize|airport|university|international|hotel|library|framework|inc|ltd|llc|gmbh)\b"
)
_TITLE = re.compile(_TITLES)
_PARTS = regex.compile(WORD)
_END_OF_GREETING = re.compile(r"\s*(?:[,!.:;\"'*\n]|$)")

_KINDS_OF_STREET = (
    "Street|St|Str|Avenue|Ave|Road|Rd|Drive|Dr|Lane|Ln|Boulevard|Blvd|Court|Ct|Place|Pl|Way|Terrace|Circle|Parkway|Pkwy"
    "|Highway|Hwy|Square|Sq|Trail|Crescent|Close|Row|Plaza|Alley|Gardens|Grove|Walk|Mews|Quay"
)
_STREET_ENDINGS = (
    r"stra(?:ß|ss)e|str\.|weg|gasse|platz|allee|damm|straat|laan|gracht|plein|gatan|vägen|gade|vej|veien|vegen|katu"
    r"|[eio]ntie|kuja|gata|vei|[dgklmns-]ring|ufer"
)
_STREET_OPENINGS = (
    r"[Rr]ue|[Aa]venue|[Bb]oulevard|[Cc]hemin|[Ii]mpasse|Via|Viale|Corso|Piazza|[Cc]alle|Avenida|Avda?\.|Paseo|Plaza"
    r"|Carrer|Rua|Travessa|Praça|[Uu]l\.|ulica"
)
_STREET_WORDS = r"utca|u\.|út|útja|tér|krt\.|Stra(?:ß|ss)e|Str\.|Weg|Allee|gate|tee"
_ADDRESS_CUES = r"li(?:ves?|ving) (?:at|on)|(?:my|new|home|billing|shipping|mailing) address is|located at"
_CAPITALISED = r"\p{Lu}[\p{L}'’-]{0,30}+\.?"
_NUMBER = r"\d{1,6}+(?:[A-Za-z]|[-/]\d{1,4})?(?![\w%:]|[.,]\d)"
_UNIT = r"[,.]?[\s>]{1,6}(?i:suite|ste|apt|apartment|unit|flat|floor)\.? #?\d\w{0,5}"
_TOWN = rf"(?:,? {_CAPITALISED}){{1,3}}, [A-Z]{{2}},? \d{{5}}(?:-\d{{4}})?"
_ROMANCE = rf"(?:{_STREET_OPENINGS})(?: (?:d\p{{Ll}}{{1,4}} |[dl]['’]|l[aeo]s? ){{0,2}}{_CAPITALISED}){{1,4}}"
_ANY_STREET = rf"{_CAPITALISED}(?: (?:\p{{Ll}}{{1,4}} )?{_CAPITALISED}){{0,3}}"
_STREET = (
    rf"(?<![\w.:$/-])(?:{_NUMBER},? ){{0,2}}(?:"
    rf"{_NUMBER} (?:(?:{_CAPITALISED}|\d{{1,3}}(?:st|nd|rd|th)) ){{1,4}}(?:{_KINDS_OF_STREET})(?![\w-])(?: [NS][EW]\b)?"
    rf"|(?:{_CAPITALISED} )?\p{{Lu}}[\p{{L}}-]{{2,30}}(?i:{_STREET_ENDINGS}) {_NUMBER}"
    rf"|{_ROMANCE},? {_NUMBER}|{_NUMBER},? {_ROMANCE}"
    rf"|(?:{_CAPITALISED} ){{1,2}}(?:{_STREET_WORDS}) {_NUMBER}"
    rf"|(?:P\.? ?O\.? Box|Postbox|Postfach|Postbus) \d{{1,6}}"
    # Any words with a number will do before a flat's number, or after words that announce an address.
    rf"|(?:{_ANY_STREET} {_NUMBER}|{_NUMBER} {_ANY_STREET})(?={_UNIT})(?! (?i:unit|floor))"
    rf"|{_NUMBER} (?:\p{{Ll}}{{2,20}} ){{1,3}}(?i:{_KINDS_OF_STREET})(?={_UNIT})"
    rf"|(?<=(?:{_ADDRESS_CUES}) (?:\d{{1,6}} )?)(?:{_ANY_STREET} {_NUMBER}|{_NUMBER} {_ANY_STREET})"
    rf")(?:{_UNIT}){{0,2}}(?:{_TOWN})?"
)
_STREET_TRIGGER = (
    rf"\d[A-Za-z]? [A-Z?\d][^\n,]* (?:{_KINDS_OF_STREET})\b"
    rf"|(?:(?i:{_STREET_ENDINGS})|{_STREET_WORDS}|[Bb]ox|Post\w+) \d"
    rf"|\b(?:{_STREET_OPENINGS}) (?:[dl][a-z'? ]*)?[A-Z?]|(?i:suite|ste|apt|apartment|unit|flat|floor)\.? #?\d"
    rf"|(?:{_ADDRESS_CUES}) [A-Z?\d]"
)


def people_detectors(words: Words, *, is_strict: bool) -> list[Detector]:
    reader = _NameReader(words, is_strict=is_strict)
    cue = rf"(?i:{_INTRODUCTIONS}|{_GREETINGS}|{_MENTIONS}|{_LABELS})|{_TITLES}"
    forms: list[tuple[str, str, Any]] = [
        (rf"(?:{cue})[,:*]*\s[\s*.\d-]*[A-Z?]|[a-z], [A-Z?][a-z?]+[.!,]", _AFTER_CUE, reader.after_cue),
        (rf"{_MY_NAME_IS} (?:[a-z?]|[A-Z][A-Z?])", _TYPED_IN_ONE_CASE, reader.in_one_case),
        (r"[A-Z?][a-z?]+ (?:[A-Z]\.? |[a-z]{1,5} )?[A-Z?]['a-z?]", _PAIR, reader.pair),
    ]
    names = [
        Detector(NAME_IN_PROSE, _for_hyperscan(trigger), cached(matching(_compiled(pattern), select)), reach=40)
        for trigger, pattern, select in forms
    ]
    street = cached(matching(_compiled(_STREET)))
    return [Detector(Rule(STREET_ADDRESS, "street"), _for_hyperscan(_STREET_TRIGGER), street, reach=64), *names]


def _compiled(pattern: str) -> Any:
    return regex.compile(pattern)


def _for_hyperscan(pattern: str) -> str:
    return re.sub(r"[^\x00-\x7f]", r"\\?", pattern)


class _NameReader:
    def __init__(self, words: Words, *, is_strict: bool) -> None:
        self._words, self._is_strict = words, is_strict

    def after_cue(self, match: re.Match[str], passage: Passage) -> Stretch | None:
        words, parts = self._words, list(_PARTS.finditer(match.string, *match.span("name")))
        first, end = parts[0][0], self._end(parts, trusted=2 if match["sure"] else 1)
        if _TITLE.fullmatch(first) or (first.lower() in _ASSISTANTS and end == parts[0].end()):
            return None
        is_given, is_ordinary = words.is_given_name(first), words.is_ordinary(first)
        if match["sure"]:
            is_name = first.lower() not in COMMON_WORDS and (is_given or not is_ordinary or words.is_surname(first))
        elif match["greeting"] and _END_OF_GREETING.match(match.string, end):
            is_name = first.lower() not in COMMON_WORDS and (is_given or not is_ordinary)
        elif match["polite"] and _END_OF_GREETING.match(match.string, end):
            is_name = (is_given or not is_ordinary) and first.lower() not in COMMON_WORDS
        else:
            may_be_given = is_given or not is_ordinary or (bool(match["label"]) and len(first) < 5)
            is_name = (is_given and not is_ordinary) or (may_be_given and self._has_surname(parts))
        return (parts[0].start(), end) if is_name and not _NAMED_AFTER.match(passage.after(end, 16)) else None

    def in_one_case(self, match: re.Match[str], _passage: Passage) -> Stretch | None:
        first, *others = match["name"].lower().split()
        second = others[-1] if others else ""
        if first in EVERYDAY_WORDS or (self._words.is_ordinary(first) and not self._words.is_given_name(first)):
            return None
        is_whole = second and second not in EVERYDAY_WORDS
        is_whole = is_whole and (self._words.is_surname(second) or not self._words.is_ordinary(second))
        return match.start("name"), match.end("name") if is_whole else match.start("name") + len(first)

    def pair(self, match: re.Match[str], passage: Passage) -> Stretch | None:
        words, parts = self._words, list(_PARTS.finditer(match.string, *match.span("name")))
        first, start = parts[0][0], parts[0].start()
        is_given = words.is_given_name(first)
        if (
            len(parts) < 2
            or first.lower() in _NO_GIVEN_NAMES
            or _TITLE.fullmatch(first)
            or not self._may_follow(second := parts[1][0])
        ):
            return None
        is_rare = not words.is_ordinary(second)
        if _BIRTH_DATE.match(match.string, parts[1].end()):
            is_name = first.lower() not in EVERYDAY_WORDS or is_given
        elif words.is_ordinary(first):
            is_everyday = not EVERYDAY_WORDS.isdisjoint((first.lower(), second.lower()))
            is_surname = words.is_surname(second)
            is_name = is_given and ((is_surname and is_rare) or ((is_surname or is_rare) and not is_everyday))
        elif is_given or self._is_strict:
            is_name = True
        elif is_rare:
            is_name = words.is_surname(second) or bool(_LIKE_A_NAME.search(match.string, start, parts[1].end()))
        else:
            is_name = words.is_common_surname(second) and second.lower() not in EVERYDAY_WORDS
        end, before = self._end(parts), passage.before(start)
        is_thing = _ARTICLE.search(before) or _NAMED_AFTER.match(passage.after(end, 16)) or _THING_KEY.search(before)
        # Under a bare `name`, the object's other keys have decided already.
        return (start, end) if is_name and (self._is_strict or not (is_thing or _NAME_KEY.search(before))) else None

    def _has_surname(self, parts: list[Any]) -> bool:
        return len(parts) > 1 and self._may_follow(parts[1][0])

    def _may_follow(self, word: str) -> bool:
        words = self._words
        return word.lower() not in COMMON_WORDS and (not words.is_ordinary(word) or words.is_surname(word))

    def _end(self, parts: list[Any], trusted: int = 1) -> int:
        taken = 1
        while taken < len(parts) and (self._may_follow(parts[taken][0]) or taken < trusted):
            taken += 1
        return int(parts[taken - 1].end())
