"""LiteLLM's spans of raw requests. Under a span of the agent's own, they are all that is left of each call."""

from spanward_processors.conventions.convention import Convention

CONVENTION = Convention.model_validate({
    "rank": 5,
    "spans": "raw_gen_ai_request",
    "kinds": {"span.name": {"model": "raw_gen_ai_request"}},
    "fields": {
        "response_model": ["llm.*.model", "llm.*.modelVersion"],
        "response_id": ["llm.*.id", "llm.*.responseId"],
        "finish_reason": ["llm.*.stop_reason", "llm.*.stopReason"],
        "usage": ["llm.*.usage", "llm.*.usageMetadata"],
        "input_messages": ["llm.*.messages", "llm.*.contents"],
        "output_messages": ["llm.*.choices", "llm.*.candidates", "llm.*.content"],
    },
})  # fmt: skip
