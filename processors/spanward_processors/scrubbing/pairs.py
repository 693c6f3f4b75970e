"""Finds the value after a key: in JSON, reprs, query strings, headers, YAML, XML, commands and prose."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import regex

from spanward_processors.scrubbing.encodings import FORM, QUOTED
from spanward_processors.scrubbing.keys import Extent, KeyRule, is_worth_hiding, words_of
from spanward_processors.scrubbing.phrases import COMMON_WORDS
from spanward_processors.scrubbing.rules import Rule
from spanward_processors.scrubbing.syntax import Node, Outline, body_of, read_values

_KEY_BEFORE = regex.compile(
    r"""(?r)(?P<key>[\w.\[ -]{1,96})(?P<closing>\]?["']?\]?)(?:\s*+(?P<joint>[:=>,])|(?P<joint> is | ))"""
)
_NAMED_VALUE = re.compile(r"""\s*+["']?[vV]alue["']?\s*+[:=]""")
_SPACE = re.compile(r"\s*+")
_SPACE_IN_LINE = re.compile(r"[>=]?[ \t]*+(?=\S)|\s*+")
_STRUCTURED = re.compile(r"""[bruf]?["']|[\[{(]\s*+["'{\[]|[A-Za-z_][\w.]{0,63}\((?:[0-9]|["'](?![A-Z_]+["']))""")
_UNQUOTED = {
    Extent.WORD: re.compile(r"""(?:[^\s"'&;,]|[&;,'](?![\w.%\[\]-]{1,64}=|[\s"',)\]}]|$))++"""),
    Extent.PHRASE: re.compile(
        r"""(?:[^\s"'&;,()\[\]{}|]|(?<=\w)'(?=\w)|(?<!\.) (?![\w-]{1,64}[:=])|,(?= \d{4}\b))++"""
    ),
    Extent.LINE: re.compile(r"""(?:[^\r\n"'&]|(?<==)"[^\s"]*+")++"""),
}
_ELEMENT_TEXT = re.compile(r"[^<]++(?=</)")
_NUMBER = re.compile(r"[0-9]++(?:[ ./-][0-9]++)*+(?![\w:])(?! [A-Z][a-z])")
_CODE = re.compile(
    r"\$[{(]?[A-Z_]+[})]?$|\$?\{|%[s(]|[*.x]+$|(?:self|os|args|config|settings|process)\.|[A-Za-z_.]+[(\[][A-Za-z_.]*(?:[)\]]|$)"
)
_MORE_WORDS = re.compile(r" [a-z]+(?![\w:=])")
_NO_VALUE = frozenset(["null", "true", "false", "None", "True", "False", "undefined", ""])
_SCHEMA_WORD = re.compile(r"type|title|description|format|pattern|anyOf|items|nullable|m..Length|writeOnly|\$ref")


class Chosen(NamedTuple):
    """A value that a path or a key rule has chosen."""

    rule: Rule
    node: Node
    quote: str = ""
    """What a marker needs round it to stand in for a number or a bracket."""
    member_start: int | None = None
    """Where its key starts, if the two can be taken out together."""


def key_trigger(keys: Iterable[str]) -> str:
    """For Hyperscan: matches up to the joint between one of these keys, as patterns, and its value."""
    # The scanned text has a question mark for every letter outside ASCII.
    key = re.sub(r"[^\x00-\x7f]", "[?]", "|".join(keys))
    joint = r"""\]?["']?\]?\s*[:=]|["'],|>| is """
    return rf"(?i)(?:{key})(?:{joint})|--[\w-]*(?:{key}) "


class Pairs:
    def __init__(self, outline: Outline, rule_for: Callable[[str], KeyRule | None]) -> None:
        self._outline = outline
        self._text = outline.text
        self._rule_for = rule_for

    def after(self, hits: Iterable[int]) -> Iterator[Chosen]:
        """The values of the keys that Hyperscan pointed at."""
        done = 0
        for hit in hits:
            pair = _KEY_BEFORE.match(self._text, done, hit) if hit > done else None
            if pair and (key := self._rule_for(pair["key"].strip())) and (chosen := self._choose(key, pair)):
                done = chosen.node.end
                yield chosen

    def after_escaped_keys(self) -> Iterator[Chosen]:
        done = 0
        for literal in self._outline.nested:
            if literal.start() >= done and (position := self._outline.colon_after(literal)):
                quote = self._text[literal.start()]
                key = self._rule_for(QUOTED[quote].decode(self._text[slice(*body_of(literal))]))
                if key and (node := self._data_value(key, position)):
                    done = node.end
                    yield Chosen(key.rule, node, quote, literal.start())

    def _choose(self, key: KeyRule, pair: regex.Match[str]) -> Chosen | None:
        joint, position = pair["joint"], pair.end()
        quote = pair["closing"].strip("]")
        if quote:
            start = self._text.rfind(quote, max(0, pair.start() - 4096), pair.end("key"))
            if joint == ",":  # {"name": "password", "value": ...} or ("password", ...)
                named = _NAMED_VALUE.match(self._text, position)
                if key.is_exact or not (named or self._text.endswith(("(", "(b"), 0, start)):
                    return None
                position, start = named.end() if named else position, -1
            node = self._data_value(key, position)
            return Chosen(key.rule, node, quote, start if start >= 0 else None) if node else None
        if key.is_exact and joint in (" is ", " "):
            return None
        around = self._outline.literal_around(position, position)
        node = self._loose_value(key, pair, body_of(around)[1] if around else len(self._text))
        start = pair.end("key") - len(pair["key"].rpartition(" ")[2])
        is_member = joint == "=" and not around
        return Chosen(key.rule, node, member_start=start if is_member else None) if node else None

    def _data_value(self, key: KeyRule, position: int, limit: int | None = None) -> Node | None:
        """A value as JSON or Python writes it."""
        start = _SPACE.match(self._text, position).end()  # type: ignore[union-attr]
        node = (
            next(read_values(self._text, start, limit), None) if self._text[start : start + 1] not in ",}])" else None
        )
        if node is None or key.is_exact:
            return node
        if node.members is not None:
            return node if node.members and not _is_schema(node) else None
        return node if is_worth_hiding(key, node.text) and (node.opening or node.text not in _NO_VALUE) else None

    def _loose_value(self, key: KeyRule, pair: regex.Match[str], limit: int) -> Node | None:
        """A value after a key without quotes, where prose and source code have to be told from data."""
        text, joint = self._text, pair["joint"]
        if joint == ">":
            element = _ELEMENT_TEXT.match(text, pair.end(), limit)
            is_element = element and text[pair.start() - 1 : pair.start()] == "<"
            return Node(*element.span(), text=element[0]) if element and is_element else None
        gap = _SPACE_IN_LINE.match(text, pair.end(), limit)
        start = gap.end() if gap else limit
        is_tight = joint == "=" and text[pair.end() - 2] != " "
        if gap and (gap[0][:1] == "=" or (is_tight and gap[0][:1].isspace())):
            return None  # a comparison, or a value left empty
        if _STRUCTURED.match(text, start, limit):
            return self._data_value(key, start, limit)
        is_number = key.extent is Extent.PHRASE and not key.is_exact and _NUMBER.match(text, start, limit)
        match = is_number or _UNQUOTED[key.extent].match(text, start, limit)
        if not match or (gap and "\n" in gap[0] and not _is_alone_on_its_line(match)):
            return None
        value = match[0].rstrip(" ") if is_tight else match[0].rstrip(" .")
        value = value.rstrip(")]}") if not any(bracket in value for bracket in "([{") else value
        if not key.is_exact and (_is_talk(key, pair, match, value, is_tight) or not is_worth_hiding(key, value)):
            return None
        return Node(start, start + len(value), text=FORM.decode(value) if is_tight and "%" in value else value)


def _is_alone_on_its_line(value: re.Match[str]) -> bool:
    return value.string[value.end() : value.end() + 1] in "\r\n" and not value[0].endswith(":")


def _is_talk(key: KeyRule, pair: regex.Match[str], match: re.Match[str], value: str, is_tight: bool) -> bool:
    """Whether this is a sentence or a program about the key, rather than its value."""
    if value.lower() in COMMON_WORDS or _CODE.match(value) or words_of(value) == words_of(pair["key"].split()[-1]):
        return True
    if is_tight or pair["joint"] == " ":
        return value.startswith("-") or (not is_tight and "--" not in pair["key"])
    if key.extent is not Extent.WORD:
        is_header = key.extent is Extent.LINE and ("=" in value or re.fullmatch(r"(?:\w+ )?\S{8,}", value))
        is_own = key.rule.type == "REDACTED" and pair["joint"] != " is "
        return not (is_header or is_own or any(map(str.isdigit, value[:32])))
    is_word = re.fullmatch(r"[A-Za-z]?[a-z-]*[!?:]?|[0-9]{1,2}", value)
    return bool(is_word and (pair["joint"] == " is " or _MORE_WORDS.match(match.string, match.end())))


def _is_schema(node: Node) -> bool:
    """A tool's definition of a parameter named `password` holds no password."""
    return all(member.key and _SCHEMA_WORD.fullmatch(member.key.text) for member in node.members or ())
