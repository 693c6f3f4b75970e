"""A world of named things for tools to change, with failures to order."""

from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from spanward_guard import Landed, NotLanded, current_call


class PlanError(Exception):
    """The agent's own failure."""


@dataclass
class Afterwards:
    """An error that comes when the effect has happened."""

    error: BaseException


@contextmanager
def failing(scope):
    """Runs the block in a run or a branch, and then fails it."""
    with pytest.raises(PlanError), scope as entered:
        yield entered
        raise PlanError("the plan did not work")


class World:
    def __init__(self, guard):
        self.guard, self.things, self.log, self.keys = guard, [], [], []
        self._errors = defaultdict(list)

    def fail(self, step, *errors):
        """The step's next attempts end with these errors."""
        self._errors[step] += errors

    def start_over(self):
        self.things.clear()
        self._errors.clear()

    def step(self, step, effect=lambda: None):
        self.log.append(step)
        error = self._errors[step].pop(0) if self._errors[step] else None
        if isinstance(error, BaseException):
            raise error
        result = effect()
        if error:
            raise error.error
        return result

    def tool(self, name="make", **options):
        def make(thing: str) -> str:
            self.keys.append(current_call().key)
            is_repeat = options.get("idempotent") and thing in self.things
            self.step(f"make {thing}", lambda: is_repeat or self.things.append(thing))
            return f"id of {thing}"

        return self.guard.tool(make, name=name, **options)

    def remove(self, call):
        thing = call.arguments["thing"]
        self.step(f"remove {thing}", lambda: thing in self.things and self.things.remove(thing))

    def find(self, call):
        thing = call.arguments["thing"]
        return self.step(f"find {thing}", lambda: Landed(f"id of {thing}") if thing in self.things else NotLanded())

    def capture(self, call):
        self.step(f"capture {call.arguments['thing']}")
