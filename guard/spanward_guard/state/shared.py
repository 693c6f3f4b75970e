"""What an agent's code holds to reach the shared state."""

from collections.abc import Callable
from typing import Any

from spanward_guard.guard import Guard
from spanward_guard.runtime import ASYNCIO, BLOCKING, run_blocking
from spanward_guard.state.documents import DELETED, Document, DocumentAccess
from spanward_guard.state.locks import Lock, sweep
from spanward_guard.state.tables import Store


class State:
    """Inside a lock's block, every write is refused once that lock's lease has ended.

    `journal_key` encrypts documents too. A value that is `None`, or that the journal cannot hold, raises `TypeError`.
    After a `JournalError`, read the document to learn whether the write took effect. A deleted document's version goes
    on counting. Those who wait for a lock are not served in order.
    """

    def __init__(self, guard: Guard) -> None:
        self._store = Store(guard._services.journal, guard._services.telemetry)

    def get(self, name: str, default: Any = None) -> Document:
        return run_blocking(DocumentAccess(self._store, BLOCKING, name).get(default))

    def set(self, name: str, value: Any, *, version: int | None) -> int:
        """Replaces that version and returns the new one, or raises `Conflict`. `None` replaces any."""
        return run_blocking(DocumentAccess(self._store, BLOCKING, name).set(value, version))

    def update(
        self, name: str, change: Callable[[Any], Any], default: Any = None, *, wait_seconds: float = 60
    ) -> Document:
        """Stores `change(value)`. After a conflict `change` is called again, so it must do nothing else."""
        return run_blocking(DocumentAccess(self._store, BLOCKING, name).update(change, default, wait_seconds))

    def delete(self, name: str, *, version: int | None) -> None:
        self.set(name, DELETED, version=version)

    def lock(self, name: str, *, lease_seconds: float = 30, wait_seconds: float = 60) -> Lock:
        return Lock(self._store, name, lease_seconds, wait_seconds)

    def sweep(self) -> list[str]:
        """Frees the locks whose leases have run out, and returns their names."""
        return sweep(self._store)

    async def aget(self, name: str, default: Any = None) -> Document:
        return await DocumentAccess(self._store, ASYNCIO, name).get(default)

    async def aset(self, name: str, value: Any, *, version: int | None) -> int:
        return await DocumentAccess(self._store, ASYNCIO, name).set(value, version)

    async def aupdate(
        self, name: str, change: Callable[[Any], Any], default: Any = None, *, wait_seconds: float = 60
    ) -> Document:
        return await DocumentAccess(self._store, ASYNCIO, name).update(change, default, wait_seconds)

    async def adelete(self, name: str, *, version: int | None) -> None:
        await self.aset(name, DELETED, version=version)

    async def asweep(self) -> list[str]:
        return list(await ASYNCIO.call(self.sweep))
