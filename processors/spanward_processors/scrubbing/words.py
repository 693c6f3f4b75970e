"""A short cut for attributes that hold one word or a count. Ids and token counts are new in every span."""

import re
from functools import lru_cache

from spanward_processors.scrubbing.keys import COUNT_KEY
from spanward_processors.scrubbing.paths import Scope
from spanward_processors.scrubbing.rulebook import Rulebook

_ATTRIBUTE = re.compile(
    rb"\x0a[\x01-\x7f]([\w.]+)\x12[\x00-\x7f](?:\x0a([\x01-\x7f])([\w-]+)|\x18[\x80-\xff]{0,9}[\x00-\x7f])"
)


def single_word(attribute: bytes) -> tuple[str, str] | None:
    """The key and the word of a serialized attribute that has nothing else in it. A count is an empty word."""
    if not (match := _ATTRIBUTE.fullmatch(attribute)):
        return None
    key, length, word = match.groups(b"")
    if attribute[1] != len(key) or attribute[len(key) + 3] != len(attribute) - len(key) - 4:
        return None
    return (key.decode(), word.decode()) if not word or length[0] == len(word) else None


def is_harmless(key: str, word: str, scope: Scope, rules: Rulebook) -> bool:
    """False means only that it has to be read as any other text."""
    if not word:
        return _is_count(key)
    looks_everywhere = scope.queries or scope.finds_names or rules.everywhere
    return not (looks_everywhere or scope.rule_for(key) or rules.candidates.scan(word.encode()))


@lru_cache(maxsize=1024)
def _is_count(key: str) -> bool:
    return COUNT_KEY.fullmatch(key) is not None
