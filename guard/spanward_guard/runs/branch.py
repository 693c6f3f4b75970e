"""One way of reaching a goal, which can be given up without giving up the run."""

from contextlib import ExitStack

from spanward_guard.errors import Escalated, NoRunError
from spanward_guard.journal.history import State
from spanward_guard.runs.scope import Scope
from spanward_guard.runtime import Runtime
from spanward_guard.telemetry import prefixed
from spanward_guard.tools.declaration import Tool


class Branch(Scope):
    """Made by `Run.branch`, for use in `with` or `async with`."""

    def __init__(self, owner: Scope, name: str, snapshot: Tool | None) -> None:
        if snapshot and not (snapshot.undo and snapshot.idempotent):
            raise ValueError("a branch's snapshot must be a tool with undo= and idempotent=True")
        self._owner, self._name, self._snapshot = owner, name, snapshot

    async def _open(self, runtime: Runtime, opened: ExitStack) -> None:
        parent = self._owner._innermost()
        calls, history = parent._calls, parent._calls.job.history
        if not calls.is_open(parent._branch):
            raise NoRunError("the run has ended")
        # What another thread or task is undoing just now is not left yet.
        left = [one for one in history.actions if one.may_stand and one.cause and history.is_unwanted(one)]
        if left:
            raise Escalated(f"An abandoned branch left {', '.join(map(str, left))}. A person has been told.")
        self._run = parent._run
        saved_by = {"snapshot": self._snapshot.name} if self._snapshot else {}
        self._begin_branch(calls, parent._branch, self._name, **saved_by)
        identity = {"name": self._name, "number": self._branch, "parent": parent._branch}
        attributes = prefixed("branch", identity) | prefixed("effect", {"run": history.run_id})
        self._span = opened.enter_context(calls.job.services.telemetry.span("branch", attributes))
        standing = {action.tool for action in history.writes_in(self._branch) if action.state is State.DONE}
        if self._snapshot and self._snapshot.name not in standing:
            try:
                await calls.make(runtime, self._branch, self._snapshot, (), {}, replay=False)
            except BaseException as error:
                await self._close(runtime, error)
                raise

    async def _close(self, runtime: Runtime, error: BaseException | None) -> None:
        outcome = await self._end_branch(runtime, self._calls.refusal() if error is None else error)
        left = len(self._left_standing()) if outcome == "abandoned" else None
        self._span.set_attributes(prefixed("branch", {"outcome": outcome, "left": left}))
