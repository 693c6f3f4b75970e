"""Keeps what is stored within its bounds on disk, and requests in flight within theirs in memory."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import apsw

from spanward_collector.config.policy import GatewayPolicy
from spanward_collector.errors import BusyError
from spanward_collector.service.eviction import Eviction
from spanward_collector.service.reserve import Reserve
from spanward_collector.spool.outbox import WAITING
from spanward_collector.spool.store import Store

log = logging.getLogger(__name__)

# Shares of `limits.disk`. What lies between the second and the whole is kept for checkpoints.
_GIVE_UP_PAYLOADS_AT, _PUSH_BACK_AT = 0.75, 0.9
_LOOK_SECONDS = 0.2
_RUNS_AT_ONCE = 20
_LOW_DISK_BYTES = 16 << 20
_DISK_FULL = "the disk is nearly full"


class Capacity:
    def __init__(self, store: Store, policy: GatewayPolicy, eviction: Eviction) -> None:
        self._reserve = Reserve(store)
        self.configure(policy)
        self._eviction = eviction
        self._is_over_max_size = False
        self._low_disk_bytes = min(_LOW_DISK_BYTES, store.folder.disk_bytes() // 10)
        self.runs_given_up = 0
        self._store = store
        self._receiving = 0
        _, self._free_bytes = store.folder.disk_and_free_bytes()
        self._refused_bytes = 0
        """The largest slice that has found no room since room was last made."""
        self._has_changed = asyncio.Event()
        self._making_room = asyncio.Lock()
        store.committer.after_commit.append(self._measure)
        store.outbox.observers.append(lambda *_: self._has_changed.set())

    def configure(self, policy: GatewayPolicy) -> None:
        self.policy = policy
        self._reserve.destinations = sum(one.route.takes_runs for one in policy.destinations())

    @property
    def shortage(self) -> str:
        if self._store.committer.failure:
            return self._store.committer.failure
        if self.is_disk_full:
            return _DISK_FULL
        if self._store.spooled_bytes >= _PUSH_BACK_AT * self.policy.limits.disk:
            return "the spool is full (limits.disk)"
        if self._is_over_max_size and self.policy.retention.on_full == "push_back":
            return "the local workspaces are full (retention.max_size)"
        return ""

    @property
    def has_room_for_checkpoints(self) -> bool:
        return (
            not self._store.committer.failure
            and not self.is_disk_full
            and self._store.spooled_bytes < self.policy.limits.disk
        )

    @property
    def is_disk_full(self) -> bool:
        return self._unclaimed_bytes <= self._reserve.size()

    @property
    def batch_bytes(self) -> int:
        """How much of the spool may be exported at once."""
        return self._reserve.batch_bytes(self._unclaimed_bytes)

    def refusal_of(self, size: int) -> str:
        """Why a slice of that size cannot be taken, if the disk would then lack the room to export it."""
        if self._unclaimed_bytes - size >= self._reserve.size(size):
            return ""
        if size + self._reserve.size(size) < self._free_bytes + self._eviction.stored_bytes:
            self._refused_bytes = max(self._refused_bytes, size)
        return _DISK_FULL

    @property
    def is_tight(self) -> bool:
        """Whether the spool gives up the payloads that it keeps only in case they are needed again."""
        is_disk_low = self._spare_bytes < self._low_disk_bytes
        return is_disk_low or self._store.spooled_bytes >= _GIVE_UP_PAYLOADS_AT * self.policy.limits.disk

    @contextmanager
    def receiving(self, *, is_checkpoint: bool = False) -> Iterator[Callable[[int], None]]:
        """Yields a function to call with the size of each chunk that a request is about to hold in memory."""
        held = 0

        def hold(size: int) -> None:
            nonlocal held
            others, most = self._receiving - held, self.policy.limits.in_flight * (2 if is_checkpoint else 1)
            if others and self._receiving + size > most and not (is_checkpoint and held + size < 1 << 20):
                raise BusyError("too much is being received at once (limits.in_flight)")
            held += size
            self._receiving += size

        try:
            yield hold
        finally:
            self._receiving -= held

    async def until_writable(self) -> None:
        """Waits until the outbox can take more batches without them piling up in memory or using up the reserve."""
        store = self._store
        if store.committer.unwritten_bytes > self._low_disk_bytes / 16:  # only what is written is measured
            await store.committer.caught_up()
        await self.make_room()
        while store.committer.failure or (self.is_disk_full and self._must_hold_exports()):
            self._has_changed.clear()
            await self._has_changed.wait()

    async def watch(self) -> None:
        reported = ""
        while True:
            self._reserve.forget_finished()
            await self.make_room()
            with suppress(apsw.Error):
                await self._store.shrink(thoroughly=False)
            if self.shortage != reported:
                if reported := self.shortage:
                    log.warning("pushing back: %s", reported)
                else:
                    log.info("the spool has room again")
            if not self.shortage:
                self._store.folder.take_on_ballast(self._spare_bytes)
            await asyncio.sleep(_LOOK_SECONDS)

    async def make_room(self) -> None:
        """Whatever writes much waits for this first, since even deleting takes room."""
        async with self._making_room:
            try:
                while await self._free_some():
                    pass
                self._refused_bytes = 0
            except BusyError:
                pass
            except apsw.Error:
                self._store.folder.give_up_ballast()

    @property
    def _unclaimed_bytes(self) -> int:
        """What waits to be written will be in the spool's log and in its file at once."""
        return self._free_bytes - 2 * self._store.committer.unwritten_bytes

    @property
    def _spare_bytes(self) -> int:
        return self._free_bytes - self._refused_bytes - self._reserve.size(self._refused_bytes)

    def _must_hold_exports(self) -> bool:
        """On a full disk they go a batch at a time. If nothing is evicted, they leave the room that expiry needs."""
        if self._store.outbox.queues(WAITING):
            return True
        room_to_delete = min(self._eviction.stored_bytes, self._reserve.size() // 2)
        return self.policy.retention.on_full == "push_back" and self._unclaimed_bytes < room_to_delete

    def _measure(self, _: object = None) -> bool:
        """Returns whether the disk is nearly full."""
        self._reserve.disk_bytes, self._free_bytes = self._store.folder.disk_and_free_bytes()
        self._has_changed.set()
        return self._spare_bytes < self._low_disk_bytes

    async def _free_some(self) -> bool:
        """Frees a little room if it is short. Returns whether to call it again."""
        store, retention = self._store, self.policy.retention
        if self._measure():
            await self._eviction.truncate_logs()
            free_bytes = store.committer.free_bytes
            with suppress(apsw.Error):
                try:
                    await store.shrink(thoroughly=True)
                except apsw.FullError:
                    store.folder.give_up_ballast()
            if 0 < store.committer.free_bytes < free_bytes:
                return True
        is_disk_low = self._measure()
        if self.is_tight and not store.committer.failure and (runs := store.runs.give_up_payloads(_RUNS_AT_ONCE)):
            self.runs_given_up += runs
            await store.committer.synced()
            return True
        self._is_over_max_size = retention.max_size is not None and self._eviction.stored_bytes > retention.max_size
        if retention.on_full == "push_back" or not (is_disk_low or self._is_over_max_size):
            return False
        if is_disk_low and await self._eviction.step(None, keep_failures=not self._can_eviction_help()):
            return True
        return self._is_over_max_size and await self._eviction.step(retention.max_size)

    def _can_eviction_help(self) -> bool:
        """Not if the disk would still be short without all that it can delete, or if it is the spool that fills it.

        The spool empties by itself, so push-back is enough for that, unless emptying it is using up the reserve,
        or is about to: a large run takes much room at each step.
        """
        rejected = self._eviction.rejected_bytes
        missing = (0 if self._spare_bytes <= 0 else self._low_disk_bytes) - self._spare_bytes
        if self._spare_bytes > (self._low_disk_bytes if self._eviction.large_runs else -self._low_disk_bytes) / 2:
            missing = max(missing, self._store.committer.used_bytes - rejected)
        return self._eviction.stored_bytes + rejected > missing
