"""Langfuse's SDKs."""

from spanward_processors.conventions.convention import Convention

CONVENTION = Convention.model_validate({
    "rank": 45,
    "kinds": {
        "langfuse.observation.type": {
            "model": "generation", "tool": "tool", "agent": "agent", "guardrail": "guardrail",
            "lookup": ["embedding", "retriever"], "other": ["chain", "evaluator", "event"],
        },
    },
    "fields": {
        "conversation": "langfuse.session.id",
        "user": "langfuse.user.id",
        "input": "langfuse.observation.input",
        "output": "langfuse.observation.output",
        "status": "langfuse.observation.level",
        "response_model": "langfuse.observation.model.name",
        "usage": "langfuse.observation.usage_details",
        "cost": "langfuse.observation.cost_details",
    },
    "metadata": ["langfuse.environment", "langfuse.release", "langfuse.version", "langfuse.observation.prompt.name"],
    "payload": ["langfuse.*.metadata*", "langfuse.trace.*put"],
})  # fmt: skip
