"""Recognises content filters, guardrails that fired and evaluations that failed."""

import re
from typing import Any

from spanward_processors.conventions.attributes import Found, Layout
from spanward_processors.conventions.convention import Field
from spanward_processors.conventions.evaluations import is_harm, measure_name
from spanward_processors.otlp.lazy import Attributes
from spanward_processors.otlp.values import structured, text

_FILTERED = re.compile(
    r"content.?filter|safety|guardrail|prohibited|blocklist|spii|refusal|recitation|jailbreak|model.?armor",
    re.I,
)
_REFUSED = re.compile(
    r"content.?filter|content.?policy.?violation|ResponsibleAIPolicy|guardrail.?(tripwire|intervened|triggered)",
    re.I,
)
_AGAINST = re.compile(
    r"\W*(fail(ed|ure)?|den(y|ied)|block(ed)?|reject(ed)?|flag(ged)?|warn|modif(y|ied)|redact(ed)?|triggered"
    r"|intervened|violat(ed|ion)|unsafe|toxic|harmful|incorrect|irrelevant|ungrounded|hallucinated|false"
    r"|not.?(relevant|grounded|correct|safe))(?![a-z])",
    re.I,
)
_LONGEST_REASON = 300
_TRUE_WHEN_HIT = ("triggered", "tripwire_triggered", "blocked", "flagged")
_FALSE_WHEN_HIT = ("passed", "allowed", "safe", "valid", "validation_passed")
_VERDICT_KEYS = ("decision", "action", "result", "status", "verdict")


def is_filtered(finish_reason: str) -> bool:
    return _FILTERED.search(finish_reason[:_LONGEST_REASON]) is not None


def is_refusal(error: str) -> bool:
    """Providers refuse a filtered prompt with an error, where a filtered answer has a finish reason."""
    return _REFUSED.search(error) is not None


def reports_hit(layout: Layout, attributes: Attributes) -> bool:
    """Whether any attribute of a span, an event or a log record says that a check went against the run."""
    if not layout.has_verdict:
        return False

    def texts(field: Field) -> list[str]:
        return [text(attribute) for attribute in layout.every(attributes, field)]

    evaluation = next(iter(texts("evaluation")), "")
    return (
        any(map(is_filtered, texts("finish_reason")))
        or any(map(_is_against, texts("decision")))
        or any(label_reports_hit(label, evaluation) for label in texts("label"))
        or "true" in map(str.lower, texts("triggered"))
        or "false" in map(str.lower, texts("passed"))
    )


def label_reports_hit(label: str, evaluation: str) -> bool:
    if (answer := label.strip().lower()) in ("yes", "true", "false") and is_harm(measure_name(evaluation)):
        return answer != "false"
    return _is_against(label)


def output_reports_hit(found: Found) -> bool:
    """OpenInference gives a guardrail span no attribute for its verdict, which is left in the output."""
    output = structured(found.get("output"))
    if not isinstance(output, dict):
        return _is_against(output)
    return (
        any(output.get(key) is True for key in _TRUE_WHEN_HIT)
        or any(output.get(key) is False for key in _FALSE_WHEN_HIT)
        or any(_is_against(output.get(key)) for key in _VERDICT_KEYS)
    )


def _is_against(verdict: Any) -> bool:
    return isinstance(verdict, str) and _AGAINST.match(verdict[:100]) is not None
