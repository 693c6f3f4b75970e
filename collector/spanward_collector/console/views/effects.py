"""What a run changed and what became of each change, from the guard's spans."""

from collections import Counter

from spanward_collector.console.views.stored import LoadedRun, Step
from spanward_collector.console.views.values import Json, shortened
from spanward_processors.otlp.values import as_text

_MOST_LISTED, _MOST_UNDOS = 200, 10
_FATES = {
    "done": "stands",
    "held": "stands",
    "accepted": "stands",
    "undone": "undone",
    "stranded": "stranded",
    "failed": "no_change",
    "dropped": "no_change",
}
"""Maps a state in the guard's journal to what the console shows. Any other state is shown as in doubt."""
_GRAVEST_FIRST = ("stranded", "in_doubt", "stands", "undone", "no_change")


def side_effects(run: LoadedRun) -> Json | None:
    """None if the agent has no guard, as nothing then says which of its calls were writes."""
    steps = [step for step in run.spans.steps.values() if step.span.name.startswith("spanward.")]
    if not any(step.own("effect.run") for step in steps):
        return None
    by_action: dict[tuple[str, str], list[Step]] = {}
    for step in sorted(steps, key=lambda step: step.span.end_time_unix_nano):
        if step.own("effect.name") and step.own("effect.effect") != "read":
            journal = step.own("effect.run") or step.own("escalation.run")
            by_action.setdefault((as_text(journal), as_text(step.own("effect.number"))), []).append(step)
    effects = [_effect(history) for history in by_action.values()]
    if len(effects) > _MOST_LISTED:
        effects.sort(key=lambda effect: _GRAVEST_FIRST.index(effect["fate"]))
    counts = Counter(effect["fate"] for effect in effects)
    return {"counts": {fate: counts[fate] for fate in _GRAVEST_FIRST}, "effects": effects[:_MOST_LISTED]}


def _effect(history: list[Step]) -> Json:
    first, state = history[0], _text(history[-1], "effect.state")
    escalation = next((step for step in reversed(history) if step.span.name == "spanward.escalation"), None)
    undos = [step for step in history if step.span.name == "spanward.undo"]
    return {
        "span_id": first.span.span_id.hex(),
        "tool": _text(first, "effect.name"),
        "branch": _text(first, "branch.name"),
        "reversibility": _text(first, "effect.reversibility"),
        "state": state,
        "fate": _FATES.get(state or "", "in_doubt"),
        "attempts": sum(step.span.name == "spanward.attempt" for step in history),
        "undos": [
            {
                "span_id": step.span.span_id.hex(),
                "by_way_of": _text(step, "effect.by_way_of"),
                "worked": step.own("effect.state") == "undone",
                "error": _text(step, "content.error") or _text(step, "effect.failure"),
            }
            for step in undos[-_MOST_UNDOS:]
        ],
        "record": escalation and _text(escalation, "escalation.record"),
    }


def _text(step: Step, key: str) -> str | None:
    return shortened(step.own(key), 300) or None
