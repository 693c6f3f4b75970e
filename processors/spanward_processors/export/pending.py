"""What each destination is owed: what the verdict entitles it to, less what it has had.

Early export, late spans, restoring payloads and recovery after a crash are all this one subtraction.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from msgspec import Struct

from spanward_processors.otlp.signals import Signal
from spanward_processors.run.records import Form
from spanward_processors.run.state import ExportCursor, PrioritySpans, Run
from spanward_processors.run.verdict import SAMPLED, WOULD_ABORT, is_violation

_NOTHING = ExportCursor()
_TRACES = frozenset({Signal.TRACES})


class Workspace(StrEnum):
    HOT = "hot"
    COLD = "cold"
    BREAKER = "breaker"


@dataclass(frozen=True)
class Route:
    """A destination, and the workspaces that it serves, each with the signals that it takes."""

    destination: str
    workspaces: Mapping[Workspace, frozenset[Signal]]
    is_for_alerts: bool = False
    """It serves no workspace, and gets only the spans that tell of trips, escalations and findings."""

    def takes(self, notice: PrioritySpans, *, is_settled: bool = True) -> bool:
        if self.is_for_alerts:
            return True
        served = {workspace for workspace, signals in self.workspaces.items() if Signal.TRACES in signals}
        if notice.is_copy:
            return Workspace.BREAKER in served and Workspace.HOT not in served
        return is_settled if served == {Workspace.COLD} else bool(served)

    @cached_property
    def hot_and_cold(self) -> tuple[frozenset[Signal] | None, frozenset[Signal] | None]:
        return self.workspaces.get(Workspace.HOT), self.workspaces.get(Workspace.COLD)

    @cached_property
    def signals(self) -> frozenset[Signal]:
        """Those that ever go there."""
        reaching = {Workspace.HOT: {Signal.TRACES, Signal.LOGS}, Workspace.COLD: {*Signal}}
        own = (signals & reaching.get(one, {Signal.TRACES}) for one, signals in self.workspaces.items())
        return frozenset[Signal]().union(*own)

    @cached_property
    def takes_runs(self) -> bool:
        """Whether agents' own spans ever go there."""
        return any(signals and Signal.TRACES in signals for signals in self.hot_and_cold)

    @cached_property
    def is_sampled(self) -> bool:
        """Whether it gets only the runs that have a reason."""
        return self.takes_runs and Workspace.COLD not in self.workspaces


class PendingExport(Struct, frozen=True, gc=False):
    route: Route
    form: Form
    had: ExportCursor
    after: int
    upto: int
    signals: frozenset[Signal]
    weighted: bool = False
    """Whether each span stands for all those that were not sampled."""


def pending_priority_spans(run: Run, routes: Iterable[Route]) -> Iterator[PendingExport]:
    for route in routes:
        had = run.had.get(route.destination, _NOTHING)
        due = [
            notice.position
            for notice in run.priority_spans
            if route.takes(notice, is_settled=notice.position < run.settled)
        ]
        if due and due[-1] > had.upto[Form.PRIORITY]:
            yield PendingExport(route, Form.PRIORITY, had, had.upto[Form.PRIORITY], due[-1], _TRACES)


def pending_telemetry(run: Run, routes: Iterable[Route]) -> list[PendingExport]:
    claims = []
    for route in routes:
        hot, cold = route.hot_and_cold
        if hot is not None and run.reasons:
            # A destination that also serves cold has every trace, so none there stands for others.
            form, upto, weighted = Form.FULL, run.latest, run.reasons == {SAMPLED} and cold is None
            signals = hot | {one for one in cold or () if one is Signal.TRACES or is_violation(run.reasons)}
        elif cold is not None and run.settled:
            in_full = run.is_untraced or is_violation(run.reasons)
            form, upto, weighted, signals = Form.FULL if in_full else Form.METADATA, run.settled, False, cold
        elif route.is_for_alerts and (run.findings or WOULD_ABORT in run.reasons):
            upto = run.latest if WOULD_ABORT in run.reasons else run.settled
            form, weighted, signals = Form.METADATA, False, _TRACES
        else:
            continue
        had = run.had.get(route.destination, _NOTHING)
        if upto > had.upto[form]:
            claims.append(PendingExport(route, form, had, had.upto[form], upto, signals, weighted))
    return claims


def passed_over(reasons: set[str], routes: Iterable[Route]) -> tuple[str, ...]:
    return () if reasons else tuple(route.destination for route in routes if route.is_sampled)
