"""What each convention calls the things that the gateway reads. A new convention is a few more names here."""

from typing import Literal

Field = Literal[
    "operation", "openinference_kind", "vercel_operation", "request_type", "traceloop_kind",
    "provider", "request_model", "response_model", "response_id", "finish_reason", "attempt",
    "input_tokens", "output_tokens", "cached_tokens", "total_tokens", "input_messages", "output_messages",
    "tool", "entity", "call_id", "arguments", "result", "input", "output", "content", "message", "tool_status",
    "error_type", "error_message", "decision", "triggered", "passed", "label", "evaluation",
    "service", "agent", "user", "end_user", "conversation", "event",
    "host", "invocation", "http_status", "guardrail", "inline",
]  # fmt: skip

Found = dict[Field, bytes]
"""Attributes, serialized."""

USAGE_FIELDS = frozenset({"input_tokens", "output_tokens", "total_tokens"})
PERSON_FIELDS = frozenset({"user", "end_user", "conversation"})
LONGEST_NAME = 200

TOOL_NAME_KEYS = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name")

KEYS: dict[Field, tuple[str, ...]] = {
    "operation": ("gen_ai.operation.name",),
    "openinference_kind": ("openinference.span.kind",),
    "vercel_operation": ("ai.operationId",),
    "request_type": ("llm.request.type",),
    "traceloop_kind": ("traceloop.span.kind",),
    "provider": ("gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system"),
    "request_model": ("gen_ai.request.model", "ai.model.id"),
    "response_model": ("gen_ai.response.model", "llm.model_name", "ai.response.model"),
    "response_id": ("gen_ai.response.id", "ai.response.id"),
    "finish_reason": (
        "gen_ai.response.finish_reasons", "gen_ai.response.finish_reason", "gen_ai.response.stop_reason",
        "gen_ai.completion.N.finish_reason", "llm.finish_reason", "llm.response.finish_reason",
        "llm.response.stop_reason", "ai.response.finishReason", "ai.finishReason", "finish_reason",
    ),
    "attempt": ("pydantic_ai.model_request.attempt",),
    "input_tokens": (
        "gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "gen_ai.response.prompt_tokens",
        "gen_ai.aggregated_usage.input_tokens", "llm.token_count.prompt", "llm.usage.prompt_tokens",
        "ai.usage.inputTokens", "ai.usage.promptTokens",
    ),
    "output_tokens": (
        "gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "gen_ai.response.completion_tokens",
        "gen_ai.aggregated_usage.output_tokens", "llm.token_count.completion", "llm.usage.completion_tokens",
        "ai.usage.outputTokens", "ai.usage.completionTokens",
    ),
    "cached_tokens": (
        "gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_read_input_tokens",
        "gen_ai.usage.input_tokens.cached", "llm.token_count.prompt_details.cache_read",
        "ai.usage.cachedInputTokens", "ai.usage.inputTokenDetails.cacheReadTokens",
    ),
    "total_tokens": (
        "gen_ai.usage.total_tokens", "llm.token_count.total", "llm.usage.total_tokens", "ai.usage.totalTokens",
    ),
    "input_messages": ("gen_ai.input.messages",),
    "output_messages": ("gen_ai.output.messages",),
    "tool": TOOL_NAME_KEYS,
    "entity": ("traceloop.entity.name",),
    "call_id": ("gen_ai.tool.call.id", "tool.id", "tool_call.id", "ai.toolCall.id"),
    "arguments": (
        "gen_ai.tool.call.arguments", "gen_ai.tool.arguments", "gen_ai.tool.input", "tool_arguments",
        "ai.toolCall.args", "ai.toolCall.input", "gcp.vertex.agent.tool_call_args",
    ),
    "result": (
        "gen_ai.tool.call.result", "gen_ai.tool.result", "gen_ai.tool.output", "tool_response",
        "ai.toolCall.result", "ai.toolCall.output", "gcp.vertex.agent.tool_response",
    ),
    "input": ("input.value", "traceloop.entity.input"),
    "output": ("output.value", "traceloop.entity.output"),
    "content": ("content",),
    "message": ("message",),
    "tool_status": ("gen_ai.tool.status", "gen_ai.task.status", "tool.status"),
    "error_type": ("error.type", "exception.type"),
    "error_message": ("exception.message", "error.message"),
    "decision": (
        "gen_ai.security.decision.type", "gen_ai.guardrail.status", "gen_ai.guardrail.action",
        "guardrail.result", "guardrail.status", "guardrail.action", "guardrail.decision",
    ),
    "triggered": ("gen_ai.guardrail.triggered", "guardrail.triggered", "guardrail.blocked"),
    "passed": ("gen_ai.evaluation.passed", "guardrail.passed"),
    "evaluation": ("gen_ai.evaluation.name",),
    "label": ("gen_ai.evaluation.score.label",),
    "service": ("service.name",),
    "agent": ("gen_ai.agent.name", "agent.name", "ai.telemetry.functionId"),
    "user": ("user.id",),
    "end_user": ("enduser.id",),
    "conversation": ("gen_ai.conversation.id", "session.id"),
    "event": ("event.name",),
    "host": ("server.address",),
    "invocation": ("llm.invocation_parameters",),
    "http_status": ("http.response.status_code", "http.status_code"),
    "guardrail": ("gen_ai.guardian.name", "gen_ai.guardrail.name", "guardrail.name"),
    "inline": ("spanward.guardrail.inline",),
}  # fmt: skip
"""`N` stands for an index."""

Kind = Literal["model", "tool", "agent", "guardrail", "lookup", "other"]
"""A lookup is an embedding or a retrieval: it may report tokens, but is no turn."""

_OPERATIONS: dict[Kind, dict[Field, str]] = {
    "model": {
        "operation": "chat text_completion generate_content completion chat.completions"
        " chat.streaming_completions text.completions text.streaming_completions",
        "openinference_kind": "llm",
        "vercel_operation": "ai.generatetext.dogenerate ai.streamtext.dostream"
        " ai.generateobject.dogenerate ai.streamobject.dostream",
        "request_type": "chat completion",
    },
    "tool": {
        "operation": "execute_tool",
        "openinference_kind": "tool",
        "vercel_operation": "ai.toolcall",
        "traceloop_kind": "tool",
    },
    "agent": {
        "operation": "invoke_agent create_agent",
        "openinference_kind": "agent",
        "vercel_operation": "ai.generatetext ai.streamtext ai.generateobject ai.streamobject",
        "traceloop_kind": "agent",
    },
    "guardrail": {
        "operation": "apply_guardrail guardrail",
        "openinference_kind": "guardrail",
        "traceloop_kind": "guardrail",
    },
    "lookup": {
        "operation": "embeddings retrieval",
        "openinference_kind": "embedding retriever reranker",
        "vercel_operation": "ai.embed ai.embed.doembed ai.embedmany ai.embedmany.doembed",
        "request_type": "embedding rerank",
    },
    "other": {
        "operation": "invoke_workflow execute_task execute_event_loop_cycle",
        "openinference_kind": "chain evaluator prompt",
        "traceloop_kind": "workflow task",
    },
}

KIND_FIELDS: tuple[Field, ...] = (
    "operation", "openinference_kind", "vercel_operation", "request_type", "traceloop_kind",
)  # fmt: skip
KINDS = {
    (field, operation): kind
    for kind, fields in _OPERATIONS.items()
    for field, operations in fields.items()
    for operation in operations.split()
}
"""By field and lower-case value."""
