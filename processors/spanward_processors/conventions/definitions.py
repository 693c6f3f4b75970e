"""Finds the JSON Schemas of tools in a span: those offered to a model, or a tool's own."""

from collections.abc import Iterator, Mapping
from typing import Any

from spanward_processors.base.cache import Cache
from spanward_processors.conventions.info import Definition
from spanward_processors.otlp.values import decoded, structured

_OWN = ("tool.parameters", "gen_ai.tool.json_schema")
_ADK_REQUEST = "gcp.vertex.agent.llm_request"
KEYS = (
    "gen_ai.tool.definitions", "llm.tools.N.tool.json_schema", "tool.json_schema", "ai.prompt.tools",
    _ADK_REQUEST, *_OWN,
)  # fmt: skip
"""`N` stands for an index."""

_ARGUMENTS = ("parameters", "inputSchema", "input_schema", "parameters_json_schema")
_RESULT = ("outputSchema", "output_schema")
_LARGEST = 256 << 10
_BYTES_FOR_A_BYTE = 8

_read = Cache[tuple[bytes, str], list[Definition]](32 << 20)


def read(attributes: Mapping[str, bytes], tool: str) -> list[Definition]:
    """`tool` is the name to go by if the span is a tool's. Equal attributes give the same objects, as a rule."""
    found: list[Definition] = []
    for key, pair in attributes.items():
        if len(pair) > _LARGEST or key.startswith("spanward."):
            continue
        if key == _ADK_REQUEST:  # it has the whole conversation too, so it never recurs
            found += _declared_to_gemini(structured(pair))
            continue
        owner = tool if key in _OWN else ""
        if (definitions := _read.get((pair, owner))) is None:
            value = structured(pair)
            definitions = list(_definitions({"name": owner, "parameters": value} if owner else value))
            _read.put((pair, owner), definitions, _BYTES_FOR_A_BYTE * len(pair))
        found += definitions
    return found


def _declared_to_gemini(request: Any) -> Iterator[Definition]:
    match request:
        case {"config": {"tools": list(tools)}}:
            for tool in tools:
                yield from _definitions(tool.get("function_declarations") if isinstance(tool, dict) else None)


def _definitions(value: Any) -> Iterator[Definition]:
    for item in map(decoded, value if isinstance(value, list) else [value]):
        match item:
            case {"function": {"name": str(name)} as tool} | ({"name": str(name)} as tool):
                arguments, result = _schema(tool, _ARGUMENTS), _schema(tool, _RESULT)
                if arguments or result:
                    yield Definition(name, arguments, result)


def _schema(tool: Any, keys: tuple[str, ...]) -> Any:
    return next((schema for key in keys if isinstance(schema := decoded(tool.get(key)), dict)), None)
