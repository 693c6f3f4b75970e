"""Finds what a scenario should expect, by playing it in the harness with stand-ins for correct tools."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from spanward_guard.guard import Guard
from spanward_guard.journal.history import Phase
from spanward_guard.runs.wrapping import tool_behind
from spanward_guard.testing.catalogue import RegisteredTool
from spanward_guard.testing.record import Plan
from spanward_guard.testing.scenario import Step
from spanward_guard.testing.series import scratch_guard
from spanward_guard.testing.trial import Trial
from spanward_guard.tools.declaration import Call, Landed, NotLanded, Tool
from spanward_guard.tools.job import current_call
from spanward_guard.tools.retry import Retry


@dataclass(frozen=True)
class CallShape:
    """All that decides how the guard treats a call that fails."""

    tool: str
    declared: Mapping[str, str]
    has_snapshot: bool
    has_probe: bool
    is_tried_once: bool
    inner: list["CallShape"] = field(default_factory=list)
    """The calls that its tool makes."""

    @classmethod
    def of(cls, tool: Tool) -> "CallShape":
        return cls(tool.name, tool.declared, bool(tool.snapshot), bool(tool.probe), tool.retry.attempts == 1)


@dataclass(frozen=True)
class Expected:
    compensations: list[str]
    is_rolled_back: bool
    is_restored: bool
    """Whether everything is as it was before the run."""


def dry_run(calls: Sequence[CallShape], plan: Plan) -> Expected:
    with scratch_guard() as guard:
        world = _StandIns(guard)
        steps = [Step(tool=world.add(call)) for call in calls]
        record = Trial(guard, world.tools, {"effects": lambda: world.effects}, plan).play(steps)
    is_rolled_back = record.phase is Phase.ROLLED_BACK
    compensations = [world.real_names[name] for name in record.compensations]
    return Expected(compensations, is_rolled_back, is_rolled_back and not world.effects)


class _StandIns:
    """A tool for each call, whose only effect is an entry under the call's key."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self.tools: dict[str, RegisteredTool] = {}
        self.real_names: dict[str, str] = {}
        self.effects: dict[str, str] = {}

    def add(self, call: CallShape) -> str:
        inner = [self.tools[self.add(one)].function for one in call.inner]

        def act() -> None:
            if call.declared["effect"] != "read":
                self.effects[current_call().key] = "done"
            for function in inner:
                function()

        name = str(len(self.tools))
        function: Callable[[], None] = self._guard.tool(act, name=name, **self._options(call))
        self.tools[name], self.real_names[name] = RegisteredTool(function, tool_behind(function)), call.tool
        return name

    def _options(self, call: CallShape) -> dict[str, Any]:
        declared = call.declared
        return {
            "effect": declared["effect"],
            "idempotent": declared["idempotent"] != "no",
            "deferred": declared["timing"] == "deferred",
            "undo": self._undo if declared["reversibility"] == "reversible" else None,
            "compensate": self._compensate if declared["reversibility"] == "compensable" else None,
            "capture": _nothing if declared["timing"] == "two_phase" else None,
            "snapshot": _nothing if call.has_snapshot else None,
            "probe": self._probe if call.has_probe else None,
            "retry": Retry(attempts=1 if call.is_tried_once else 2),
        }

    def _undo(self, call: Call) -> None:
        self.effects.pop(call.key, None)

    def _compensate(self, call: Call) -> None:
        self.effects[call.key] = "made up for"

    def _probe(self, call: Call) -> Landed | NotLanded:
        return Landed() if call.key in self.effects else NotLanded()


def _nothing(_: Call) -> None:
    pass
