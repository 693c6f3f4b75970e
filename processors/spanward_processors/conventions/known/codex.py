"""Codex's log events, and the spans of its responses."""

from spanward_processors.conventions.convention import Convention

CONVENTION = Convention.model_validate({
    "rank": 5,
    "spans": ["codex.sse_event", "codex.websocket_event", "codex.api_request", "codex.tool_result", "handle_responses"],
    "kinds": {
        "input_token_count": {"model": "*"},
        "gen_ai.usage.input_tokens": {"model": "*"},
        "http.response.status_code": {"model": "[45]??"},
        "tool_name": {"other": "exec"},  # a script, whose own calls are reported too
        "span.name": {"tool": "codex.tool_result", "other": "*"},
    },
    "fields": {
        "run": "conversation.id",
        "conversation": "conversation.id",
        "duration_ms": "duration_ms",
        "user": ["user.account_id", "user.email"],
        "succeeded": "success",
        "request_model": "model",
        "input_tokens": "input_token_count",
        "cached_tokens": "cached_token_count",
        "cache_write_tokens": "cache_write_token_count",
        "output_tokens": "output_token_count",
        "reasoning_tokens": ["reasoning_token_count", "codex.usage.reasoning_output_tokens"],
        "tool": "tool_name",
        "call_id": "call_id",
        "arguments": "arguments",
        "result": "output",
    },
})  # fmt: skip
