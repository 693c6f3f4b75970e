"""Undoes one call, whatever state it is in."""

from contextlib import suppress

from spanward_guard.errors import Denied
from spanward_guard.journal.history import Action, Cause, State
from spanward_guard.telemetry import describe_error, mark_failed, prefixed
from spanward_guard.tools.attempts import STILL_AT_WORK, Attempts, ask_probe, error_of
from spanward_guard.tools.declaration import UNDO_HOOKS, Hook, NotLanded, Tool
from spanward_guard.tools.failures import UNRECOGNISED, Failure, classify_error
from spanward_guard.tools.job import Job
from spanward_guard.tools.retry import Backoff
from spanward_guard.tools.vetting import vetting

TO_UNDO = {State.DONE, State.HELD, State.PARTIAL, State.UNDOING, State.CAPTURING}
UNKNOWN_TOOL = "this process has no tool of that name"
_UNCHECKED = Failure("ambiguous", "unchecked")


class NotUndoneError(Exception):
    """The undo returned, and the check still finds the effect."""


class UncheckedError(Exception):
    """The undo returned, and the check cannot tell whether it worked."""


async def undo_action(job: Job, action: Action) -> None:
    """Leaves the action without effect, or escalated."""
    tool = job.tool_of(action)
    if action.is_presumed_harmless and not _has_landed_since(job, action):
        job.note(action, State.UNKNOWN, presumed=False, cut_short=True)
    if must_wait(job, action):
        return await job.escalate(action, Cause.OUTCOME_UNKNOWN, error=STILL_AT_WORK)
    if action.state is State.WAITING or (action.state is State.FAILED and action.timing == "deferred"):
        await job.move(action, State.DROPPED)
    if action.state in (State.STARTED, State.UNKNOWN):
        await resolve_or_escalate(job, action)
    if action.state is State.UNKNOWN and tool and _can_repeat_for_its_result(job, action, tool):
        with vetting(_only_reads):
            await error_of(job, Attempts(job, action, tool).carry_out())
    if action.state not in TO_UNDO:
        return None
    if obstacle := _why_not_undoable(action, tool):
        await job.escalate(action, Cause.NO_CLEAN_ROLLBACK, State.STRANDED, error=obstacle)
    elif tool:
        await _Undo(job, action, tool).run()
    return None


def must_wait(job: Job, action: Action) -> bool:
    """Whether older undos must wait for a stalled process, whose late snapshot would bring back what they remove."""
    return action.may_stand and bool(job.begun_elsewhere(action)) and job.history.is_undone_by_snapshot(action)


async def resolve_or_escalate(job: Job, action: Action) -> None:
    """Resolves an unknown outcome, or escalates it."""
    if not (tool := job.tool_of(action)):
        await job.escalate(action, Cause.OUTCOME_UNKNOWN, State.UNKNOWN, error=UNKNOWN_TOOL)
    elif await (attempts := Attempts(job, action, tool)).resolve() is None:
        await attempts.give_up()


def _has_landed_since(job: Job, action: Action) -> bool:
    """Repeats of an idempotent call have one effect between them, which the one that landed answers for."""
    later = job.history.actions[action.number :]
    return action.declared["idempotent"] != "no" and any(
        one.key == action.key and "result" in one.content for one in later
    )


def _can_repeat_for_its_result(job: Job, action: Action, tool: Tool) -> bool:
    """The undo needs the result. A call that was stopped must not go further, and a stalled one could land again."""
    is_harmless = tool.is_safe_to_repeat and not action.facts.get("cut_short") and not job.begun_elsewhere(action)
    return bool(is_harmless and tool.undo and not tool.probe)


def _only_reads(inner: Tool) -> Tool:
    if inner.effect != "read":
        raise Denied(f"a rollback repeated this call to learn its result, and could not undo {inner.name} inside it")
    return inner


def _why_not_undoable(action: Action, tool: Tool | None) -> str | None:
    if action.may_be_captured:
        return "it is past the point at which it could be released"
    if not tool:
        return UNKNOWN_TOOL
    return None if tool.reversal else "the tool has no undo"


class _Undo:
    def __init__(self, job: Job, action: Action, tool: Tool) -> None:
        self._job, self._action, self._tool = job, action, tool
        self._may_be_gone = action.state is State.UNDOING
        self._attempts = 0
        self._error = ""

    async def run(self) -> None:
        job, action, tool = self._job, self._action, self._tool
        kept = str(action.cause) if action.state is State.PARTIAL and action.cause else None
        if self._may_be_gone and await self._is_surely_clean():
            return await job.move(action, State.UNDONE, by_way_of="check")
        if State.UNDOING in job.begun_elsewhere(action):
            return await job.escalate(action, Cause.OUTCOME_UNKNOWN, error=STILL_AT_WORK)
        for way in UNDO_HOOKS:
            hook, backoff = getattr(tool, way), Backoff(tool.retry, job.runtime)
            while hook:
                failure = await self._attempt(way, hook, kept)
                if not failure:
                    return None
                if failure is _UNCHECKED:  # it has probably worked, and another try or the fallback would do it twice
                    return await self._strand()
                # An undo is safe to repeat, so only an error that is known to be final ends its attempts.
                if failure.is_final or not await backoff.wait(failure.retry_after):
                    break
        return await self._strand()

    async def _strand(self) -> None:
        await self._job.escalate(self._action, Cause.NO_CLEAN_ROLLBACK, State.STRANDED, error=self._error)

    async def _attempt(self, way: str, hook: Hook, cause: str | None) -> Failure | None:
        job, action = self._job, self._action
        self._attempts += 1
        with job.span("undo", action, self._attempts) as span:
            span.set_attribute("spanward.effect.by_way_of", way)
            await job.begin(action, State.UNDOING, by_way_of=way)
            try:
                await self._undo_and_check(way, hook)
            except Exception as error:
                is_unchecked = isinstance(error, UncheckedError)
                failure = _UNCHECKED if is_unchecked else classify_error(error, self._tool.classifiers)
                self._may_be_gone |= failure.kind == "ambiguous" or failure.rule == UNRECOGNISED
                self._error, judgement = describe_error(error), {"failure": failure.kind, "rule": failure.rule}
                mark_failed(span, error)
                span.set_attributes(prefixed("effect", judgement))
                job.note(action, State.UNDOING, {"error": self._error}, **judgement)
                return failure
            await job.move(action, State.UNDONE, verified=self._has_check, cause=cause)
            return None

    async def _undo_and_check(self, way: str, hook: Hook) -> None:
        try:
            await self._job.call_hook(self._action, hook)
        except Exception as error:
            is_repeated_delete = way == "undo" and self._may_be_gone and classify_error(error).is_not_found
            if await self._is_surely_clean() or (is_repeated_delete and not self._has_check):
                return
            raise
        if self._has_check and not await self._has_worked(way):
            raise NotUndoneError(f"the {way} of {self._action.tool} returned, and the effect is still there")

    async def _has_worked(self, way: str) -> bool:
        backoff = Backoff(self._tool.retry, self._job.runtime)
        while True:
            try:
                return await self._is_clean()
            except Exception as error:
                if not await backoff.wait(classify_error(error).retry_after):
                    raise UncheckedError(
                        f"the {way} returned, and its check failed: {describe_error(error)}"
                    ) from error

    @property
    def _has_check(self) -> bool:
        """A probe cannot vouch for a compensation, which leaves the action standing, nor for a whole snapshot."""
        tool = self._tool
        return bool(tool.verify or (tool.probe and tool.undo and not tool.snapshot))

    async def _is_clean(self) -> bool:
        if self._tool.verify:
            return bool(await self._job.call_hook(self._action, self._tool.verify))
        return isinstance(await ask_probe(self._job, self._action, self._tool), NotLanded)

    async def _is_surely_clean(self) -> bool:
        with suppress(Exception):
            return self._has_check and await self._is_clean()
        return False
