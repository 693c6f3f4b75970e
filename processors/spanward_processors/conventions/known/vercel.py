"""Vercel's AI SDK."""

from spanward_processors.conventions.convention import Convention

CONVENTION = Convention.model_validate({
    "rank": 30,
    "kinds": {
        "ai.operationId": {
            "model": [
                "ai.generateText.doGenerate", "ai.streamText.doStream", "ai.generateObject.doGenerate",
                "ai.streamObject.doStream",
            ],
            "tool": "ai.toolCall",
            "agent": ["ai.generateText", "ai.streamText", "ai.generateObject", "ai.streamObject"],
            "lookup": ["ai.embed*", "ai.rerank*"],
        },
    },
    "fields": {
        "agent": "ai.telemetry.functionId",
        "request_model": "ai.model.id",
        "response_model": "ai.response.model",
        "response_id": "ai.response.id",
        "finish_reason": ["ai.response.finishReason", "ai.finishReason"],
        "input_tokens": ["ai.usage.inputTokens", "ai.usage.promptTokens"],
        "output_tokens": ["ai.usage.outputTokens", "ai.usage.completionTokens"],
        "cached_tokens": ["ai.usage.cachedInputTokens", "ai.usage.inputTokenDetails.cacheReadTokens"],
        "cache_write_tokens": "ai.usage.inputTokenDetails.cacheWriteTokens",
        "reasoning_tokens": ["ai.usage.reasoningTokens", "ai.usage.outputTokenDetails.reasoningTokens"],
        "total_tokens": "ai.usage.totalTokens",
        "input_messages": ["ai.prompt.messages", "ai.prompt"],
        "output_messages": "ai.response.text",
        "output_tool_calls": "ai.response.toolCalls",
        "tool_definitions": "ai.prompt.tools",
        "tool": "ai.toolCall.name",
        "call_id": "ai.toolCall.id",
        "arguments": ["ai.toolCall.args", "ai.toolCall.input"],
        "result": ["ai.toolCall.result", "ai.toolCall.output"],
    },
    "metadata": "ai.model.provider",
    "payload": ["ai.prompt*", "ai.response.object", "ai.toolCall.*", "ai.telemetry.metadata.*"],
})  # fmt: skip
