"""A run's history is a list of events that is only added to. Its present state is a fold over them."""

import time
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Literal

from spanward_guard.errors import IdentityError


class _Word(str, Enum):
    def __str__(self) -> str:
        return str(self.value)


class Phase(_Word):
    OPEN = "open"
    PAUSED = "paused"
    COMMITTING = "committing"
    COMMITTED = "committed"
    ROLLING_BACK = "rolling_back"
    ROLLED_BACK = "rolled_back"


class State(_Word):
    """Where an action stands."""

    PLANNED = "planned"
    WAITING = "waiting"  # for the commit
    DROPPED = "dropped"  # never started, and never will
    STARTED = "started"
    FAILED = "failed"  # and changed nothing
    PARTIAL = "partial"  # failed, and is yet to be restored from its snapshot
    UNKNOWN = "unknown"
    DISPUTED = "disputed"  # the tool says that it failed, the probe that it landed
    HELD = "held"  # the first of two phases is done
    CAPTURING = "capturing"
    DONE = "done"
    UNDOING = "undoing"
    UNDONE = "undone"
    STRANDED = "stranded"  # should be undone, and cannot be
    ACCEPTED = "accepted"  # a person has taken it over


class Cause(_Word):
    """Why a person is needed."""

    RETRY_BUDGET_SPENT = "retry_budget_spent"
    NO_CLEAN_ROLLBACK = "no_clean_rollback"
    OUTCOME_UNKNOWN = "outcome_unknown"


LANDED = {State.DONE, State.HELD}
IN_DOUBT = {State.STARTED, State.UNKNOWN, State.DISPUTED}
_CLEAR = {State.PLANNED, State.WAITING, State.DROPPED, State.FAILED, State.UNDONE, State.ACCEPTED}

# Beyond these, an action may stay in its state, and a person may accept it. Any other move is a bug.
NEXT: dict[State, set[State]] = {
    State.PLANNED: {State.WAITING, State.STARTED, State.DROPPED},
    State.WAITING: {*LANDED, State.STARTED, State.DROPPED, State.UNKNOWN},
    State.DROPPED: {*LANDED, State.UNKNOWN},  # a stalled call ended after all
    State.STARTED: {*LANDED, State.FAILED, State.PARTIAL, State.UNKNOWN},
    State.FAILED: {*LANDED, State.STARTED, State.WAITING, State.DROPPED, State.UNKNOWN},
    State.PARTIAL: {*LANDED, State.STARTED, State.UNDOING, State.STRANDED},
    State.UNKNOWN: {*LANDED, State.FAILED, State.PARTIAL, State.DISPUTED, State.STARTED, State.WAITING, State.UNDOING},
    State.DISPUTED: {*LANDED, State.UNKNOWN},
    State.HELD: {State.CAPTURING, State.UNDOING, State.STRANDED},
    State.CAPTURING: {*LANDED, State.STRANDED},
    State.DONE: {State.UNDOING, State.STRANDED},
    State.UNDOING: {*LANDED, State.UNDONE, State.STRANDED},
    State.UNDONE: {*LANDED, State.UNKNOWN},  # a stalled call ended after all
    State.STRANDED: {State.UNDOING, State.HELD},
    State.ACCEPTED: set(),
}

Subject = Literal["run", "branch", "action", "late_result", "decision"]


@dataclass(frozen=True)
class Event:
    subject: Subject
    number: int
    """Of the action or the branch."""
    state: str
    facts: dict[str, Any] = field(default_factory=dict)
    """Names, ids and counts."""
    content: dict[str, Any] = field(default_factory=dict)
    """Goals, inputs, results and error texts: what is encrypted."""
    at: float = field(default_factory=time.time)


@dataclass
class Action:
    """One call of a tool, with all its attempts."""

    number: int
    tool: str
    key: str
    branch: int
    declared: dict[str, Any]
    state: State = State.PLANNED
    cause: Cause | None = None
    attempts: int = 0
    may_be_captured: bool = False
    facts: dict[str, Any] = field(default_factory=dict)
    """The latest value of each fact in its events."""
    content: dict[str, Any] = field(default_factory=dict)
    begun: dict[str, State] = field(default_factory=dict)
    """Each holder that has begun an attempt, a capture or an undo and not recorded its end, and which of these."""
    late_results: list[Event] = field(default_factory=list)
    """What processes that had lost the run reported, until the run's holder has taken it in."""

    @property
    def writes(self) -> bool:
        return bool(self.declared["effect"] != "read")

    @property
    def may_stand(self) -> bool:
        """Whether it has, or may have, an effect that a rollback would have to undo."""
        return self.writes and self.state not in _CLEAR

    @property
    def is_presumed_harmless(self) -> bool:
        """It may be called again, although nothing has shown that an earlier attempt changed nothing."""
        return self.state in (State.FAILED, State.WAITING) and bool(self.facts.get("presumed"))

    @property
    def timing(self) -> str:
        return str(self.declared["timing"])

    def __str__(self) -> str:
        return f"#{self.number} {self.tool}"


@dataclass
class BranchRecord:
    number: int
    name: str
    parent: int
    snapshot: str | None = None
    """The name of the tool that saves its state."""
    state: str = "open"


class History:
    def __init__(self, run_id: str, events: list[Event] | None = None) -> None:
        self.run_id = run_id
        self.phase = Phase.OPEN
        self.facts: dict[str, Any] = {}
        self.content: dict[str, Any] = {}
        self.events: list[Event] = []
        self.actions: list[Action] = []
        self.branches: list[BranchRecord] = []
        for event in events or ():
            self.apply(event)

    def apply(self, event: Event) -> None:
        self.events.append(event)
        match event.subject:
            case "run":
                self.phase = Phase(event.state)
                self.facts |= event.facts
                self.content |= event.content
            case "branch" if event.number > len(self.branches):
                facts = event.facts
                self.branches.append(BranchRecord(event.number, facts["name"], facts["parent"], facts.get("snapshot")))
            case "branch":
                self.branches[event.number - 1].state = event.state
            case "action" if event.number > len(self.actions):
                self.actions.append(Action(event.number, **event.facts, content=dict(event.content)))
            case "action":
                _advance(self.actions[event.number - 1], event)
            case "late_result" if not self._has_had(event):
                self.actions[event.number - 1].late_results.append(event)

    def _has_had(self, late: Event) -> bool:
        """Whether it is on record already, as when a journal write seemed to fail and had gone through."""
        return sum((one.at, one.number, one.state) == (late.at, late.number, late.state) for one in self.events) > 1

    @property
    def unfinished_holders(self) -> set[str]:
        """The holders whose calls have not ended, as far as the history knows and still cares."""
        return {holder for action in self.actions if action.state is not State.ACCEPTED for holder in action.begun}

    @property
    def escalated(self) -> list[Action]:
        return [action for action in self.actions if action.cause]

    @property
    def status(self) -> str:
        return "escalated" if self.escalated else str(self.phase)

    def check_user(self, user: list[str] | None) -> None:
        """A run is one user's, or nobody's, from its start to its end."""
        if (bound := self.content.get("user")) != user:
            whose = "is bound to another user" if bound and user else "is a user's" if bound else "began with no user"
            raise IdentityError(f"run {self.run_id} {whose}: open a run inside its user's `identity.user` block")

    @property
    def open_transactions(self) -> list[Action]:
        joined = [action for action in self.actions if action.timing == "transaction"]
        return [action for action in joined if action.state is State.HELD and not self.is_unwanted(action)]

    def events_of(self, action: Action) -> list[Event]:
        return [event for event in self.events if (event.subject, event.number) == ("action", action.number)]

    def writes_in(self, branch: int = 0) -> list[Action]:
        """Branch 0 is the whole run."""
        return [action for action in self.actions if action.writes and self.is_within(action.branch, branch)]

    def lineage(self, branch: int) -> list[BranchRecord]:
        """From the outermost branch to this one."""
        return [*self.lineage(self.branches[branch - 1].parent), self.branches[branch - 1]] if branch else []

    def path(self, branch: int) -> list[str]:
        return [one.name for one in self.lineage(branch)]

    def is_within(self, inner: int, outer: int) -> bool:
        return not outer or any(branch.number == outer for branch in self.lineage(inner))

    def is_undone_by_snapshot(self, action: Action) -> bool:
        return "snapshot" in action.content or any(one.snapshot == action.tool for one in self.lineage(action.branch))

    def is_unwanted(self, action: Action) -> bool:
        """Whether its branch was abandoned or its run is rolled back."""
        abandoned = any(branch.state == "abandoned" for branch in self.lineage(action.branch))
        return abandoned or self.phase in (Phase.ROLLING_BACK, Phase.ROLLED_BACK)


_NO_REFUSALS = ("unrecognised", "paused", "builtins.FileNotFoundError", "builtins.FileExistsError")


def _advance(action: Action, event: Event) -> None:
    action.attempts += event.state == State.STARTED and action.state is not State.STARTED
    action.state = State(event.state)
    action.branch = event.facts.get("moved_to_branch", action.branch)
    action.cause = Cause(event.facts["cause"]) if "cause" in event.facts else None
    if action.state in (State.CAPTURING, State.HELD):
        action.may_be_captured = action.state is State.CAPTURING
    if action.writes and action.state is State.FAILED and event.facts.get("rule") in _NO_REFUSALS:
        action.facts["presumed"] = True  # stored journals do not always say so
    action.facts |= event.facts
    action.content |= event.content
    action.begun.pop(event.facts.get("ended_by", ""), None)
    if holder := event.facts.get("begun_by"):
        action.begun[holder] = action.state
    if event.facts.get("rule") == "late_result":
        del action.late_results[:1]
