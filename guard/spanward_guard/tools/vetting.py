"""Lets a block of code refuse the tools that are called inside it, or put others in their place."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar

from spanward_guard.context_vars import carried, overriding
from spanward_guard.tools.declaration import Tool

Vet = Callable[[Tool], Tool]
"""Returns the tool to call, or raises."""

in_harness: ContextVar[bool] = carried(ContextVar("spanward_in_harness", default=False))
"""The rollback harness is calling the tools."""

_vets: ContextVar[tuple[Vet, ...]] = carried(ContextVar("spanward_vets", default=()))


def vetting(vet: Vet) -> AbstractContextManager[None]:
    return overriding({_vets: (*_vets.get(), vet)})


def vetted(tool: Tool) -> Tool:
    for vet in _vets.get():
        tool = vet(tool)
    return tool
