"""A webhook's sender. All that it knows is in the outbox, so a restart loses no alert and no cool-down.

An alert is put in the HELD queue, in the commit which records that the webhook has had it. That queue is merged into
one entry now and then, and what is due moves to the URGENT queue, one message an entry, to be sent as spans are.
"""

import asyncio
import math
import time
from collections.abc import Coroutine, Iterable

from spanward_collector.exporters.base import Exporter
from spanward_collector.exporters.sender import Sender
from spanward_collector.exporters.webhook.alert import SEVERITIES, alerts_in
from spanward_collector.exporters.webhook.grouping import Groups, as_chunks, entries_in
from spanward_collector.exporters.webhook.settings import WebhookDestination
from spanward_collector.spool.outbox import HELD
from spanward_collector.spool.store import Store
from spanward_processors.export.chunks import Chunk
from spanward_processors.run.records import Form

_LOOK_SECONDS = 0.25


class AlertSender(Sender):
    def __init__(self, destination: WebhookDestination, exporter: Exporter, store: Store) -> None:
        super().__init__(destination, exporter, store)
        self._cool_down = destination.alerts.cool_down
        self._severities = SEVERITIES[SEVERITIES.index(destination.webhook.min_severity) :]
        self._has_news = True
        self._next_due = math.inf

    @property
    def is_idle(self) -> bool:
        return super().is_idle and not (self._has_news or self._is_due)

    def hold(self, spans: Iterable[Chunk]) -> None:
        now = time.time()
        alerts = [one for chunk in spans for one in alerts_in(chunk, now) if one.group.severity in self._severities]
        if alerts:
            self._store.outbox.put(self._name, HELD, as_chunks(alerts), now)
            self._has_news = True
        for trace_id in {alert.trace_id for alert in alerts}:
            self._store.register.note_export(trace_id, self._name, Form.METADATA, now)

    def loops(self) -> list[Coroutine[None, None, None]]:
        return [*super().loops(), self._keep_grouping()]

    async def _keep_grouping(self) -> None:
        while True:
            if self._has_news or self._is_due:
                async with self.attempts.one():
                    self._regroup(time.time())
            await asyncio.sleep(_LOOK_SECONDS)

    @property
    def _is_due(self) -> bool:
        return super().is_idle and self._next_due <= time.monotonic()

    def _regroup(self, now: float) -> None:
        """While earlier messages wait, no more are made: a webhook that is down gets counts, and not a flood."""
        groups = take_held(self._store, self._name, self._cool_down)
        for message in groups.release(now) if super().is_idle else ():
            self.enqueue(as_chunks(message), is_urgent=True)
        if entries := groups.entries:
            self._store.outbox.put(self._name, HELD, as_chunks(entries), now)
        self._has_news, self._next_due = False, time.monotonic() + groups.next_due - now


def take_held(store: Store, destination: str, cool_down: float = 0) -> Groups:
    """Takes the held alerts out of the outbox. Put back what stays before any await, so that both are one commit."""
    entries = list(store.outbox.oldest_first(destination, HELD))
    groups = Groups(entries_in(chunk for entry in entries for chunk in entry.chunks), cool_down)
    for entry in entries:
        store.outbox.remove(entry)
    return groups
