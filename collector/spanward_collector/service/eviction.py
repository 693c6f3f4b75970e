"""Deletes stored data before its time, to make room: the least valuable first, and of that the oldest."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial

import apsw

from spanward_collector.exporters.local.workspace import LocalWorkspace, RunOutcome
from spanward_collector.spool.outbox import NOT_OFFERED, REJECTED, SET_ASIDE
from spanward_collector.spool.register import oldest_entries
from spanward_collector.spool.store import Store
from spanward_processors.export.pending import Workspace
from spanward_processors.otlp.signals import Signal

log = logging.getLogger(__name__)

_TRACES, _OTHER_SIGNALS = (REJECTED[Signal.TRACES], NOT_OFFERED), (REJECTED[Signal.LOGS], REJECTED[Signal.METRICS])
_RUN_DESTINATIONS = f"{Workspace.HOT}/", f"{Workspace.COLD}/"
"""How their names begin. The others get only aborts and alerts."""
_REGISTER_SHARE = 0.1
_ENTRIES_AT_ONCE, _REGISTER_PAUSE_SECONDS = 100, 600
_LOG_SECONDS = 60


class Eviction:
    def __init__(
        self,
        store: Store,
        workspaces: Mapping[Workspace, LocalWorkspace],
        new_pruner: Callable[[], Callable[[bytes], bytes]],
    ) -> None:
        self.evicted = Counter[str]()
        """By its name in the order of `step`."""
        self.large_runs: set[bytes] = set()
        """Their payloads may go before they have finished, or they might never find the room to finish."""
        self._store, self._workspaces, self._new_pruner = store, workspaces, new_pruner
        self._quiet_until: dict[str, float] = {}
        self._old_entries: list[tuple[float, bytes]] = []
        self._entries_seen_to = self._register_paused_until = 0.0

    @property
    def stored_bytes(self) -> int:
        return self._store.folder.register.stat().st_size + sum(one.size for one in self._workspaces.values())

    @property
    def rejected_bytes(self) -> int:
        outbox = self._store.outbox
        return sum(outbox.sizes[queue] for queue in outbox.queues(SET_ASIDE))

    async def truncate_logs(self) -> None:
        """Emptying a write-ahead log takes as much room again, so on a low disk none may grow long."""
        for workspace in list(self._workspaces.values()):
            with suppress(apsw.Error):
                await workspace.truncate_log()

    async def step(self, max_size: int | None, *, keep_failures: bool = False) -> bool:
        """Deletes a little, and returns whether there was anything. With no `max_size`, it is the disk that is full."""
        traces, other_signals = ((), ()) if max_size else (_TRACES, _OTHER_SIGNALS)
        order = {
            "success_payloads": partial(self._payloads, "success"),
            "rejected_logs_and_metrics": partial(self._rejected, other_signals),
            "register_entries": partial(self._register, max_size or self._store.folder.disk_bytes()),
            "success_metadata": partial(self._runs, "success"),
        }
        if not keep_failures:
            order |= {
                "failure_payloads": partial(self._payloads, "failure"),
                "failure_metadata": partial(self._runs, "failure"),
                "rejected_traces": partial(self._rejected, traces),
                "violation_payloads": partial(self._payloads, "violation"),
                "violation_metadata": partial(self._runs, "violation"),
                "rejected_aborts": partial(self._rejected, traces, of_runs=False),
            }
        for what, delete_some in order.items():
            if count := await delete_some():
                self._report(what, count, max_size)
                return True
        return False

    async def _payloads(self, outcome: RunOutcome) -> int:
        def keep(trace_id: bytes) -> bool:
            return self._store.runs.is_unfinished(trace_id) and trace_id not in self.large_runs

        workspaces = list(self._workspaces.values())
        return sum([await one.evict_payloads(outcome, keep, self._new_pruner()) for one in workspaces])

    async def _runs(self, outcome: RunOutcome) -> int:
        keep, workspaces = self._store.runs.is_unfinished, list(self._workspaces.values())
        return sum([await one.evict_runs(outcome, keep) for one in workspaces])

    async def _rejected(self, among: Collection[str], *, of_runs: bool = True) -> int:
        outbox = self._store.outbox
        queues = [one for one in outbox.queues(among) if one[0].startswith(_RUN_DESTINATIONS) == of_runs]
        if not queues:
            return 0
        outbox.drop_oldest_rejected(*max(queues, key=outbox.sizes.__getitem__), "the disk is nearly full")
        await self._store.committer.synced()
        return 1

    async def _register(self, room: int) -> int:
        """Deletes old entries while the register takes more than its share, but none of a run that is still stored."""
        store = self._store
        if (
            store.folder.register.stat().st_size <= _REGISTER_SHARE * room
            or time.monotonic() < self._register_paused_until
        ):
            return 0
        while True:
            self._old_entries = self._old_entries or await asyncio.to_thread(
                oldest_entries, store.folder.register, self._entries_seen_to
            )
            some, self._old_entries = self._old_entries[:_ENTRIES_AT_ONCE], self._old_entries[_ENTRIES_AT_ONCE:]
            if not some:  # all are of runs that are still here, and to look again at once would find the same
                self._entries_seen_to, self._register_paused_until = 0, time.monotonic() + _REGISTER_PAUSE_SECONDS
                return 0
            self._entries_seen_to = some[-1][0]
            gone = {trace_id for _, trace_id in some if not any(store.runs.read(trace_id, payloads=False))}
            for workspace in list(self._workspaces.values()):
                gone -= await workspace.among(gone)
            if gone:
                store.register.erase(gone)
                await store.committer.synced()
                await store.shrink_register()
                return len(gone)

    def _report(self, what: str, count: int, max_size: int | None) -> None:
        self.evicted[what] += count
        if time.monotonic() > self._quiet_until.get(what, 0):
            self._quiet_until[what] = time.monotonic() + _LOG_SECONDS
            why = "the disk is nearly full" if max_size is None else "retention.max_size is reached"
            log.warning("%s, so the oldest %s are being deleted to make room", why, what.replace("_", " "))
