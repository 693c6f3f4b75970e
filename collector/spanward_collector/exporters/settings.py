"""The `workspaces` and `retention` sections of a policy, and the destinations that follow from them."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import ByteSize, Field, model_validator

from spanward_collector.exporters import backends
from spanward_collector.exporters.backend import Backend
from spanward_collector.exporters.batching import BatchLimit
from spanward_processors.base.discovery import discover
from spanward_processors.base.settings import Duration, OneOrMore, Settings, Size, with_fields
from spanward_processors.export.pending import Route, Workspace
from spanward_processors.otlp.signals import Signal

_LOCAL_BATCH_BYTES = 1 << 20
_BACKENDS: list[type[Backend]] = discover(backends, "BACKEND")


@with_fields({one.key: Annotated[one | None, Field(None, description=one.description)] for one in _BACKENDS})
class WorkspaceSettings(Settings):
    local: bool | None = Field(
        None,
        description="Keep the workspace in a file in the data folder. The default is to do so if there is no backend.",
    )
    signals: Annotated[frozenset[Signal], OneOrMore] = Field(
        frozenset(Signal),
        description="The signals that the backends get, or that the file gets if there is no backend.",
    )
    max_backlog: Size = Field(
        ByteSize(1 << 30),
        description="How much may wait on disk for each of the workspace's destinations. Rejected exports get as "
        "much again.",
    )
    on_full: Literal["push_back", "drop_oldest"] = Field(
        "push_back",
        description="At `max_backlog`, `push_back` refuses new exports, and `drop_oldest` discards that "
        "destination's oldest data.",
    )

    @model_validator(mode="after")
    def _goes_somewhere(self) -> Self:
        if self.local is False and not self.backends:
            raise ValueError(f"with local: false the workspace needs {' or '.join(one.key for one in _BACKENDS)}")
        if self.signals and self.backends and not any(self.signals & one.signals for one in self.backends.values()):
            raise ValueError(f"{' and '.join(self.backends)} gets no {' or '.join(sorted(self.signals))}")
        return self

    @property
    def backends(self) -> dict[str, Backend]:
        """By their keys."""
        return {one.key: backend for one in _BACKENDS if (backend := getattr(self, one.key))}


@dataclass(frozen=True)
class Destination:
    route: Route
    settings: WorkspaceSettings
    backend: Backend | None

    @property
    def is_local(self) -> bool:
        """Whether it is a database in the data folder."""
        return self.backend is None

    @property
    def may_split(self) -> bool:
        return self.backend is not None

    def batch_limit(self) -> BatchLimit:
        return self.backend.batch_limit() if self.backend else BatchLimit(_LOCAL_BATCH_BYTES, math.inf)

    @property
    def name(self) -> str:
        """Such as `hot/otlp`. It leaves the address out, so that a backlog follows a corrected one."""
        return self.route.destination


class Workspaces(Settings):
    hot: WorkspaceSettings = Field(WorkspaceSettings(), description="Where the runs worth reading go, in full.")
    cold: WorkspaceSettings = Field(
        WorkspaceSettings(),
        description="Where every run goes: as metadata, or in full if it is a violation. "
        "Metrics, and logs of no trace, go here too.",
    )
    breaker: WorkspaceSettings = Field(
        WorkspaceSettings(), description="Where aborts, lifts and escalations go, at once."
    )

    def destinations(self) -> list[Destination]:
        """Workspaces that name one backend share a destination, with the name and settings of the first."""
        sections: dict[Workspace, WorkspaceSettings] = {one: getattr(self, one) for one in Workspace}
        destinations = []
        for workspace, settings in sections.items():
            if settings.local or not settings.backends:
                signals = frozenset(Signal) if settings.backends else settings.signals
                destinations.append(Destination(Route(f"{workspace}/local", {workspace: signals}), settings, None))
            for key, backend in settings.backends.items():
                sharing = {
                    one: its.signals & backend.signals
                    for one, its in sections.items()
                    if key in its.backends and its.backends[key].identity == backend.identity
                }
                if next(iter(sharing)) is workspace:
                    destinations.append(Destination(Route(f"{workspace}/{key}", sharing), settings, backend))
        return destinations


class RetentionSettings(Settings):
    """Each time is a duration, or `forever`."""

    hot: Duration = Field(7 * 86400, description="How long the local hot workspace keeps a run.")
    breaker: Duration = Field(90 * 86400, description="How long the local breaker workspace keeps a span.")
    cold_metadata: Duration = Field(math.inf, description="How long the local cold workspace keeps a run's metadata.")
    cold_payloads: Duration = Field(
        30 * 86400,
        description="How long the local cold workspace keeps payloads, logs and metrics. Spans then become metadata.",
    )
    rejected: Duration = Field(
        30 * 86400, description="How long exports that a backend refused are kept, and offered again."
    )
    max_size: Size | None = Field(
        None,
        description="The size of the local workspaces and the register together. The default is what the disk holds.",
    )
    on_full: Literal["delete_oldest", "push_back"] = Field(
        "delete_oldest",
        description="At `max_size`, or when the disk is nearly full, `delete_oldest` makes room, with successes first "
        "and violations last. `push_back` deletes nothing early, and refuses new exports.",
    )

    def of(self, workspace: Workspace) -> float:
        return {Workspace.HOT: self.hot, Workspace.COLD: self.cold_metadata, Workspace.BREAKER: self.breaker}[workspace]
