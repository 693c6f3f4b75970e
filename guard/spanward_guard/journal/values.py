"""Python values as JSON and back, so that an undo sees the same arguments in any process.

A value that JSON lacks is written as `{"$": tag, "value": ...}`. Reading imports nothing and runs no constructor
of the user's: a class is looked for among the modules that are loaded already.
"""

import base64
import dataclasses
import sys
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import reduce
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from uuid import UUID

_DEEPEST = 50
_MOST_BITS = 14_000  # Python refuses to write a longer integer in decimal
_SCALARS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "bytes": (bytes, lambda raw: base64.b64encode(raw).decode(), base64.b64decode),
    "datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "date": (date, date.isoformat, date.fromisoformat),
    "time": (time, time.isoformat, time.fromisoformat),
    "timedelta": (timedelta, timedelta.total_seconds, lambda seconds: timedelta(seconds=seconds)),
    "decimal": (Decimal, str, Decimal),
    "path": (Path, str, Path),
    "uuid": (UUID, str, UUID),
}
_COLLECTIONS: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset}


@dataclasses.dataclass(frozen=True)
class Unrecorded:
    """Stands for a value that could not be written down, such as a connection."""

    type_name: str


def unrecorded(value: object) -> dict[str, str]:
    """Not its repr, which may show a credential."""
    return {"$": "unrecorded", "value": type(value).__name__}


def encode(value: Any, _within: tuple[int, ...] = ()) -> Any:
    """Never raises, because a result is written when its effect has already happened."""
    try:
        return _encode(value, _within)
    except Exception:
        return unrecorded(value)


def decode(written: Any) -> Any:
    """Never raises, because an undo may not need the value that cannot be rebuilt."""
    try:
        return _decode(written)
    except Exception:
        return Unrecorded(written.get("class", written["$"]))


def _encode(value: Any, within: tuple[int, ...]) -> Any:
    def inner(part: Any) -> Any:
        return encode(part, (*within, id(value)))

    if id(value) in within or len(within) > _DEEPEST or (isinstance(value, int) and value.bit_length() > _MOST_BITS):
        return unrecorded(value)
    if (fields := _fields(value)) is not None:
        return {"$": "object", "class": f"{type(value).__module__}:{type(value).__qualname__}", "value": inner(fields)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [inner(item) for item in value]
    if isinstance(value, Mapping):
        if all(type(key) is str and key != "$" for key in value):
            return {key: inner(item) for key, item in value.items()}
        return {"$": "dict", "value": [[inner(key), inner(item)] for key, item in value.items()]}
    for tag, (kind, write, _) in _SCALARS.items():
        if isinstance(value, kind):
            return {"$": tag, "value": write(value)}
    for tag, kind in _COLLECTIONS.items():
        if isinstance(value, kind):
            items = [inner(item) for item in value]  # type: ignore[attr-defined]
            return {"$": tag, "value": items if kind is tuple else sorted(items, key=repr)}
    return unrecorded(value)


def _decode(written: Any) -> Any:
    match written:
        case list():
            return [decode(item) for item in written]
        case {"$": "unrecorded", "value": name}:
            return Unrecorded(name)
        case {"$": "object", "class": name, "value": fields}:
            return _rebuild(_loaded_class(name), decode(fields))
        case {"$": "dict", "value": pairs}:
            return dict(decode(pairs))
        case {"$": tag, "value": value}:
            return _SCALARS[tag][2](value) if tag in _SCALARS else _COLLECTIONS[tag](decode(value))
        case dict():
            return {key: decode(item) for key, item in written.items()}
    return written


def is_whole(written: Any) -> bool:
    """Whether decoding it in this process loses nothing."""
    match written:
        case {"$": "unrecorded"}:
            return False
        case {"$": "object", "class": name} if not _loaded_class(name) or isinstance(decode(written), Unrecorded):
            return False
        case dict():
            return all(map(is_whole, written.values()))
        case list():
            return all(map(is_whole, written))
    return True


def _fields(value: Any) -> dict[str, Any] | None:
    kind = type(value)
    if isinstance(value, Enum):
        return {"value": value.value}
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(kind)}
    if hasattr(kind, "model_construct"):  # pydantic
        return {**vars(value), **(value.model_extra or {})}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return dict(value._asdict())
    return None


def _loaded_class(name: str) -> Any:
    module, _, path = name.partition(":")
    found = reduce(lambda owner, part: getattr(owner, part, None), path.split("."), sys.modules.get(module))
    return found if isinstance(found, type) else None


def _rebuild(kind: Any, fields: dict[str, Any]) -> Any:
    if kind and issubclass(kind, Enum):
        return kind(fields["value"])
    if hasattr(kind, "model_construct"):
        return kind.model_construct(**fields)
    if kind and issubclass(kind, tuple):
        return tuple.__new__(kind, fields.values())
    rebuilt = object.__new__(kind) if isinstance(kind, type) and dataclasses.is_dataclass(kind) else SimpleNamespace()
    for name, value in fields.items():
        object.__setattr__(rebuilt, name, value)
    return rebuilt
