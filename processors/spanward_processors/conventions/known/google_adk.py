"""What Google's Agent Development Kit adds to OpenTelemetry's own."""

from spanward_processors.conventions.convention import Convention

CONVENTION = Convention.model_validate({
    "rank": 100,
    "fields": {
        "input_messages": "gcp.vertex.agent.llm_request",
        "tool_definitions": "gcp.vertex.agent.llm_request",
        "arguments": "gcp.vertex.agent.tool_call_args",
        "result": "gcp.vertex.agent.tool_response",
    },
})  # fmt: skip
