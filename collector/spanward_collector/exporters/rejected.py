"""What one destination has refused. It is set aside, and offered again now and then until it is taken or expires.

OTLP forbids retrying these at once, but most such refusals pass: a token is mended, or a server recovers.
"""

import asyncio
import heapq
import logging
import time
from contextlib import suppress
from typing import NamedTuple

from spanward_collector.exporters.attempt import attempt
from spanward_collector.exporters.base import Exporter, Rejected
from spanward_collector.exporters.batching import Batch
from spanward_collector.exporters.settings import Destination
from spanward_collector.spool.outbox import PARTLY_TAKEN, REJECTED, SET_ASIDE, QueueEntry
from spanward_collector.spool.store import Store
from spanward_processors.otlp.signals import Signal

log = logging.getLogger(__name__)

_FIRST_WAIT, _LONGEST_WAIT = 5, 600
"""Between two offers of one export."""
_FIRST_PAUSE, _LONGEST_PAUSE = 1, 10
"""After a refused offer, before any other of that signal."""
_LOG_SECONDS = 60


class _Offer(NamedTuple):
    due: float
    entry_id: int
    waited: float


class RejectedExports:
    def __init__(self, destination: Destination, exporter: Exporter, store: Store) -> None:
        self.locks = {signal: asyncio.Lock() for signal in Signal}
        """Held during an offer."""
        self._destination, self._name, self._exporter, self._outbox = (
            destination,
            destination.name,
            exporter,
            store.outbox,
        )
        self._has_news = {signal: asyncio.Event() for signal in Signal}
        self._offers = {
            signal: [_Offer(0, number, 0) for number in store.outbox.ids(self._name, queue)]
            for signal, queue in REJECTED.items()
        }
        self._quiet_until = dict.fromkeys(Signal, 0.0)

    def add(self, batch: Batch, refusal: Rejected, at: float, wait: float | None = None, number: int = 0) -> None:
        """`at` is when it was first refused. What was taken in part would be repeated, so it waits for a person."""
        signal, outbox = batch[0].signal, self._outbox
        number = outbox.put(
            self._name, PARTLY_TAKEN if refusal.items else REJECTED[signal], batch, at, refusal.why, number
        )
        if not refusal.items:
            self._schedule(signal, number, _FIRST_WAIT if wait is None else wait)
        while outbox.backlog(self._name, SET_ASIDE) > self._destination.settings.max_backlog:
            largest = max(SET_ASIDE, key=lambda queue: outbox.sizes[self._name, queue])
            outbox.drop_oldest_rejected(self._name, largest, "its rejected exports are at its max_backlog")

    def report(self, signal: Signal, why: str) -> None:
        if time.monotonic() > self._quiet_until[signal]:
            self._quiet_until[signal] = time.monotonic() + _LOG_SECONDS
            log.warning("%s rejected an export of %s (%s); see `spanward rejected`", self._name, signal, why)

    async def keep_offering(self, signal: Signal) -> None:
        offers, pause, limit = self._offers[signal], 0.0, self._destination.batch_limit()
        while True:
            while not offers or offers[0].due > time.monotonic():
                self._has_news[signal].clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(offers[0].due - time.monotonic() if offers else None):
                        await self._has_news[signal].wait()
            offer = heapq.heappop(offers)
            async with self.locks[signal]:
                if entry := self._outbox.get(offer.entry_id):
                    result = await attempt(self._exporter, entry.chunks, limit, may_split=self._destination.may_split)
                    rest = [
                        (one, Rejected(entry.rejection, is_general=True)) for one in (result.blocking, result.unsent)
                    ]
                    self._keep(entry, [one for one in result.rejected + rest if one[0]], offer)
                    pause = 0 if result.is_any_accepted else min(max(2 * pause, _FIRST_PAUSE), _LONGEST_PAUSE)
            await asyncio.sleep(pause if entry else 0)

    def _keep(self, entry: QueueEntry, left: list[tuple[Batch, Rejected]], offer: _Offer) -> None:
        if not self._outbox.get(entry.id):  # it has expired, or been discarded, meanwhile
            return
        self._outbox.remove(entry)
        wait, number = min(max(2 * offer.waited, _FIRST_WAIT), _LONGEST_WAIT), entry.id
        if not left:
            log.info("%s has taken an export that it had rejected", self._name)
        for batch, refusal in left:
            # One bad span is not to hold back the other runs of its batch.
            is_split = len(batch) > 1 and self._destination.may_split and not (refusal.is_general or refusal.items)
            for part in (batch[: len(batch) // 2], batch[len(batch) // 2 :]) if is_split else [batch]:
                self.add(part, refusal, entry.at, 0 if is_split else wait, number)
                number = 0

    def _schedule(self, signal: Signal, number: int, wait: float) -> None:
        heapq.heappush(self._offers[signal], _Offer(time.monotonic() + wait, number, wait))
        self._has_news[signal].set()
