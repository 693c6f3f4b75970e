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
from spanward_guard.gateway.checkpoints import GUARDRAIL, CheckpointRequest, Checkpoints, Remaining, Step
from spanward_guard.journal.history import History, Phase
from spanward_guard.journal.ledger import Ledger
from spanward_guard.runs.branch import Branch
from spanward_guard.runs.calls import Calls
from spanward_guard.runs.scope import Scope, current_scope
from spanward_guard.runs.settling import hand_over, settle, undo_unwanted
from spanward_guard.runs.wrapping import tool_behind
from spanward_guard.runtime import BLOCKING, Runtime, run_blocking
from spanward_guard.telemetry import Telemetry, describe_error, ids_of, prefixed
from spanward_guard.tools.declaration import transaction_tool
from spanward_guard.tools.job import Job, Services
from spanward_guard.tools.vetting import in_harness

log = logging.getLogger("spanward_guard")

_JOIN_LATER = "its joined transaction would be gone when it resumes, so join after the last pause"


class Transaction(Protocol):
    def commit(self) -> object: ...

    def rollback(self) -> object: ...


AnyTransaction = TypeVar("AnyTransaction", bound=Transaction)


class Run(Scope):
    """Made by `Guard.run`, for use in `with` or `async with`."""

    def __init__(
        self,
        services: Services,
        checkpoints: Checkpoints,
        goal: str,
        run_id: str | None,
        pause_on: Iterable[type[BaseException]],
        conversation: str | None,
        attributes: dict[str, str],
    ) -> None:
        self._services, self._checkpoints, self._run = services, checkpoints, self
        self._goal, self._id, self._pause_on, self._conversation = goal, run_id, tuple(pause_on), conversation
        self._attributes, self._trace_id = attributes, 0
        if not all(map(_is_class, self._pause_on)):
            raise TypeError("pause_on must be a list of exception classes, such as [GraphInterrupt]")

    @property
    def id(self) -> str:
        """The name of the run in the journal, by which it can be resumed."""
        return self._calls.job.history.run_id

    @property
    def trace_id(self) -> str:
        return f"{self._trace_id:032x}"

    @property
    def status(self) -> str:
        """`open`, and afterwards `committed`, `rolled_back`, `paused` or `escalated`."""
        return self._calls.job.history.status

    def checkpoint(self, step: Step, *, call_id: str | None = None, agent: str | None = None) -> Remaining:
        """Returns what is left of each limit, or raises `Aborted`."""
        return self._checkpoints.ask(self._request(step, call_id, agent))

    async def acheckpoint(self, step: Step, *, call_id: str | None = None, agent: str | None = None) -> Remaining:
        return await self._checkpoints.ask_async(self._request(step, call_id, agent))

    def block(self, reason: str) -> NoReturn:
        """Stops the run, as a guardrail does. It is rolled back even if the `Aborted` is swallowed."""
        raise block(self._checkpoints, self._services.telemetry, self._trace_id, reason)

    def branch(self, name: str, *, snapshot: Callable[[], object] | None = None) -> Branch:
        """`snapshot` is a tool that returns the present state, with an undo that restores `call.result`."""
        return Branch(self, name, tool_behind(snapshot) if snapshot else None)

    def pause(self) -> None:
        """Makes the end of the block a pause, for a framework that returns when it needs a person's input."""
        self._calls.is_pause_requested = True

    def join(self, transaction: AnyTransaction) -> AnyTransaction:
        """Commits the transaction when the run commits, and rolls it back with the run or the current branch.

        A transaction ends with its connection. A run that pauses with one open, or resumes after a crash has lost one,
        rolls back and raises `JournalError`. A lost transaction is never made again, so a commit that needs it
        escalates.
        """
        tool = transaction_tool(f"transaction:{type(transaction).__name__}", transaction.commit, transaction.rollback)
        run_blocking(self._calls.make(BLOCKING, self._innermost()._branch, tool, (), {}, replay=False))
        return transaction

    def _request(self, step: Step, call_id: str | None, agent: str | None = None) -> CheckpointRequest:
        return CheckpointRequest(self._trace_id, step, call_id, self._conversation, agent, (*self._attributes.items(),))

    def _refusal(self) -> Aborted | None:
        return self._checkpoints.refusal(self._trace_id, since=self._opened_at)

    async def _open(self, runtime: Runtime, opened: ExitStack) -> None:
        self._opened_at = time.perf_counter_ns()
        user = current_user()
        attributes = prefixed("content", {"goal": self._goal}) | prefixed("identity", {"bound": bool(user) or None})
        self._span = opened.enter_context(self._services.telemetry.span("run", attributes))
        self._trace_id = self._span.get_span_context().trace_id
        outer = current_scope.get()
        # The harness stands in for the agent's own guard.
        is_same_guard = outer and (outer._run._services is self._services or in_harness.get())
        if outer and is_same_guard and self._id is None and outer._calls.is_open(outer._branch):
            self._conversation = self._conversation or outer._run._conversation
            self._attributes = outer._run._attributes | self._attributes
            self._begin_branch(outer._calls, outer._branch, "run")
            self._calls.pause_on += self._pause_on
            return
        run_id = self._id or f"{self.trace_id}-{secrets.token_hex(4)}"
        resumed = await runtime.call(partial(self._resume, run_id)) if self._id else None
        job = Job(self._services, resumed or Ledger(self._services.journal, run_id), runtime)
        history = job.history
        self._open_calls = Calls(job, self._refusal, self._pause_on)
        self._open_calls.replayable = {action.number for action in history.actions}
        self._open_calls.resumable = {branch.number for branch in history.branches if branch.state == "open"}
        content = {"goal": self._goal, "failure": None, **({"user": user} if user else {})}
        job.note_phase(Phase.OPEN, content, **ids_of(self._span), **self._services.telemetry.agent())
        if resumed:
            try:
                await job.flush()
                await undo_unwanted(job)
                if history.open_transactions:
                    lost = JournalError(f"run {run_id} cannot be resumed: its transaction ended with its connection")
                    job.note_phase(Phase.ROLLING_BACK, {"failure": describe_error(lost)})
                    await settle(job)
                    raise lost
            except BaseException:
                hand_over(job)
                raise

    def _resume(self, run_id: str) -> Ledger | None:
        journal = self._services.journal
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

    async def _close(self, runtime: Runtime, error: BaseException | None) -> None:
        obstacle = None
        try:
            if self._branch:
                await self._end_branch(runtime, self._refusal() or error)
            else:
                obstacle = await self._end(runtime, error)
        except JournalError as trouble:
            if error is None and not self._refusal():
                raise
            log.error("Run %s is left to recovery: %s", self.id, trouble)
        finally:
            self._span.set_attributes(prefixed("effect", {"run": self.id, "status": self.status}))
        if obstacle is not None:
            raise obstacle
        # Frameworks swallow an abort, or wrap it in an exception of their own.
        if (refusal := self._refusal()) and type(error) is not Aborted and isinstance(error, Exception | None):
            raise refusal from error

    async def _end(self, runtime: Runtime, error: BaseException | None) -> Exception | None:
        """Returns what kept the run from committing or pausing."""
        calls, job = self._calls, self._calls.job.using(runtime)
        if not calls.is_open(0):
            return None  # a forked child is leaving its parent's block
        with job.ledger.lock:
            calls.closed.add(0)
        try:
            is_quiet = await calls.drain(runtime, 0)
            failure = self._refusal() or (None if calls.is_pause(error) else error)
            is_paused, unpausable = error is not None or calls.is_pause_requested or calls.paused_tools, None
            if failure is None and is_paused and job.history.open_transactions:
                failure = unpausable = JournalError(f"run {self.id} cannot pause: {_JOIN_LATER}")
            if failure is not None:  # an exception that has a length can be false
                job.note_phase(Phase.ROLLING_BACK, {"failure": describe_error(failure)})
            else:
                job.note_phase(Phase.PAUSED if is_paused else Phase.COMMITTING)
            if not is_quiet:
                job = calls.job = await _fence_off_stragglers(job)
            obstacle = await settle(job)
            return unpausable or obstacle
        finally:
            hand_over(job)


def block(checkpoints: Checkpoints, telemetry: Telemetry, trace_id: int, reason: str) -> Aborted:
    with telemetry.span("block", {"guardrail.blocked": True} | prefixed("content", {"reason": reason})) as span:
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
    if not (ledger := await job.runtime.call(partial(Ledger.claim, job.services.journal, job.history.run_id))):
        raise JournalError(f"recovery has taken over run {job.history.run_id}")
    return replace(job, ledger=ledger)
