"""Finds a name by the words before it: an introduction, a title, a greeting, a relation or a label."""

import re
from dataclasses import dataclass

import regex

from spanward_processors.scrubbing.candidates import in_one_byte_each
from spanward_processors.scrubbing.detectors import Detector, Passage, cached, matching
from spanward_processors.scrubbing.people.prose import TITLE, TITLES, end_of_name, names_a_thing, words_in
from spanward_processors.scrubbing.people.vocabulary import ASSISTANTS, COMMON_WORDS, EVERYDAY_WORDS
from spanward_processors.scrubbing.people.words import NAME, NAME_IN_PROSE, PARTICLES, Weight, Words
from spanward_processors.scrubbing.rules import Stretch

_INTRODUCTIONS = (
    r"(?:my|his|her|their|the|full|first|last|family|given|middle|['’]s) name(?: is|['’]s)|name on the \w+ is"
    r"|(?:my|his|her) surname is|mein name ist|ich hei(?:ß|ss)e|je m['’]appelle|mon nom est|me llamo|mi nombre es"
    r"|mi chiamo|mijn naam is|ik heet|meu nome é|me chamo|nazywam się|j[ae]g he(?:t|dd)er|benim ad.m|nama saya"
)
_GREETINGS = (
    r"hi|hello|hey|dear|thanks|thank you|welcome|good (?:morning|afternoon|evening)|hallo|liebe|lieber|bonjour|hola"
    r"|ciao|olá|danke|merci|gracias|grazie|regards|sincerely|cheers|best wishes|best,"
)
_POLITENESS = (
    r"(?:[Tt]hanks?|[Ss]orry|[Ww]elcome|apologi[sz]e|[Hh]ave a|help|assist)[^.,!\n]{1,40},"
    r"|(?:Of course|Certainly|Absolutely|Understood|No problem|I understand|Got it|Great|Perfect|Goodbye),"
)
_RELATIONS = (
    r"i['’]m|i am|call me|(?:spoke|spoken|speak|speaking|talked) (?:to|with)|(?:my|our|his|her|your) (?:wife|husband"
    r"|partner|son|daughter|kid|child|mother|mom|mum|father|dad|sister|brother|friend|colleague|boss|manager|spouse)"
    r"(?: is)?|(?:first|last) name"
)
_MENTIONS = (
    r"this is|it['’]s|named|signed by|attn:|cc|says|said|ask|tell|ich bin|je suis|soy"
    r"|(?:passenger|customer|patient|guest|travell?er|recipient|cardholder|employee|manager)s?(?: name)?(?: is)?"
)
_CUES = (
    rf"(?P<sure>(?i:{_INTRODUCTIONS})|{TITLES})|(?P<greeting>(?i:{_GREETINGS})|{_POLITENESS})"
    rf"|(?P<relation>(?i:{_RELATIONS}))|(?i:{_MENTIONS})"
)
_GAP = r"[,:*]{0,3}\s{1,6}(?:[-*] |\d\. )?\**"
_AFTER_CUE = (
    rf"(?:(?<![\p{{L}}.])|(?=['’]s))(?=[A-Za-z'’])(?:{_CUES}){_GAP}(?:(?:{TITLES}) )?"
    rf"(?=(?P<initials>(?:\p{{Lu}}\. ?){{0,3}})(?P<name>{NAME}))"
)
_AFTER_CUE_TRIGGER = (
    rf"(?:(?i:{_INTRODUCTIONS}|{_GREETINGS}|{_RELATIONS}|{_MENTIONS})|{TITLES})[,:*]*\s[\s*.\d-]*[A-Z?]"
    r"|[a-z], [A-Z?][a-z?]+[.!,]"
)
_END_OF_GREETING = re.compile(r"\s*(?:[,!?.:;\"'*\n]|$)")

_MY_NAME_IS = "my (?:first |last |full |sur)?name is"
_I_AM = "i['’]?m|i am|it['’]s|this is|name:"
_IN_ONE_CASE = r"(?:\p{Ll}{2,20}|\p{Lu}{2,20})(?!\w)"
_TYPED_IN_ONE_CASE = (
    rf"(?<!\p{{L}})(?i:(?P<sure>{_MY_NAME_IS})|{_I_AM}) "
    rf"(?=(?P<name>{_IN_ONE_CASE}(?: (?:(?i:{PARTICLES}) ){{0,2}}{_IN_ONE_CASE})?))"
)


def cue_detectors(words: Words) -> list[Detector]:
    reader = _CueReader(words)
    forms = [
        (_AFTER_CUE_TRIGGER, _AFTER_CUE, reader.after_cue),
        (rf"(?i:{_MY_NAME_IS}|\b(?:{_I_AM})) (?:[a-z?]|[A-Z][A-Z?])", _TYPED_IN_ONE_CASE, reader.in_one_case),
    ]
    return [
        Detector(NAME_IN_PROSE, in_one_byte_each(trigger), cached(matching(regex.compile(pattern), select)), reach=48)
        for trigger, pattern, select in forms
    ]


@dataclass(frozen=True)
class _CueReader:
    words: Words

    def after_cue(self, match: re.Match[str], passage: Passage) -> Stretch | None:
        parts = words_in(match)
        first, end = parts[0][0], end_of_name(parts, self.words, trusted=2 if match["sure"] else 1)
        is_alone, weight = end == parts[0].end(), self.words.weight(first)
        if TITLE.fullmatch(first) or first.lower() in COMMON_WORDS or (is_alone and first.lower() in ASSISTANTS):
            return None
        if match["sure"]:
            is_name = weight > Weight.NONE or not self.words.is_frequent(first)
        elif self.words.is_place_or_firm(match.string[parts[0].start() : end]) and not self._is_given(first, is_alone):
            is_name = False
        elif match["greeting"] and _END_OF_GREETING.match(match.string, end):
            is_name = weight >= Weight.SLIGHT or (weight > Weight.NONE and self.words.is_given_name(first))
        elif not is_alone:
            is_name = self.words.weight_of_name(match.string[parts[0].start() : end]) >= Weight.LIKELY
        elif match["relation"]:
            is_name = weight >= Weight.SLIGHT
        else:
            is_name = weight >= Weight.LIKELY and self.words.is_given_name(first)
        is_thing = not match["sure"] and names_a_thing(passage, parts[0].start(), end)
        return (match.start("initials"), end) if is_name and not is_thing else None

    def in_one_case(self, match: re.Match[str], _passage: Passage) -> Stretch | None:
        first, *others = match["name"].lower().split()
        second = others[-1] if others else "a"
        if first in EVERYDAY_WORDS or not self.words.weight(first):
            return None
        is_whole = second not in EVERYDAY_WORDS and self.words.weight(second) >= Weight.SLIGHT
        least = 2 * Weight.UNKNOWN if _END_OF_GREETING.match(match.string, match.end("name")) else Weight.SURE + 1
        if not match["sure"] and not (is_whole and self.words.weight_of_name(f"{first} {second}") >= least):
            return None
        return match.start("name"), match.end("name") if is_whole else match.start("name") + len(first)

    def _is_given(self, word: str, is_alone: bool) -> bool:
        """Victoria and Jordan are people too."""
        return is_alone and self.words.is_given_name(word)
