"""What Pydantic AI adds to OpenTelemetry's own."""

from spanward_processors.conventions.convention import Convention

CONVENTION = Convention.model_validate({
    "rank": 100,
    "fields": {
        "attempt": "pydantic_ai.model_request.attempt",
        "input_tokens": "gen_ai.aggregated_usage.input_tokens",
        "output_tokens": "gen_ai.aggregated_usage.output_tokens",
        "arguments": "tool_arguments",
        "result": "tool_response",
        "cost": "operation.cost",
    },
    "pauses": ["ApprovalRequired", "CallDeferred"],
})  # fmt: skip
