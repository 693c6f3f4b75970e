"""Finds the value after a key: in JSON, reprs, query strings, headers, YAML, XML, commands and prose."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import regex

from spanward_processors.scrubbing.candidates import in_one_byte_each
from spanward_processors.scrubbing.encodings import FORM, QUOTED
from spanward_processors.scrubbing.keys import (
    PIN,
    TOKEN,
    Extent,
    KeyRule,
    is_about_people,
    is_schema,
    is_worth_hiding,
    words_of,
)
from spanward_processors.scrubbing.people.vocabulary import COMMON_WORDS
from spanward_processors.scrubbing.people.words import NAME, PARTICLES, STREET_ADDRESS
from spanward_processors.scrubbing.rules import Rule
from spanward_processors.scrubbing.syntax import Literals, Node, read_values

_KEY_BEFORE = regex.compile(
    r"""(?r)(?P<key>[\w.\[ -]{1,96})(?:\*\*)?(?P<closing>\]?["']?\]?)"""
    r"(?:\s*+(?P<joint>[:=>,\uff1a]|[vV]alue)|(?P<joint> is):? |(?P<joint> ))"
)
_NAMED_VALUE = re.compile(r"""\s*+["']?[vV]alue["']?\s*+[:=]""")
_PAIR_OPENINGS = ("(", "(b", "[[", "],[", "], [")
_BEFORE_VALUE = re.compile(r""">?\s*+(?:""(?=")|''(?='))?""")  # the tip of `=>`, and two quotes of three
_LOGPROB = re.compile(r"""\s*+,\s*+["']?(?:logprob|bytes)["']?[:=]""")
_GAP = re.compile(r"(?:[>=]|\*\* )?[ \t]*+(?=\S)|\s*+")
_STRUCTURED = re.compile(r"""[bruf]?["']|[\[{(]\s*+["'{\[]|[A-Za-z_][\w.]{0,63}\((?:[0-9]|["'](?![A-Z_]+["']))""")
_UNQUOTED: dict[Extent, Any] = {
    Extent.WORD: re.compile(r"""(?:[^\s"'&;,]|[&;,'](?![\w.%\[\]-]{1,64}=|[\s"',)\]}]|$))++"""),
    Extent.PHRASE: re.compile(
        r"""(?:[^\s"'&;,()\[\]{}|]|(?<=\w)'(?=\w)|(?<!\.) (?![\w-]{1,64}[:=])|,(?= \d{4}\b))++"""
    ),
    Extent.NAME: regex.compile(
        rf"(?:(?:{PARTICLES}) ){{0,2}}{NAME}|\p{{Lu}}{{2,}}+(?:[ '-]\p{{Lu}}{{2,}}+(?![\w:=])){{1,3}}"
        r"|[^\W\d_]++(?![\w.(\[])"
    ),
    Extent.LINE: re.compile(r"""(?:[^\r\n"'&]|(?<==)"[^\s"]*+")++"""),
}
_ELEMENT_TEXT = re.compile(r"<!\[CDATA\[((?:[^\]]|\](?!\]>))++)|([^<]++)(?=</)")
_YAML_BLOCK = re.compile(r" [|>][+-]?\r?\n(?P<indent> ++)(?P<text>[^\r\n]++(?:\r?\n(?P=indent)[^\r\n]*+)*+)")
_NUMBER = re.compile(r"[0-9]++(?:[ ./-][0-9]++)*+(?![\w:])(?! [A-Z][a-z])")
_CODE = re.compile(
    r"\$[{(]?[A-Z_]+[})]?$|\$?\{|%[s(]|[*.x]+$|(?:self|os|args|config|settings|process)\.|[A-Za-z_.]+[(\[][A-Za-z_.]*(?:[)\]]|$)"
)
_ITEM_KEY = re.compile(r"(?i)lines?[ _-]?\d?|\d+")
"""Of an address's lines, or of a column's rows as pandas writes them."""
_LONGEST_ELEMENT = 8192
_PREVIEW_LENGTH = 80
_WORD = re.compile(r"[A-Za-z]?[a-z-]*[!?:]?|[0-9]{1,2}")
_HEADER_VALUE = re.compile(r"\S+=.*|(?:\w+ )?\S{8,}|(?:Basic|Bearer|Token|Digest) .*")
_MORE_WORDS = re.compile(r" [a-z]+(?![\w:=])")
_NO_VALUE = frozenset(["null", "true", "false", "None", "True", "False", "undefined", ""])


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
    key = in_one_byte_each("|".join(keys))
    joint = r"""(?:\*\*)?\]?["']?\]?\s*[:=]|["'],|>| is:? |(?:["'] |["']?\r?\n *)value"""
    return rf"(?i)(?:{key})(?:{joint})|--[\w?][\w?.-]* "  # any long option, since the keys are slow to compile


class Pairs:
    def __init__(self, literals: Literals, rule_for: Callable[[str], KeyRule | None]) -> None:
        self._literals = literals
        self._text = literals.text
        self._rule_for = rule_for

    def after(self, hits: Iterable[int], check_time: Callable[[], None]) -> Iterator[Chosen]:
        """The values of the keys that Hyperscan pointed at."""
        done = people_done = 0
        for hit in hits:
            check_time()
            pair = _KEY_BEFORE.match(self._text, done, hit) if hit > done else None
            key = self._rule_for(pair["key"].strip()) if pair else None
            if not (pair and key) or (is_about_people(key) and hit <= people_done):
                continue
            if not (chosen := self._choose(key, pair)):
                continue
            if not is_about_people(key):
                done = chosen.node.end
                yield chosen
            elif chosen.node.members is None:
                people_done = chosen.node.end  # a name or street without quotes may run into the next key
                yield chosen
            else:
                yield from _items_in(chosen.node, key)

    def after_escaped_keys(self) -> Iterator[Chosen]:
        done = 0
        for literal in self._literals.nested:
            if literal.colon_end and literal.start > done:
                key = self._rule_for(QUOTED[literal.mark].decode(self._text[literal.start : literal.end]))
                if not key or not (node := self._data_value(key, literal.colon_end)):
                    continue
                if node.members is not None and is_about_people(key):
                    yield from _items_in(node, key)
                else:
                    done = node.end
                    yield Chosen(key.rule, node, literal.mark, literal.start - 1)

    def _choose(self, key: KeyRule, pair: regex.Match[str]) -> Chosen | None:
        joint, position = pair["joint"], pair.end()
        if joint in ("value", "Value"):  # `name="password" value="..."`, or the same on two lines of YAML
            named = None if key.is_exact else _KEY_BEFORE.match(self._text, pair.start("joint"), position + 1)
            return self._choose(key, named) if named and named["joint"] in (":", "=") else None
        if quote := pair["closing"].strip("]"):
            start = self._text.rfind(quote, max(0, pair.start() - 4096), pair.end("key"))
            if joint == ",":
                node = None if key.is_exact else self._next_item(key, pair, start)
                return Chosen(key.rule, node, quote) if node else None
            node = self._data_value(key, position)
            return Chosen(key.rule, node, quote, start if start >= 0 else None) if node else None
        if key.is_exact and joint in (" is", " "):
            return None
        around = self._literals.literal_around(position, position)
        node = self._loose_value(key, pair, around.end if around else len(self._text))
        start = pair.end("key") - len(pair["key"].rpartition(" ")[2])
        is_member = joint == "=" and not around
        return Chosen(key.rule, node, member_start=start if is_member else None) if node else None

    def _next_item(self, key: KeyRule, pair: regex.Match[str], key_start: int) -> Node | None:
        """Of `{"name": "password", "value": ...}`, `("password", ...)`, `[["password", ...]]` or `"--password", ...`"""
        if named := _NAMED_VALUE.match(self._text, pair.end()):
            return self._data_value(key, named.end())
        is_option = pair["key"].startswith("--")
        if not (is_option or self._text.endswith(_PAIR_OPENINGS, 0, key_start)):
            return None
        node = self._data_value(key, pair.end())
        if not node or (not node.opening and node.text.isidentifier()):  # a variable or a keyword argument
            return None
        if is_about_people(key) and not is_option and (node.text.islower() or node.members is not None):
            return None  # the next in a list of fields
        return None if is_option and node.text.startswith("-") else node

    def _data_value(self, key: KeyRule, position: int, limit: int | None = None) -> Node | None:
        """A value as JSON or Python writes it."""
        start = _BEFORE_VALUE.match(self._text, position).end()  # type: ignore[union-attr]
        node = (
            next(read_values(self._text, start, limit), None) if self._text[start : start + 1] not in ",}])" else None
        )
        if node is None or key.is_exact:
            return node
        if node.members is not None:
            keys = (member.key.text if member.key else "" for member in node.members)
            return None if key.rule == PIN or is_schema(keys) else node
        if key.rule == TOKEN and _LOGPROB.match(self._text, node.end):  # a word of a model's answer
            return None
        return node if is_worth_hiding(key, node.text) and (node.opening or node.text not in _NO_VALUE) else None

    def _loose_value(self, key: KeyRule, pair: regex.Match[str], limit: int) -> Node | None:
        """A value after a key without quotes, where prose and source code have to be told from data."""
        text = self._text
        if pair["joint"] == ">":
            element = _ELEMENT_TEXT.match(text, pair.end(), min(limit, pair.end() + _LONGEST_ELEMENT))
            is_tag = text[pair.start() - 1 : pair.start()] in ("<", ":")
            node = _node_of(element, element.lastindex or 0) if element and is_tag else None
            return node if node and (not is_about_people(key) or is_worth_hiding(key, node.text)) else None
        if pair["joint"] == ":" and not is_about_people(key) and (block := _YAML_BLOCK.match(text, pair.end(), limit)):
            return _node_of(block, "text")
        gap = _GAP.match(text, pair.end(), limit)
        if not gap or pair["joint"] + gap[0][:1] == "==" or (_is_tight(pair) and gap[0][:1].isspace()):
            return None  # a comparison, or a value left empty
        start = gap.end()
        if _STRUCTURED.match(text, start, limit):
            return self._data_value(key, start, limit)
        # Only a value that is taken may be read to its end, or a row of keys would take quadratic time.
        opening = self._unquoted(key, start, min(limit, start + _PREVIEW_LENGTH))
        after = text[start + len(opening) : start + len(opening) + 32]
        if not opening or ("\n" in gap[0] and (after[:1] not in "\r\n" or opening.endswith(":"))):
            return None  # on a line of its own it may be a value; with more, it is the next key or sentence
        if not key.is_exact and (_is_prose_or_code(key, pair, opening, after) or not is_worth_hiding(key, opening)):
            return None
        if key.rule.type == STREET_ADDRESS and pair["joint"] == " is" and " " in opening:
            return None  # nothing says where it ends, so it is left to be found by its form
        value = self._unquoted(key, start, limit)
        decoded = FORM.decode(value) if text[pair.start() - 1 : pair.start()] in ("?", "&") else value
        return Node(start, start + len(value), text=decoded) if value else None

    def _unquoted(self, key: KeyRule, start: int, limit: int) -> str:
        """Without the full stop or the bracket that belongs to the text round it."""
        number = key.extent is Extent.PHRASE and not key.is_exact and _NUMBER.match(self._text, start, limit)
        match = number or _UNQUOTED[key.extent].match(self._text, start, limit)
        value = match[0].rstrip(" .") if match else ""
        return value if any(bracket in value for bracket in "([{") else value.rstrip(")]}")


def _items_in(node: Node, key: KeyRule) -> Iterator[Chosen]:
    """The texts in a list of names or addresses, and the lines of an address."""
    for member in node.members or ():
        if member.key and not _ITEM_KEY.fullmatch(member.key.text):
            continue
        if member.members is not None:
            yield from _items_in(member, key) if member.key or member.opening == "{" else ()
        elif member.opening and is_worth_hiding(key, member.text) and not member.text.endswith("."):
            yield Chosen(key.rule, member)


def _node_of(match: re.Match[str], group: int | str) -> Node:
    return Node(*match.span(group), text=match[group])


def _is_tight(pair: regex.Match[str]) -> bool:
    """`key=value` is data far more often than `key = value` or `key: value`."""
    return pair[0].endswith("=") and not pair[0][-2].isspace()


def _is_prose_or_code(key: KeyRule, pair: regex.Match[str], value: str, after: str) -> bool:
    """Whether this is a sentence or a program about the key, rather than its value."""
    is_own_name = words_of(value) == words_of(pair["key"].strip().rpartition(" ")[2])
    if is_own_name or value.lower() in COMMON_WORDS or _CODE.match(value):
        return True
    if _is_tight(pair):
        return key.extent is Extent.NAME and value.islower() and not after.startswith("&") and after[:1] != ""
    if key.extent is Extent.NAME:
        return value.islower() or (value[0].islower() and value.isalpha()) or pair["joint"] == " "
    if pair["joint"] == " ":  # the option of a command
        return value.startswith("-") or "--" not in pair["key"]
    if key.extent is Extent.WORD:
        return bool(_WORD.fullmatch(value) and (pair["joint"] == " is" or _MORE_WORDS.match(after)))
    is_header = key.extent is Extent.LINE and _HEADER_VALUE.fullmatch(value)
    is_policys_own = key.rule.type == "REDACTED" and pair["joint"] != " is"
    return not (is_header or is_policys_own or any(map(str.isdigit, value[:32])))
