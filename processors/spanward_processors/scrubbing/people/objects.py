"""Tells whether a bare `name` is a person's, by its neighbours and its parent."""

import re
from collections.abc import Iterable, Iterator

import regex

from spanward_processors.scrubbing.keys import is_name, words_of
from spanward_processors.scrubbing.pairs import Chosen
from spanward_processors.scrubbing.people.words import FAMILY_NAME, FULL_NAME, GIVEN_NAME, NAME, Words
from spanward_processors.scrubbing.phrases import COMMON_WORDS
from spanward_processors.scrubbing.syntax import Node, read_values

BARE_NAMES = ("name", "display name", "nom", "nombre", "nome", "naam")
ROLES = (
    "customer|user|person|people|passenger|travell?er|guest|patient|employee|contact|recipient|sender|owner|author"
    "|member|buyer|holder|cardholder|applicant|candidate|student|attendee|assignee|beneficiary|payee|driver|spouse"
    "|kunde|cliente|klant"
)
TRIGGER = rf"""(?i:name|nom|nombre|nome|naam|(?:{ROLES})s?)["']?\s*[:=]\s*(?:["']?[A-Z?\x00]|\[?\{{|\[\s*["'])"""

_KEY_BEFORE = regex.compile(
    r"""(?r)(?<![\w-])(?P<key>[\w-]{1,40})["']?\s*+[:=]\s*+(?P<value>["']?[^\s"'\[{]|\[?\{|\[\s*+["'])"""
)
_PARENT = regex.compile(
    r"""(?r)(?P<key>\w{1,40}+)(?:["']?\s*+[:=]\s*+(?:\[\s*+(?:\{[^{}]{0,400}+\}\s*+,\s*+){0,50}+)?)?"""
)
_ROLE = re.compile(
    rf"(?:^| )(?:{ROLES}|(?:ship|bill)(?:ping|ing)? ?(?:to|address)?)s?(?: (?:info|details|data|profile))?$"
)
_THING = re.compile(
    r"(?:^| )(?:product|item|tool|function|agent|model|company|organi[sz]ation|org|business|hotel|restaurant|store|shop"
    r"|vendor|supplier|merchant|brand|team|project|service|airline|airport|city|place|package|file|repo)s?$"
)
_OF_A_PERSON = re.compile(
    r"(?:^| )(?:e ?mail(?: address)?|phone(?: number)?|mobile|dob|date of birth|birth ?(?:date|day)|ssn"
    r"|passport|nationality|salary|job title|surname|last name|apellidos?|cognome|prénom|prenom|vorname)$"
)
_OF_A_THING = re.compile(r"(?:^| )(?:price|sku|product id|cuisine|opening hours|parameters|version)$")
_OF_A_BUSINESS_TOO = frozenset({"rating", "website"})
_OF_A_THING_TOO = frozenset({"age", "gender"})
_KEYS = re.compile(r"""([\w-]{1,40}+)["']?\s*+[:=]""")
_INNER = re.compile(r"\{[^{}]*+\}")
_SHAPE = regex.compile(NAME)
_PART_RULES = {
    "first": GIVEN_NAME,
    "given": GIVEN_NAME,
    "middle": FULL_NAME,
    "last": FAMILY_NAME,
    "family": FAMILY_NAME,
}
_REACH = 400


def is_persons(name: str, parent: str, neighbours: Iterable[str], words: Words) -> bool:
    parent, keys = words_of(parent), [words_of(key) for key in neighbours]
    if not is_name(name) or _THING.search(parent) or any(map(_OF_A_THING.search, keys)):
        return False
    first, *others = name.split()
    if COMMON_WORDS.issuperset(name.lower().split()):
        return False
    if _ROLE.search(parent) or (any(map(_OF_A_PERSON.search, keys)) and _OF_A_BUSINESS_TOO.isdisjoint(keys)):
        return True
    if not _OF_A_THING_TOO.isdisjoint(keys):
        return words.is_given_name(first) or not all(map(words.is_ordinary, name.split()))
    is_surname = bool(others) and words.is_surname(others[-1])
    return (
        is_surname and words.is_given_name(first) and not (words.is_ordinary(first) and words.is_ordinary(others[-1]))
    )


def names_at(text: str, hit: int, words: Words) -> Iterator[Chosen]:
    """`hit` is just inside the value of a key that may name a person."""
    if not (pair := _KEY_BEFORE.match(text, max(hit - 100, 0), hit)):
        return
    key, start = words_of(pair["key"]), pair.start("value")
    if text[start] in "[{":
        node = next(read_values(text, start, min(start + _REACH, len(text))))
        if key in BARE_NAMES:
            yield from _parts_in(node)
        else:
            items = (one for one in node.members or () if not one.key)
            yield from (Chosen(FULL_NAME, one) for one in items if _names_a_role(key, one.text, words))
        return
    if text[start] in "\"'":
        node = next(read_values(text, start, min(start + _REACH, len(text))))
    elif shape := _SHAPE.match(text, start):
        node = Node(start, shape.end(), text=shape[0])
    else:
        return
    if key in BARE_NAMES:
        is_person = is_persons(node.text, *_surroundings(text, pair.start(), node.end), words)
    else:
        is_person = _names_a_role(key, node.text, words)
    if is_person:
        yield Chosen(FULL_NAME, node)


def _names_a_role(key: str, value: str, words: Words) -> bool:
    """As in `"passenger": "Ann Vale"`, where a team or a firm may stand too."""
    if not (_ROLE.search(key) and _SHAPE.fullmatch(value)):
        return False
    first, *others = value.split()
    if not others:
        return words.is_given_name(first) and not words.is_ordinary(first)
    may_be_surname = words.is_surname(others[-1]) or not words.is_ordinary(others[-1])
    return may_be_surname and (words.is_given_name(first) or not words.is_ordinary(first))


def _parts_in(name: Node) -> Iterator[Chosen]:
    """As in `{"first": "Ann", "last": "Vale"}`, or FHIR's list of `given` and `family`."""
    for member in name.members or ():
        if not member.key:
            yield from _parts_in(member)
        elif rule := _PART_RULES.get(member.key.text.lower()):
            yield from (Chosen(rule, one) for one in member.members or [member] if one.opening and is_name(one.text))


def _surroundings(text: str, start: int, end: int) -> tuple[str, list[str]]:
    """The key of the object that the member is in, and the keys of its other members."""
    offset = max(start - _REACH, 0)
    before, after = text[offset:start], text[end : end + _REACH]
    for _ in range(3):  # from the innermost objects outwards
        before, after = (_INNER.sub(lambda inner: " " * len(inner[0]), part) for part in (before, after))
    opening = max(before.rfind("{"), before.rfind("("))
    parent = _PARENT.match(text, 0, offset + opening) if opening >= 0 else None
    return parent["key"] if parent else "", _KEYS.findall(f"{before[opening + 1 :]} {re.split(r'[})]', after)[0]}")
