"""Writes the policy's reference and its JSON Schema from the settings. `make docs` runs it."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ByteSize, RootModel
from pydantic.fields import FieldInfo

from spanward_collector.config.policy import GatewayPolicy
from spanward_collector.exporters.settings import WorkspaceSettings
from spanward_collector.net.tls import ClientTls
from spanward_processors.base.matching import Match
from tools.schema import policy_schema

ROOT = Path(__file__).parents[1]
PAGE, SCHEMA = ROOT / "docs" / "reference" / "policy.md", ROOT / "docs" / "policy.schema.json"
# A link definition shows nothing, in the console too, where an HTML comment would be printed.
MARK = "[//]: # (The rest of this page is written by `make docs`, from the settings.)"
_PAGES = {
    "sampling": "sampling", "budgets": "budgets", "pools": "budgets", "prices": "cost", "findings": "findings",
    "metrics": "alerts", "metadata": "sampling", "scrub": "scrubbing", "limits": "operations", "alerts": "alerts",
    "conventions": "conventions", "proxy": "proxy",
    "workspaces": "backends", "retention": "security", "access": "security", "cluster": "scaling", "kafka": "scaling",
}  # fmt: skip
# Groups of keys that recur have a section each.
_SHARED: dict[type[BaseModel], tuple[str, str]] = {
    WorkspaceSettings: ("workspace", "`hot`, `cold` and `breaker` each take these keys."),
    Match: ("when", "A run matches when each key is met by one of its spans, not necessarily the same span."),
    ClientTls: ("tls", "These keys secure a connection that the gateway makes."),
}
_TYPES = {"integer": "number", "number": "number", "boolean": "boolean", "object": "map"}
_MOST_CHOICES = 6
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}


def generated() -> dict[Path, str]:
    sections = [
        _section(name, f"{field.description} See {_link_to(_PAGES[name])}.", model)
        for name, field in GatewayPolicy.model_fields.items()
        if (model := _model_in(field.annotation))
    ]
    shared = [_section(name, introduction, model) for model, (name, introduction) in _SHARED.items()]
    introduction = PAGE.read_text().partition(MARK)[0]
    return {
        PAGE: "\n\n".join([introduction + MARK, *sections, *shared]) + "\n",
        SCHEMA: json.dumps(policy_schema(), indent=2) + "\n",
    }


def _section(name: str, introduction: str, model: type[BaseModel]) -> str:
    lines = [f"## `{name}`", "", introduction, "", "| Key | Default or kind | Meaning |", "|---|---|---|"]
    return "\n".join([*lines, *_rows(model, "")])


def _link_to(page: str) -> str:
    [path] = (ROOT / "docs").glob(f"*/{page}.md")
    title = path.read_text().partition("\n")[0].removeprefix("# ")
    return f"[{title}](../{path.parent.name}/{path.name})"


def _rows(model: type[BaseModel], prefix: str) -> Iterator[str]:
    schema = policy_schema()["$defs"][model.__name__]
    for name, field in model.model_fields.items():
        key, kind, inner = prefix + name, _kind(schema["properties"][name]), _model_in(field.annotation)
        if inner in _SHARED:
            section, _ = _SHARED[inner]
            kind = f"[`{section}`](#{section})"
        if kind != "group" or field.default is None:  # A group that is always there is shown by its keys alone.
            yield f"| `{key}` | {_value(field, kind)} | {field.description} |"
        if inner and inner not in _SHARED:
            yield from _rows(inner, f"{key}.")


def _value(field: FieldInfo, kind: str) -> str:
    """A default shows its own kind, but not the other choices."""
    if field.is_required():
        return f"{kind}, required"
    default = _default(field)
    if default and kind.startswith("`"):
        return kind.replace(default, f"**{default}**")
    return default or kind


def _kind(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return _kind(schema["anyOf"][0])
    if "$ref" in schema:
        named = policy_schema()["$defs"][schema["$ref"].rpartition("/")[2]]
        return "group" if "properties" in named else _kind(named)
    if choices := schema.get("enum"):
        return ", ".join(f"`{choice}`" for choice in choices) if len(choices) < _MOST_CHOICES else "name"
    if "items" in schema:
        return f"list: {_kind(schema['items'])}"
    if schema.get("format") == "path":
        return "path"
    return str(schema.get("title") or _TYPES.get(str(schema.get("type")), "text"))


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, RootModel):
        return _model_in(annotation.model_fields["root"].annotation)
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)


def _default(field: FieldInfo) -> str:
    value, kind = field.default, repr([field.annotation, field.metadata])
    if isinstance(value, bool):
        return f"`{str(value).lower()}`"
    if _model_in(field.annotation) or value in (None, (), {}, ""):
        return ""
    if "parse_duration" in kind:
        whole = (f"{value / size:g}{unit}" for unit, size in _UNITS.items() if value * 1000 % (size * 1000) == 0)
        value = "forever" if value == math.inf else next(whole)
    elif "_parse_share" in kind:
        value = f"{value * 100:g}%"
    elif isinstance(value, ByteSize):
        value = value.human_readable(decimal=value % 1000 == 0).replace(".0", "")
    items = sorted(value) if isinstance(value, frozenset) else value if isinstance(value, tuple) else [value]
    return ", ".join(f"`{item}`" for item in items)


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
