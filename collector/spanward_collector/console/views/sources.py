"""What the gateway hands to a view."""

from dataclasses import dataclass

from spanward_collector.console.views.values import Json
from spanward_collector.spool.folder import DataFolder
from spanward_processors.export.pending import Workspace
from spanward_processors.policy import Policy


@dataclass(frozen=True)
class Sources:
    folder: DataFolder
    local: tuple[Workspace, ...]
    """The workspaces of which the policy keeps a local copy."""
    policy: Policy
    """Only the sections that counting needs."""

    @property
    def widest(self) -> Workspace | None:
        """Where to count runs. Only cold has them all."""
        return next((one for one in (Workspace.COLD, Workspace.HOT) if one in self.local), None)


@dataclass(frozen=True)
class Allowance:
    by_rule: dict[str, tuple[float, float]]
    """What is used, and the limit."""

    @property
    def share(self) -> float:
        return max((used / limit for used, limit in self.by_rule.values()), default=0)

    def as_json(self) -> list[Json]:
        return [{"rule": rule, "used": used, "limit": limit} for rule, (used, limit) in self.by_rule.items()]


@dataclass(frozen=True)
class Live:
    """A run that the gateway still has in its spool."""

    trace_id: bytes
    is_open: bool
    is_stopped: bool
    told: bool | None
    allowance: Allowance | None
    own_spans: tuple[bytes, ...]
    """Its trips, lifts and summary, as scrubbed requests."""
