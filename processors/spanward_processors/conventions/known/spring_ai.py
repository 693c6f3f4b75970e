"""Spring AI, which has keys of its own for all but model calls."""

from spanward_processors.conventions.convention import Convention

CONVENTION = Convention.model_validate({
    "rank": 45,
    "kinds": {"spring.ai.kind": {"tool": "tool_call", "lookup": "vector_store"}},
    "fields": {
        "conversation": "spring.ai.chat.client.conversation.id",
        "tool": "spring.ai.tool.definition.name",
        "call_id": "spring.ai.tool.call.id",
        "arguments": "spring.ai.tool.call.arguments",
        "result": "spring.ai.tool.call.result",
    },
})  # fmt: skip
