"""What each destination is owed: what the verdict entitles it to, less what it has had.

Early export, late spans, restoring payloads and recovery after a crash are all this one subtraction.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from spanward_processors.run.records import Form
from spanward_processors.run.state import Had, Run
from spanward_processors.run.verdict import SAMPLED, Verdict, verdict
from spanward_processors.signals import Signal

_NOTHING = Had()


class Workspace(StrEnum):
    HOT = "hot"
    COLD = "cold"
    BREAKER = "breaker"


@dataclass(frozen=True)
class Route:
    """A destination, and the workspaces that it serves, each with the signals that it takes."""

    destination: str
    workspaces: Mapping[Workspace, frozenset[Signal]]

    @cached_property
    def takes_runs(self) -> bool:
        """Whether agents' own spans ever go there."""
        return any(Signal.TRACES in self.workspaces.get(one, ()) for one in (Workspace.HOT, Workspace.COLD))

    @cached_property
    def is_sampled(self) -> bool:
        """Whether it gets only the runs that have a reason."""
        return self.takes_runs and Workspace.COLD not in self.workspaces


@dataclass(frozen=True, slots=True)
class Claim:
    route: Route
    form: Form
    had: Had
    upto: int
    signals: frozenset[Signal]
    weighted: bool = False
    """Whether each span stands for all those that were not sampled."""

    @property
    def after(self) -> int:
        return self.had.upto[self.form]


def owed_notices(run: Run, routes: Iterable[Route]) -> Iterator[Claim]:
    for route in routes if run.notices else ():
        had = run.had.get(route.destination, _NOTHING)
        takers = [workspace for workspace, signals in route.workspaces.items() if Signal.TRACES in signals]
        due = [position for position, _ in run.notices if takers != [Workspace.COLD] or position < run.settled]
        if takers and due and due[-1] > had.upto[Form.NOTICE]:
            yield Claim(route, Form.NOTICE, had, due[-1], frozenset({Signal.TRACES}))


def owed_telemetry(run: Run, routes: Iterable[Route]) -> Iterator[Claim]:
    for route in routes:
        if (claim := _entitlement(run, route)) and claim.upto > claim.after:
            yield claim


def passed_over(reasons: set[str], routes: Iterable[Route]) -> tuple[str, ...]:
    return () if reasons else tuple(route.destination for route in routes if route.is_sampled)


def _entitlement(run: Run, route: Route) -> Claim | None:
    had = run.had.get(route.destination, _NOTHING)
    hot, cold = route.workspaces.get(Workspace.HOT), route.workspaces.get(Workspace.COLD)
    if hot is not None and run.reasons:
        # A destination that also serves cold has every trace, so none there stands for others.
        weighted = run.reasons == {SAMPLED} and cold is None
        return Claim(route, Form.FULL, had, run.latest, hot | (cold or frozenset()) & {Signal.TRACES}, weighted)
    if cold is not None:
        in_full = run.is_untraced or verdict(run.reasons) is Verdict.VIOLATION
        return Claim(route, Form.FULL if in_full else Form.METADATA, had, run.settled, cold)
    return None
