"""Says in a sentence why a run was stopped or kept, and why it has no payloads."""

import math
from collections.abc import Sequence
from itertools import chain, repeat

from spanward_collector.console.views.messages import error_of
from spanward_collector.console.views.sources import Sources
from spanward_collector.console.views.spans import steps_depth_first
from spanward_collector.console.views.stored import LoadedRun, Step
from spanward_collector.console.views.values import Json, shortened
from spanward_processors.export.pending import Workspace
from spanward_processors.run import verdict

_LONGEST = 300
_RECOVERY_SPANS = ("spanward.undo", "spanward.probe", "spanward.escalation")
_NEEDS_A_PERSON = {
    "retry_budget_spent": "its retries were spent",
    "no_clean_rollback": "it could not be undone",
    "outcome_unknown": "nobody knows whether it landed",
}


def why(
    run: LoadedRun, reasons: Sequence[str], trip: Step | None, findings: list[Json], *, is_open: bool
) -> list[Json]:
    """Returns a sentence for each reason, most severe first, with the span that shows it."""
    if told := [reason for reason in reasons if reason != verdict.SAMPLED] or reasons:
        openings = chain(["Kept because"], repeat("Also,"))
        return [_because(opening, reason, run, trip, findings) for opening, reason in zip(openings, told, strict=False)]
    sentence = "This run is still going, and nothing has gone wrong." if is_open else "Nothing went wrong in this run."
    return [{"reason": None, "sentence": sentence, "span_id": None}]


def why_no_payloads(sources: Sources, run: LoadedRun, reasons: Sequence[str], *, is_open: bool) -> str | None:
    steps = run.spans.steps.values()
    if steps and all(step.is_full for step in steps):
        return None
    if not reasons and is_open:
        return "Its spans wait in the spool, unscrubbed. They appear here when it goes wrong or settles."
    if not reasons:
        share = f"{sources.policy.sampling.keep_successes * 100:g}%"
        pruned = f"It was a success outside the {share} sample, so its messages and tool data were not kept."
        return pruned if steps else f"{pruned} Its metadata is in the backend of the cold workspace."
    if run.own("payload_lost") or any(step.own("payload_lost") for step in steps):
        return "Payloads had been given up, for room or after the late window, before this run turned out to need them."
    if Workspace.HOT not in sources.local and not (
        verdict.verdict_of(reasons) is verdict.Verdict.VIOLATION and Workspace.COLD in run.workspaces
    ):
        return (
            "Its payloads went to your backend, where the trace id finds them. "
            "With workspaces.hot.local set to true, the console shows them too."
        )
    if is_open:
        return "Its spans are on their way through the scrubber."
    return "Its payloads have been deleted, because their retention is over."


def _because(opening: str, reason: str, run: LoadedRun, trip: Step | None, findings: list[Json]) -> Json:
    step = span_id = None
    if reason in (verdict.BREAKER, verdict.WOULD_ABORT):
        sentence, step = _tripped(reason, trip), trip
    elif reason == verdict.ESCALATION:
        step = next((one for one in run.spans.steps.values() if one.span.name == "spanward.escalation"), None)
        cause = _NEEDS_A_PERSON.get(_text(step, "escalation.cause"), "the guard gave up")
        sentence = f"A person is needed for {_text(step, 'effect.name') or 'an action'}: {cause}."
    elif reason == verdict.GUARDRAIL:
        step = next((run.spans.steps[key] for key, info in run.spans.info.items() if info.guardrail), None)
        where = f", at {shortened(step.span.name, _LONGEST)}" if step else ""
        sentence = f"{opening} a guardrail or an evaluation went against it{where}."
    elif reason == verdict.ERROR:
        step = _last_failure(run)
        sentence = f"{opening} {_failed(run, step) if step else 'it had an error.'}"
    elif reason == verdict.SAMPLED:
        sentence = "Nothing went wrong in this run. It was kept as part of the sample."
    elif finding := next((one for one in findings if one["name"] == reason), None):
        sentence = f"{opening} {_as_clause(finding['message'])}"
        span_id = next(iter(finding["span_ids"]), None)
    else:
        sentence = f"{opening} it matches the rule {reason}."
    return {"reason": reason, "sentence": sentence, "span_id": step.span.span_id.hex() if step else span_id}


def _tripped(reason: str, trip: Step | None) -> str:
    message = _text(trip, "breaker.message")
    if _text(trip, "breaker.rule") == "manual":
        return f"Stopped by {_text(trip, 'breaker.by') or 'hand'}: {message}"
    opening = "Stopped" if reason == verdict.BREAKER else "The breaker only observes, but would have stopped it"
    if not message:
        return "Stopped by the breaker." if reason == verdict.BREAKER else f"{opening}."
    return f"{opening} because {_as_clause(message)}"


def _as_clause(sentence: str) -> str:
    return sentence[:1].lower() + sentence[1:]


def _last_failure(run: LoadedRun) -> Step | None:
    """Finds the last failed span, since the run recovered from earlier ones. Spans inside a failed call are skipped."""
    last, call_depth = None, math.inf
    for step, depth in steps_depth_first(run):
        if depth <= call_depth and not step.is_ours and step.span.name not in _RECOVERY_SPANS:
            info, call_depth = run.spans.info[step.span.span_id], math.inf
            if info.failed:
                last, call_depth = step, depth if info.tool_call or info.model_call else math.inf
    return last


def _failed(run: LoadedRun, step: Step) -> str:
    info = run.spans.info[step.span.span_id]
    error = error_of(step, info, _LONGEST) or {}
    tool = info.tool_call.name if info.tool_call else _text(step, "effect.name")
    what = f"the tool {tool}" if tool else shortened(step.span.name.replace("spanward.", "the "), _LONGEST)
    words = (error["message"] or error["type"]).strip().partition("\n")[0]
    return f"{what} failed{f': {words}' if words else '.'}"


def _text(step: Step | None, key: str) -> str:
    return shortened(step and step.own(key), 2 * _LONGEST)
