"""Plays a scenario's steps once in a real run, with one failure put in."""

import functools
import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from types import FrameType
from typing import Any

from spanward_guard.errors import Denied
from spanward_guard.guard import Guard
from spanward_guard.testing.catalogue import RegisteredTool
from spanward_guard.testing.partial_writes import CutFinder, call_traced
from spanward_guard.testing.record import Plan, StepRecord, TrialRecord, UndoRecord
from spanward_guard.testing.scenario import RESULT, InjectedFailure, Step, step_number
from spanward_guard.testing.state import MISSING, Readers, call_blocking, copy_state, look_up, split_target
from spanward_guard.tools.declaration import HOOKS, UNDO_HOOKS, Call, Tool
from spanward_guard.tools.job import current_call, in_hook
from spanward_guard.tools.vetting import vetting

_MOST_ATTEMPTS = 5
_INJECTED = "put in by the rollback harness"
_ERRORS: dict[InjectedFailure, Callable[[], Exception]] = {
    "timeout": partial(TimeoutError, _INJECTED),
    "timeout_before_write": partial(TimeoutError, _INJECTED),
    "authorization_error": partial(PermissionError, _INJECTED),
    "malformed_response": partial(json.JSONDecodeError, _INJECTED, "<html>", 0),
    "partial_write": partial(ConnectionResetError, _INJECTED),
}


class _StopError(Exception):
    """Ends a run that has ridden out its failure, so that its rollback is tried all the same."""


class Trial:
    def __init__(self, guard: Guard, tools: Mapping[str, RegisteredTool], readers: Readers, plan: Plan) -> None:
        self._tools, self._readers, self._plan = tools, readers, plan
        self._run = guard.run(str(plan))
        self._doubles = {id(one.tool): self._double(one.tool) for one in tools.values()}
        start = copy_state(readers)
        self._record = TrialRecord(plan, before=start, after=start)

    def play(self, steps: list[Step]) -> TrialRecord:
        record, plan = self._record, self._plan
        fails_at_commit = plan.step and self._tools[steps[plan.step - 1].tool].tool.deferred
        try:
            with vetting(self._admit), self._run:
                for step in steps if fails_at_commit else steps[: plan.step or None]:
                    self._take(step)
                if not (plan.is_rehearsal or fails_at_commit):
                    raise _StopError
        except _StopError:
            pass
        except Exception as error:
            if not self._run._open_calls:
                raise
            record.error = error
        record.after, record.phase = copy_state(self._readers), self._run._calls.job.history.phase
        return record

    def _take(self, step: Step) -> None:
        registered, before = self._tools[step.tool], copy_state(self._readers)
        actions = self._run._calls.job.history.actions
        played, first = StepRecord(len(self._record.steps) + 1, step, registered, before, before), len(actions)
        self._record.steps.append(played)
        try:
            arguments = {name: registered.converted(name, self._filled(one)) for name, one in step.arguments.items()}
            played.result = call_blocking(partial(registered.function, **arguments))
        except Exception as error:
            played.error = error
            raise
        finally:
            played.after, played.actions = copy_state(self._readers), actions[first:]

    def _filled(self, value: Any) -> Any:
        """A copy of an argument, with the results that it refers to."""
        if isinstance(value, dict) and RESULT in value:
            earlier = [one.step.tool for one in self._record.steps[:-1]]
            step, path = split_target(str(value[RESULT]), earlier)
            if (found := look_up(self._record.steps[step_number(step, earlier) - 1].result, path)) is MISSING:
                raise LookupError(f"the result of step {step} has no {path}")
            return found
        if type(value) is dict:
            return {key: self._filled(part) for key, part in value.items()}
        return [self._filled(part) for part in value] if type(value) is list else value

    def _admit(self, tool: Tool) -> Tool:
        """A tool that the test did not register never runs, even as the plain function that it is to a hook."""
        if tool.is_transaction:
            return tool
        if not (double := self._doubles.get(id(tool))):
            self._record.refused.append(tool.name)
            raise Denied(f"the test did not register the tool {tool.name}")
        return tool if in_hook.get() else double

    def _double(self, tool: Tool) -> Tool:
        """The same declaration, with the harness round its code and no wait between attempts."""

        @functools.wraps(tool.function)
        def function(*args: Any, **kwargs: Any) -> Any:
            return self._attempt(tool, args, kwargs)

        def watched(name: str, given: Call) -> Any:
            hook = partial(getattr(tool, name), given)
            return self._undo(name, given, hook) if name in UNDO_HOOKS else call_blocking(hook)

        hooks: dict[str, Any] = {name: partial(watched, name) for name in HOOKS if getattr(tool, name)}
        retry = replace(tool.retry, attempts=min(tool.retry.attempts, _MOST_ATTEMPTS), first_delay=0)
        return replace(tool, function=function, retry=retry, **hooks)

    def _step_of(self, key: str) -> StepRecord:
        """A call that no finished step has is the running step's."""
        steps = self._record.steps
        return next((one for one in steps if any(action.key == key for action in one.actions)), steps[-1])

    def _attempt(self, tool: Tool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        plan, played = self._plan, self._step_of(current_call().key)
        if tool is not played.registered.tool:
            return call_blocking(partial(tool.function, *args, **kwargs))
        # The service is back by the time of the rollback.
        failure = plan.failure if played.number == plan.step and played.error is None else None
        if failure in ("authorization_error", "timeout_before_write"):
            raise _ERRORS[failure]()
        error = _ERRORS[failure]() if failure and not played.attempts else None
        try:
            result = self._run_tool(played, args, kwargs, error)
        finally:
            played.attempts.append(copy_state(self._readers))
        if error:
            raise error
        return result

    def _run_tool(
        self, played: StepRecord, args: tuple[Any, ...], kwargs: dict[str, Any], error: Exception | None
    ) -> Any:
        def cut_off(count: int, _: FrameType) -> None:
            if error and count == self._plan.cut:
                raise error

        function = played.registered.tool.function
        if error and self._plan.cut:
            return call_traced(function, args, kwargs, cut_off)
        if not self._plan.finds_cuts:
            return call_blocking(partial(function, *args, **kwargs))
        finder = CutFinder(self._readers)
        result = call_traced(function, args, kwargs, finder.on_line)
        finder.look()
        played.cut = finder.cut
        return result

    def _undo(self, way: str, given: Call, hook: Callable[[], Any]) -> None:
        played, before = self._step_of(given.key), copy_state(self._readers)
        undo = UndoRecord(given.tool, given.key, way, before, before)
        played.undos.append(undo)
        self._record.undos.append(undo)
        try:
            if played.number == self._plan.failing_undo and way != "fallback":
                raise ConnectionRefusedError(_INJECTED)
            call_blocking(hook)
        except Exception as error:
            undo.error = error
            raise
        finally:
            undo.after = copy_state(self._readers)
        try:
            call_blocking(hook)
        except Exception as error:
            undo.repeat_error = error
        undo.after_repeat = copy_state(self._readers)
