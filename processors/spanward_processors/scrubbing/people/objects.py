"""Tells whether a bare `name` is a person's, by its neighbours and its parent, and whether a role's value is a name."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

import regex

from spanward_processors.scrubbing.keys import is_name, words_of
from spanward_processors.scrubbing.pairs import Chosen
from spanward_processors.scrubbing.people.surroundings import in_brackets, in_lines, in_markup
from spanward_processors.scrubbing.people.vocabulary import COMMON_WORDS, MODERN_WORDS
from spanward_processors.scrubbing.people.words import FAMILY_NAME, FULL_NAME, GIVEN_NAME, NAME, Weight, Words
from spanward_processors.scrubbing.syntax import Node, read_values

_BARE_NAMES = ("name", "display name", "nom", "nombre", "nome", "naam", "namn", "navn", "nimi")
_PEOPLE = (
    "customer|user|person|people|passenger|travell?er|guest|patient|employee|contact|recipient|sender|owner|author"
    "|member|buyer|holder|cardholder|applicant|candidate|student|attendee|assignee|beneficiary|payee|payer|spouse"
    "|kunde|cliente|klant"
)
_PEOPLE_OR_THINGS = "driver|manager|client|doctor|supervisor|reviewer|approver|requester|reporter|caller|[a-z]+ed by"
_PARTS = {"first": GIVEN_NAME, "given": GIVEN_NAME, "middle": FULL_NAME, "last": FAMILY_NAME, "family": FAMILY_NAME}
_KEYS = "|".join([*_BARE_NAMES, "first", f"(?:{_PEOPLE}|{_PEOPLE_OR_THINGS.replace('[a-z]+ed by', 'ed.?by')})s?"])
_VALUE = r"""["'][A-Za-z?]|[A-Z?]|\[?\{|\[\s*["']"""
TRIGGER = rf"""(?i:{_KEYS})(?:(?:\*\*|["'])?\s*[:=](?:\*\*)?\s*(?:{_VALUE})|>[A-Za-z?])"""
ROW_TRIGGER = r"""'[A-Z?][a-z?]+', '[A-Z?][a-z?]+'"""

_KEY_BEFORE = regex.compile(
    r"""(?r)(?<![\w-])(?P<key>[\w-]{1,40})(?:(?:\*\*|["'])?\s*+[:=](?:\*\*)?\s*+|(?P<markup>>))"""
    r"""(?P<value>["']?[^\s"'\[{]|\[?\{|\[\s*+["'])"""
)
_PERSON = re.compile(
    rf"(?:^| )(?:{_PEOPLE}|(?:ship|bill)(?:ping|ing)? ?(?:to|address)?)s?(?: (?:info|details|data|profile))?$"
)
_PERSON_OR_THING = re.compile(rf"(?:^| )(?:{_PEOPLE_OR_THINGS})s?$")
_THING = re.compile(
    r"(?:^| )(?:product|item|tool|function|agent|model|company|organi[sz]ation|org|business|hotel|restaurant|store|shop"
    r"|vendor|supplier|merchant|brand|team|project|service|airline|airport|city|place|package|file|repo)s?$"
)
_OF_A_PERSON = re.compile(
    r"(?:^| )(?:e ?mail(?: address)?|phone(?: number)?|mobile|dob|date of birth|birth ?(?:date|day)|ssn"
    r"|passport|nationality|salary|job title|surname|last name|apellidos?|cognome|prénom|prenom|vorname)$"
)
_OF_A_THING = re.compile(
    r"(?:^| )(?:price|sku|product id|cuisine|opening hours|parameters|arguments|version|in stock)$"
)
_OF_A_BUSINESS_TOO = frozenset({"rating", "website"})
_OF_A_THING_TOO = frozenset({"age", "gender", "address", "department", "seat"})
_SHAPE = regex.compile(NAME)
_ELEMENT_TEXT = re.compile(r"[^<>]{1,100}?(?=\s*+</)")
_LOWER_CASE = re.compile(r"[a-z]{3,40}+(?=[_\"'])")
_SIDE_BY_SIDE = regex.compile(r"(?r)\((?:[^()\[\]]{0,200}, )?'(?P<first>\p{Lu}\p{Ll}+)', '(?P<last>\p{Lu}\p{Ll}+)'")
_LAST = re.compile(r"""["']?,\s*+(?:[^{}]{0,60},\s*+)?["']?last["']?\s*+[:=]\s*+(?=["'])""")
_REACH = 400


@lru_cache(maxsize=1024)
def may_hold_a_name(key: str) -> bool:
    """Whether it depends on the value, and on what is round it."""
    key = words_of(key[-64:])
    return key in _BARE_NAMES or bool(_PERSON.search(key) or _PERSON_OR_THING.search(key.removesuffix(" name")))


def is_persons(key: str, value: str, parent: str, neighbours: Iterable[str], words: Words) -> bool:
    """For a key that `may_hold_a_name`."""
    if not _may_be_persons(value, words):
        return False
    key, parent = words_of(key), words_of(parent)
    if key not in _BARE_NAMES:  # as in `"passenger": "Ann Vale"`, where a team, a firm or a login may stand too
        return reads_as_name(value, words, least=Weight.UNKNOWN if key.endswith(" name") else Weight.LIKELY)
    keys = [words_of(one) for one in neighbours]
    if _THING.search(parent) or any(map(_OF_A_THING.search, keys)):
        return False
    if _PERSON.search(parent) or (any(map(_OF_A_PERSON.search, keys)) and _OF_A_BUSINESS_TOO.isdisjoint(keys)):
        return not _is_a_tool(value, words)
    if _PERSON_OR_THING.search(parent) or not _OF_A_THING_TOO.isdisjoint(keys):
        return reads_as_name(value, words, least=Weight.UNKNOWN)
    is_whole = " " in value and words.weight_of_name(value) > Weight.SURE
    return is_whole and not words.is_place_or_firm(value)


def reads_as_name(value: str, words: Words, least: Weight) -> bool:
    """One word alone must have a capital, if its script has any, and weigh at least so much."""
    weight = words.weight_of_name(value)
    if " " not in value:
        return weight >= least and not (value.islower() or value.isupper())
    return weight >= Weight.LIKELY and not words.is_place_or_firm(value)


def _may_be_persons(value: str, words: Words) -> bool:
    if not is_name(value) or COMMON_WORDS.issuperset(value.lower().split()):
        return False
    return not value.islower() or words.weight_of_name(value) >= Weight.SLIGHT


def _is_a_tool(name: str, words: Words) -> bool:
    first, *others = name.lower().split()
    is_a_brand = first in MODERN_WORDS and not (words.is_given_name(first) or words.weight(name.split()[-1]))
    return is_a_brand or (bool(others) and (others[-1] in ("bot", "team", "support") or words.is_place_or_firm(name)))


def names_at(text: str, hit: int, words: Words) -> Iterator[Chosen]:
    """`hit` is just inside the value of a key that may name a person."""
    if (word := _LOWER_CASE.match(text, hit - 1)) and (text[word.end()] == "_" or not words.weight(word[0])):
        return  # as for most tools and roles, and quickly
    if not (pair := _KEY_BEFORE.match(text, max(hit - 100, 0), hit)):
        return
    key, start = pair["key"], pair.start("value")
    if not (may_hold_a_name(key) or key == "first") or not (node := _value_at(text, start, bool(pair["markup"]))):
        return
    if key == "first":
        yield from _first_and_last(text, node, words)
    elif node.members is not None and words_of(key) in _BARE_NAMES:
        yield from _parts_in(node)
    elif node.members is not None:
        items = (one for one in node.members if not one.key and one.members is None)
        yield from (Chosen(FULL_NAME, one) for one in items if is_persons(key, one.text, "", (), words))
    elif _may_be_persons(node.text, words):
        is_quoted_key = text[pair.end("key")] in "\"'"
        around = in_markup if pair["markup"] else in_brackets if is_quoted_key or "=" in pair[0] else in_lines
        if is_persons(key, node.text, *around(text, pair.start(), node.end), words):
            yield Chosen(FULL_NAME, node)


def names_in_a_row(text: str, hit: int, words: Words) -> Iterator[Chosen]:
    """A Python program prints a database's rows as tuples, with no headings. `hit` is just past two of their texts."""
    if found := _SIDE_BY_SIDE.match(text, max(hit - _REACH, 0), hit):
        first, last = (Node(*found.span(group), text=found[group]) for group in ("first", "last"))
        is_name = words.is_given_name(first.text) and words.weight_of_name(f"{first.text} {last.text}") > Weight.SURE
        if is_name and not (words.is_place_or_firm(first.text) and words.is_place_or_firm(last.text)):
            yield from (Chosen(GIVEN_NAME, first), Chosen(FAMILY_NAME, last))


def _value_at(text: str, start: int, is_in_markup: bool) -> Node | None:
    if text[start] in "[{\"'" and not is_in_markup:
        return next(read_values(text, start, min(start + _REACH, len(text))))
    found = (_ELEMENT_TEXT if is_in_markup else _SHAPE).match(text, start)
    return Node(start, found.end(), text=found[0]) if found else None


def _first_and_last(text: str, first: Node, words: Words) -> Iterator[Chosen]:
    """The same keys also page through lists."""
    if found := _LAST.match(text, first.end):
        last = next(read_values(text, found.end(), min(found.end() + _REACH, len(text))))
        if is_name(whole := f"{first.text} {last.text}") and reads_as_name(whole, words, Weight.LIKELY):
            yield from (Chosen(GIVEN_NAME, first), Chosen(FAMILY_NAME, last))


def _parts_in(name: Node) -> Iterator[Chosen]:
    """As in `{"first": "Ann", "last": "Vale"}`, or FHIR's list of `given` and `family`."""
    for member in name.members or ():
        if not member.key:
            yield from _parts_in(member)
        elif rule := _PARTS.get(member.key.text.lower()):
            yield from (Chosen(rule, one) for one in member.members or [member] if one.opening and is_name(one.text))
