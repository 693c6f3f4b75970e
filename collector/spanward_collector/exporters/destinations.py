"""All the destinations of the policy in force, each with its sender."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable

from spanward_collector.exporters.backends.application_insights.exporter import ApplicationInsightsExporter
from spanward_collector.exporters.backends.otlp.exporter import GrpcExporter, HttpExporter, otlp_exporter
from spanward_collector.exporters.handover import hand_over_backlogs
from spanward_collector.exporters.local.workspace import LocalExporter, LocalWorkspace
from spanward_collector.exporters.sender import Sender
from spanward_collector.exporters.settings import Destination, OtlpSettings
from spanward_collector.exporters.webhook.exporter import WebhookExporter
from spanward_collector.exporters.webhook.sender import AlertSender
from spanward_collector.exporters.webhook.settings import PREFIX, WebhookDestination
from spanward_collector.spool.register import EVERY_TRACE
from spanward_collector.spool.store import Store
from spanward_processors.export.jobs import Chunk, Parcel
from spanward_processors.export.pending import Workspace
from spanward_processors.otlp.signals import Signal
from spanward_processors.run.records import Form

log = logging.getLogger(__name__)

_Remote = GrpcExporter | HttpExporter | ApplicationInsightsExporter | WebhookExporter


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
        for name, sender in self.senders.items():
            if sender.pushes_back(signal, is_checkpoint=is_checkpoint):
                return f"the backlog of {name} is at its max_backlog"
        return ""

    def enqueue(self, parcels: Iterable[Parcel]) -> None:
        queues: dict[tuple[str, bool], list[Chunk]] = {}
        alarms: dict[AlertSender, list[Chunk]] = {}
        for parcel in parcels:
            if isinstance(sender := self.senders[parcel.destination], AlertSender):
                alarms.setdefault(sender, []).extend(parcel.chunks)
                continue
            queues.setdefault((parcel.destination, parcel.form is Form.PRIORITY), []).extend(parcel.chunks)
            if parcel.form is not Form.METADATA:
                self._note_export(parcel.chunks[0].trace_id, sender.destination, parcel.form)
        for (name, is_urgent), chunks in queues.items():
            self.senders[name].enqueue(chunks, is_urgent=is_urgent)
        for alert_sender, chunks in alarms.items():
            alert_sender.hold(chunks)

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
            # All the Application Insights resources of a region have one endpoint.
            which = "" if isinstance(backend, OtlpSettings) else f" ({destination.name})"
            self._store.register.note_export(trace_id, backend.endpoint + which, form, time.time())

    def _new_sender(self, destination: Destination) -> Sender:
        if isinstance(destination, WebhookDestination):
            return AlertSender(destination, WebhookExporter(destination), self._store)
        if isinstance(destination.backend, OtlpSettings):
            return Sender(destination, otlp_exporter(destination.backend), self._store)
        if destination.backend:
            return Sender(destination, ApplicationInsightsExporter(destination.backend), self._store)
        (workspace,) = destination.route.workspaces
        return Sender(destination, LocalExporter(self.local[workspace], self._make_room), self._store)

    async def _stop(self, name: str) -> None:
        for task in self._tasks.pop(name):
            task.cancel()
        if isinstance(exporter := self.senders.pop(name).exporter, _Remote):
            await exporter.close()
