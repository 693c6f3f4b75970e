"""Tells a repeat from a correction."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import orjson
from rapidfuzz import fuzz

from spanward_processors.base.matching import matches
from spanward_processors.breaker.settings import LoopSettings
from spanward_processors.conventions.info import ToolCall
from spanward_processors.conventions.tools import canonical_arguments
from spanward_processors.otlp.values import decoded

_WORDS = re.compile(r"-?\d+(?:\.\d+)?|[^\W\d]+")
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_HAS_DIGIT = re.compile(r"\d")
_SPELLING = re.compile(r"[-_ ]")
_JOINED = re.compile(r"\w[/\\._@:]+\w")
"""As in a path, an address or an identifier."""
_NAME = re.compile(r"""\"[^"]{1,80}"|(?<!\w)'[^']{1,80}'|(?<=[a-z,] )[A-Z]\w+""")
_TIMING = re.compile(
    rb"""(?ix) (?:duration|elapsed|latency|took|wall.?time|timestamp|(?:request|trace|correlation|chunk).?id|pgid)
        \w* \\?["']? \s*[:=]\s* \\?["']? [\w.:+-]+
    | \d{4}-\d\d-\d\d[T\ ]\d\d:\d\d[\d:.]*
    | \b(?:in|took|after)\ \d[\d.]*\ ?(?:[mu]?s|sec|seconds)\b"""
)
_DEEPEST = 20

Path = tuple[str | int, ...]


class _Text(NamedTuple):
    words: str
    numbers: list[str]
    names: list[str]


def same_arguments(one: bytes, other: bytes, settings: LoopSettings) -> bool:
    ignored = settings.ignore_arguments
    return one == other or _fields(one, ignored) == _fields(other, ignored)


def same_outcome(one: ToolCall, other: ToolCall) -> bool:
    """A duration, a time or a request's id is no progress."""
    if (one.result, one.error) == (other.result, other.error):
        return True
    if (one.error is None) != (other.error is None):
        return False
    return _without_timing(one.result, one.error) == _without_timing(other.result, other.error)


@lru_cache(maxsize=64)  # each call is compared with several
def _without_timing(result: bytes | None, error: str | None) -> bytes:
    whole = b"%b %b" % (result or b"", (error or "").encode(errors="replace"))
    return rest if (rest := _TIMING.sub(b"", whole)).strip(b' {}"\n') else whole  # a clock's result is nothing else


def similar_arguments(one: bytes, other: bytes, settings: LoopSettings) -> bool:
    """Field by field, so that one changed field is not drowned by the rest. Another name or number is another call."""
    if one == other:
        return True
    ours, theirs = (_normal_fields(arguments, settings.ignore_arguments) for arguments in (one, other))
    return ours.keys() == theirs.keys() and all(
        _is_rewording(field, theirs[path], settings) for path, field in ours.items()
    )


def _is_rewording(one: _Text, other: _Text, settings: LoopSettings) -> bool:
    return (
        one.numbers == other.numbers
        and all(f" {name} " in f" {other.words} " for name in one.names)
        and all(f" {name} " in f" {one.words} " for name in other.names)
        and _alike(one.words, other.words, settings)
    )


def similar_errors(one: str, other: str, settings: LoopSettings) -> bool:
    """Ids, times and counters differ between two tellings of one error."""
    return one == other or _alike(_without_ids(one), _without_ids(other), settings)


def _alike(one: str, other: str, settings: LoopSettings) -> bool:
    return one == other or fuzz.ratio(one, other) >= settings.similarity * 100


@lru_cache(maxsize=256)
def _without_ids(error: str) -> str:
    return _normal(" ".join(word for word in error.split() if not _HAS_DIGIT.search(word)) or error)


def _normal(text: str) -> str:
    return " ".join(_WORDS.findall(text.casefold())) or text


@lru_cache(maxsize=256)
def _normal_fields(arguments: bytes, ignored: tuple[str, ...]) -> dict[Path, _Text]:
    fields = {}
    for path, value in _fields(arguments, ignored).items():
        words = _normal(text := str(value))
        names = [*filter(_JOINED.search, text.split()), *_NAME.findall(text)] if " " in text else [text]
        fields[path] = _Text(words, _NUMBER.findall(words), [*map(_normal, names)])
    return fields


@lru_cache(maxsize=256)
def _fields(arguments: bytes, ignored: tuple[str, ...]) -> dict[Path, Any]:
    patterns = tuple(map(_spelt_plainly, ignored))

    def leaves(path: Path, value: Any) -> Iterator[tuple[Path, Any]]:
        value = decoded(value)
        if isinstance(value, dict) and len(path) < _DEEPEST:
            for key, inner in value.items():
                if not matches(patterns, _spelt_plainly(key)):
                    yield from leaves((*path, key), inner)
        elif isinstance(value, list) and len(path) < _DEEPEST:
            for index, inner in enumerate(value):
                yield from leaves((*path, index), inner)
        elif value is not None:
            yield path, canonical_arguments(value) if isinstance(value, dict | list) else value

    try:
        return dict(leaves((), orjson.loads(arguments)))
    except orjson.JSONDecodeError:  # cut short, or a repr
        return {(): arguments.decode()}


def _spelt_plainly(key: str) -> str:
    return _SPELLING.sub("", key.casefold())
