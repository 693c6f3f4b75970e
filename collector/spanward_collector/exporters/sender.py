"""Empties one destination's queues. Each signal has its own, so what goes wrong with one delays that one alone."""

import asyncio
import logging
import random
import time
from collections.abc import Coroutine

from spanward_collector.exporters.attempt import Attempt, attempt, export
from spanward_collector.exporters.base import Exporter, Retry
from spanward_collector.exporters.batching import Batch, by_signal, size_of, spans_in
from spanward_collector.exporters.pausing import Attempts
from spanward_collector.exporters.rejected import RejectedExports
from spanward_collector.exporters.settings import Destination
from spanward_collector.spool.outbox import URGENT, WAITING, WAITING_BY_SIGNAL, QueueEntry
from spanward_collector.spool.store import Store
from spanward_processors.export.chunks import Chunk, Content
from spanward_processors.otlp.signals import Signal

log = logging.getLogger(__name__)

_FIRST_WAIT, _LONGEST_WAIT, _LONGEST_ASKED_WAIT = 0.2, 10, 600
_HEADROOM = 0.1
"""The share of `max_backlog` that is allowed beyond it, for checkpoints' spans and for a signal that still drains."""


class Sender:
    def __init__(self, destination: Destination, exporter: Exporter, store: Store) -> None:
        self.destination = destination
        self.exporter = exporter
        self.attempts = Attempts()
        self.rejected = RejectedExports(destination, exporter, store, self.attempts)
        self._name = destination.name
        self._store = store
        self._has_work = {queue: asyncio.Event() for queue in WAITING}
        self._limits = {queue: destination.batch_limit() for queue in WAITING}
        self._last_errors: dict[str, str] = {}
        """By queue, why its last attempt must be retried. Empty if it need not be; absent before the first."""
        self._in_flight: set[int] = set()

    @property
    def last_error(self) -> str:
        return next(filter(None, self._last_errors.values()), "")

    @property
    def is_idle(self) -> bool:
        return not self._store.outbox.backlog(self._name, WAITING)

    def loops(self) -> list[Coroutine[None, None, None]]:
        """The coroutines to run, each as a task."""
        return [*map(self._run, WAITING), *map(self.rejected.keep_offering, Signal)]

    def pushes_back(self, signal: Signal, *, is_checkpoint: bool = False) -> bool:
        settings, outbox, queue = self.destination.settings, self._store.outbox, WAITING_BY_SIGNAL[signal]
        headroom = _HEADROOM * settings.max_backlog
        return (
            settings.on_full == "push_back"
            and outbox.backlog(self._name, WAITING) >= settings.max_backlog + headroom * is_checkpoint
            and signal in self.destination.route.signals
            and not (self._last_errors.get(queue) == "" and outbox.sizes[self._name, queue] < headroom)
        )

    def enqueue(self, chunks: Batch, *, is_urgent: bool = False) -> None:
        if self.destination.settings.on_full == "drop_oldest":
            self._drop_oldest()
        self._put(chunks, time.time(), is_urgent=is_urgent)
        self._store.ledger.add("queued", spans_in(chunks), self._name)

    @property
    def _is_full(self) -> bool:
        return self._store.outbox.backlog(self._name, WAITING) >= self.destination.settings.max_backlog

    def _put(self, chunks: Batch, at: float, *, is_urgent: bool, number: int = 0) -> None:
        """With `number`, the chunks keep the place in the queue of the entry that they came from."""
        for signal, own in by_signal(chunks).items():
            queue = URGENT if is_urgent else WAITING_BY_SIGNAL[signal]
            self._store.outbox.put(self._name, queue, own, at, number=number)
            self._has_work[queue].set()
            number = 0
        for has_work in self._has_work.values() if self._is_full else ():
            has_work.set()

    async def _run(self, queue: str) -> None:
        wait = 0.0
        while True:
            if self._store.outbox.sizes[self._name, queue]:
                retry: Retry | None = Retry("an erasure cut the request short")
                async with self.attempts.one():
                    retry = await self._send_oldest(queue)
            elif signal := self._signal_to_probe(queue):
                nothing = [Chunk(b"", 0, signal, Content.FULL, b"")]
                outcome = await export(self.exporter, nothing, self._limits[queue].timeout)
                retry = outcome if isinstance(outcome, Retry) else None
            else:
                if self._last_errors.get(queue):  # what was being retried has been erased
                    del self._last_errors[queue]
                self._has_work[queue].clear()
                await self._has_work[queue].wait()
                continue
            self._report(queue, retry)
            wait = min(max(2 * wait, _FIRST_WAIT), _LONGEST_WAIT) if retry else 0
            await asyncio.sleep(
                max(random.uniform(wait / 2, wait), min(retry.after, _LONGEST_ASKED_WAIT)) if retry else 0
            )

    def _signal_to_probe(self, queue: str) -> Signal | None:
        """A signal that is pushed back has nothing queued, so an empty request probes whether the backend takes it."""
        own = (signal for signal, its_queue in WAITING_BY_SIGNAL.items() if its_queue == queue)
        return next(filter(self.pushes_back, own), None) if self.destination.may_split else None

    async def _send_oldest(self, queue: str) -> Retry | None:
        entries = self._oldest(queue)
        numbers = {entry.id for entry in entries}
        self._in_flight |= numbers
        try:
            # Commit before sending, or a crash could undo a trip that the destination has been told of.
            await self._store.committer.synced_if_possible(urgent=queue == URGENT)
            chunks = [chunk for entry in entries for chunk in entry.chunks]
            result = await attempt(self.exporter, chunks, self._limits[queue], may_split=self.destination.may_split)
        finally:
            self._in_flight -= numbers
        if result.is_any_accepted or result.rejected or result.blocking or not result.retry:
            self._record_result(entries, result)
        return result.retry

    def _oldest(self, queue: str) -> list[QueueEntry]:
        entries: list[QueueEntry] = []
        room = self._limits[queue].size
        for entry in self._store.outbox.oldest_first(self._name, queue):
            if (room := room - size_of(entry.chunks)) < 0 and entries:
                break
            entries.append(entry)
        return entries

    def _record_result(self, entries: list[QueueEntry], result: Attempt) -> None:
        if not entries:
            return
        ledger, first = self._store.ledger, entries[0]
        for entry in entries:
            self._store.outbox.remove(entry)
            ledger.add("dropped", entry.spans - spans_in(entry.chunks), self._name)  # only if damaged on disk
        ledger.add("delivered", result.delivered, self._name)
        for batch, refusal in result.rejected:
            ledger.add("rejected", min(spans_in(batch), refusal.items or spans_in(batch)), self._name)
            self.rejected.report(batch[0].signal, refusal.why)
            self.rejected.add(batch, refusal, time.time())
        self._put(result.unsent, first.at, is_urgent=first.queue == URGENT, number=first.id)
        self._put(result.blocking, first.at, is_urgent=first.queue == URGENT)

    def _drop_oldest(self) -> None:
        """From the longest queue first, and aborts last."""
        outbox = self._store.outbox
        for queue in sorted(WAITING, key=lambda one: (one == URGENT, -outbox.sizes[self._name, one])):
            for entry in outbox.oldest_first(self._name, queue) if self._is_full else ():
                if not self._is_full:
                    return
                if entry.id not in self._in_flight:
                    if not self._store.ledger.get("dropped", self._name):
                        log.warning("%s is at its max_backlog, so its oldest data is being dropped", self._name)
                    outbox.remove(entry)
                    self._store.ledger.add("dropped", entry.spans, self._name)

    def _report(self, queue: str, retry: Retry | None) -> None:
        before, self._last_errors[queue] = self.last_error, retry.why if retry else ""
        if retry and not before:
            log.warning("%s did not take an export (%s); its data waits on disk", self._name, retry.why)
        elif before and not self.last_error:
            log.info("%s is taking data again", self._name)
