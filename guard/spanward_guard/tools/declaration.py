"""What a tool says about itself."""

import inspect
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Literal, TypedDict, get_args

from spanward_guard.tools.failures import Classify
from spanward_guard.tools.retry import Retry


@dataclass(frozen=True, kw_only=True)
class Call:
    """One call of a tool, as its undo, its probe and its other hooks see it."""

    tool: str
    key: str
    """The idempotency key: the same at every attempt, in any process."""
    arguments: Mapping[str, Any]
    result: Any = None
    snapshot: Any = None


@dataclass(frozen=True)
class Landed:
    """A probe's answer: the call took effect, with this result."""

    result: Any = None


@dataclass(frozen=True)
class NotLanded:
    """A probe's answer: the call took no effect, and will take none."""


UNDO_HOOKS = ("undo", "compensate", "fallback")
HOOKS = (*UNDO_HOOKS, "probe", "verify", "snapshot", "capture", "approve")

Effect = Literal["read", "write", "delete"]
Hook = Callable[[Call], object]
Probe = Callable[[Call], Landed | NotLanded | Awaitable[Landed | NotLanded]]
Verify = Callable[[Call], bool | Awaitable[bool]]
Approve = Callable[[Call], str | Awaitable[str | None] | None]


class ToolOptions(TypedDict, total=False):
    name: str
    effect: Effect
    idempotent: bool | Literal["key"]
    undo: Hook
    compensate: Hook
    fallback: Hook
    probe: Probe
    verify: Verify
    snapshot: Hook
    deferred: bool
    capture: Hook
    approve: Approve
    omit: Collection[str]
    retry: Retry
    classify: Classify


@dataclass(frozen=True, kw_only=True)
class Tool:
    """The defaults are the most cautious: it writes, is not idempotent, and cannot be undone."""

    function: Callable[..., Any]
    name: str
    effect: Effect = "write"
    idempotent: bool | Literal["key"] = False
    undo: Hook | None = None
    compensate: Hook | None = None
    fallback: Hook | None = None
    probe: Probe | None = None
    verify: Verify | None = None
    snapshot: Hook | None = None
    deferred: bool = False
    capture: Hook | None = None
    approve: Approve | None = None
    omit: Collection[str] = ()
    retry: Retry = field(default_factory=Retry)
    classifiers: tuple[Classify, ...] = ()
    is_transaction: bool = False

    def __post_init__(self) -> None:
        function = self.function
        acts = self.reversal or self.probe or self.deferred or self.capture
        mistakes = {
            **{f"needs a function for {name}=": (hook := getattr(self, name)) and not callable(hook) for name in HOOKS},
            "needs a Retry for retry=": not isinstance(self.retry, Retry),
            "needs a name=": not self.name or self.name == "<lambda>",
            "is a generator, whose work would happen after the call": inspect.isgeneratorfunction(function)
            or inspect.isasyncgenfunction(function),
            "has an effect= that is not 'read', 'write' or 'delete'": self.effect not in get_args(Effect),
            "has an idempotent= that is not True, False or 'key'": self.idempotent not in (True, False, "key"),
            "only reads, so it has nothing to undo, probe, defer or capture": self.effect == "read" and acts,
            "has both undo= and compensate=": self.undo and self.compensate,
            "has a fallback= or verify= but no undo=": (self.fallback or self.verify) and not self.reversal,
            "needs an undo= that restores its snapshot": self.snapshot and not self.undo,
            "needs an undo= that releases what capture= would take": self.capture and not self.undo,
            "is deferred, so it takes no capture= or snapshot=": self.deferred and (self.capture or self.snapshot),
            "omits an argument that it does not have": not self._kwargs_name
            and set(self.omit) - set(self._signature.parameters),
        }
        if found := [mistake for mistake, applies in mistakes.items() if applies]:
            raise ValueError(f"the tool {self.name} {'; and '.join(found)}")

    @property
    def reversal(self) -> Hook | None:
        return self.undo or self.compensate

    @property
    def is_safe_to_repeat(self) -> bool:
        return bool(self.idempotent) or self.effect != "write"

    @cached_property
    def declared(self) -> dict[str, str]:
        """The tool's class, as the journal and the spans give it."""
        reversibility = "reversible" if self.undo else "compensable" if self.compensate else "irreversible"
        timing = "two_phase" if self.capture else "deferred" if self.deferred else "immediate"
        return {
            "effect": self.effect,
            "idempotent": "key" if self.idempotent == "key" else "nature" if self.is_safe_to_repeat else "no",
            "reversibility": "not_needed" if self.effect == "read" else reversibility,
            "timing": "transaction" if self.is_transaction else timing,
        }

    def by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        extra: dict[str, Any] = bound.arguments.pop(self._kwargs_name, {})
        return bound.arguments | extra

    def with_arguments(self, arguments: Mapping[str, Any]) -> Callable[[], Any]:
        """The reverse of `by_name`."""
        parameters = self._signature.parameters.keys() - {self._kwargs_name}
        named = {name: value for name, value in arguments.items() if name in parameters}
        bound = inspect.BoundArguments(self._signature, named)
        extra = {name: value for name, value in arguments.items() if name not in named}
        return partial(self.function, *bound.args, **bound.kwargs, **extra)

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @cached_property
    def _kwargs_name(self) -> str:
        return next((name for name, one in self._signature.parameters.items() if one.kind is one.VAR_KEYWORD), "")


def transaction_tool(name: str, commit: Callable[[], object], rollback: Callable[[], object]) -> Tool:
    """A transaction that has joined a run is a two-phase tool whose first phase is empty."""
    return Tool(
        function=lambda: None,
        name=name,
        undo=lambda _: rollback(),
        capture=lambda _: commit(),
        idempotent=True,
        retry=Retry(attempts=1),
        is_transaction=True,
    )
