"""What every section of a policy is made of."""

import math
import re
from collections.abc import Callable, Mapping
from types import NoneType
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ByteSize, Field, create_model, model_validator

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d) ?")


class Settings(BaseModel, extra="forbid", frozen=True, hide_input_in_errors=True, validate_default=True):
    """A section of a policy. Each field's description is its entry in the reference."""

    @model_validator(mode="before")
    @classmethod
    def _as_people_write_it(cls, section: Any) -> Any:
        """Keys and choices may be in any letter case, and a key left empty keeps its default."""
        if not isinstance(section, dict):
            return {} if section is None else section
        tidy = {}
        for key, value in section.items():
            if (field := cls.model_fields.get(str(key).lower())) is None:
                tidy[key] = value
            elif value is not None or NoneType in get_args(field.annotation):
                is_choice = isinstance(value, str) and value.lower() in _choices(field.annotation)
                tidy[key.lower()] = value.lower() if is_choice else value
        return tidy


def _choices(annotation: object) -> list[object]:
    """The values of a `Literal`, also of one that is optional."""
    return [choice for part in get_args(annotation) for choice in (part, *_choices(part))]


Section = TypeVar("Section", bound=Settings)


def with_fields(fields: Mapping[str, Any]) -> Callable[[type[Section]], type[Section]]:
    """Adds to a section the keys that come from a table, each given as its annotated type."""

    def extend(section: type[Section]) -> type[Section]:
        return create_model(
            section.__name__, __base__=section, __module__=section.__module__, __doc__=section.__doc__, **fields
        )

    return extend


def parse_duration(value: object) -> float:
    """Seconds, from `500ms`, `1h30m`, `forever` or a bare number of seconds."""
    text = str(value).strip().lower()
    if text in ("forever", "inf"):
        return math.inf
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    if not text or _DURATION_PART.sub("", text):
        raise ValueError("expected a duration such as 500ms, 2s, 10m, 12h or 7d")
    return sum(float(amount) * _SECONDS[unit] for amount, unit in _DURATION_PART.findall(text))


def format_duration(seconds: float) -> str:
    """As a policy would have it, in the largest unit that gives a whole number."""
    if seconds == math.inf:
        return "forever"
    unit = next((unit for unit in "dhm" if seconds and seconds % _SECONDS[unit] == 0), "s")
    return f"{seconds / _SECONDS[unit]:f}".rstrip("0").rstrip(".") + unit


def _parse_share(value: object) -> float:
    text = str(value).strip()
    try:
        share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        share = math.nan
    if not 0 <= share <= 1:
        raise ValueError("expected a share from 0% to 100%, such as 5% or 0.05")
    return share


def _parse_count(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a whole number; null turns a limit off")
    return value.replace(",", "") if isinstance(value, str) and re.fullmatch(r"\d{1,3}(,\d{3})+", value) else value


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple | frozenset) else () if value is None else (value,)


Duration = Annotated[float, BeforeValidator(parse_duration)]
Share = Annotated[float, BeforeValidator(_parse_share)]
Count = Annotated[int, Field(gt=0), BeforeValidator(_parse_count)]
Name = Annotated[str, Field(min_length=1, max_length=64)]
Size = Annotated[ByteSize, Field(gt=0)]
OneOrMore = BeforeValidator(_listed)
"""Lets a list of one be written as its only item, and an empty list as nothing."""
