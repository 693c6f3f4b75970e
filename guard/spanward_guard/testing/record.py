"""What is to go wrong in a trial, and what was seen in it."""

from dataclasses import dataclass, field
from typing import Any

from spanward_guard.journal.history import Action, Phase
from spanward_guard.testing.catalogue import RegisteredTool
from spanward_guard.testing.scenario import InjectedFailure, Step
from spanward_guard.testing.state import StateCopy


@dataclass(frozen=True)
class Plan:
    """The failure that one trial puts in. With no step, the run fails after its last."""

    step: int = 0
    failure: InjectedFailure | None = None
    cut: int | None = None
    """Where a partial write stops, if the tool makes several changes."""
    failing_undo: int = 0
    """The step whose undo fails."""
    is_rehearsal: bool = False
    """Nothing fails and the run commits, to show what the steps normally do."""
    finds_cuts: bool = False

    def __str__(self) -> str:
        if self.is_rehearsal:
            return "no failure"
        what = f"{self.failure} at step {self.step}" if self.step else "a failure after the last step"
        return f"{what}, and the undo of step {self.failing_undo} fails" if self.failing_undo else what


@dataclass
class UndoRecord:
    """One attempt to take a call back, and its repetition."""

    tool: str
    key: str
    way: str
    before: StateCopy
    after: StateCopy
    error: Exception | None = None
    after_repeat: StateCopy | None = None
    repeat_error: Exception | None = None


@dataclass
class StepRecord:
    """One step of a trial, with the calls that its tool made in turn."""

    number: int
    step: Step
    registered: RegisteredTool
    before: StateCopy
    after: StateCopy
    attempts: list[StateCopy] = field(default_factory=list)
    """The state after each time that the tool's own code ran."""
    cut: int | None = None
    result: Any = None
    error: Exception | None = None
    actions: list[Action] = field(default_factory=list)
    undos: list[UndoRecord] = field(default_factory=list)


@dataclass
class TrialRecord:
    plan: Plan
    before: StateCopy
    after: StateCopy
    steps: list[StepRecord] = field(default_factory=list)
    undos: list[UndoRecord] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)
    """The tools that were called and are not registered."""
    error: Exception | None = None
    phase: Phase = Phase.OPEN

    @property
    def compensations(self) -> list[str]:
        """The tools whose calls the guard set about undoing, in order."""
        return list({undo.key: undo.tool for undo in self.undos}.values())
