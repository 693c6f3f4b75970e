"""Finds the JSON Schemas of tools in a span: those offered to a model, or a tool's own."""

from collections.abc import Iterable, Iterator
from typing import Any

from spanward_processors.base.cache import Cache
from spanward_processors.conventions.info import Definition
from spanward_processors.otlp.values import decoded, structured

_ARGUMENTS = ("parameters", "inputSchema", "input_schema", "parameters_json_schema")
_RESULT = ("outputSchema", "output_schema")
_LARGEST = 256 << 10
_BYTES_FOR_A_BYTE = 8

_read = Cache[tuple[bytes, str], list[Definition]](32 << 20)


def read(offered: Iterable[bytes], own: Iterable[bytes], tool: str) -> list[Definition]:
    """From the attributes that list tools, and those with the schema of the span's own `tool`.

    Equal attributes give the same objects, as a rule.
    """
    found: list[Definition] = []
    for attribute, owner in [(one, "") for one in offered] + [(one, tool) for one in own]:
        if len(attribute) > _LARGEST:
            continue
        if (definitions := _read.get((attribute, owner))) is None:
            value = structured(attribute)
            definitions = list(_definitions({"name": owner, "parameters": value} if owner else value))
            _read.put((attribute, owner), definitions, _BYTES_FOR_A_BYTE * len(attribute))
        found += definitions
    return found


def _definitions(value: Any) -> Iterator[Definition]:
    for item in map(decoded, value if isinstance(value, list) else [value]):
        match item:
            case {"function": {"name": str(name)} as tool} | ({"name": str(name)} as tool):
                arguments, result = _schema(tool, _ARGUMENTS), _schema(tool, _RESULT)
                if arguments or result:
                    yield Definition(name, arguments, result)
            case {"config": {"tools": list(tools)}}:  # a request to Gemini
                for tool in tools:
                    yield from _definitions(tool.get("function_declarations") if isinstance(tool, dict) else None)


def _schema(tool: Any, keys: tuple[str, ...]) -> Any:
    return next((schema for key in keys if isinstance(schema := decoded(tool.get(key)), dict)), None)
