"""OpenTelemetry's conventions for generative AI, old and new, and the variants of them that frameworks write."""

from spanward_processors.conventions.convention import Convention

CONVENTION = Convention.model_validate({
    "rank": 10,
    "kinds": {
        "gen_ai.operation.name": {
            "model": [
                "chat", "text_completion", "generate_content", "completion", "chat.completions",
                "chat.streaming_completions", "text.completions", "text.streaming_completions",
            ],
            "tool": "execute_tool",
            "agent": ["invoke_agent", "create_agent"],
            "guardrail": ["apply_guardrail", "guardrail"],
            "lookup": ["*embed*", "retrieval", "retriever", "*rerank*", "*moderation*", "count_tokens"],
            "poll": ["fetch_response", "retrieve_response", "get_response"],
            "other": ["invoke_workflow", "execute_task", "execute_event_loop_cycle", "chain"],
        },
    },
    "fields": {
        "agent": "gen_ai.agent.name",
        "conversation": "gen_ai.conversation.id",
        "user": ["llm.user", "metadata.user_api_key_end_user_id"],
        "provider": ["gen_ai.provider.name", "gen_ai.system"],
        "request_model": "gen_ai.request.model",
        "response_model": "gen_ai.response.model",
        "response_id": "gen_ai.response.id",
        "finish_reason": [
            "gen_ai.response.finish_reasons", "gen_ai.response.finish_reason", "gen_ai.response.stop_reason",
            "gen_ai.completion.N.finish_reason", "finish_reason", "anthropic.message.stop_reason",
        ],
        "input_tokens": ["gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "gen_ai.response.prompt_tokens"],
        "output_tokens": [
            "gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "gen_ai.response.completion_tokens",
        ],
        "cached_tokens": [
            "gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_read_input_tokens",
            "gen_ai.usage.input_tokens.cached",
        ],
        "cache_write_tokens": [
            "gen_ai.usage.cache_write.input_tokens", "gen_ai.usage.cache_creation.input_tokens",
            "gen_ai.usage.cache_write_input_tokens", "gen_ai.usage.cache_creation_input_tokens",
        ],
        "reasoning_tokens": ["gen_ai.usage.reasoning.output_tokens", "gen_ai.usage.reasoning_tokens"],
        "cost": ["gen_ai.usage.cost", "gen_ai.cost.total_cost"],
        "total_tokens": "gen_ai.usage.total_tokens",
        "system_instructions": "gen_ai.system_instructions",
        "input_messages": ["gen_ai.input.messages", "gen_ai.prompt"],
        "output_messages": ["gen_ai.output.messages", "gen_ai.completion"],
        "tool_definitions": "gen_ai.tool.definitions",
        "tool": "gen_ai.tool.name",
        "call_id": ["gen_ai.tool.call.id", "gen_ai.tool.call_id"],
        "status": ["gen_ai.tool.status", "gen_ai.task.status"],
        "arguments": ["gen_ai.tool.call.arguments", "gen_ai.tool.arguments", "gen_ai.tool.input"],
        "result": ["gen_ai.tool.call.result", "gen_ai.tool.result", "gen_ai.tool.output"],
        "tool_schema": "gen_ai.tool.json_schema",
        "content": ["content", "gen_ai.event.content"],
        "message": "message",
        "guardrail": ["gen_ai.guardian.name", "gen_ai.guardrail.name"],
        "decision": ["gen_ai.security.decision.type", "gen_ai.guardrail.status", "gen_ai.guardrail.action"],
        "triggered": "gen_ai.guardrail.triggered",
        "passed": "gen_ai.evaluation.passed",
        "evaluation": "gen_ai.evaluation.name",
        "label": "gen_ai.evaluation.score.label",
    },
    "metadata": [
        "gen_ai.output.type", "gen_ai.usage.*_tokens", "gen_ai.data_source.id", "gen_ai.workflow.name",
        "gen_ai.agent.id", "gen_ai.agent.version", "gen_ai.tool.type", "gen_ai.task.name",
        "gen_ai.security.target.type",
    ],
    "payload": ["gen_ai.prompt*", "gen_ai.completion*", "gen_ai.task.*put", "gen_ai.tool.call.*", "gen_ai.tool.de*"],
})  # fmt: skip
