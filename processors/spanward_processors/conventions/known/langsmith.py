"""LangSmith's OpenTelemetry export, and the exceptions with which LangGraph pauses."""

from spanward_processors.conventions.convention import Convention

CONVENTION = Convention.model_validate({
    "rank": 8,
    "kinds": {
        "langsmith.span.kind": {
            "model": "llm", "tool": "tool", "lookup": ["embedding", "retriever"],
            "other": ["chain", "parser", "prompt"],
        },
    },
    "fields": {
        "conversation": [
            "langsmith.metadata.thread_id", "langsmith.metadata.session_id", "langsmith.metadata.conversation_id",
        ],
        "user": "langsmith.metadata.user_id",
        "input": "gen_ai.prompt",
        "output": "gen_ai.completion",
        "usage": "langsmith.metadata.usage_metadata",
    },
    "pauses": ["GraphInterrupt", "NodeInterrupt", "ParentCommand", "GraphBubbleUp"],
    "metadata": ["langsmith.metadata.ls_provider", "langsmith.metadata.ls_model_name"],
    "payload": "langsmith.metadata.*",
})  # fmt: skip
