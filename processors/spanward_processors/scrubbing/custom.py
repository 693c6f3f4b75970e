"""The detectors that a policy adds: Presidio's recognizers by name, patterns and word lists."""

import re
from collections.abc import Iterator
from typing import Any

import regex

from spanward_processors.scrubbing.candidates import to_ascii
from spanward_processors.scrubbing.detectors import Detector, Find, Passage, any_word, matching
from spanward_processors.scrubbing.jsonpath import compile_regex
from spanward_processors.scrubbing.phrases import Phrases
from spanward_processors.scrubbing.presidio import recognizer_class
from spanward_processors.scrubbing.recognizers import RECOGNIZERS
from spanward_processors.scrubbing.rules import Rule, Stretch
from spanward_processors.scrubbing.settings import PatternRule

_SURE_SCORE = 0.5
"""A Presidio pattern that scores less needs one of its context words nearby."""
_OVERLAP = 512
"""Windows overlap by twice this, so a pattern has that many characters in which to match."""
_MID_WORD = re.compile(r"[0-9A-Za-z\u00c0-\u1fff]{2}")  # in the scripts that put spaces between words


def _has_context(words: re.Pattern[str], passage: Passage, stretch: Stretch) -> bool:
    return bool(words.search(passage.before(stretch[0], 64)) or words.search(passage.after(stretch[1], 24)))


def recognizer_detectors(name: str) -> Iterator[Detector]:
    recognizer = recognizer_class(RECOGNIZERS[name])()
    for pattern in recognizer.patterns:
        yield _presidio_detector(name, recognizer, pattern.regex, pattern.score)


def _presidio_detector(name: str, recognizer: Any, pattern: str, score: float) -> Detector:
    context = any_word(recognizer.context or [name])

    def select(match: re.Match[str], passage: Passage) -> Stretch | None:
        is_valid = recognizer.validate_result(match[0])
        if not match[0] or is_valid is False or recognizer.invalidate_result(match[0]):
            return None
        # One bare number in ten passes a checksum by chance.
        is_sure = (is_valid or score >= _SURE_SCORE) and not match[0].isdigit()
        return match.span() if is_sure or _has_context(context, passage, match.span()) else None

    compiled: Any = regex.compile(pattern, recognizer.global_regex_flags or 0)
    # Hyperscan sees only ASCII and cannot look behind; every such id has a digit.
    trigger = f"(?i){pattern}" if pattern.isascii() and "(?<=" not in pattern else r"\d"
    return Detector(Rule(name, name.lower()), trigger, matching(compiled, select), reach=96)


def pattern_detector(rule: PatternRule) -> Detector:
    find = _regex_finder(rule.regex) if rule.regex else _word_finder(rule.words)
    context = any_word(rule.context)

    def find_in_context(passage: Passage, start: int, stop: int) -> Iterator[Stretch]:
        return (stretch for stretch in find(passage, start, stop) if _has_context(context, passage, stretch))

    return Detector(
        Rule(rule.type, "pattern" if rule.regex else "words", rule.action),
        trigger=None,
        find=find_in_context if rule.context else find,
        reach=_OVERLAP,
    )


def _regex_finder(pattern: str) -> Find:
    compiled = compile_regex(pattern)

    def find(passage: Passage, start: int, stop: int) -> Iterator[Stretch]:
        # RE2's binding encodes all the text it is given, so it gets the window and a character each side.
        offset = max(0, start - 1)
        for match in compiled.finditer(passage.text[offset : stop + 1], start - offset, stop - offset):
            if match.end() > match.start():
                first, last = offset + match.start(), offset + match.end()
                yield first, end_of(passage.text, first, last) if last == stop else last

    def end_of(text: str, first: int, edge: int) -> int:
        """Follows a match that ran into the edge of its window."""
        last = edge
        while last == edge < len(text):
            edge += max(edge - first, _OVERLAP)
            longer = compiled.match(text[first:edge])
            last = max(last, first + longer.end()) if longer else last
        return last

    return find


def _word_finder(words: tuple[str, ...]) -> Find:
    phrases = Phrases(map(to_ascii, words))  # as the text is

    def find(passage: Passage, start: int, stop: int) -> Iterator[Stretch]:
        for _, first, last in phrases.find(passage.text[start:stop]):
            stretch = start + first, start + last
            if not any(edge and _MID_WORD.match(passage.text, edge - 1) for edge in stretch):
                yield stretch

    return find
