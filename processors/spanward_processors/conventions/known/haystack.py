"""Haystack's Agent. It has usage only inside the content, which is off by default."""

from spanward_processors.conventions.convention import Convention

CONVENTION = Convention.model_validate({
    "rank": 45,
    "spans": "haystack.agent.*",
    "kinds": {
        "span.name": {"model": "*.step.llm", "tool": "*.step.tool", "agent": "*.run"},
    },
    "fields": {
        "input": "haystack.agent.step.*.input",
        "output": "haystack.agent.step.*.output",
        "tool": "haystack.tool.name",
        "failed": "haystack.tool.error",
    },
})  # fmt: skip
