"""The declared state, copied into plain values that can be compared."""

import dataclasses
import inspect
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from itertools import islice
from typing import Any

from spanward_guard.runtime import BLOCKING, run_blocking

Readers = Mapping[str, Callable[[], object]]
StateCopy = dict[str, Any]
"""Each piece of state at one moment, by its name."""

MISSING: Any = object()
_WIDEST = 120


class Unordered(list[Any]):
    """A set, sorted."""


def call_blocking(function: Callable[[], Any]) -> Any:
    """The result of a function that may be a coroutine."""
    return run_blocking(BLOCKING.call(function))


def copy_state(readers: Readers) -> StateCopy:
    return {name: plain(call_blocking(reader)) for name, reader in readers.items()}


def copy_readable_state(readers: Readers) -> StateCopy:
    """What can be read in the middle of a tool, where no coroutine can run."""
    seen = {}
    for name, reader in readers.items():
        with suppress(Exception):
            if inspect.iscoroutine(value := reader()):
                value.close()
            else:
                seen[name] = plain(value)
    return seen


def plain(value: Any, _within: tuple[int, ...] = ()) -> Any:
    def inner(part: Any) -> Any:
        return plain(part, (*_within, id(value)))

    if id(value) in _within:
        return "..."
    if isinstance(value, Enum):
        return inner(value.value)
    if value is None or isinstance(value, str | bytes | int | float):
        return value
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, Mapping):
        return {str(inner(key)): inner(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return Unordered(sorted(map(inner, value), key=repr))
    if dataclasses.is_dataclass(value):
        return {field.name: inner(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Iterable) and not hasattr(value, "model_dump"):
        return [inner(item) for item in value]
    if public := {name: part for name, part in getattr(value, "__dict__", {}).items() if not name.startswith("_")}:
        return inner(public)
    return str(value)


def split_target(target: str, names: Collection[str]) -> tuple[str, str]:
    """The longest of the names that the dotted path begins with, and the rest. A name can have dots of its own."""
    fitting = [name for name in names if f"{target}.".startswith(f"{name}.")]
    first = max(fitting, key=len, default=target.partition(".")[0])
    return first, target[len(first) + 1 :]


def look_up(value: Any, path: str) -> Any:
    """`MISSING` if the path leads nowhere."""
    while path and value is not MISSING:
        if isinstance(value, Mapping):
            keys = {str(key): key for key in value}
            name, path = split_target(path, keys)
            value = value[keys[name]] if name in keys else MISSING
            continue
        name, _, path = path.partition(".")
        if isinstance(value, list | tuple) and name.isdecimal():
            value = value[int(name)] if int(name) < len(value) else MISSING
        else:
            value = MISSING if type(value).__module__ == "builtins" else getattr(value, name, MISSING)
    return value


def changed(one: StateCopy, other: StateCopy) -> set[str]:
    return {name for name in one if one[name] != other[name]}


def resembles(value: Any, one: Any, other: Any) -> bool:
    """Whether the value is like two examples wherever they agree. Where they do not, there are ids or times."""
    if one == other:
        return bool(value == one)
    if type(one) not in (dict, list, Unordered) or type(one) is not type(other) or len(one) != len(other):
        return True
    if type(value) is not type(one) or len(value) != len(one):
        return False
    if isinstance(one, dict):
        steady = one.keys() & other.keys()
        if not all(key in value and resembles(value[key], one[key], other[key]) for key in steady):
            return False
        value, one, other = ([whole[key] for key in whole if key not in steady] for whole in (value, one, other))
    # In any order, since they may be sorted by their ids.
    return all(any(resembles(item, *pair) for item in value) for pair in zip(one, other, strict=True))


def contrast(names: Iterable[str], found: StateCopy, expected: StateCopy) -> str:
    differences = (one for name in sorted(names) for one in _differences(name, found[name], expected[name]))
    return "; ".join(islice(differences, 3))


def shown(value: Any) -> str:
    text = "missing" if value is MISSING else json.dumps(value, default=repr, ensure_ascii=False)
    return text if len(text) <= _WIDEST else text[: _WIDEST - 3] + "..."


def _differences(path: str, found: Any, expected: Any) -> Iterator[str]:
    if isinstance(found, dict) and isinstance(expected, dict):
        for key in expected | found:
            yield from _differences(f"{path}.{key}", found.get(key, MISSING), expected.get(key, MISSING))
    elif found != expected:
        yield f"{path} is {shown(found)} instead of {shown(expected)}"
