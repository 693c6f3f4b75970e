"""A scenario's first draft, from a recorded run or from what the tools declare."""

import inspect
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from spanward_guard.commands.dry_run import CallShape, dry_run
from spanward_guard.journal.history import LANDED, Action, History, State
from spanward_guard.journal.values import Unrecorded, decode
from spanward_guard.testing.catalogue import RegisteredTool
from spanward_guard.testing.record import Plan
from spanward_guard.testing.scenario import MOST_STEPS, RESULT, InjectedFailure
from spanward_guard.testing.state import plain
from spanward_guard.tools.declaration import Tool

Values = dict[str, Any]

_AFTER_THE_CALL = (State.HELD, State.CAPTURING, State.UNDOING)
_WITHOUT_EFFECT = (State.FAILED, State.DROPPED)
_MALFORMED = ("Decod", "Payload", "Incomplete", "Chunked")
_SAMPLES: dict[object, object] = {int: 1, float: 1.0, bool: True, list: [], dict: {}}
_LARGEST_AMOUNT = 100


@dataclass(frozen=True)
class Outline:
    values: Values
    is_restored: bool
    """Whether the scenario's run leaves everything as it was."""


def from_tools(registered: Sequence[RegisteredTool]) -> Outline:
    return _outline([CallShape.of(one.tool) for one in registered], [_samples(one) for one in registered])


def from_run(history: History, tools: Mapping[str, Tool]) -> Outline:
    """Its calls up to the first that failed for good. What the agent did after that was another plan."""
    actions = _calls_by(history, None)
    if not actions:
        raise ValueError(f"run {history.run_id} called no tool")
    failures = {action.number: failure for action in actions if (failure := _failure(history, action))}
    fatal = next((one for one in actions if one.number in failures and not _has_been(history, one, LANDED)), None)
    if fatal and fatal.timing != "deferred":
        actions = actions[: actions.index(fatal) + 1]
    if len(actions) > MOST_STEPS:
        raise ValueError(f"run {history.run_id} has {len(actions)} calls, and a scenario at most {MOST_STEPS}")
    calls, arguments = [_shape(history, action, tools) for action in actions], list(_recorded(actions))
    if not (failing := fatal or next((one for one in actions if one.number in failures), None)):
        return _outline(calls, arguments)
    return _outline(calls, arguments, actions.index(failing) + 1, failures[failing.number])


def _outline(
    calls: list[CallShape], arguments: list[Values], number: int = 0, failure: InjectedFailure = "authorization_error"
) -> Outline:
    immediate = [index for index, call in enumerate(calls, 1) if call.declared["timing"] != "deferred"]
    number = number or max(immediate, default=1)
    expected = dry_run(calls, Plan(number, failure))
    ending = "and the run is rolled back" if expected.is_rolled_back else "at the commit, and nothing is rolled back"
    steps = [
        {"tool": call.tool, "arguments": given} | ({"irreversible": True} if _is_irreversible(call) else {})
        for call, given in zip(calls, arguments, strict=True)
    ]
    values = {
        "summary": f"{calls[number - 1].tool} meets {failure}, {ending}.",
        "steps": steps,
        "failing_step": number,
        "failure": failure,
        "compensations": expected.compensations,
        "idempotency_checks": list(dict.fromkeys(expected.compensations)),
    }
    return Outline(values, expected.is_restored)


def _is_irreversible(call: CallShape) -> bool:
    has_no_undo = call.declared["reversibility"] == "irreversible" and call.declared["timing"] != "deferred"
    return has_no_undo or any(map(_is_irreversible, call.inner))


def _calls_by(history: History, caller: int | None) -> list[Action]:
    """The calls that a tool made, or else the agent. A call that was denied was not made."""
    return [
        action
        for action in history.actions
        if action.facts.get("called_by") == caller
        and action.timing != "transaction"
        and "repeated_as" not in action.facts
        and _has_been(history, action, {State.STARTED, State.WAITING})
    ]


def _shape(history: History, action: Action, tools: Mapping[str, Tool]) -> CallShape:
    """The scenario will be played with the tool as it is declared today, if that is known."""
    inner = [_shape(history, one, tools) for one in _calls_by(history, action.number)]
    if tool := tools.get(action.tool):
        return replace(CallShape.of(tool), inner=inner)
    was_probed = any(event.facts.get("rule") == "probe" for event in history.events_of(action))
    has_probe, is_tried_once = was_probed or "has_probe" in action.facts, "is_tried_once" in action.facts
    return CallShape(action.tool, action.declared, "snapshot" in action.content, has_probe, is_tried_once, inner)


def _failure(history: History, action: Action) -> InjectedFailure | None:
    """The harness's nearest match for the action's first failed attempt."""
    failed = next((one for one in history.events_of(action) if "failure" in one.facts), None)
    if not failed or State(failed.state) in _AFTER_THE_CALL:  # what failed was its capture or its undo
        return None
    if failed.facts["failure"] == "genuine":
        if "snapshot" in action.content:
            return "partial_write"
        changed_nothing = action.state in _WITHOUT_EFFECT and not action.is_presumed_harmless
        return "authorization_error" if changed_nothing else "malformed_response"
    if any(word in failed.facts["rule"] for word in _MALFORMED):
        return "malformed_response"
    may_have_landed = _has_been(history, action, {*LANDED, State.UNKNOWN})
    return "timeout" if may_have_landed and action.state not in _WITHOUT_EFFECT else "timeout_before_write"


def _has_been(history: History, action: Action, states: Collection[State]) -> bool:
    return any(State(one.state) in states for one in history.events_of(action))


def _recorded(actions: Sequence[Action]) -> Iterator[Values]:
    """Each call's arguments. An id that an earlier call returned will be another in the test, so it is referred to."""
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
        yield written("", arguments)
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
