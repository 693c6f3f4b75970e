"""Takes the checkpoints along to an agent's copies and subagents, and refuses what they cannot reach."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from spanward_guard import Guard

Derive = Callable[[Any, Guard], type]
"""Makes an adapter's subclass of an agent's class."""

_MARK = "_spanward_guarded"


def subclass(agent: object, derive: Derive, guard: Guard) -> bool:
    """Changes this one agent's class, so that its copies are guarded too. False if that was done before."""
    if hasattr(agent, _MARK):
        return False
    agent.__class__ = _derived(type(agent), derive, guard)  # type: ignore[arg-type]
    return True


@functools.lru_cache(maxsize=64)
def _derived(base: type, derive: Derive, guard: Guard) -> type:
    derived = derive(base, guard)
    derived.__name__, derived.__qualname__, derived.__module__ = base.__name__, base.__qualname__, base.__module__
    setattr(derived, _MARK, True)
    return derived


def owner_of(function: Any) -> object:
    """The agent whose method made this function, as when a framework turns an agent into a tool."""
    return inspect.getclosurevars(function).nonlocals.get("self") if inspect.isfunction(function) else None


def cannot_guard(agent: object, why: str) -> TypeError:
    return TypeError(f"Spanward cannot guard this {type(agent).__name__}: {why}")
