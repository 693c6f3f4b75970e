"""Values that runs share, since a great many may be open and each is to take little memory."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NoReturn, TypeVar

Value = TypeVar("Value")


class _Empty(dict[Any, Any]):
    def __ior__(self, other: Any) -> dict[Any, Any]:  # type: ignore[override,misc]
        return dict(other) if other else self

    def __reduce__(self) -> str:
        return "EMPTY"

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("add to it with |=")

    __setitem__ = setdefault = update = _refuse


EMPTY: dict[Any, Any] = _Empty()
"""The default of a dictionary that often stays empty. Add to it with `|=`, which gives its holder one of its own."""


class _EmptyList(list[Any]):
    def __iadd__(self, other: Any) -> list[Any]:  # type: ignore[override,misc]
        return list(other)

    def __reduce__(self) -> str:
        return "EMPTY_LIST"

    def _refuse(self, *_: Any) -> NoReturn:
        raise TypeError("add to it with +=")

    append = extend = insert = _refuse


EMPTY_LIST: list[Any] = _EmptyList()
"""The same for a list. Add to it with `+=`."""

shared: Callable[[Value], Value] = lru_cache(maxsize=1024)(lambda value: value)
"""Returns an equal value that was seen lately, or else this one. It is for short names, and tuples of them."""
