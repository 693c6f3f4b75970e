"""Traceloop's OpenLLMetry, where it differs from OpenTelemetry's own."""

from spanward_processors.conventions.convention import Convention

CONVENTION = Convention.model_validate({
    "rank": 40,
    "kinds": {
        "llm.request.type": {"model": ["chat", "completion"], "lookup": ["*embedding", "*rerank"]},
        "traceloop.span.kind": {
            "tool": "tool", "agent": "agent", "guardrail": "guardrail", "other": ["workflow", "task"],
        },
    },
    "fields": {
        "conversation": [
            "traceloop.association.properties.session_id", "traceloop.association.properties.thread_id",
        ],
        "user": "traceloop.association.properties.user_id",
        "entity": "traceloop.entity.name",
        "input": "traceloop.entity.input",
        "output": "traceloop.entity.output",
        "finish_reason": ["llm.response.finish_reason", "llm.response.stop_reason"],
        "input_tokens": "llm.usage.prompt_tokens",
        "output_tokens": "llm.usage.completion_tokens",
        "reasoning_tokens": "llm.usage.reasoning_tokens",
        "total_tokens": "llm.usage.total_tokens",
    },
    "metadata": "traceloop.workflow.name",
    "payload": ["traceloop.entity.*", "traceloop.association.properties.*"],
})  # fmt: skip
