"""E-mail addresses. One is found by its domain, and its mailbox is then read backwards from the at sign."""

import re
from collections.abc import Callable
from functools import lru_cache, partial

import regex

from spanward_processors.scrubbing.credentials import URL_PASSWORD
from spanward_processors.scrubbing.detectors import Detector, Passage, matching
from spanward_processors.scrubbing.people.words import Words
from spanward_processors.scrubbing.rules import Rule, Stretch

_PRIVATE_SUFFIXES = {"corp", "example", "home", "internal", "intranet", "invalid", "lan", "local", "test"}
_LETTER = r"0-9A-Za-z_\u00c0-\u1fff"  # scripts without spaces would run on into the sentence
_LABEL = rf"(?:[{_LETTER}-]{{1,63}}+|[^\W{_LETTER}]{{1,16}}+)"
_DOMAIN = (  # an ellipsis ends an address that was cut short
    rf"@(?:(?:{_LABEL}\.){{1,8}}(?:[{_LETTER}]{{2,24}}+(?:--\w{{1,24}})?|\w{{2}})|[a-z][a-z.-]{{0,60}}?(?=\.\.\.|…))"
)
_MAILBOX = regex.compile(rf"(?r)[{_LETTER}](?:[{_LETTER}.+-]|(?<!\b[bruf])(?<=\w)['\u2019]){{0,128}}|\w{{1,16}}")
_MAILBOX_REACH = 132  # the longest, and what the pattern looks at before it


def email_detector(words: Words) -> Detector:
    select = partial(_email, lru_cache(maxsize=2048)(partial(_domain_length, words)))
    return Detector(Rule("EMAIL_ADDRESS", "email"), r"@[\w?-]+(?:\.[\w?.]|\?)", matching(_DOMAIN, select), reach=72)


def _domain_length(words: Words, domain: str) -> int:
    """How much of it is a domain: other words may follow without a space."""
    whole = domain
    while "." in domain:
        before, _, last = domain.rpartition(".")
        if last.lower() in _PRIVATE_SUFFIXES or words.is_top_level_domain(last):
            return len(domain)
        domain = before
    run_on = re.match(r"(?i).+\.(?:com|org|net|edu|gov)", whole)
    return run_on.end() if run_on else 0


@lru_cache(maxsize=2048)
def _mailbox_length(word: str) -> int:
    """How much of the word before an at sign is a mailbox."""
    mailbox = _MAILBOX.match(word)
    return len(mailbox[0]) if mailbox and mailbox[0] != "git" else 0


def _email(domain_length: Callable[[str], int], match: re.Match[str], passage: Passage) -> Stretch | None:
    at = match.start()
    before = passage.text[max(0, at - _MAILBOX_REACH) : at]
    if not (mailbox := _mailbox_length(before.rpartition(" ")[2].rpartition('"')[2])):
        return None
    scheme = passage.text.rfind("://", max(0, at - 256), at)
    if scheme >= 0 and (url := URL_PASSWORD.match(passage.text, scheme)) and url.end() > at:
        return None  # a password and a host, and only the password goes
    is_cut_short = passage.text.startswith(("...", "…"), match.end())
    length = len(match[0]) - 1 if is_cut_short else domain_length(match[0][1:])
    return (at - mailbox, at + 1 + length) if length else None
