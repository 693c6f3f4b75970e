"""Claude Code's log events and spans."""

from spanward_processors.conventions.convention import Convention

CONVENTION = Convention.model_validate({
    "rank": 5,
    "spans": "claude_code.*",
    "kinds": {
        "span.name": {
            "model": ["claude_code.llm_request", "claude_code.api_request", "claude_code.api_error"],
            "tool": ["claude_code.tool", "claude_code.tool_result"],
            "tool_part": "claude_code.tool.execution",
            "agent": "claude_code.interaction",
            "other": "*",
        },
    },
    "fields": {
        "run": "prompt.id",
        "duration_ms": "duration_ms",
        "user": ["user.account_uuid", "user.email"],
        "succeeded": "success",
        "error_type": "error_type",
        "error_message": "error",
        "http_status": "status_code",
        "request_model": "model",
        "response_id": "request_id",
        "finish_reason": "stop_reason",
        "uncached_tokens": "input_tokens",
        "cached_tokens": "cache_read_tokens",
        "cache_write_tokens": "cache_creation_tokens",
        "output_tokens": "output_tokens",
        "cost": "cost_usd",
        "tool": "tool_name",
        "call_id": "tool_use_id",
        "arguments": ["tool_input", "tool_parameters", "full_command"],
    },
})  # fmt: skip
