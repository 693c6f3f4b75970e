"""What one destination has refused. It is set aside, and offered again now and then until it is taken or expires.

OTLP forbids retrying these at once, but most such refusals pass: a token is mended, or a server recovers.
"""

import asyncio
import heapq
import logging
import math
import time
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from spanward_collector.exporters.attempt import attempt
from spanward_collector.exporters.base import Exporter, Rejected
from spanward_collector.exporters.batching import Batch, BatchLimit
from spanward_collector.exporters.pausing import Attempts
from spanward_collector.exporters.settings import Destination
from spanward_collector.spool.outbox import NOT_OFFERED, REJECTED, SET_ASIDE, QueueEntry
from spanward_collector.spool.store import Store
from spanward_processors.otlp.signals import Signal

log = logging.getLogger(__name__)

_FIRST_WAIT, _LONGEST_WAIT = 5, 600
"""Between two offers of one export."""
_SHORTEST_PAUSE, _LONGEST_PAUSE = 1, 10
"""After a refused offer, before another of that signal. It is shortest for an export that has not waited long."""
_LOG_SECONDS = 60


class _Offer(NamedTuple):
    refusals: int
    """How often it was refused. Offers sort by this first, so that one that always fails delays no other."""
    entry_id: int
    waited: float


class _Schedule:
    """The offers of one signal."""

    def __init__(self, entry_ids: list[int]) -> None:
        self.refused_at = -math.inf
        self._later: list[tuple[float, _Offer]] = []
        self._due = [_Offer(0, number, 0) for number in entry_ids]
        self._has_news = asyncio.Event()

    def add(self, offer: _Offer) -> None:
        heapq.heappush(self._later, (time.monotonic() + offer.waited, offer))
        self._has_news.set()

    async def next(self) -> _Offer:
        while True:
            now = time.monotonic()
            while self._later and self._later[0][0] <= now:
                heapq.heappush(self._due, heapq.heappop(self._later)[1])
            pause_ends = self.refused_at + _pause_before(self._due[0]) if self._due else math.inf
            if pause_ends <= now:
                return heapq.heappop(self._due)
            next_due = self._later[0][0] if self._later else now + _LONGEST_WAIT
            self._has_news.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(min(pause_ends, next_due) - now):
                    await self._has_news.wait()


def _pause_before(offer: _Offer) -> float:
    return min(_SHORTEST_PAUSE * max(offer.waited / _FIRST_WAIT, 1), _LONGEST_PAUSE)


class RejectedExports:
    def __init__(self, destination: Destination, exporter: Exporter, store: Store, attempts: Attempts) -> None:
        self._destination, self._name, self._exporter = destination, destination.name, exporter
        self._outbox, self._ledger, self._attempts = store.outbox, store.ledger, attempts
        self._schedules = {signal: _Schedule(store.outbox.ids(self._name, queue)) for signal, queue in REJECTED.items()}
        self._quiet_until = dict.fromkeys(Signal, 0.0)

    def add(
        self, batch: Batch, refusal: Rejected, at: float, wait: float | None = None, number: int = 0, refusals: int = 0
    ) -> None:
        """`at` is when it was first refused. What was taken in part would be repeated, so it waits for a person."""
        signal, outbox = batch[0].signal, self._outbox
        if refusal.items:  # nobody knows which spans those were, so none can count as recovered
            outbox.put(self._name, NOT_OFFERED, [replace(one, new_spans=0) for one in batch], at, refusal.why, number)
        else:
            number = outbox.put(self._name, REJECTED[signal], batch, at, refusal.why, number)
            self._schedules[signal].add(_Offer(refusals, number, _FIRST_WAIT if wait is None else wait))
        while outbox.backlog(self._name, SET_ASIDE) > self._destination.settings.max_backlog:
            largest = max(SET_ASIDE, key=lambda queue: outbox.sizes[self._name, queue])
            outbox.drop_oldest_rejected(self._name, largest, "its rejected exports are at its max_backlog")

    def report(self, signal: Signal, why: str) -> None:
        if time.monotonic() > self._quiet_until[signal]:
            self._quiet_until[signal] = time.monotonic() + _LOG_SECONDS
            log.warning("%s rejected an export of %s (%s); see `spanward rejected`", self._name, signal, why)

    async def keep_offering(self, signal: Signal) -> None:
        schedule, limit = self._schedules[signal], self._destination.batch_limit()
        while offer := await schedule.next():
            is_made = False
            async with self._attempts.one():
                await self._make(offer, schedule, limit)
                is_made = True
            if not is_made:
                schedule.add(offer)
            await asyncio.sleep(0)

    async def _make(self, offer: _Offer, schedule: _Schedule, limit: BatchLimit) -> None:
        if entry := self._outbox.get(offer.entry_id):
            result = await attempt(self._exporter, entry.chunks, limit, may_split=self._destination.may_split)
            self._ledger.recover(result.delivered, self._name)
            remaining = [(one, Rejected(entry.rejection, is_general=True)) for one in (result.blocking, result.unsent)]
            self._keep(entry, [one for one in result.rejected + remaining if one[0]], offer)
            schedule.refused_at = -math.inf if result.is_any_accepted else time.monotonic()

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
                self.add(part, refusal, entry.at, 0 if is_split else wait, number, offer.refusals + 1)
                number = 0
