"""What the gateway hands to a view."""

from dataclasses import dataclass

from spanward_collector.console.views.values import Json
from spanward_collector.spool.folder import DataFolder
from spanward_processors.export.pending import Workspace
from spanward_processors.policy import Policy
from spanward_processors.run.state import Run


@dataclass(frozen=True)
class Sources:
    folder: DataFolder
    local: tuple[Workspace, ...]
    """The workspaces of which the policy keeps a local copy."""
    policy: Policy
    """Only the sections that counting needs."""
    open_runs: bytes = b""
    """The index rows of the open runs, as a JSON array."""

    @property
    def widest(self) -> Workspace | None:
        """The local workspace with the most runs. Only cold has them all."""
        return next((one for one in (Workspace.COLD, Workspace.HOT) if one in self.local), None)


@dataclass(frozen=True)
class Live:
    """A run that the gateway still has in its spool."""

    trace_id: bytes
    is_open: bool
    is_stopped: bool
    has_ended: bool
    """The agent is known to be done with it, although late spans may come."""
    can_abort: bool
    told: bool | None
    allowance: list[Json] | None
    """For each rule, how much is used and the limit."""
    own_spans: tuple[bytes, ...]
    """Its trips, lifts and summary, as scrubbed requests."""


def can_abort(run: Run) -> bool:
    """Only a root span proves an end. After a final answer through the proxy, more calls may come in the same run."""
    return not (run.has_root and has_ended(run))


def has_ended(run: Run) -> bool:
    """By its tally. Work may go on after the root span, as it does behind a web request."""
    if run.has_root:
        return not (run.is_open and run.tally.end_of_work > run.tally.root_end > 0)
    return bool(run.tally.proxied_spans and run.has_ended_at_proxy)
