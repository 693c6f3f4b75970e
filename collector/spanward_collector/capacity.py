"""Keeps the spool within its bound on disk, and requests in flight within theirs in memory."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import apsw

from spanward_collector.errors import BusyError
from spanward_collector.spool.store import Store
from spanward_processors.limits import Limits

log = logging.getLogger(__name__)

# Shares of `limits.disk`. What lies between the second and the whole is kept for checkpoints.
_GIVE_UP_PAYLOADS_AT, _PUSH_BACK_AT = 0.75, 0.9
_LOOK_SECONDS = 0.2
_RUNS_AT_ONCE = 20
_LOW_DISK_BYTES = 16 << 20


class Capacity:
    def __init__(self, store: Store, limits: Limits) -> None:
        self.limits = limits
        self.runs_given_up = 0
        self._store = store
        self._receiving = 0
        self._spare_bytes = store.folder.spare_bytes()

    @property
    def shortage(self) -> str:
        if self._store.committer.failure:
            return self._store.committer.failure
        if self._spare_bytes <= 0:
            return "the disk is nearly full"
        if self._store.spooled_bytes >= _PUSH_BACK_AT * self.limits.disk:
            return "the spool is full (limits.disk)"
        return ""

    @property
    def has_room_for_checkpoints(self) -> bool:
        return (
            not self._store.committer.failure and self._spare_bytes > 0 and self._store.spooled_bytes < self.limits.disk
        )

    @contextmanager
    def receiving(self, *, is_checkpoint: bool = False) -> Iterator[Callable[[int], None]]:
        """Yields a function to call with the size of each chunk that a request is about to hold in memory."""
        held = 0

        def hold(size: int) -> None:
            nonlocal held
            others, most = self._receiving - held, self.limits.memory * (2 if is_checkpoint else 1)
            if others and self._receiving + size > most and not (is_checkpoint and held + size < 1 << 20):
                raise BusyError("too much is being received at once (limits.memory)")
            held += size
            self._receiving += size

        try:
            yield hold
        finally:
            self._receiving -= held

    async def until_writable(self) -> None:
        """Parcels that cannot be written would pile up in memory."""
        while self._store.committer.failure:  # noqa: ASYNC110
            await asyncio.sleep(_LOOK_SECONDS)

    async def watch(self) -> None:
        store, reported = self._store, ""
        while True:
            self._spare_bytes = store.folder.spare_bytes()
            if self.shortage != reported:
                reported = self.shortage
                if reported:
                    log.warning("pushing back: %s", reported)
                else:
                    log.info("the spool has room again")
            is_tight = (
                store.spooled_bytes >= _GIVE_UP_PAYLOADS_AT * self.limits.disk or self._spare_bytes < _LOW_DISK_BYTES
            )
            with suppress(BusyError, apsw.Error):
                await store.shrink(thoroughly=self._spare_bytes < _LOW_DISK_BYTES)
                if is_tight and not store.committer.failure and (runs := store.runs.give_up_payloads(_RUNS_AT_ONCE)):
                    self.runs_given_up += runs
                    await store.committer.synced()
                    continue
            if not self.shortage:
                store.folder.take_on_ballast()
            await asyncio.sleep(_LOOK_SECONDS)
