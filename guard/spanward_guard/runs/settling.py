"""Commits or rolls back a run. Each step follows from the history alone, so any process can finish another's work."""

import logging
from contextlib import suppress

from spanward_guard.errors import Escalated, JournalError
from spanward_guard.journal.history import IN_DOUBT, Action, Cause, History, Phase, State
from spanward_guard.runs.catching_up import catch_up
from spanward_guard.runs.escalation import announce
from spanward_guard.telemetry import describe_error
from spanward_guard.tools.attempts import Attempts, error_of
from spanward_guard.tools.job import Job
from spanward_guard.tools.undoing import UNKNOWN_TOOL, must_wait, resolve_or_escalate, undo_action

log = logging.getLogger("spanward_guard")

# What can still be refused cleanly goes first.
_COMMIT_ORDER = ("transaction", "two_phase", "immediate", "deferred")


async def settle(job: Job) -> Exception | None:
    """Takes the run where its phase says and gives up the lease. Returns what kept it from committing."""
    history, obstacle = job.history, None
    try:
        if history.phase is Phase.OPEN:
            job.note_phase(Phase.ROLLING_BACK, {"failure": "its process stopped before the run ended"})
        is_undone = await undo_unwanted(job)
        if is_undone and history.phase in (Phase.COMMITTING, Phase.COMMITTED):
            obstacle = await _commit(job)
        if is_undone and history.phase is Phase.ROLLING_BACK:
            job.note_phase(Phase.ROLLED_BACK)
        announce(job)
        await _record_end(job)
    finally:
        hand_over(job)
    return obstacle


async def undo_unwanted(job: Job) -> bool:
    """Undoes what the run does not want, newest first, and finishes any undo that was begun. False if it must wait."""
    for action in job.history.writes_in():
        catch_up(job, action)
    for action in reversed(job.history.writes_in()):
        if job.history.is_unwanted(action) or action.state in (State.UNDOING, State.PARTIAL):
            await undo_action(job, action)
            if must_wait(job, action):
                return False
    return True


def hand_over(job: Job) -> None:
    """Gives up a lease that is still held, so that recovery need not wait for it to run out."""
    if job.ledger.is_stored and not job.ledger.has_ended:
        with suppress(JournalError):
            job.ledger.flush("hand_over")


async def _record_end(job: Job) -> None:
    if not (job.ledger.is_stored or job.history.actions):
        return job.ledger.end("a run that called no tool leaves no record")
    try:
        return await job.flush("release")
    except JournalError as error:
        if job.ledger.is_stored or job.history.writes_in():
            raise
        log.warning("Run %s, which only read, was not recorded: %s", job.history.run_id, error)


async def _commit(job: Job) -> Exception | None:
    wanted = [action for action in job.history.writes_in() if not job.history.is_unwanted(action)]
    for action in wanted:
        if action.state in IN_DOUBT and not action.cause and action.timing != "deferred":
            await resolve_or_escalate(job, action)
            if action.state is State.PARTIAL:
                await undo_action(job, action)
    for action in sorted(filter(is_owed, wanted), key=lambda action: _COMMIT_ORDER.index(action.timing)):
        if (error := await error_of(job, _deliver(job, action))) is None:
            continue
        if action.is_presumed_harmless and not action.cause:
            job.note(action, State.UNKNOWN, presumed=False, cut_short=True)
        if action.state in (State.FAILED, State.HELD) and not action.cause and can_still_roll_back(job.history):
            job.note_phase(Phase.ROLLING_BACK, {"failure": f"{action} failed at the commit: {describe_error(error)}"})
            await undo_unwanted(job)
            return error
        if not action.cause:
            cause = Cause.OUTCOME_UNKNOWN if action.state in {*IN_DOUBT, State.CAPTURING} else Cause.NO_CLEAN_ROLLBACK
            await job.escalate(action, cause, error=describe_error(error))
        escalated = Escalated(f"the commit of run {job.history.run_id} stopped at {action}: {describe_error(error)}")
        escalated.__cause__ = error
        return escalated
    if job.history.phase is Phase.COMMITTING:
        job.note_phase(Phase.COMMITTED)
    return None


def is_owed(action: Action) -> bool:
    """Whether the commit has still to make or capture the call."""
    unsent = action.timing == "deferred" and action.state in {*IN_DOUBT, State.FAILED}
    return unsent or action.state in (State.WAITING, State.HELD, State.CAPTURING)


def can_still_roll_back(history: History) -> bool:
    """Whether the run is committing, and no step of the commit has taken effect."""
    steps = [one for one in history.writes_in() if one.timing != "immediate" and not history.is_unwanted(one)]
    return history.phase is Phase.COMMITTING and not any(one.state in (State.DONE, State.ACCEPTED) for one in steps)


async def _deliver(job: Job, action: Action) -> None:
    if not (tool := job.tool_of(action)):
        await job.escalate(action, Cause.NO_CLEAN_ROLLBACK, error=UNKNOWN_TOOL)
        raise Escalated(UNKNOWN_TOOL)
    attempts = Attempts(job, action, tool)
    if action.state in (State.STARTED, State.UNKNOWN):
        await attempts.resolve()
    if action.state is State.DISPUTED or (action.state is State.UNKNOWN and not tool.is_safe_to_repeat):
        raise Escalated("nobody knows whether it was carried out")
    if action.state is State.FAILED and action.facts.get("failure") == "genuine":
        raise Escalated(action.content["error"])
    if action.state in (State.WAITING, State.FAILED, State.UNKNOWN):
        await attempts.carry_out()
    if action.state is State.CAPTURING and tool.is_transaction:
        raise Escalated("nobody knows whether it was committed: use `accept` if it was, and `not-landed` if not")
    if action.state in (State.HELD, State.CAPTURING):
        await attempts.capture()
