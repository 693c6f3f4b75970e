"""Turns whatever a tool takes or returns into text that a check can read."""

import inspect
import json
import math
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence, Set, ValuesView
from contextlib import suppress
from datetime import date, time
from enum import Enum
from typing import Any

from spanward_guard.boundary.fields import attributes_of, unpacked

_MOST_OBJECTS = 100_000


class UnreadableError(Exception):
    """Its message quotes nothing of the content."""


class _UnreadableValueError(UnreadableError):
    pass


def to_plain(content: object, *, is_passed_on: bool = False) -> Any:
    """A copy that is made only of JSON's types.

    `is_passed_on` says that the original goes on, and not this copy. An ordinary object's `str()` is then read too.
    """
    try:
        return _Copier(is_passed_on).copy(content)
    except UnreadableError:
        raise
    except Exception as error:
        raise UnreadableError(f"it cannot be turned into JSON ({type(error).__name__})") from None


def to_json(plain: Any) -> str:
    """A string stays as it is."""
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def to_lines(plain: Any) -> str:
    """Each name and each value begins a line, and strings are neither quoted nor escaped."""
    if isinstance(plain, dict):
        return "\n".join(f"{name}:\n{to_lines(item)}" for name, item in plain.items())
    return "\n".join(map(to_lines, plain)) if isinstance(plain, list) else to_json(plain)


class _Copier:
    def __init__(self, is_passed_on: bool) -> None:
        self._is_passed_on = is_passed_on
        self._inside: set[int] = set()
        self._objects = 0

    def copy(self, value: Any, *, is_field: bool = False) -> Any:
        if isinstance(value, Enum):
            return self.copy(value.value)
        if value is None or isinstance(value, int | str):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else str(value)
        if isinstance(value, bytes | bytearray | memoryview):
            return _decoded(bytes(value))
        if isinstance(value, date | time):
            return value.isoformat()
        if isinstance(value, Mapping):
            return {to_json(self.copy(key)): self.copy(item, is_field=is_field) for key, item in value.items()}
        if type(value) is not list and (inner := unpacked(value)) is not None:
            return self.copy(inner, is_field=True)
        if isinstance(value, Iterator | AsyncIterator) or inspect.isawaitable(value):
            raise _UnreadableValueError("it is a stream, whose content comes later")
        if isinstance(value, Sequence | Set | ValuesView):
            return [self.copy(item, is_field=is_field) for item in value]
        # A framework's context holds clients, whose keys are not for a content-safety service to see.
        return str(value) if self._is_passed_on and is_field else self._copy_object(value)

    def _copy_object(self, value: object) -> Any:
        if id(value) in self._inside:  # as from a row to its parent
            return f"<{type(value).__name__}>"
        if not (attributes := attributes_of(value)):
            return str(value)
        self._objects += 1
        if self._objects > _MOST_OBJECTS:
            raise UnreadableError("it holds too many objects")
        self._inside.add(id(value))
        fields = {}
        for name, item in attributes.items():
            with suppress(_UnreadableValueError):  # such as an open file
                fields[name] = self.copy(item, is_field=True)
        self._inside.remove(id(value))
        return fields | {"__str__": str(value)} if self._is_passed_on else fields


def _decoded(data: bytes) -> str:
    try:
        text = data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:  # as in UTF-16 with no mark, where no detector would see the letters as neighbours
        raise _UnreadableValueError("it holds bytes that are not text")
    return text
