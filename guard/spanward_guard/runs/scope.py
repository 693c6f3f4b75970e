"""What a run and a branch have in common: a block of code whose effects stand or fall together."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

from opentelemetry.trace import Span

from spanward_guard.context_vars import capture_context, overriding
from spanward_guard.errors import Escalated, NoRunError
from spanward_guard.journal.history import Action, Event
from spanward_guard.runs.calls import Calls
from spanward_guard.runs.escalation import announce
from spanward_guard.runtime import ASYNCIO, BLOCKING, Function, Runtime, run_blocking, wrapper_for
from spanward_guard.telemetry import describe_error, mark_failed
from spanward_guard.tools.undoing import undo_action

if TYPE_CHECKING:
    from spanward_guard.runs.run import Run

AnyScope = TypeVar("AnyScope", bound="Scope")

current_scope: ContextVar["Scope | None"] = ContextVar("spanward_scope", default=None)


class Scope(ABC):
    _run: "Run"
    _span: Span
    _branch = 0
    _open_calls: Calls | None = None
    """None until the block is entered."""

    def __enter__(self: AnyScope) -> AnyScope:
        run_blocking(self._enter(BLOCKING))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        run_blocking(self._leave(BLOCKING, error))

    async def __aenter__(self: AnyScope) -> AnyScope:
        await self._enter(ASYNCIO)
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._leave(ASYNCIO, error)

    def rollback(self) -> None:
        """Undoes what was done in the block so far. The block goes on. Raises `Escalated` if something is left."""
        run_blocking(self._rollback(BLOCKING))

    async def arollback(self) -> None:
        await self._rollback(ASYNCIO)

    def bind(self, function: Function) -> Function:
        """The function, carrying this run and the current branch, span, user and locks into any thread."""
        as_here = capture_context({current_scope: self._innermost()})

        def blocking(*args: Any, **kwargs: Any) -> Any:
            with as_here():
                return function(*args, **kwargs)

        async def awaiting(*args: Any, **kwargs: Any) -> Any:
            with as_here():
                return await function(*args, **kwargs)

        return wrapper_for(function, blocking, awaiting)

    @abstractmethod
    async def _open(self, runtime: Runtime, opened: ExitStack) -> None: ...

    @abstractmethod
    async def _close(self, runtime: Runtime, error: BaseException | None) -> None: ...

    @property
    def _calls(self) -> Calls:
        if not self._open_calls:
            raise NoRunError("use it in a `with` or `async with` block")
        return self._open_calls

    def _innermost(self) -> "Scope":
        current = current_scope.get()
        return current if current and current._open_calls is self._calls and self._contains(current._branch) else self

    def _contains(self, branch: int) -> bool:
        return self._calls.job.history.is_within(branch, self._branch)

    async def _enter(self, runtime: Runtime) -> None:
        if self._open_calls:
            raise RuntimeError("a run or a branch can be entered only once")
        with ExitStack() as opened:
            await self._open(runtime, opened)
            opened.enter_context(overriding({current_scope: self}))
            self._opened = opened.pop_all()

    async def _leave(self, runtime: Runtime, error: BaseException | None) -> None:
        with self._opened:
            try:
                closing = self._close(runtime, error)
                await (runtime.shield(closing) if self._calls.job.history.writes_in(self._branch) else closing)
            except BaseException as raised:
                error = raised
                raise
            finally:
                if error is not None and not self._calls.is_pause(error):
                    mark_failed(self._span, error)

    def _begin_branch(self, calls: Calls, parent: int, name: str, **facts: str) -> None:
        """A branch that a pause or a crash left open is taken up again by its name."""
        with calls.job.ledger.lock:
            branches = calls.job.history.branches
            left_open = (
                one for one in branches if one.number in calls.resumable and (one.parent, one.name) == (parent, name)
            )
            self._open_calls, self._branch = calls, next((one.number for one in left_open), len(branches) + 1)
            calls.resumable.discard(self._branch)
            calls.closed.discard(self._branch)
            calls.job.ledger.note(Event("branch", self._branch, "open", {"name": name, "parent": parent, **facts}))

    async def _end_branch(self, runtime: Runtime, error: BaseException | None) -> str:
        """Its outcome: paused, kept or abandoned."""
        calls, job = self._calls, self._calls.job.using(runtime)
        if calls.is_pause(error):
            calls.resumable.add(self._branch)
            return "paused"
        if error is None:
            job.ledger.note(Event("branch", self._branch, "kept"))
            return "kept"
        job.ledger.note(Event("branch", self._branch, "abandoned", {}, {"failure": describe_error(error)}))
        calls.closed.add(self._branch)
        if calls.is_open(0) and not job.ledger.has_ended:  # otherwise the run's own end sees to it
            await self._undo(runtime)
        return "abandoned"

    async def _rollback(self, runtime: Runtime) -> None:
        if not self._calls.is_open(self._branch):
            raise NoRunError("the run or branch has ended")
        await self._undo(runtime)
        if left := self._left_standing():
            raise Escalated(f"The rollback left {', '.join(map(str, left))}. A person has been told.")

    async def _undo(self, runtime: Runtime) -> None:
        calls, job = self._calls, self._calls.job.using(runtime)
        await calls.drain(runtime, self._branch)
        for action in reversed(job.history.writes_in(self._branch)):
            with calls.alone_with(action) as is_alone:
                if is_alone:
                    await undo_action(job, action)
        announce(job)

    def _left_standing(self) -> list[Action]:
        return [action for action in self._calls.job.history.writes_in(self._branch) if action.may_stand]
