"""The tools and the state that a scenario may name, and the mistakes of one that names others."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter, ValidationError

from spanward_guard.testing.parsing import Location, Mistake
from spanward_guard.testing.scenario import RESULT, Assertion, Scenario, Section, Step, step_number
from spanward_guard.testing.spelling import hint
from spanward_guard.testing.state import split_target
from spanward_guard.tools.declaration import Tool


@dataclass(frozen=True)
class RegisteredTool:
    """A tool, as the test calls it."""

    function: Callable[..., Any]
    tool: Tool

    @property
    def undo_names(self) -> list[str]:
        """A scenario may name a compensation by its tool or by its own function."""
        own = getattr(self.tool.reversal, "__name__", "")
        return [self.tool.name, own] if own.isidentifier() else [self.tool.name]

    @property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        try:
            return inspect.signature(self.function, eval_str=True).parameters
        except Exception:  # an annotation may name what is imported only for type checkers
            return inspect.signature(self.function).parameters

    def converted(self, name: str, value: Any) -> Any:
        """A file has only JSON's types, so a value becomes what its annotation says, as it does in a framework."""
        if not isinstance(value, str | int | float | list | dict):
            return value
        try:
            return TypeAdapter(self.parameters[name].annotation).validate_python(value)
        except ValidationError:
            raise
        except Exception:  # no annotation, or one that pydantic cannot build
            return value


@dataclass(frozen=True)
class Catalogue:
    tools: Mapping[str, RegisteredTool | None]
    """None for a tool that is known only from a journal."""
    state: Collection[str]

    def mistakes_in(self, given: Any) -> Iterator[Mistake]:
        """Takes the raw values, so that a mistake in their shape hides none of these."""
        scenario = _fields(Scenario, given)
        steps = [_fields(Step, step) for step in _items(scenario.get("steps"))]
        called = [str(step.get("tool")) for step in steps]
        for index, step in enumerate(steps):
            yield from self._in_step(("steps", index), step, called[:index])
        yield from self._in_failure(scenario, called)
        for key in ("compensations", "idempotency_checks"):
            yield from self._in_undos(key, scenario.get(key))
        for index, assertion in enumerate(_items(scenario.get("assertions"))):
            target = _fields(Assertion, assertion).get("target")
            if isinstance(target, str) and (name := split_target(target, self.state)[0]) not in self.state:
                yield ("assertions", index, "target"), f"{name} is not declared state; {hint(name, self.state)}"

    def _in_step(self, at: Location, step: dict[str, Any], earlier: list[str]) -> Iterator[Mistake]:
        name, arguments = step.get("tool"), step.get("arguments", {})
        if isinstance(name, str) and name not in self.tools:
            yield (*at, "tool"), f"{name} is not a registered tool; {hint(name, self.tools)}"
        if not isinstance(arguments, Mapping):
            return
        for argument, value in arguments.items():
            for reference in _references(value):
                try:
                    step_number(split_target(reference, earlier)[0], earlier)
                except ValueError as error:
                    yield (*at, "arguments", argument), f"{RESULT} must name an earlier step: {error}"
        if registered := self.tools.get(str(name)):
            yield from _in_arguments((*at, "arguments"), registered, arguments)

    def _in_failure(self, scenario: dict[str, Any], called: list[str]) -> Iterator[Mistake]:
        for key, other in (("failure", "failing_step"), ("failing_step", "failure")):
            if key in scenario and other not in scenario:
                yield (key,), f"needs {other} beside it"
        if "failing_step" in scenario and called:
            try:
                step_number(scenario["failing_step"], called)
            except ValueError as error:
                yield ("failing_step",), str(error)

    def _in_undos(self, key: str, names: Any) -> Iterator[Mistake]:
        valid = [one for name, known in self.tools.items() for one in (known.undo_names if known else [name])]
        for index, name in enumerate([names] if isinstance(names, str) else _items(names)):
            if isinstance(name, str) and name not in valid:
                yield (key, index), f"{name} is neither a registered tool nor the undo of one; {hint(name, valid)}"


def _in_arguments(at: Location, registered: RegisteredTool, arguments: Mapping[str, Any]) -> Iterator[Mistake]:
    parameters = registered.parameters.values()
    named = {one.name: one for one in parameters if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)}
    for name, value in arguments.items():
        if name not in named and not any(one.kind is one.VAR_KEYWORD for one in parameters):
            yield (*at, name), f"{registered.tool.name} has no such argument; {hint(name, named)}"
        elif not any(_references(value)):
            try:
                registered.converted(name, value)
            except ValidationError as invalid:
                yield from (((*at, name, *error["loc"]), error["msg"]) for error in invalid.errors())
    for name, parameter in named.items():
        if name not in arguments and parameter.default is parameter.empty:
            yield (*at, name), "is missing"


def _references(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and RESULT in value:
        yield str(value[RESULT])
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _references(part)


def _fields(section: type[Section], given: Any) -> dict[str, Any]:
    return dict(section.normalised(given)) if isinstance(given, Mapping) else {}


def _items(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else []
