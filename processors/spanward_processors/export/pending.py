"""What is pending for each destination: what the run's verdict entitles it to, less what it has had.

Early export, late spans, restoring payloads and recovery after a crash are all this one subtraction.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from msgspec import Struct

from spanward_processors.otlp.signals import Signal
from spanward_processors.run.parts import ExportCursor, ExportState, PrioritySpans
from spanward_processors.run.records import Form
from spanward_processors.run.state import Run
from spanward_processors.run.verdict import ERROR, SAMPLED, WOULD_ABORT, Verdict, verdict_of

_AT_THE_START = ExportCursor()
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

    def takes(self, spans: PrioritySpans, *, is_settled: bool = True) -> bool:
        if self.is_for_alerts or spans.is_for_alerts:
            return self.is_for_alerts
        served = {workspace for workspace, signals in self.workspaces.items() if Signal.TRACES in signals}
        if spans.is_copy:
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

    def denied_to(self, state: ExportState) -> int:
        """The position up to which the policy has denied it the run."""
        return state.passed_over if self.is_sampled else state.dropped


class PendingExport(Struct, frozen=True, eq=False, gc=False):
    """What one destination is still to get: the records with `after < position <= upto`."""

    route: Route
    form: Form
    cursor: ExportCursor
    after: int
    upto: int
    signals: frozenset[Signal]
    weighted: bool = False
    """Whether each span stands for all those that were not sampled."""
    denied_to: int = 0


def pending_priority_spans(run: Run, routes: Iterable[Route]) -> list[PendingExport]:
    pending, state = [], run.export
    for route in routes:
        cursor = state.cursors.get(route.destination, _AT_THE_START)
        due = [
            one.position for one in state.priority_spans if route.takes(one, is_settled=one.position < state.settled)
        ]
        if due and due[-1] > (after := cursor.upto[Form.PRIORITY]):
            pending.append(PendingExport(route, Form.PRIORITY, cursor, after, due[-1], _TRACES))
    return pending


def pending_telemetry(run: Run, routes: Iterable[Route]) -> list[PendingExport]:
    if not run.reasons and (run.dropped_by or not run.export.settled):
        return []
    pending, state, draw = [], run.export, run.error_draw
    verdict = Verdict.METADATA if draw and run.is_thinned_out else verdict_of(run.reasons)
    for route in routes:
        hot, cold = route.hot_and_cold
        if hot is not None and verdict >= Verdict.FULL:
            # A destination that also serves cold has every trace, so none there stands for others.
            form, upto, weighted = (
                Form.FULL,
                state.latest,
                cold is None and run.reasons <= ({ERROR, SAMPLED} if draw else {SAMPLED}),
            )
            signals = hot | {one for one in cold or () if one is Signal.TRACES or verdict is Verdict.VIOLATION}
        elif cold is not None and state.settled:
            in_full = run.is_untraced or verdict is Verdict.VIOLATION
            form, upto, weighted, signals = Form.FULL if in_full else Form.METADATA, state.settled, False, cold
        elif route.is_for_alerts and (run.findings.by_name or WOULD_ABORT in run.reasons):
            upto = state.latest if WOULD_ABORT in run.reasons else state.settled
            form, weighted, signals = Form.METADATA, False, _TRACES
        else:
            continue
        cursor = state.cursors.get(route.destination, _AT_THE_START)
        if upto > (after := cursor.upto[form]):
            pending.append(PendingExport(route, form, cursor, after, upto, signals, weighted, route.denied_to(state)))
    return pending


def passed_over(run: Run, routes: Iterable[Route], *, is_dropped: bool) -> tuple[str, ...]:
    """The destinations that do not get the run, because it has no reason to be kept."""
    if run.reasons and not run.is_thinned_out:
        return ()
    return tuple(route.destination for route in routes if (route.takes_runs if is_dropped else route.is_sampled))
