"""A scenario's first draft, from a recorded run or from what the tools declare."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from spanward_guard.journal.history import LANDED, Action, Event, History, State
from spanward_guard.journal.values import Unrecorded, decode
from spanward_guard.testing.catalogue import RegisteredTool
from spanward_guard.testing.scenario import MOST_STEPS, RESULT, InjectedFailure
from spanward_guard.testing.state import plain

Values = dict[str, Any]

_AFTER_THE_CALL = (State.HELD, State.CAPTURING, State.UNDOING)
_MALFORMED = ("Decod", "Payload", "Incomplete", "Chunked")
_SAMPLES: dict[object, object] = {int: 1, float: 1.0, bool: True, list: [], dict: {}}
_LARGEST_AMOUNT = 100


@dataclass(frozen=True)
class _Step:
    values: Values
    declared: Mapping[str, str]
    has_snapshot: bool

    @property
    def is_undone(self) -> bool:
        return self.declared["reversibility"] in ("reversible", "compensable") and self.declared["timing"] != "deferred"


def from_tools(registered: Sequence[RegisteredTool]) -> Values:
    steps = [
        _Step({"tool": one.tool.name, "arguments": _samples(one)}, one.tool.declared, bool(one.tool.snapshot))
        for one in registered
    ]
    return _outline(steps)


def from_run(history: History) -> Values:
    """Its calls up to the first that failed for good. What the agent did after that was another plan."""
    actions = [one for one in history.actions if one.timing != "transaction" and "repeated_as" not in one.facts]
    if not actions:
        raise ValueError(f"run {history.run_id} called no tool")
    failures = {action.number: failure for action in actions if (failure := _failure(history, action))}
    fatal = next((one for one in actions if one.number in failures and not _has_worked(history, one)), None)
    if fatal and fatal.timing != "deferred":
        actions = actions[: actions.index(fatal) + 1]
    if len(actions) > MOST_STEPS:
        raise ValueError(f"run {history.run_id} has {len(actions)} calls, and a scenario at most {MOST_STEPS}")
    steps = list(_recorded(actions))
    if not (failing := fatal or next((one for one in actions if one.number in failures), None)):
        return _outline(steps)
    return _outline(steps, actions.index(failing) + 1, failures[failing.number], has_landed=not fatal)


def _outline(
    steps: list[_Step], number: int = 0, failure: InjectedFailure = "authorization_error", *, has_landed: bool = False
) -> Values:
    immediate = [index for index, step in enumerate(steps, 1) if step.declared["timing"] != "deferred"]
    number = number or max(immediate, default=1)
    failing = steps[number - 1]
    undone = steps[: number if has_landed or failing.has_snapshot else number - 1]
    if number not in immediate:  # it fails at the commit, which is undone only if it was refused
        undone = steps if failure == "authorization_error" else []
    compensations = [step.values["tool"] for step in reversed(undone) if step.is_undone]
    return {
        "summary": f"{failing.values['tool']} meets {failure}, and the run is rolled back.",
        "steps": [step.values for step in steps],
        "failing_step": number,
        "failure": failure,
        "compensations": compensations,
        "idempotency_checks": list(dict.fromkeys(compensations)),
    }


def _failure(history: History, action: Action) -> InjectedFailure | None:
    """The harness's nearest match for the action's first failed attempt."""
    failed = next((one for one in _events(history, action) if "failure" in one.facts), None)
    if not failed or State(failed.state) in _AFTER_THE_CALL:  # what failed was its capture or its undo
        return None
    if failed.facts["failure"] == "genuine":
        return "partial_write" if "snapshot" in action.content else "authorization_error"
    if any(word in failed.facts["rule"] for word in _MALFORMED):
        return "malformed_response"
    return "timeout_before_write" if action.state in (State.FAILED, State.DROPPED) else "timeout"


def _has_worked(history: History, action: Action) -> bool:
    return any(State(one.state) in LANDED for one in _events(history, action))


def _events(history: History, action: Action) -> Iterator[Event]:
    return (one for one in history.events if (one.subject, one.number) == ("action", action.number))


def _recorded(actions: Sequence[Action]) -> Iterator[_Step]:
    """An id that an earlier call returned will be another in the test, so the step refers to that result."""
    results: dict[str | int, str] = {}

    def written(name: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: written(key, part) for key, part in value.items()}
        if isinstance(value, list):
            return [written(name, part) for part in value]
        is_id = isinstance(value, str) or (type(value) is int and (value > _LARGEST_AMOUNT or "id" in name.split("_")))
        if is_id and value in results:
            return {RESULT: results[value]}
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    for number, action in enumerate(actions, 1):
        decoded = {name: decode(value) for name, value in action.content["arguments"].items()}
        arguments = {name: plain(value) for name, value in decoded.items() if not isinstance(value, Unrecorded)}
        values = {"tool": action.tool, "arguments": written("", arguments)}
        yield _Step(values, action.declared, "snapshot" in action.content)
        given = {value for _, value in _ids("", arguments)}
        returned = _ids(str(number), plain(decode(action.content.get("result"))))
        results |= {value: path for path, value in returned if value not in given}


def _ids(path: str, value: Any) -> Iterator[tuple[str, str | int]]:
    if isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _ids(f"{path}.{key}", part)
    elif type(value) in (str, int) and value:
        yield path, value


def _samples(registered: RegisteredTool) -> Values:
    def sample(parameter: inspect.Parameter) -> object:
        kind = getattr(parameter.annotation, "__origin__", parameter.annotation)
        return _SAMPLES.get(kind, f"some {parameter.name}") if isinstance(kind, type) else f"some {parameter.name}"

    return {
        name: sample(one)
        for name, one in registered.parameters.items()
        if one.default is one.empty and one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)
    }
