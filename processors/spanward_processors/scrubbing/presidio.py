"""The parts of Presidio that the scrubber needs, without the package round them.

Importing the package loads spaCy and every recognizer, which takes 1.5 s and 70 MB that the scrubber has no use for.
This depends on how its files are laid out, which is why pyproject.toml allows only one release.
"""

import builtins
import re
from collections.abc import Sequence
from functools import cache, partial
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec, resolve_name
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

_PACKAGE = "presidio_analyzer"
_WORD_START = re.compile(r"(?<!^)(?=[A-Z])")


def recognizer_module(name: str) -> ModuleType:
    """By its name under `predefined_recognizers`."""
    return _alone(f"{_PACKAGE}.predefined_recognizers.{name}")


def recognizer_class(name: str) -> Any:
    return getattr(recognizer_module(_modules_by_class()[name]), name)


@cache
def _modules_by_class() -> dict[str, str]:
    spec = find_spec(_PACKAGE)
    folder = Path((spec and spec.origin) or "").with_name("predefined_recognizers")
    return {
        name: ".".join(path.relative_to(folder).with_suffix("").parts)
        for path in folder.rglob("*.py")
        for name in re.findall(r"^class (\w+)", path.read_text("utf-8"), re.MULTILINE)
    }


@cache
def _alone(name: str) -> ModuleType:
    spec = find_spec(_PACKAGE)
    for part in name.split(".")[1:]:
        spec = spec and PathFinder.find_spec(part, spec.submodule_search_locations or [])
    if not (spec and spec.loader):
        raise ModuleNotFoundError(name)
    module = module_from_spec(spec)
    vars(module)["__builtins__"] = vars(builtins) | {"__import__": partial(_import, name.rpartition(".")[0])}
    spec.loader.exec_module(module)
    return module


def _import(
    package: str, name: str, globals_: Any = None, locals_: Any = None, wanted: Sequence[str] = (), level: int = 0
) -> Any:
    if level:
        return _alone(resolve_name("." * level + name, package))
    if name == _PACKAGE:  # each of its classes has a module of the same name
        modules = {one: _alone(f"{name}.{_WORD_START.sub('_', one).lower()}") for one in wanted}
        return SimpleNamespace(**{one: getattr(module, one) for one, module in modules.items()})
    if name == f"{_PACKAGE}.nlp_engine":  # needed only for annotations
        return SimpleNamespace(NlpArtifacts=Any)
    return _alone(name) if name.startswith(f"{_PACKAGE}.") else __import__(name, globals_, locals_, wanted, level)
