"""Gemini CLI's log events and spans."""

from spanward_processors.conventions.convention import Convention

CONVENTION = Convention.model_validate({
    "rank": 5,
    "spans": ["gemini_cli.*", "llm_call", "tool_call", "schedule_tool_calls", "system_prompt"],
    "kinds": {
        "gen_ai.operation.name": {
            "model": "llm_call", "tool": "tool_call", "other": ["schedule_tool_calls", "system_prompt"],
        },
        "event.name": {
            "model": ["gemini_cli.api_response", "gemini_cli.api_error"], "tool": "gemini_cli.tool_call", "other": "*",
        },
    },
    "fields": {
        "run": "prompt_id",
        "has_trace": "interactive",  # without a terminal, each call is a trace of its own
        "duration_ms": "duration_ms",
        "user": "user.email",
        "succeeded": "success",
        "error_type": "error_type",
        "error_message": "error",
        "http_status": "status_code",
        "request_model": "model",
        "finish_reason": "finish_reasons",
        "input_tokens": "input_token_count",
        "cached_tokens": "cached_content_token_count",
        "output_tokens": "output_token_count",
        "reasoning_tokens": "thoughts_token_count",
        "total_tokens": "total_token_count",
        "tool": "function_name",
        "arguments": "function_args",
        "outcome": ["metadata", "gen_ai.output.messages"],
    },
})  # fmt: skip
