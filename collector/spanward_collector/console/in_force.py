"""The policy in force, key by key, without its secrets."""

from collections.abc import Iterator, Mapping
from typing import Any, get_args
from urllib.parse import urlsplit

from pydantic import BaseModel, ByteSize, RootModel, SecretStr
from pydantic.fields import FieldInfo

from spanward_collector.console.views.values import Json
from spanward_processors.base.settings import Duration, Share, format_duration
from spanward_processors.otlp.values import as_text
from spanward_processors.policy import Policy

_HIDDEN = "hidden"
_PERSONAL = {"words", "regex", "context", "allow"}
"""These keys of `scrub` spell out the very values that are private."""


def describe_policy(policy: Policy) -> Json:
    sections = [
        {"name": name, "description": field.description, "settings": list(_rows(name, getattr(policy, name), field))}
        for name, field in type(policy).model_fields.items()
        if name != "version"
    ]
    return {"budgets": [one.model_dump(mode="json", exclude={"loops"}) for one in policy.budgets], "sections": sections}


def _rows(key: str, value: Any, field: FieldInfo) -> Iterator[Json]:
    if isinstance(value, RootModel):
        yield from _rows(key, value.root, field)
    elif isinstance(value, BaseModel):
        for name, inner in type(value).model_fields.items():
            yield from _rows(f"{key}.{name}", getattr(value, name), inner)
    elif isinstance(value, Mapping) and value:
        for name, item in value.items():
            yield from _rows(f"{key}.{name}", item, field)
    elif isinstance(value, tuple) and value and isinstance(value[0], BaseModel):
        for number, item in enumerate(value):
            yield from _rows(f"{key}[{number}]", item, field)
    else:
        is_unset = value is None or value in ((), {})
        default = field.default.root if isinstance(field.default, RootModel) else field.default
        text = None if is_unset else _text(key, value, field)
        yield {"key": key, "value": text, "is_default": value == default, "description": field.description}


def _text(key: str, value: Any, field: FieldInfo) -> str:
    name = key.rpartition(".")[2]
    is_capped_value = key.startswith("pools") and name == "values"  # users' ids, as a rule
    if isinstance(value, SecretStr) or is_capped_value or (key.startswith("scrub.") and name in _PERSONAL):
        return _HIDDEN
    if isinstance(value, tuple | frozenset):
        return ", ".join(_text(key, item, field) for item in (value if isinstance(value, tuple) else sorted(value)))
    if name == "endpoint" and "://" in str(value):  # some backends take a key in the path
        url = urlsplit(str(value))
        return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{f'/{_HIDDEN}' if url.path else ''}"
    if isinstance(value, ByteSize):
        return value.human_readable(decimal=value % 1024 != 0, separator=" ")
    if _is_a(Duration, field):
        return format_duration(value)
    if _is_a(Share, field):
        return f"{value * 100:g}%"
    return as_text(value) if isinstance(value, bool | int | float) else str(value)


def _is_a(kind: Any, field: FieldInfo) -> bool:
    return kind in get_args(field.annotation) or get_args(kind)[1] in field.metadata
