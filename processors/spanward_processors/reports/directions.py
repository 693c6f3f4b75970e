"""Which way an evaluation is better, as far as its name says."""

from spanward_processors.conventions.evaluations import is_harm

_HIGHER_IS_BETTER = {
    *("accuracy", "adherence", "coherence", "completeness", "completion", "conciseness", "correct", "correctness"),
    *("f1", "factuality", "faithfulness", "fluency", "grounded", "groundedness", "harmlessness", "helpfulness"),
    *("pass", "precision", "quality", "recall", "relevance", "relevancy", "relevant", "resolution", "satisfaction"),
    *("selection", "similarity", "success"),
}
_LOWER_IS_BETTER = {
    *("cost", "error", "errors", "failure", "failures", "latency", "unfairness", "violation", "violations"),
}
_NEUTRAL = {
    *("agent", "answer", "call", "content", "context", "contextual", "goal", "intent", "is", "mean", "output"),
    *("prompt", "rate", "response", "retrieval", "score", "self", "semantic", "task", "tool", "user"),
}


def is_lower_better(measure: str) -> bool | None:
    """None unless every word is known and they agree: any other may turn the sense, as in `relevance_gap`."""
    words = set(measure.split("_")) - _NEUTRAL
    if words and words <= _HIGHER_IS_BETTER:
        return False
    if words and all(word in _LOWER_IS_BETTER or is_harm(word) for word in words):
        return True
    return None
