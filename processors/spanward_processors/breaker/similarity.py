"""Tells a repeat from a correction."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import orjson
from rapidfuzz import fuzz

from spanward_processors.base.matching import matches
from spanward_processors.breaker.settings import LoopSettings
from spanward_processors.conventions.tools import canonical_arguments
from spanward_processors.otlp.values import decoded

_WORDS = re.compile(r"-?\d+(?:\.\d+)?|[^\W\d]+")
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_HAS_DIGIT = re.compile(r"\d")
_SPELLING = re.compile(r"[-_ ]")
_DEEPEST = 20

Path = tuple[str | int, ...]


def same_arguments(one: bytes, other: bytes, settings: LoopSettings) -> bool:
    ignored = settings.ignore_arguments
    return one == other or _fields(one, ignored) == _fields(other, ignored)


def similar_arguments(one: bytes, other: bytes, settings: LoopSettings) -> bool:
    """Field by field, so that one changed field is not drowned by the rest. Another number is another call."""
    if one == other:
        return True
    ours, theirs = (_normal_fields(arguments, settings.ignore_arguments) for arguments in (one, other))
    return ours.keys() == theirs.keys() and all(
        numbers == theirs[path][1] and _alike(words, theirs[path][0], settings)
        for path, (words, numbers) in ours.items()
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
def _normal_fields(arguments: bytes, ignored: tuple[str, ...]) -> dict[Path, tuple[str, list[str]]]:
    texts = {path: _normal(str(value)) for path, value in _fields(arguments, ignored).items()}
    return {path: (text, _NUMBER.findall(text)) for path, text in texts.items()}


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
