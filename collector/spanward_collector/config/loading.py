"""Loads a policy, or lists every mistake in it with its line."""

import difflib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, RootModel, ValidationError
from pydantic_core import ErrorDetails

from spanward_collector.config.document import Document, Location
from spanward_collector.config.policy import GatewayPolicy
from spanward_collector.errors import UserError

PRESETS = Path(__file__).parent.parent / "policies"
_LARGEST_FILE = 4 << 20
_PLAINER = {
    "missing": "is missing",
    "model_type": "expected keys and values",
    "dict_type": "expected keys and values",
    "tuple_type": "expected a list",
    "int_parsing": "expected a whole number",
    "int_type": "expected a whole number",
    "string_type": "expected text; put it in quotes",
    "byte_size": "expected a size such as 64MiB or 2GB",
    "byte_size_unit": "expected a size such as 64MiB or 2GB",
}


def find_policy(name: str | None) -> Path:
    """A file, or else the preset of that name."""
    presets = {path.stem: path for path in sorted(PRESETS.glob("*.yaml"))}
    if name is None:
        return presets["default"]
    if Path(name).is_file() or (Path(name).exists() and name not in presets):
        return Path(name)
    if preset := presets.get(name.lower().removesuffix(".yaml")):
        return preset
    raise UserError(f"there is no policy file {name}, and the presets are {', '.join(presets)}")


def load_policy(path: Path) -> GatewayPolicy:
    try:
        with path.open("rb") as file:
            source = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    if len(source) > _LARGEST_FILE:
        raise UserError(f"{path} is larger than a policy may be (4 MiB)")
    document = Document(source, os.environ)
    mistakes = dict.fromkeys(document.mistakes)
    explained = {line for line, what in mistakes if "environment variable" in what}
    try:
        policy = GatewayPolicy.model_validate(document.value, context={"folder": path.parent})
        if not mistakes:
            return policy
    except ValidationError as invalid:
        for error_details in invalid.errors():
            if (line := document.line_of(error_details["loc"])) not in explained:
                mistakes[line, _describe(error_details)] = None
    raise UserError("\n".join(f"{path}:{line}: {what}" for line, what in sorted(mistakes)))


def _describe(error: ErrorDetails) -> str:
    location = error["loc"]
    where = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in location).lstrip(".")
    if error["type"] == "extra_forbidden":
        return f"{where}: unknown key; {_suggestion(location)}"
    what = _PLAINER.get(error["type"]) or error["msg"].removeprefix("Value error, ").replace(
        "Input should be", "expected"
    )
    return f"{where}: {what}" if where else what


def _suggestion(location: Location) -> str:
    section: type[BaseModel] = GatewayPolicy
    for step in location[:-1]:
        if field := section.model_fields.get(str(step)):
            section = next(_sections_in(field.annotation), section)
    key, valid = str(location[-1]).lower(), list(section.model_fields)
    nearest = difflib.get_close_matches(key, valid, n=1) or [name for name in valid if name in key or key in name]
    return f"did you mean {nearest[0]}?" if nearest else f"the keys here are {', '.join(valid)}"


def _sections_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, RootModel):
        yield from _sections_in(annotation.model_fields["root"].annotation)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _sections_in(argument)
