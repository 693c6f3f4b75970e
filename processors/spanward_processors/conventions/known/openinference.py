"""Arize's OpenInference."""

from spanward_processors.conventions.convention import Convention

CONVENTION = Convention.model_validate({
    "rank": 20,
    "kinds": {
        "openinference.span.kind": {
            "model": "llm",
            "tool": "tool",
            "agent": "agent",
            "guardrail": "guardrail",
            "lookup": ["embedding", "retriever", "reranker"],
            "other": ["chain", "evaluator", "prompt"],
        },
    },
    "fields": {
        "agent": "agent.name",
        "input": "input.value",
        "output": "output.value",
        "provider": ["llm.provider", "llm.system"],
        "response_model": "llm.model_name",
        "finish_reason": "llm.finish_reason",
        "input_tokens": "llm.token_count.prompt",
        "output_tokens": "llm.token_count.completion",
        "cached_tokens": "llm.token_count.prompt_details.cache_read",
        "cache_write_tokens": "llm.token_count.prompt_details.cache_write",
        "reasoning_tokens": "llm.token_count.completion_details.reasoning",
        "cost": "llm.cost.total",
        "total_tokens": "llm.token_count.total",
        "input_messages": "llm.input_messages",
        "output_messages": "llm.output_messages",
        "invocation": "llm.invocation_parameters",
        "tool_definitions": ["llm.tools.N.tool.json_schema", "tool.json_schema"],
        "tool": "tool.name",
        "call_id": ["tool.id", "tool_call.id"],
        "status": "tool.status",
        "tool_schema": "tool.parameters",
    },
    "pauses": "WaitingForEvent",
    "metadata": ["llm.token_count.*", "embedding.model_name", "graph.node.id", "openinference.project.name"],
    "payload": ["input.*", "output.*", "metadata", "llm.*_messages.*", "llm.tools.*"],
})  # fmt: skip
