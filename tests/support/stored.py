"""The pipeline in memory, writing to real local workspaces."""

import asyncio

from spanward_collector.exporters.local.chunks import open_workspaces
from spanward_collector.exporters.local.search import over_time
from spanward_collector.exporters.local.workspace import LocalWorkspace
from spanward_collector.spool.folder import DataFolder
from spanward_processors.otlp.signals import Signal
from tests.support.world import World


class StoredWorld(World):
    """What is delivered reaches the folder at `store`. Workspaces that name a backend get no file."""

    def __init__(self, path, scrubber=None, **policy):
        self.folder, self._waiting = DataFolder(path), {}
        super().__init__(scrubber, **policy)
        path.mkdir(exist_ok=True)
        self.folder.spool.touch()
        routes = [route.destination.partition("/") for route in self.pipeline.routes]
        self.local = {name: LocalWorkspace(self.folder.workspace(name)) for name, _, kind in routes if kind == "local"}

    def store(self):
        """Lets the runs settle first."""
        self.settle()
        self.store_now()

    def store_now(self):
        for name, workspace in self.local.items():
            outcome = asyncio.run(workspace.export(Signal.TRACES, self._waiting.pop(f"{name}/local", [])))
            assert type(outcome).__name__ == "Accepted", outcome

    def close(self):
        for workspace in self.local.values():
            workspace.close()

    def _deliver(self, destination, chunks):
        self._waiting.setdefault(destination, []).extend(chunks)


def cold_over_time(folder, *period, **filters):
    with open_workspaces(folder) as connections:
        return over_time(connections["cold"], *period, **filters)
