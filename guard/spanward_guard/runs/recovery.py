"""Takes up runs that no process holds: those of dead processes, and those on which a person has decided."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Literal

from spanward_guard.errors import JournalError
from spanward_guard.journal.history import IN_DOUBT, Action, Event, History, Phase, State
from spanward_guard.journal.ledger import Ledger
from spanward_guard.journal.store import Journal
from spanward_guard.runs.settling import can_still_roll_back, hand_over, is_owed, settle
from spanward_guard.runtime import Runtime
from spanward_guard.telemetry import prefixed
from spanward_guard.tools.attempts import Attempts
from spanward_guard.tools.job import Job, Services

log = logging.getLogger("spanward_guard")

WITHOUT_TOOLS = ("accept", "not-landed")
"""The decisions that only state a fact. What follows from one can be left to a process that has the tools."""

Decision = Literal["retry", "rollback", "accept", "not-landed"]


async def recover(services: Services, runtime: Runtime) -> dict[str, str]:
    """The status in which each recovered run ended, by its id. One run's trouble does not hold up the others."""
    statuses = {}
    for run_id in await runtime.call(partial(_due, services.journal)):
        try:
            history = await runtime.call(partial(services.journal.read, run_id))
            if not history or not _is_ours(services, history):
                continue
            if ledger := await runtime.call(partial(Ledger.claim, services.journal, run_id, only_if_due=True)):
                statuses[run_id] = await _settle_in_its_trace(Job(services, ledger, runtime))
        except Exception as error:
            log.warning("Run %s was not recovered: %s", run_id, error, exc_info=not isinstance(error, JournalError))
    while await runtime.call(services.journal.expire_some):
        pass
    return statuses


async def decide(
    services: Services, runtime: Runtime, run_id: str, decision: Decision, by: str, reason: str, call: int | None = None
) -> str:
    """Carries out a person's decision on a run, and returns its status. `call` narrows `not-landed` to one call."""
    history = await runtime.call(partial(services.journal.read, run_id))
    if not history:
        raise JournalError(f"the journal has no run {run_id}")
    if decision != "rollback" and not history.escalated:
        raise JournalError(f"run {run_id} has no open escalation")
    if decision == "not-landed":
        await runtime.call(partial(_check_not_landed, services.journal, history, call))
    if not (ledger := await runtime.call(partial(Ledger.claim, services.journal, run_id))):
        raise JournalError(f"run {run_id} is still held by a process")
    job = Job(services, ledger, runtime)
    try:
        ledger.note(Event("decision", 0, decision, {"by": by}, {"reason": reason}))
        if decision == "rollback" or job.history.phase is Phase.OPEN:
            failure = job.history.content.get("failure") or f"{by} rolled it back"
            job.note_phase(Phase.ROLLING_BACK, {"failure": failure})
        if decision == "not-landed":
            for action in (decided := _in_doubt(job.history, call)):
                _note_not_landed(job, action, by)
        else:
            for action in (decided := job.history.escalated):
                await _reopen(job, action, decision, by)
        await job.flush()
        if decision not in WITHOUT_TOOLS:
            return await _settle_in_its_trace(job)
        with _in_its_trace(job):
            _report_decision(job, decided)
            if missing := _unknown_tools(services, job.history):
                _leave_to_others(run_id, missing)
            else:
                await settle(job)
        return job.history.status
    finally:
        hand_over(job)


def _due(journal: Journal) -> list[str]:
    """The runs whose lease has run out, and those that waited for a stalled process which has died since."""

    def has_lost_a_process(run_id: str) -> bool:
        history = journal.read(run_id, content_is_optional=True)
        return bool(history and any(map(journal.liveness.is_dead, history.unfinished_holders)))

    return [*(run.id for run in journal.find(due=True)), *filter(has_lost_a_process, journal.waiting_for_stalled())]


async def _reopen(job: Job, action: Action, decision: Decision, by: str) -> None:
    """Puts an escalated action in the state from which settling does what the person asked."""
    tool, is_unwanted = job.tool_of(action), job.history.is_unwanted(action)
    if decision == "accept":
        return job.note(action, State.ACCEPTED, overridden_by=by)
    if not tool:
        return None
    for holder in list(action.begun) if decision == "retry" else ():
        job.note(action, action.state, ended_by=holder, overridden_by=by)
    if action.state in IN_DOUBT:
        job.note(action, State.UNKNOWN, overridden_by=by)
        await Attempts(job, action, tool).resolve()
    match action.state:
        case State.STRANDED if tool.reversal and not action.may_be_captured:
            state = State.UNDOING
        case State.STRANDED:
            return None
        case State.UNKNOWN if decision == "rollback" and tool.undo:
            state = State.UNDOING
        case State.UNKNOWN | State.FAILED if action.writes and not is_unwanted:
            # If the retry does not land, a rollback must still reckon with the attempt that may have.
            return job.note(action, State.WAITING, overridden_by=by, presumed=action.state is State.UNKNOWN or None)
        case _:
            state = action.state
    return job.note(action, state, overridden_by=by)


def _in_doubt(history: History, call: int | None) -> list[Action]:
    """The escalated calls and captures that may or may not have taken effect."""

    def is_in_doubt(action: Action) -> bool:
        if action.may_be_captured:
            return all(event.state != State.DONE for event in history.events_of(action))
        return action.state in IN_DOUBT

    return [action for action in history.escalated if is_in_doubt(action) and call in (None, action.number)]


def _check_not_landed(journal: Journal, history: History, call: int | None) -> None:
    if not (actions := _in_doubt(history, call)):
        which = "call" if call is None else f"call #{call}"
        raise JournalError(f"run {history.run_id} has no {which} whose outcome is unknown")
    for action in actions:
        if action.late_results:
            raise JournalError(f"the process that began {action} has reported since; run `recover` first")
        if not all(map(journal.liveness.is_dead, action.begun)):
            raise JournalError(f"the process that began {action} is alive and may yet carry it out; stop it first")


def _note_not_landed(job: Job, action: Action, by: str) -> None:
    """If it was the commit's first step, the run rolls back. A commit that is further on makes the step again."""
    for holder in list(action.begun):
        job.note(action, action.state, ended_by=holder)
    if action.may_be_captured:
        job.note(action, State.HELD, overridden_by=by)
    else:
        job.note(action, State.UNKNOWN)
        state = State.WAITING if action.timing == "deferred" else State.FAILED
        job.note(action, state, overridden_by=by, presumed=False)
    if action.timing != "immediate" and not job.history.is_unwanted(action) and can_still_roll_back(job.history):
        job.note_phase(Phase.ROLLING_BACK, {"failure": f"{by} found that {action} did not land"})


def _report_decision(job: Job, decided: list[Action]) -> None:
    """No attempt or undo need follow, so these spans may be the last word on their calls."""
    for action in decided:
        effect = {"run": job.history.run_id, "number": action.number, "name": action.tool, "state": str(action.state)}
        with job.services.telemetry.span("decision", prefixed("effect", effect | action.declared)):
            pass


async def _settle_in_its_trace(job: Job) -> str:
    with _in_its_trace(job):
        await settle(job)
    return job.history.status


@contextmanager
def _in_its_trace(job: Job) -> Iterator[None]:
    with job.services.telemetry.span(
        "recovery", prefixed("effect", {"run": job.history.run_id}), job.history.facts
    ) as span:
        yield
        span.set_attribute("spanward.effect.status", job.history.status)


def _is_ours(services: Services, history: History) -> bool:
    """Agents may share a journal. A run of this very agent is taken even if a tool is gone, so that it escalates."""
    agent, missing = history.facts["agent"], _unknown_tools(services, history)
    if not missing or (agent == services.telemetry.agent()["agent"] and not agent.startswith("unknown_service")):
        return True
    if history.run_id not in services.passed_over:
        services.passed_over.add(history.run_id)
        _leave_to_others(history.run_id, missing)
    return False


def _leave_to_others(run_id: str, tools: set[str]) -> None:
    log.warning("Run %s is left to a process that has these tools: %s", run_id, ", ".join(sorted(tools)))


def _unknown_tools(services: Services, history: History) -> set[str]:
    """The tools that settling the run may need, and that this process has not declared."""

    def is_at_rest(action: Action) -> bool:
        is_wanted = history.phase is not Phase.OPEN and not history.is_unwanted(action)
        is_awaited = action.begun and action.state is not State.ACCEPTED
        if action.late_results or is_awaited or (is_owed(action) and not history.is_unwanted(action)):
            return False
        if action.state is State.DONE or action.is_presumed_harmless:
            return is_wanted
        return action.state is State.STRANDED or not action.may_stand

    needed = [action for action in history.writes_in() if action.timing != "transaction" and not is_at_rest(action)]
    return {action.tool for action in needed} - services.tools.keys()
