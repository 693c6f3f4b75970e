"""What agents and people ask of a live run: may it go on, stop it, let it go on."""

import secrets
from dataclasses import dataclass
from functools import partial

from spanward_processors.base.matching import AGENT, USER
from spanward_processors.breaker.breaker import TripDecision
from spanward_processors.breaker.rules import Breach, Step
from spanward_processors.conventions.info import USER_KEY, Pairs
from spanward_processors.conventions.table import LONGEST_NAME
from spanward_processors.export import spans
from spanward_processors.pipeline.pipeline import Pipeline
from spanward_processors.pipeline.steps import Clock, Steps
from spanward_processors.pools.settings import SPEND_RULE
from spanward_processors.run import records
from spanward_processors.run.state import Run

MANUAL = "manual"
"""The rule of an abort by hand."""
PROXY_CALL = "spanward.proxy."
"""Begins the `call_id` of the proxy's checkpoints."""


class RefusedError(Exception):
    """The run is in no state for that."""


@dataclass(frozen=True, slots=True)
class CheckpointRequest:
    trace_id: bytes
    step: Step
    call_id: str = ""
    conversation: str = ""
    tally_id: str = ""
    """From an earlier answer, if the agent leaves out unstored spans that were counted then."""
    agents: tuple[str, ...] = ()
    """Those at work in the run, whose spans have not ended."""
    attributes: Pairs = ()
    """Of the run, as its spans would have them: `user.id`, `service.name`, and any that the policy asks about."""

    @property
    def is_from_proxy(self) -> bool:
        return self.call_id.startswith(PROXY_CALL)


@dataclass(frozen=True, slots=True)
class CheckpointReply:
    abort: records.Trip | None
    remaining: dict[str, float]
    """By rule, for the limits that are on and enforced."""
    tally_id: str = ""
    """Changes when the run is rebuilt from the spool, which loses the counts of unstored spans."""


def preparing(pipeline: Pipeline, question: CheckpointRequest, clock: Clock) -> Steps:
    """Does what would make `checkpoint` slow, if that follows at once."""
    yield from pipeline.fetching(question.trace_id)
    run = pipeline.runs[question.trace_id]
    is_judged = question.tally_id in ("", run.tally.id) and not (question.is_from_proxy and question.step == "none")
    if run.is_long and is_judged:
        name(pipeline, question, clock())
        yield from pipeline.catching_up(run, clock)


def checkpoint(pipeline: Pipeline, question: CheckpointRequest, now: float) -> CheckpointReply:
    run = pipeline.runs[question.trace_id]
    tally_id = run.tally.id = run.tally.id or secrets.token_hex(8)
    if question.tally_id not in ("", tally_id) and not run.breaker.trip:
        return CheckpointReply(None, {}, tally_id)  # the agent asks again, with the spans that are missing
    name(pipeline, question, now)
    reservations = run.tally.spending.reservations
    is_reserved = question.call_id in reservations.call_ids
    if question.is_from_proxy:
        if question.step == "none":  # it only brings spans, and cannot tell the agent of an abort
            return CheckpointReply(None, {}, tally_id)
        # A guard in the agent has reserved this very call.
        is_reserved |= any(not call_id.startswith(PROXY_CALL) for call_id in reservations)
    elif is_reserved and question.step == "none":
        pipeline.record(run, records.Release(now, question.call_id))
    asking = "none" if is_reserved and question.step == "model" else question.step

    pipeline.trip(run, pipeline.breaker.at_checkpoint(run, asking, now), now)
    if pipeline.pools.is_on:
        pipeline.pools.at_checkpoint(run, now)
    if run.breaker.trip:
        if not run.breaker.told:
            pipeline.record(run, records.AbortReported(now))
        return CheckpointReply(run.breaker.trip, {}, tally_id)
    if asking == "model":
        pipeline.record(run, records.Reservation(now, question.call_id))
    return CheckpointReply(None, _remaining(pipeline, run, now), tally_id)


def name(pipeline: Pipeline, question: CheckpointRequest, now: float) -> None:
    """Records what the question says of its run, if that is new."""
    run, policy = pipeline.runs[question.trace_id], pipeline.policy
    tally = run.tally
    given = {key: value[:LONGEST_NAME] for key, value in question.attributes if value and key in policy.kept_attributes}
    if not tally.user and USER not in given:
        user_keys = pipeline.intake.reader.general.table.keys["user"]
        for key, value in question.attributes:
            if value and key in user_keys:
                given = {USER: value[:LONGEST_NAME], USER_KEY: key} | given
    attributes = tuple((key, value) for key, value in given.items() if key not in tally.attributes)
    if attributes or (question.conversation and not tally.conversation):
        named = records.Named(now, tally.conversation or question.conversation, (), attributes)
        pipeline.charge_for(partial(pipeline.record, run, named), run, now)
    for agent in question.agents:
        if not all(map(tally.outcomes.get, policy.met_by(AGENT, agent))):
            pipeline.record(run, records.Named(now, tally.conversation, (agent,)))


def abort(pipeline: Pipeline, trace_id: bytes, by: str, reason: str, now: float) -> None:
    run = pipeline.runs[trace_id]
    if not (run.opened_at or run.summarized):
        raise RefusedError(f"the gateway knows no run {trace_id.hex()}")
    if run.breaker.trip:
        raise RefusedError(f"the run is stopped already: {run.breaker.trip.rule}")
    breach = Breach(MANUAL, 0, 0, round(now * 1e9), reason, by=by)
    pipeline.trip(run, TripDecision(breach, enforced=True), now)


def lift(pipeline: Pipeline, trace_id: bytes, by: str, reason: str, now: float) -> None:
    run = pipeline.runs[trace_id]
    if not run.breaker.trip:
        raise RefusedError(f"the gateway knows no stopped run {trace_id.hex()}")
    pipeline.pools.lift_conversation(run, now)
    span = spans.lift_span(run, round(now * 1e9), by, reason)
    pipeline.record(run, records.Lift(now, by, reason, span, exempts=run.breaker.trip.rule == SPEND_RULE))


def _remaining(pipeline: Pipeline, run: Run, now: float) -> dict[str, float]:
    budget = pipeline.breaker.budget_of(run)
    if budget is None or budget.mode == "observe":
        return {}
    return {rule: max(round(limit - used, 6), 0) for rule, (used, limit) in pipeline.breaker.usage(run, now).items()}
