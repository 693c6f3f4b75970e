"""Says in a sentence why a run was stopped or kept, and why it has no payloads."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, repeat

from spanward_collector.console.views.messages import error_of
from spanward_collector.console.views.sources import Sources
from spanward_collector.console.views.spans import steps_depth_first
from spanward_collector.console.views.stored import LoadedRun, Step
from spanward_collector.console.views.values import Json, shortened
from spanward_processors.base.wording import listed
from spanward_processors.export.pending import Workspace
from spanward_processors.export.spans import LIFT
from spanward_processors.otlp.values import as_text
from spanward_processors.pipeline.control import MANUAL
from spanward_processors.run import verdict

_LONGEST, _MOST_ESCALATIONS = 300, 10
_RECOVERY_SPANS = ("spanward.undo", "spanward.probe", "spanward.escalation")
_NEEDS_A_PERSON = {
    "retry_budget_spent": "its retries were spent",
    "no_clean_rollback": "it could not be undone",
    "outcome_unknown": "nobody knows whether it landed",
}


@dataclass(frozen=True)
class Facts:
    """What is known of how a run went."""

    run: LoadedRun
    reasons: Sequence[str]
    trip: Step | None
    findings: list[Json]
    effects: list[Json]
    is_open: bool
    has_ended: bool
    told: bool | None

    @property
    def is_thinned_out(self) -> bool:
        return bool(self.run.own("sampling.thinned_out")) and Workspace.HOT not in self.run.workspaces


def why(facts: Facts) -> list[Json]:
    """Returns a sentence for each reason, most severe first, with the span that shows it."""
    if reasons := [reason for reason in facts.reasons if reason != verdict.SAMPLED] or facts.reasons:
        openings = chain(["Not kept in full, although" if facts.is_thinned_out else "Kept because"], repeat("Also,"))
        return [
            one for opening, reason in zip(openings, reasons, strict=False) for one in _because(opening, reason, facts)
        ]
    is_going = facts.is_open and not facts.has_ended
    sentence = "This run is still going, and nothing has gone wrong." if is_going else "Nothing went wrong in this run."
    return [_why(None, sentence)]


def why_no_payloads(sources: Sources, facts: Facts) -> str | None:
    """By what is on record with the run, since the policy may have changed."""
    run, steps = facts.run, facts.run.spans.steps.values()
    if steps and all(step.is_full for step in steps):
        return None
    if not facts.reasons and facts.is_open:
        return "Its spans wait in the spool, unscrubbed. They appear here when it goes wrong or settles."
    if facts.is_thinned_out:
        kept = _rate(run) or "a share"
        return f"Many runs had the same error, so a rate kept only {kept} of them in full. This one was thinned out."
    if not facts.reasons:
        sample = f"the sample, which a rate had set to {share}" if (share := _rate(run)) else "the sample"
        pruned = f"It was a success outside {sample}, so its messages and tool data were not kept."
        return pruned if steps else f"{pruned} Its metadata is in cold's backend, unless a drop rule matched it."
    if run.own("payload_lost") or any(step.own("payload_lost") for step in steps):
        return "Payloads had been given up, for room or after the late window, before this run turned out to need them."
    if Workspace.HOT not in (*sources.local, *run.workspaces):
        return (
            "The hot workspace is not local, so look for the trace id in your backend. "
            "With workspaces.hot.local set to true, the console shows payloads too."
        )
    if facts.is_open:
        return "Its spans are on their way through the scrubber."
    if Workspace.HOT in run.workspaces:
        return "Its payloads have been deleted, because their retention was over or the disk was short of room."
    return "Hot's local copy does not have it: it has been deleted there, or it went only to a backend."


def _rate(run: LoadedRun) -> str | None:
    """The share of such runs that a rate kept."""
    if not re.fullmatch("[0-9a-f]{1,14}", threshold := as_text(run.own("sampling.threshold"))):
        return None
    return f"{100 * (1 - int(threshold, 16) / 16 ** len(threshold)):.3g}%"


def _why(reason: str | None, sentence: str, span_id: str | None = None, *, is_resolved: bool = False) -> Json:
    return {"reason": reason, "sentence": sentence, "span_id": span_id, "is_resolved": is_resolved}


def _because(opening: str, reason: str, facts: Facts) -> list[Json]:
    run, step = facts.run, None
    if reason in (verdict.BREAKER, verdict.WOULD_ABORT):
        return [_tripped(reason, facts)]
    if reason == verdict.ESCALATION:
        return _escalations(facts.effects)
    if finding := next((one for one in facts.findings if one["name"] == reason), None):
        sentence, span_id = f"{opening} {_as_clause(finding['message'])}", next(iter(finding["span_ids"]), None)
        return [_why(reason, sentence, span_id, is_resolved=finding["is_resolved"])]
    if reason == verdict.GUARDRAIL:
        step = next((run.spans.steps[key] for key, info in run.spans.info.items() if info.guardrail), None)
        where = f", at {shortened(step.span.name, _LONGEST)}" if step else ""
        sentence = f"{opening} a guardrail or an evaluation went against it{where}."
    elif reason == verdict.ERROR:
        step = _last_failure(run)
        sentence = f"{opening} {_failed(run, step) if step else 'it had an error.'}"
    elif reason == verdict.SAMPLED:
        rate = f", which a rate had set to {share}" if (share := _rate(run)) else ""
        sentence = f"Nothing went wrong in this run. It was kept as part of the sample{rate}."
    else:
        sentence = f"{opening} it matches the rule {reason}."
    return [_why(reason, sentence, step.span.span_id.hex() if step else None)]


def _escalations(effects: list[Json]) -> list[Json]:
    """Each that is open, the gravest first."""
    found = []
    for effect in [one for one in effects if one["needs_a_person"]][:_MOST_ESCALATIONS]:
        cause = _NEEDS_A_PERSON.get(effect["escalation"]["cause"], "the guard gave up")
        sentence = f"A person is needed for {effect['tool']}: {cause}."
        found.append(_why(verdict.ESCALATION, sentence, effect["escalation"]["span_id"]))
    if found:
        return found
    if closed := [one for one in effects if one["escalation"]]:
        sentence = f"The guard had called a person for {listed(one['tool'] for one in closed)}. That is closed."
        return [_why(verdict.ESCALATION, sentence, closed[0]["escalation"]["span_id"], is_resolved=True)]
    return [_why(verdict.ESCALATION, "The guard has called for a person.")]


def _tripped(reason: str, facts: Facts) -> Json:
    """It says "stopped" only of an agent that was told."""
    trip, last = facts.trip, next(reversed(facts.run.decisions), None)
    if reason == verdict.BREAKER and last and last.span.name == LIFT:
        sentence = f"Lifted by {_text(last, 'breaker.by')}: {_text(last, 'breaker.message')}"
        return _why(reason, sentence, last.span.span_id.hex(), is_resolved=True)
    message = _text(trip, "breaker.message")
    because = f" because {_as_clause(message)}" if message else "."
    if reason == verdict.WOULD_ABORT:
        sentence = f"The breaker only observes, but would have stopped it{because}"
    elif _text(trip, "breaker.rule") == MANUAL:
        sentence = f"{'Stopped' if facts.told else 'Aborted'} by {_text(trip, 'breaker.by') or 'hand'}: {message}"
    elif facts.told:
        sentence = f"Stopped{because}"
    else:
        ran_on = facts.told is False and (facts.has_ended or not facts.is_open)
        sentence = f"The breaker tripped{because}{' Nothing stopped the agent.' * ran_on}"
    return _why(reason, sentence, _culprit(facts.run, trip).hex() if trip else None)


def _culprit(run: LoadedRun, trip: Step) -> bytes:
    """A trip bears the time of the call that caused it. A call that was refused has no span, so the last one serves."""
    at, rule = trip.span.start_time_unix_nano, trip.own("breaker.rule")
    turns = [(turn.start, run.spans.main_span(turn)) for turn in run.spans.turns]
    calls = [(call.start, call.span_id) for call in run.spans.recounted.tally.spending.tool_calls.in_order]
    among = [] if rule == MANUAL else calls if rule in ("repeated_failures", "no_progress", "tool_calls") else turns
    before = [one for one in among if one[0] <= at and one[1] in run.spans.steps]
    return before[-1][1] if before else trip.span.span_id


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
    words = error["line"] or error["type"]
    return f"{what} failed{f': {words}' if words else '.'}"


def _text(step: Step | None, key: str) -> str:
    return shortened(step and step.own(key), 2 * _LONGEST)
