"""One attempt at a goal: a span, the checkpoints inside it, and effects that are committed or undone at its end."""

import logging
import secrets
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import NoReturn, Protocol, TypeVar

from opentelemetry.trace import StatusCode

from spanward_guard.binding import current_user
from spanward_guard.errors import Aborted, JournalError
from spanward_guard.gateway.checkpoints import GUARDRAIL, Checkpoints, Question, Remaining, Step
from spanward_guard.journal.history import History, Phase
from spanward_guard.journal.ledger import Ledger
from spanward_guard.manner import BLOCKING, Manner, finish
from spanward_guard.runs.branch import Branch
from spanward_guard.runs.calls import Calls
from spanward_guard.runs.scope import Scope, current_scope
from spanward_guard.runs.settling import hand_over, settle, tidy
from spanward_guard.runs.wrapping import tool_behind
from spanward_guard.telemetry import Telemetry, describe, ids_of, named
from spanward_guard.tools.declaration import transaction_tool
from spanward_guard.tools.job import Job, Kit
from spanward_guard.tools.vetting import in_trial

log = logging.getLogger("spanward_guard")


class Transaction(Protocol):
    def commit(self) -> object: ...

    def rollback(self) -> object: ...


AnyTransaction = TypeVar("AnyTransaction", bound=Transaction)


class Run(Scope):
    """Made by `Guard.run`, for use in `with` or `async with`."""

    def __init__(
        self,
        kit: Kit,
        checkpoints: Checkpoints,
        goal: str,
        run_id: str | None,
        pause_on: Iterable[type[BaseException]],
        conversation: str | None,
    ) -> None:
        self._kit, self._checkpoints, self._run = kit, checkpoints, self
        self._goal, self._id, self._pause_on, self._conversation = goal, run_id, tuple(pause_on), conversation
        self._trace_id = 0
        if not all(map(_is_class, self._pause_on)):
            raise TypeError("pause_on must be a list of exception classes, such as [GraphInterrupt]")

    @property
    def id(self) -> str:
        return self._calls.job.history.run_id

    @property
    def trace_id(self) -> str:
        return f"{self._trace_id:032x}"

    @property
    def status(self) -> str:
        """`open`, and afterwards `committed`, `rolled_back`, `paused` or `escalated`."""
        return self._calls.job.history.status

    def checkpoint(self, step: Step, *, call_id: str | None = None) -> Remaining:
        """Returns what is left of each limit, or raises `Aborted`."""
        return self._checkpoints.ask(self._question(step, call_id))

    async def acheckpoint(self, step: Step, *, call_id: str | None = None) -> Remaining:
        return await self._checkpoints.ask_async(self._question(step, call_id))

    def block(self, reason: str) -> NoReturn:
        """Stops the run on a guardrail's word. It is rolled back even if the `Aborted` is swallowed."""
        raise block(self._checkpoints, self._kit.telemetry, self._trace_id, reason)

    def branch(self, name: str, *, snapshot: Callable[[], object] | None = None) -> Branch:
        """`snapshot` is a tool that returns the present state, with an undo that restores `call.result`."""
        return Branch(self, name, tool_behind(snapshot) if snapshot else None)

    def pause(self) -> None:
        """Makes the end of the block a pause, for a framework that returns when it needs a person's input."""
        self._calls.is_pause_requested = True

    def join(self, transaction: AnyTransaction) -> AnyTransaction:
        """Commits the transaction when the run commits, and rolls it back with the run or the current branch."""
        tool = transaction_tool(f"transaction:{type(transaction).__name__}", transaction.commit, transaction.rollback)
        finish(self._calls.make(BLOCKING, self._innermost()._branch, tool, (), {}, replay=False))
        return transaction

    def _question(self, step: Step, call_id: str | None) -> Question:
        return Question(self._trace_id, step, call_id, self._conversation)

    def _refusal(self) -> Aborted | None:
        return self._checkpoints.refusal(self._trace_id, since=self._opened_at)

    async def _open(self, manner: Manner, opened: ExitStack) -> None:
        self._opened_at = time.perf_counter_ns()
        user = current_user()
        attributes = named("content", {"goal": self._goal}) | named("identity", {"bound": bool(user) or None})
        self._span = opened.enter_context(self._kit.telemetry.span("run", attributes))
        self._trace_id = self._span.get_span_context().trace_id
        outer = current_scope.get()
        is_same_guard = outer and (outer._run._kit is self._kit or in_trial.get())  # the harness stands in for it
        if outer and is_same_guard and self._id is None and outer._calls.is_open(outer._branch):
            self._conversation = self._conversation or outer._run._conversation
            self._begin_branch(outer._calls, outer._branch, "run")
            self._calls.pause_on += self._pause_on
            return
        run_id = self._id or f"{self.trace_id}-{secrets.token_hex(4)}"
        resumed = await manner.call(partial(self._resume, run_id)) if self._id else None
        job = Job(self._kit, resumed or Ledger(self._kit.journal, run_id), manner)
        history = job.history
        self._shared = Calls(job, self._refusal, self._pause_on)
        self._shared.replayable = {action.number for action in history.actions}
        self._shared.resumable = {branch.number for branch in history.branches if branch.state == "open"}
        content = {"goal": self._goal, "failure": None, **({"user": user} if user else {})}
        job.note_phase(Phase.OPEN, content, **ids_of(self._span), **self._kit.telemetry.agent())
        if resumed:
            try:
                await job.flush()
                await tidy(job)
            except BaseException:
                hand_over(job)
                raise

    def _resume(self, run_id: str) -> Ledger | None:
        journal = self._kit.journal
        if not (history := journal.read(run_id)):
            return None
        history.check_user(current_user())
        if _can_resume(history):
            if not (ledger := Ledger.claim(journal, run_id)):
                raise JournalError(f"run {run_id} is held by another process, or by one whose lease has not run out")
            if _can_resume(history := ledger.history):
                return ledger
            ledger.flush("hand_over")
        raise JournalError(f"run {run_id} is {history.status}, and cannot be resumed")

    async def _close(self, manner: Manner, error: BaseException | None) -> None:
        try:
            if self._branch:
                await self._end_branch(manner, self._refusal() or error)
            else:
                await self._end(manner, error)
        except JournalError as trouble:
            if error is None and not self._refusal():
                raise
            log.error("Run %s is left to recovery: %s", self.id, trouble)
        finally:
            self._span.set_attributes(named("effect", {"run": self.id, "status": self.status}))
        # Frameworks swallow an abort, or wrap it in an exception of their own.
        if (refusal := self._refusal()) and type(error) is not Aborted and isinstance(error, Exception | None):
            raise refusal from error

    async def _end(self, manner: Manner, error: BaseException | None) -> None:
        calls, job = self._calls, self._calls.job.using(manner)
        if not calls.is_open(0):
            return  # a forked child is leaving its parent's block
        with job.ledger.lock:
            calls.closed.add(0)
        try:
            is_quiet = await calls.drain(manner, 0)
            failure = self._refusal() or (None if calls.is_pause(error) else error)
            if failure is not None:  # an exception that has a length can be false
                job.note_phase(Phase.ROLLING_BACK, {"failure": describe(failure)})
            else:
                is_paused = error is not None or calls.is_pause_requested or calls.paused_tools
                job.note_phase(Phase.PAUSED if is_paused else Phase.COMMITTING)
            if not is_quiet:
                job = calls.job = await _fence_off_stragglers(job)
            if (obstacle := await settle(job)) is not None:
                raise obstacle
        finally:
            hand_over(job)


def block(checkpoints: Checkpoints, telemetry: Telemetry, trace_id: int, reason: str) -> Aborted:
    with telemetry.span("block", {"guardrail.blocked": True} | named("content", {"reason": reason})) as span:
        span.set_status(StatusCode.ERROR)
    abort = Aborted(GUARDRAIL, message=reason)
    return checkpoints.refuse(trace_id, abort) if trace_id else abort


def _is_class(value: object) -> bool:
    """In the wide sense of `isinstance`, which also takes a union or a tuple."""
    try:
        isinstance(None, value)  # type: ignore[arg-type]
    except TypeError:
        return False
    return True


def _can_resume(history: History) -> bool:
    return history.phase in (Phase.OPEN, Phase.PAUSED) or history.status == "rolled_back"


async def _fence_off_stragglers(job: Job) -> Job:
    """Takes the run under a new lease, so that calls which are still in flight can only report late."""
    await job.flush("hand_over")
    if not (ledger := await job.manner.call(partial(Ledger.claim, job.kit.journal, job.history.run_id))):
        raise JournalError(f"recovery has taken over run {job.history.run_id}")
    return replace(job, ledger=ledger)
