"""What a run changed and what became of each change, from the guard's spans."""

from collections import Counter

from spanward_collector.console.views.messages import tool_content
from spanward_collector.console.views.stored import LoadedRun, Step
from spanward_collector.console.views.values import Json, shortened
from spanward_processors.otlp.values import as_text

_MOST_LISTED, _MOST_UNDOS, _MOST_LEVELS = 200, 10, 4
_FATES = {
    "done": "stands",
    "held": "stands",
    "accepted": "accepted",
    "undone": "undone",
    "stranded": "stranded",
    "failed": "no_change",
    "dropped": "no_change",
    "waiting": "no_change",
}
"""Maps a state in the guard's journal to what the console shows. Any other state is shown as in doubt."""
_GRAVEST_FIRST = ("stranded", "in_doubt", "accepted", "stands", "undone", "no_change")


def side_effects(run: LoadedRun) -> Json | None:
    """None if the agent has no guard, as nothing then says which of its calls were writes."""
    steps = [step for step in run.spans.steps.values() if step.span.name.startswith("spanward.")]
    if not any(step.own("effect.run") or step.own("escalation.run") for step in steps):
        return None
    by_action: dict[tuple[str, str], list[Step]] = {}
    closed_at: dict[str, int] = {}
    for step in sorted(steps, key=lambda step: step.span.end_time_unix_nano):
        journal = as_text(step.own("effect.run") or step.own("escalation.run"))
        if step.own("effect.name"):
            by_action.setdefault((journal, as_text(step.own("effect.number"))), []).append(step)
        elif step.own("effect.status") not in (None, "escalated"):
            closed_at[journal] = step.span.end_time_unix_nano
    effects = [_effect(run, history, closed_at.get(journal, 0)) for (journal, _), history in by_action.items()]
    effects = [effect for effect in effects if effect["is_write"] or effect["escalation"]]
    effects.sort(key=lambda effect: (not effect["needs_a_person"], _GRAVEST_FIRST.index(effect["fate"])))
    counts = Counter(effect["fate"] for effect in effects)
    return {"counts": {fate: counts[fate] for fate in _GRAVEST_FIRST}, "effects": effects[:_MOST_LISTED]}


def _effect(run: LoadedRun, history: list[Step], closed_at: int) -> Json:
    """`closed_at` is when the guard last said that the run had no open escalation."""
    first, last = history[0], history[-1]
    state, is_write = _text(last, "effect.state"), first.own("effect.effect") != "read"
    fate = _FATES.get(state or "", "in_doubt") if is_write else "no_change"
    escalation = next((step for step in reversed(history) if step.span.name == "spanward.escalation"), None)
    is_closed = escalation is not None and closed_at >= last.span.end_time_unix_nano
    has_healed = last.span.name == "spanward.decision" or (last is not escalation and state in ("done", "undone"))
    needs_a_person = bool(escalation and not (is_closed or has_healed))
    undos = [step for step in history if step.span.name == "spanward.undo"]
    return {
        "span_id": first.span.span_id.hex(),
        "tool": _text(first, "effect.name"),
        "arguments": _arguments(run, first),
        "is_write": is_write,
        "branch": _text(first, "branch.name"),
        "reversibility": _text(first, "effect.reversibility"),
        "state": state,
        "fate": "accepted" if is_closed and fate in ("stranded", "in_doubt") else fate,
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
        "needs_a_person": needs_a_person,
        "escalation": escalation
        and {"span_id": escalation.span.span_id.hex(), "cause": _text(escalation, "escalation.cause")},
        "record": escalation and _text(escalation, "escalation.record"),
    }


def _arguments(run: LoadedRun, step: Step) -> str | None:
    """The guard's spans have no arguments, but the tool call round them has."""
    span_id, tally = step.span.span_id, run.spans.recounted.tally
    for _ in range(_MOST_LEVELS):
        if call := tally.spending.tool_calls.by_span.get(span_id := tally.parents.get(span_id, b"")):
            return as_text(tool_content(run.spans, call, 300)["arguments"]) or None
    return None


def _text(step: Step, key: str) -> str | None:
    return shortened(step.own(key), 300) or None
