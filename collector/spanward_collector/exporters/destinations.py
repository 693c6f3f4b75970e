"""All the destinations of the policy in force, each with its sender."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable

from spanward_collector.exporters.handover import hand_over_backlogs
from spanward_collector.exporters.local.workspace import LocalExporter, LocalWorkspace
from spanward_collector.exporters.sender import Sender
from spanward_collector.exporters.settings import Destination
from spanward_collector.exporters.webhook.exporter import WebhookExporter
from spanward_collector.exporters.webhook.sender import AlertSender
from spanward_collector.exporters.webhook.settings import PREFIX, WebhookDestination
from spanward_collector.spool.register import EVERY_TRACE
from spanward_collector.spool.store import Store
from spanward_processors.export.chunks import Chunk
from spanward_processors.export.pending import PendingExport, Workspace
from spanward_processors.otlp.signals import Signal
from spanward_processors.run.records import Form

log = logging.getLogger(__name__)


class Destinations:
    def __init__(self, store: Store, make_room: Callable[[], Awaitable[None]]) -> None:
        self._make_room = make_room
        self.senders: dict[str, Sender] = {}
        self.local = {one: LocalWorkspace(path) for one in Workspace if (path := store.folder.workspace(one)).exists()}
        """Also those that the policy has left behind: retention and erasure still apply to them."""
        self._store = store
        self._tasks: dict[str, list[asyncio.Task[None]]] = {}

    async def configure(self, destinations: list[Destination], tasks: asyncio.TaskGroup) -> None:
        """Raises, with nothing changed, if a local workspace cannot be opened."""
        wanted = {destination.name: destination for destination in destinations}
        for destination in destinations:
            if destination.is_local and (workspace := next(iter(destination.route.workspaces))) not in self.local:
                self.local[workspace] = LocalWorkspace(self._store.folder.workspace(workspace))
        for name in [name for name, sender in self.senders.items() if sender.destination != wanted.get(name)]:
            await self._stop(name)
        await hand_over_backlogs(self._store, wanted)
        for name, destination in wanted.items():
            if name not in self.senders:
                sender = self.senders[name] = self._new_sender(destination)
                self._tasks[name] = [tasks.create_task(loop) for loop in sender.loops()]
                if Workspace.COLD in destination.route.workspaces:
                    self._note_export(EVERY_TRACE, destination, Form.METADATA)

    def push_back(self, signal: Signal, *, is_checkpoint: bool = False) -> str:
        for name, sender in self.senders.copy().items():  # gRPC's threads ask too
            if sender.pushes_back(signal, is_checkpoint=is_checkpoint):
                return f"the backlog of {name} is at its max_backlog"
        return ""

    def enqueue(self, exports: Iterable[tuple[PendingExport, list[Chunk]]]) -> None:
        queues: dict[tuple[Sender, bool], list[Chunk]] = {}
        for pending, chunks in exports:
            sender = self.senders[pending.route.destination]
            queues.setdefault((sender, pending.form is Form.PRIORITY), []).extend(chunks)
            if pending.form is not Form.METADATA:
                self._note_export(chunks[0].trace_id, sender.destination, pending.form)
        for (sender, is_urgent), chunks in queues.items():
            if isinstance(sender, AlertSender):
                sender.hold(chunks)
            else:
                sender.enqueue(chunks, is_urgent=is_urgent)

    def successor_of(self, name: str) -> Sender | None:
        """The destination of that name, or else one that now serves its workspace, or the only webhook."""
        if name in self.senders:
            return self.senders[name]
        if name.startswith(PREFIX):
            webhooks = [one for one in self.senders.values() if isinstance(one, AlertSender)]
            return webhooks[0] if len(webhooks) == 1 else None
        workspace = Workspace(name.partition("/")[0])
        return next(one for one in self.senders.values() if workspace in one.destination.route.workspaces)

    async def close(self) -> None:
        for name in list(self.senders):
            await self._stop(name)
        for workspace in self.local.values():
            workspace.close()

    def _note_export(self, trace_id: bytes, destination: Destination, form: Form) -> None:
        if backend := destination.backend:
            self._store.register.note_export(trace_id, backend.address(destination.name), form, time.time())

    def _new_sender(self, destination: Destination) -> Sender:
        if isinstance(destination, WebhookDestination):
            return AlertSender(destination, WebhookExporter(destination), self._store)
        if destination.backend:
            return Sender(destination, destination.backend.exporter(), self._store)
        (workspace,) = destination.route.workspaces
        return Sender(destination, LocalExporter(self.local[workspace], self._make_room), self._store)

    async def _stop(self, name: str) -> None:
        for task in self._tasks.pop(name):
            task.cancel()
        await self.senders.pop(name).exporter.close()
