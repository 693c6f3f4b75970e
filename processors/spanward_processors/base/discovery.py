"""Lets a table have a file for each row, with no list of them to keep."""

import importlib
import pkgutil
from types import ModuleType
from typing import Any


def discover(package: ModuleType, name: str) -> list[Any]:
    """What each module of the package has under that name, in the order of the modules' names."""
    modules = sorted(module.name for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."))
    return [getattr(importlib.import_module(module), name) for module in modules]
