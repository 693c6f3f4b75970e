"""What every step on a run needs: its ledger, its tools, its spans and a runtime."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from opentelemetry.trace import Span

from spanward_guard.context_vars import overriding
from spanward_guard.errors import JournalError
from spanward_guard.journal.history import NEXT, Action, Cause, Event, History, Phase, State
from spanward_guard.journal.ledger import Ledger
from spanward_guard.journal.store import Journal, Lease
from spanward_guard.journal.values import decode, encode, is_whole
from spanward_guard.runtime import BLOCKING, Runtime
from spanward_guard.telemetry import Telemetry, prefixed
from spanward_guard.tools.declaration import Call, Tool, transaction_tool

_running: ContextVar["tuple[Job, Action] | None"] = ContextVar("spanward_call", default=None)
_step: ContextVar[Span | None] = ContextVar("spanward_step", default=None)
in_hook: ContextVar[bool] = ContextVar("spanward_in_hook", default=False)
"""True inside an undo, a probe or another hook. A tool that is called there runs as a plain function."""


def current_call() -> Call:
    """Inside a tool, the call that is being made, with its idempotency key."""
    if not (running := _running.get()):
        raise LookupError("no guarded tool is running")
    job, action = running
    return job.call_of(action)


def running_history() -> History | None:
    """The history of the run whose tool or hook is running."""
    running = _running.get()
    return running[0].history if running else None


def note_acting_as(who: Literal["user", "service", "exempt", "none"]) -> None:
    """Says on the span of the attempt, probe, capture or undo that is running whose credentials it uses."""
    if (span := _step.get()) and span.is_recording():
        span.set_attribute("spanward.identity.acts_as", who)


def running_number(history: History) -> int | None:
    """The number of the call whose tool is running, if it is in that run."""
    running = _running.get()
    return running[1].number if running and running[0].history is history else None


def note_inner_write(inner: Action) -> None:
    """Tells the tool that is running, if one is, that it has called another."""
    if running := _running.get():
        job, outer = running
        if live := job.live.get(outer.number):
            live.inner_writes.append(inner)


@dataclass(frozen=True)
class Services:
    """What the runs of one guard share."""

    journal: Journal
    telemetry: Telemetry
    tools: dict[str, Tool] = field(default_factory=dict)
    passed_over: set[str] = field(default_factory=set)
    """The runs that recovery has warned of."""


@dataclass(frozen=True)
class LiveCall:
    """What only the process that made a call has: the tool object, and the values that the journal cannot hold."""

    tool: Tool
    arguments: dict[str, Any] = field(default_factory=dict)
    outputs: dict[str, Any] = field(default_factory=dict)
    inner_writes: list[Action] = field(default_factory=list)

    def has_arguments_of(self, other: "LiveCall") -> bool:
        """Two objects that the journal cannot hold look alike in it, and need not be."""
        names = (self.arguments.keys() | other.arguments.keys()) - set(self.tool.omit)
        with suppress(Exception):  # arrays, for one, refuse to be compared
            return [self.arguments.get(name) for name in names] == [other.arguments.get(name) for name in names]
        return False


@dataclass(frozen=True)
class Job:
    """This process's work on one run, which it either opened or has taken over."""

    services: Services
    ledger: Ledger
    runtime: Runtime = BLOCKING
    live: dict[int, LiveCall] = field(default_factory=dict)
    announced: set[tuple[int, Cause | None]] = field(default_factory=set)

    @property
    def history(self) -> History:
        return self.ledger.history

    def using(self, runtime: Runtime) -> "Job":
        return replace(self, runtime=runtime)

    def tool_of(self, action: Action) -> Tool | None:
        if live := self.live.get(action.number):
            return live.tool
        return _LOST_TRANSACTION if action.timing == "transaction" else self.services.tools.get(action.tool)

    def call_of(self, action: Action) -> Call:
        live = self.live.get(action.number)
        arguments = {name: decode(value) for name, value in action.content["arguments"].items()}
        outputs = {name: decode(action.content.get(name)) for name in ("result", "snapshot")}
        if live:
            arguments, outputs = arguments | live.arguments, outputs | live.outputs
        return Call(tool=action.tool, key=action.key, arguments=arguments, **outputs)

    def encode_output(self, action: Action, name: str, value: Any) -> dict[str, Any]:
        """A result or a snapshot as an event's content. What the journal cannot hold is kept in memory."""
        encoded = encode(value)
        if (live := self.live.get(action.number)) and not is_whole(encoded):
            live.outputs[name] = value
        return {name: encoded}

    def note(self, action: Action, state: State, content: Mapping[str, Any] | None = None, **facts: Any) -> None:
        """Changes the action's state in memory. The next flush stores it."""
        assert state in {action.state, State.ACCEPTED, *NEXT[action.state]}, f"{action}: {action.state} to {state}"
        if step := action.begun.get(self.ledger.holder):
            facts |= {"ended_by": self.ledger.holder, "step": str(step)}
        known = {name: value for name, value in facts.items() if value is not None}
        self.ledger.note(Event("action", action.number, str(state), known, dict(content or {})))

    async def move(self, action: Action, state: State, content: Mapping[str, Any] | None = None, **facts: Any) -> None:
        """`note` and then flush, except for a read, whose events can wait for the next write."""
        self.note(action, state, content, **facts)
        if action.writes:
            await self.flush()

    async def begin(self, action: Action, step: State, **facts: Any) -> None:
        """Comes before an attempt, a capture or an undo. This job's next event for the action is that call's end."""
        await self.move(action, step, begun_by=self.ledger.holder if action.writes else None, **facts)

    def begun_elsewhere(self, action: Action) -> set[State]:
        """The steps that earlier holders of the run have begun, and may yet carry out."""
        return {step for holder, step in action.begun.items() if holder != self.ledger.holder}

    async def escalate(self, action: Action, cause: Cause, state: State | None = None, **content: Any) -> None:
        if action.cause is not cause or state:
            self.note(action, state or action.state, content, cause=str(cause))
            if action.writes or not self.ledger.has_ended:
                await self.flush()

    def note_phase(self, phase: Phase, content: Mapping[str, Any] | None = None, **facts: Any) -> None:
        self.ledger.note(Event("run", 0, str(phase), facts, dict(content or {})))

    async def flush(self, lease: Lease = "keep") -> None:
        await self.runtime.call(partial(self.ledger.flush, lease))

    async def invoke(self, action: Action, function: Callable[[], Any], *, as_hook: bool) -> Any:
        """Runs the user's code, with `current_call` set."""
        call, hook = _running.set((self, action)), in_hook.set(as_hook)
        try:
            return await self.runtime.call(function, in_this_thread=action.timing == "transaction")
        finally:
            _running.reset(call)
            in_hook.reset(hook)

    async def call_hook(self, action: Action, hook: Callable[[Call], Any]) -> Any:
        return await self.invoke(action, partial(hook, self.call_of(action)), as_hook=True)

    @contextmanager
    def span(self, name: str, action: Action, attempt: int) -> Iterator[Span]:
        """The span of one attempt, probe, capture or undo. It records the action's state at its end."""
        branch = self.history.lineage(action.branch)[-1].name if action.branch else None
        identity = {"run": self.history.run_id, "number": action.number, "name": action.tool, "key": action.key}
        attributes = prefixed("effect", identity | action.declared | {"attempt": attempt})
        attributes |= prefixed("branch", {"name": branch})
        with self.services.telemetry.span(name, attributes) as span, overriding({_step: span}):
            if name == "attempt" and action.timing != "transaction" and "user" in self.history.content:
                note_acting_as("service")  # until it shows otherwise
            try:
                yield span
            finally:
                span.set_attribute("spanward.effect.state", str(action.state))
                if self.ledger.holder in action.begun:
                    self._note_interruption(action)

    def _note_interruption(self, action: Action) -> None:
        self.note(action, action.state, rule="interrupted")
        if self.ledger.has_ended:  # no later flush would report it
            with suppress(JournalError):
                self.ledger.flush()


def _commit_lost() -> None:
    raise JournalError("a transaction that joined the run ended with its connection")


_LOST_TRANSACTION = transaction_tool("transaction", commit=_commit_lost, rollback=lambda: None)
