"""Locks with leases. Each grant has a higher token, by which a holder that has outstayed its lease is refused."""

import time
from contextlib import ExitStack
from contextvars import ContextVar
from functools import partial
from typing import Any

import sqlalchemy as sql
from typing_extensions import Self

from spanward_guard.context_vars import carried, overriding
from spanward_guard.errors import JournalError
from spanward_guard.runtime import ASYNCIO, BLOCKING, Runtime, run_blocking
from spanward_guard.state.tables import Store, backoff_within, digest_of, locks
from spanward_guard.telemetry import ids_of, mark_failed, prefixed

_held: ContextVar[tuple["Lock", ...]] = carried(ContextVar("spanward_locks", default=()))


class LockBusy(Exception):  # noqa: N818
    """Another holder kept the lock for the whole of the wait."""


class LockLost(Exception):  # noqa: N818
    """The lease has run out, so the lock may be another's."""


class Lock:
    """Made by `State.lock`, for use in `with` or `async with`."""

    token = 0
    """The fencing token, which is higher than that of any earlier holder."""

    def __init__(self, store: Store, name: str, lease_seconds: float, wait_seconds: float) -> None:
        if not (lease_seconds > 0 and wait_seconds >= 0):
            raise ValueError("lease_seconds must be above zero, and wait_seconds not below it")
        self._store, self._name, self._digest = store, name, digest_of(name)
        self._lease_seconds, self._wait_seconds = lease_seconds, wait_seconds
        self._id = ""
        self._is_entered = self._is_released = False

    def __enter__(self) -> Self:
        run_blocking(self._enter(BLOCKING))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        run_blocking(self._leave(BLOCKING, error))

    async def __aenter__(self) -> Self:
        await self._enter(ASYNCIO)
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._leave(ASYNCIO, error)

    def renew(self) -> None:
        """Starts the lease again, or raises `LockLost`."""
        with self._store.transaction() as connection:
            self._set_lease(connection, self._store.now + self._lease_seconds)

    async def arenew(self) -> None:
        await ASYNCIO.call(self.renew)

    async def _enter(self, runtime: Runtime) -> None:
        if self._is_entered:
            raise RuntimeError("a lock can be entered only once: ask State.lock for another")
        self._is_entered = True
        attributes = prefixed("lock", {"lease_seconds": self._lease_seconds})
        attributes |= prefixed("content", {"name": self._name})
        with ExitStack() as opened:
            self._span = opened.enter_context(self._store.telemetry.span("lock", attributes))
            asked_at, backoff = time.monotonic(), backoff_within(self._wait_seconds, runtime)
            try:
                while not await runtime.call(self._try_to_take):
                    if not await backoff.wait():
                        self._set_attributes(outcome="busy")
                        raise LockBusy(f"the lock {self._name} was not free within {self._wait_seconds} s")
            except BaseException as error:
                mark_failed(self._span, error)
                raise
            finally:
                self._set_attributes(id=self._id, token=self.token or None, waited_seconds=time.monotonic() - asked_at)
            opened.enter_context(overriding({_held: (*_held.get(), self)}))
            self._opened = opened.pop_all()

    async def _leave(self, runtime: Runtime, error: BaseException | None) -> None:
        with self._opened:
            try:
                await runtime.shield(runtime.call(self._release))
            except (LockLost, JournalError) as trouble:
                mark_failed(self._span, trouble)
                if error is None:
                    raise

    def _try_to_take(self) -> bool:
        store, this = self._store, locks.c.digest == self._digest
        with store.transaction() as connection:
            store.add_if_missing(connection, locks, self._digest)
            before = connection.execute(_with_overdue(store).where(this)).one()
            self._id = before.id
            is_free = locks.c.lease_until.is_(None) | (locks.c.lease_until < store.now)
            content = store.cipher.encrypt({"name": self._name, **ids_of(self._span)})
            taken = {"token": before.token + 1, "lease_until": store.now + self._lease_seconds, "content": content}
            taking = locks.update().where(this, locks.c.token == before.token, _lease_is_unchanged(before), is_free)
            if not connection.execute(taking.values(taken)).rowcount:
                return False
        self.token = before.token + 1
        if before.lease_until is not None:
            self._set_attributes(took_over=True)
            _announce_reclaim(store, before, "holder")
        return True

    def _release(self) -> None:
        try:
            with self._store.transaction() as connection:
                self._set_lease(connection, None)
        except LockLost:
            self._set_attributes(outcome="expired")
            raise
        self._is_released = True
        self._set_attributes(outcome="released")

    def _set_lease(self, connection: sql.Connection, until: sql.ColumnElement[Any] | None) -> None:
        """Raises `LockLost` if the lease has ended. Nobody can take the lock until the transaction ends."""
        is_mine = locks.c.digest == self._digest, locks.c.token == self.token, locks.c.lease_until >= self._store.now
        change = {"lease_until": until} | ({"content": None} if until is None else {})
        if not connection.execute(locks.update().where(*is_mine).values(change)).rowcount:
            raise LockLost(f"the lease on the lock {self._name} has ended")

    def _set_attributes(self, **values: object) -> None:
        self._span.set_attributes(prefixed("lock", values))


def fences(store: Store) -> list[Lock]:
    """The locks inside whose blocks the present code runs. A task can outlive the block in which it began."""
    return [lock for lock in _held.get() if not lock._is_released and lock._store.is_same_as(store)]


def check_fences(connection: sql.Connection, store: Store) -> None:
    for lock in fences(store):
        lock._set_lease(connection, locks.c.lease_until)


def fence_attributes(store: Store) -> dict[str, Any]:
    """The span attributes of the innermost lock."""
    held = fences(store)
    return prefixed("lock", {"id": held[-1]._id, "token": held[-1].token}) if held else {}


def sweep(store: Store) -> list[str]:
    with store.transaction() as connection:
        expired = connection.execute(_with_overdue(store).where(locks.c.lease_until < store.now)).all()
    return [_announce_reclaim(store, row, "sweep") for row in filter(partial(_free, store), expired)]


def _free(store: Store, row: sql.Row[Any]) -> bool:
    freeing = locks.update().where(locks.c.digest == row.digest, locks.c.token == row.token, _lease_is_unchanged(row))
    with store.transaction() as connection:
        return bool(connection.execute(freeing.values(lease_until=None, content=None)).rowcount)


def _lease_is_unchanged(row: sql.Row[Any]) -> sql.ColumnElement[bool]:
    return locks.c.lease_until.is_not_distinct_from(row.lease_until)


def _with_overdue(store: Store) -> sql.Select[Any]:
    return sql.select(locks, (store.now - locks.c.lease_until).label("overdue"))


def _announce_reclaim(store: Store, row: sql.Row[Any], by: str) -> str:
    """Adds a span to the trace of the old holder, which may be dead. Returns the lock's name."""
    holder = store.cipher.decrypt_if_possible(row.content)
    reclaim = {"id": row.id, "token": row.token, "outcome": "expired", "reclaimed_by": by}
    attributes = prefixed("lock", reclaim | {"overdue_seconds": max(row.overdue, 0.0)})
    attributes |= prefixed("content", {"name": holder.get("name")})
    with store.telemetry.span("lock.reclaim", attributes, holder if "trace_id" in holder else None):
        return str(holder.get("name", row.id))
