"""The keys that guardrail libraries commonly write, and Spanward's own."""

from spanward_processors.conventions.convention import Convention

CONVENTION = Convention.model_validate({
    "rank": 100,
    "fields": {
        "guardrail": "guardrail.name",
        "decision": ["guardrail.result", "guardrail.status", "guardrail.action", "guardrail.decision"],
        "triggered": ["guardrail.triggered", "guardrail.blocked"],
        "passed": "guardrail.passed",
        "response_model": "spanward.model",
        "usage": "spanward.usage",
        "inline": "spanward.guardrail.inline",
    },
    "metadata": [
        "spanward.restored", "spanward.payload_lost", "spanward.effect.*", "spanward.branch.*", "spanward.escalation.*",
        "spanward.screen.*", "spanward.identity.*", "spanward.state.*", "spanward.lock.*",
    ],
    "payload": "guardrail.result",  # some put the checked text there
})  # fmt: skip
