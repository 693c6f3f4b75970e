"""Loads a scenario, or lists every mistake in it with its file and line."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from spanward_guard.testing.catalogue import Catalogue
from spanward_guard.testing.parsing import Location, Mistake, ParsedFile, ParseError, parse
from spanward_guard.testing.scenario import Assertion, Scenario, Section, Step
from spanward_guard.testing.spelling import hint

Source = str | os.PathLike[str] | Mapping[str, Any]

_LARGEST_FILE = 1 << 20
_SECTIONS: dict[object, type[Section]] = {"steps": Step, "assertions": Assertion}
_PLAINER = {
    "missing": "is missing",
    "model_type": "expected keys and values",
    "dict_type": "expected keys and values",
    "list_type": "expected a list",
    "string_type": "expected text; put it in quotes",
    "too_short": "is empty",
}


class ScenarioError(ValueError):
    """The scenario is wrong. The message has a line for each mistake."""


def read(source: Source) -> ParsedFile:
    if isinstance(source, Mapping):
        return ParsedFile(source)
    path = Path(source)
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST_FILE + 1)
        if len(content) > _LARGEST_FILE:
            raise ParseError("it is larger than a scenario may be (1 MiB)")
        return parse(content, is_json=path.suffix.lower() == ".json")
    except OSError as error:
        raise ScenarioError(f"cannot read {path}: {error.strerror}") from None
    except ParseError as error:
        raise ScenarioError(f"{path}:{error.line}: {error}") from None


def validate(source: Source, document: ParsedFile, catalogue: Catalogue) -> Scenario:
    if mistakes := sorted(find_mistakes(document, catalogue), key=lambda mistake: document.line_of(mistake[0])):
        place = "" if isinstance(source, Mapping) else f"{os.fspath(source)}:"
        lines = [(place and f"{place}{document.line_of(at)}: ") + describe_mistake(at, what) for at, what in mistakes]
        raise ScenarioError("\n".join(lines))
    return Scenario.model_validate(document.value)


def find_mistakes(document: ParsedFile, catalogue: Catalogue) -> list[Mistake]:
    mistakes = [*document.mistakes, *catalogue.mistakes_in(document.value)]
    try:
        Scenario.model_validate(document.value)
    except ValidationError as invalid:
        mistakes += [(error["loc"], _plainly(error)) for error in invalid.errors()]
    return mistakes


def describe_mistake(location: Location, what: str) -> str:
    """Items are counted from 1, as steps are everywhere."""
    where = ".".join(str(part + 1 if isinstance(part, int) else part) for part in location)
    return f"{where}: {what}" if where else what


def _plainly(error: ErrorDetails) -> str:
    if error["type"] == "extra_forbidden":
        *around, key = error["loc"]
        keys = (_SECTIONS[around[0]] if around else Scenario).model_fields
        return f"unknown key; {hint(key, keys)}"
    return _PLAINER.get(error["type"]) or error["msg"].removeprefix("Value error, ")
