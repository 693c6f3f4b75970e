"""Keys and values in the rarer forms: markup with attributes, curly quotes, SQL, and a name after its value."""

import re
from collections.abc import Iterable, Iterator

from spanward_processors.scrubbing.keys import is_worth_hiding
from spanward_processors.scrubbing.pairs import Chosen
from spanward_processors.scrubbing.syntax import Node
from spanward_processors.scrubbing.tables.columns import RuleFor

_KEY = r"(?P<key>[\w .-]{1,64}+)"
_QUOTED = r"""(?P<mark>["'])(?P<value>(?:(?!(?P=mark))[^\\\n]|\\.){1,512}+)(?P=mark)"""
_FORMS = (
    rf"""<[\w:.-]++ (?:[^<>]{{0,200}} )?(?:key|name|id)=["']{_KEY}["'][^<>]{{0,200}}+>(?P<value>[^<]{{1,512}}+)</""",
    r"""<(?:\w++:)?(?P<key>[\w.-]{1,64}+) [^<>]{1,200}+>(?P<value>[^<]{1,512}+)</""",
    rf"[“‘„]{_KEY}[”’“] ?[:=] ?[“‘„](?P<value>[^”’“\n]{{1,512}}+)",
    rf"(?:(?P<key>PASSWORD|with password)|IDENTIFIED BY|identified by) (?='){_QUOTED}",
    r"(?P<key>\w{1,64}+)\)? (?i:i?like) '%?(?P<value>[^'%\n]{1,512}+)",
    rf"""[vV]alue["']?\s*+[:=]\s*+{_QUOTED},?\s*+["']?(?:[nN]ame|[kK]ey)["']?\s*+[:=]\s*+["']{_KEY}["']""",
)
TRIGGER = (
    r"""["']>[^<\s]|\w\? ?[:=] ?\?|(?i:password|identified by|like) '"""
    r"""|[vV]alue["']?\s*[:=]\s*["'][^"'\n]*["'],?\s*["']?(?:[nN]ame|[kK]ey)"""
)
_PATTERNS = [re.compile(form) for form in _FORMS]
_REACH = 800


def values_in_forms(text: str, hits: Iterable[int], rule_for: RuleFor) -> Iterator[Chosen]:
    done = 0
    for hit in hits:
        if hit > done:
            start, done = max(hit - _REACH, 0), hit + _REACH
            for match in (one for pattern in _PATTERNS for one in pattern.finditer(text, start, done + _REACH)):
                key = rule_for((match["key"] or "password").removeprefix("with "))
                if key and match["value"].strip() and (key.is_exact or is_worth_hiding(key, match["value"])):
                    yield Chosen(key.rule, Node(*match.span("value"), text=match["value"]))
