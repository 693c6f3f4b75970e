"""Versioned documents. A write names the version that it replaces, so that no update is lost unseen."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

from opentelemetry.trace import Span

from spanward_guard.context_vars import carried
from spanward_guard.journal.values import decode, encode, is_whole
from spanward_guard.runtime import Runtime
from spanward_guard.state.locks import LockLost, check_fences, fence_attributes
from spanward_guard.state.tables import Store, backoff_within, digest_of, documents
from spanward_guard.telemetry import mark_failed, prefixed

_REMEMBERED = 100
_seen: ContextVar[tuple[tuple[str, int], ...]] = carried(ContextVar("spanward_versions_seen", default=()))
"""The version at which this thread or task last saw each document, by its digest."""

DELETED: Any = object()


class Conflict(Exception):  # noqa: N818
    """The document has changed since it was read."""


@dataclass(frozen=True)
class Document:
    value: Any
    version: int
    """0 if it was never written."""


@dataclass(frozen=True)
class DocumentAccess:
    """One operation on one document."""

    store: Store
    runtime: Runtime
    name: str

    async def get(self, default: Any) -> Document:
        with self._span("get") as span:
            document: Document = await self.runtime.call(partial(self._read, span, default))
            span.set_attribute("spanward.state.version", document.version)
            self._remember(document.version)
            return document

    async def set(self, value: Any, version: int | None) -> int:
        with self._span("delete" if value is DELETED else "set") as span:
            based_on = dict(_seen.get()).get(digest_of(self.name)) if version is None else version
            span.set_attributes(prefixed("state", {"checked": version is not None, "read_version": based_on}))
            return await self._replace(span, value, version)

    async def update(self, change: Callable[[Any], Any], default: Any, wait_seconds: float) -> Document:
        backoff, conflicts = backoff_within(wait_seconds, self.runtime), 0
        with self._span("update") as span:
            while True:
                before: Document = await self.runtime.call(partial(self._read, span, default))
                span.set_attributes(
                    prefixed("state", {"checked": True, "read_version": before.version, "conflicts": conflicts})
                )
                value = await self.runtime.call(partial(change, before.value), in_this_thread=True)
                if value is None:
                    raise TypeError("the function given to update returned None: it must return the new value")
                try:
                    return Document(value, await self._replace(span, value, before.version))
                except Conflict:
                    conflicts += 1
                    span.set_attribute("spanward.state.conflicts", conflicts)
                    if not await backoff.wait():
                        raise

    @contextmanager
    def _span(self, operation: str) -> Iterator[Span]:
        attributes = prefixed("state", {"operation": operation}) | prefixed("content", {"name": self.name})
        with self.store.telemetry.span("state", attributes | fence_attributes(self.store)) as span:
            try:
                yield span
            except Exception as error:
                outcome = {Conflict: "conflict", LockLost: "fenced"}.get(type(error), "failed")
                span.set_attribute("spanward.state.outcome", outcome)
                mark_failed(span, error)
                raise
            span.set_attribute("spanward.state.outcome", "read" if operation == "get" else "written")

    async def _replace(self, span: Span, value: Any, version: int | None) -> int:
        written: int = await self.runtime.call(partial(self._write, span, self._encrypted(value), version))
        span.set_attribute("spanward.state.version", written)
        self._remember(written)
        return written

    def _remember(self, version: int) -> None:
        digest = digest_of(self.name)
        others = [pair for pair in _seen.get() if pair[0] != digest]
        _seen.set((*others[-_REMEMBERED:], (digest, version)))

    def _encrypted(self, value: Any) -> str | None:
        if value is DELETED:
            return None
        if not is_whole(encoded := encode(value)):
            raise TypeError(f"the value for {self.name} holds an object that cannot be stored")
        return self.store.cipher.encrypt({"value": encoded})

    def _read(self, span: Span, default: Any) -> Document:
        with self.store.transaction() as connection:
            row = connection.execute(documents.select().where(documents.c.digest == digest_of(self.name))).first()
        if not row:
            return Document(copy.deepcopy(default), 0)
        span.set_attribute("spanward.state.id", row.id)
        value = decode(self.store.cipher.decrypt(row.content)["value"]) if row.content else copy.deepcopy(default)
        return Document(value, row.version)

    def _write(self, span: Span, content: str | None, version: int | None) -> int:
        digest = digest_of(self.name)
        this = documents.c.digest == digest
        writing = documents.update().where(this).values(content=content, version=documents.c.version + 1)
        if version is not None:
            writing = writing.where(documents.c.version == version)
        with self.store.transaction() as connection:
            check_fences(connection, self.store)
            if not version:
                self.store.add_if_missing(connection, documents, digest)
            is_written = connection.execute(writing).rowcount
            row = connection.execute(documents.select().with_only_columns(*documents.c["id", "version"]).where(this))
            row_id, found = row.first() or (None, 0)
        span.set_attributes(prefixed("state", {"id": row_id}))
        if not is_written:
            raise Conflict(f"{self.name} is at version {found}, not {version}")
        return int(found)
