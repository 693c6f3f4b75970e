"""Admits the calls of an open run, and tells a new call from one that the run has made before."""

import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from spanward_guard.errors import Aborted, Denied, Escalated, NoRunError
from spanward_guard.journal.history import IN_DOUBT, LANDED, Action, Cause, Event, State
from spanward_guard.journal.values import encode, is_whole, unrecorded
from spanward_guard.runs.escalation import announce
from spanward_guard.runtime import Runtime
from spanward_guard.telemetry import describe_error
from spanward_guard.tools.attempts import Attempts
from spanward_guard.tools.declaration import Tool
from spanward_guard.tools.job import Job, LiveCall, note_inner_write, running_number
from spanward_guard.tools.undoing import undo_action
from spanward_guard.tools.vetting import vetted

QUEUED = "Queued. It is carried out when the task has finished."
_MOST_UNWRITTEN = 1000
_POLL_SECONDS = 0.005


@dataclass
class Calls:
    """The calls of one open run. The run and its branches share it."""

    job: Job
    refusal: Callable[[], Aborted | None] = lambda: None
    pause_on: tuple[type[BaseException], ...] = ()
    replayable: set[int] = field(default_factory=set)
    """The actions from before the run was resumed that the agent has not asked for again."""
    resumable: set[int] = field(default_factory=set)
    """The branches that a pause or a crash left open."""
    closed: set[int] = field(default_factory=set)
    """The branches that take no more calls, with 0 for the run."""
    in_flight: set[int] = field(default_factory=set)
    paused_tools: set[str] = field(default_factory=set)
    """The tools whose latest call ended in a pause, which a framework may swallow."""
    is_pause_requested: bool = False
    process: int = field(default_factory=os.getpid)

    def is_open(self, branch: int) -> bool:
        around = {0, *(one.number for one in self.job.history.lineage(branch))}
        return self.process == os.getpid() and self.closed.isdisjoint(around)

    def is_pause(self, error: BaseException | None) -> bool:
        if grouped := getattr(error, "exceptions", None):
            return isinstance(grouped, tuple) and all(map(self.is_pause, grouped))
        return isinstance(error, self.pause_on)

    async def make(
        self,
        runtime: Runtime,
        branch: int,
        tool: Tool,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        *,
        replay: bool = True,
    ) -> Any:
        tool = vetted(tool)
        job, arguments = self.job.using(runtime), tool.by_name(args, kwargs)
        written = {name: unrecorded(value) if name in tool.omit else encode(value) for name, value in arguments.items()}
        live = LiveCall(tool, {name: value for name, value in arguments.items() if not is_whole(written[name])})
        self._admit(branch, tool)  # before the lock, which a forked child may have inherited as held
        with job.ledger.lock:
            self._admit(branch, tool)
            # The journal cannot vouch that a call with objects it does not hold is the same call.
            action = self._action_for(branch, live, written, replay and set(live.arguments) <= set(tool.omit))
            self.in_flight.add(action.number)
        if action.writes:
            note_inner_write(action)
        self.paused_tools.discard(tool.name)
        try:
            return await self._continue(job, action, live, partial(tool.function, *args, **kwargs))
        except BaseException as error:
            if self.is_pause(error):
                self.paused_tools.add(tool.name)
            raise
        finally:
            self.in_flight.discard(action.number)
            if job.history.run_id:
                announce(job)

    async def drain(self, runtime: Runtime, branch: int) -> bool:
        """Waits, for as long as a lease lasts, for the branch's writes that other threads and tasks have in flight."""
        deadline = time.monotonic() + self.job.services.journal.lease_seconds
        while any(action.number in self.in_flight for action in self.job.history.writes_in(branch)):
            if time.monotonic() > deadline:
                return False
            await runtime.sleep(_POLL_SECONDS)
        return True

    @contextmanager
    def alone_with(self, action: Action) -> Iterator[bool]:
        """False if another thread or task is at work on the action."""
        with self.job.ledger.lock:
            is_alone = action.number not in self.in_flight
            self.in_flight.add(action.number)
        try:
            yield is_alone
        finally:
            if is_alone:
                self.in_flight.discard(action.number)

    def _admit(self, branch: int, tool: Tool) -> None:
        if refusal := self.refusal():
            raise refusal
        if tool.effect != "read" and not self.is_open(branch):
            raise NoRunError(f"{tool.name} writes, and its run or branch has ended or belongs to another process")

    def _action_for(self, branch: int, live: LiveCall, written: dict[str, Any], replay: bool) -> Action:
        """An earlier action that this call repeats or replays, or else a new one."""
        job, tool = self.job, live.tool
        same = [
            action
            for action in job.history.actions
            if action.tool == tool.name
            and action.number not in self.in_flight
            and action.content["arguments"] == written
            and "repeated_as" not in action.facts
        ]
        for action in same if tool.effect != "read" else ():
            may_yet_land = action.state is State.FAILED and job.begun_elsewhere(action) and not tool.is_safe_to_repeat
            if action.state in IN_DOUBT or may_yet_land or (replay and self._is_replay(action, branch)):
                self.replayable.discard(action.number)
                job.live.setdefault(action.number, live)
                if action.branch != branch and not job.history.is_unwanted(action):
                    job.note(action, action.state, moved_to_branch=branch, cause=action.cause)
                return action
        number = len(job.history.actions) + 1
        failed = next((one for one in same if one.state is State.FAILED and self._had_objects_of(one, live)), None)
        key = failed.key if failed else str(uuid.uuid4())
        facts = {"tool": tool.name, "key": key, "branch": branch, "declared": tool.declared}
        job.ledger.note(Event("action", number, str(State.PLANNED), facts, {"arguments": written}))
        for_drafts = {
            "has_probe": bool(tool.probe),
            "is_tried_once": tool.retry.attempts == 1,
            "called_by": running_number(job.history),
        }
        if known := {name: value for name, value in for_drafts.items() if value}:
            job.note(job.history.actions[-1], State.PLANNED, None, **known)
        if failed:  # which also closes its escalation
            job.note(failed, State.FAILED, repeated_as=number)
        job.live[number] = live
        return job.history.actions[-1]

    def _had_objects_of(self, action: Action, live: LiveCall) -> bool:
        """Whether the arguments that the journal cannot hold are equal too. Another process's are assumed to be."""
        return self.job.live.get(action.number, live).has_arguments_of(live)

    def _is_replay(self, action: Action, branch: int) -> bool:
        history = self.job.history
        stands = action.number in self.replayable and action.state in {*LANDED, State.WAITING}
        return stands and history.path(action.branch) == history.path(branch)

    async def _continue(self, job: Job, action: Action, live: LiveCall, function: Callable[[], Any]) -> Any:
        attempts = Attempts(job, action, live.tool, self.is_pause)
        if action.state is State.PLANNED:
            await self._prepare(job, action, live.tool)
        elif action.state in IN_DOUBT:
            await self._clear_doubt(attempts, live)
        if action.state is State.WAITING:
            return QUEUED
        if action.state in LANDED:
            return job.call_of(action).result
        try:
            return await attempts.carry_out(function)
        except Exception:
            if action.state is State.PARTIAL and not job.ledger.has_ended:
                await undo_action(job, action)
            raise
        finally:
            if len(job.ledger.unwritten) > _MOST_UNWRITTEN and not job.ledger.has_ended:
                await job.flush()

    async def _prepare(self, job: Job, action: Action, tool: Tool) -> None:
        try:
            if tool.approve:
                if not (approver := await job.call_hook(action, tool.approve)):
                    raise Denied(f"{tool.name} needs a person's approval, and did not get it")
                job.note(action, State.PLANNED, approved_by=str(approver))
            if tool.snapshot:
                snapshot = await job.call_hook(action, tool.snapshot)
                job.note(action, State.PLANNED, job.encode_output(action, "snapshot", snapshot))
            self._admit(action.branch, tool)  # a person may have taken long
        except BaseException as error:
            job.note(action, State.DROPPED, {"error": describe_error(error)})
            if isinstance(error, Denied) and not job.ledger.has_ended:
                await job.flush()
            raise
        if tool.deferred:
            await job.move(action, State.WAITING)

    async def _clear_doubt(self, attempts: Attempts, live: LiveCall) -> None:
        """The agent repeats a call that may have landed. Raises `Escalated` unless it is safe to go on."""
        action = attempts.action
        if action.state is not State.DISPUTED and not self.job.history.is_unwanted(action):
            # With other objects it may be a repeat or a new call, and the earlier one's outcome cannot say which.
            if self._had_objects_of(action, live) and (await attempts.resolve() or live.tool.is_safe_to_repeat):
                return
            await attempts.job.escalate(action, Cause.OUTCOME_UNKNOWN)
        raise Escalated(
            f"An earlier call of {action.tool} may have taken effect, so it is not repeated. A person has been told."
        )
