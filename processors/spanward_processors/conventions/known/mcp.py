"""The Model Context Protocol's clients and servers."""

from spanward_processors.conventions.convention import Convention

CONVENTION = Convention.model_validate({
    "rank": 5,
    "kinds": {"mcp.method.name": {"tool_part": "tools/call"}},
})  # fmt: skip
