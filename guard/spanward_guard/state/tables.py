"""The tables of shared state, which are added to a journal on first use.

A row is found by a digest of its name, and is never deleted, so that a version or a fencing token is never given twice.
"""

import hashlib
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sql
from sqlalchemy.dialects import postgresql, sqlite

from spanward_guard.journal.store import Journal
from spanward_guard.runtime import Runtime
from spanward_guard.telemetry import Telemetry
from spanward_guard.tools.retry import Backoff, Retry

_tables = sql.MetaData()


def _table(name: str, *columns: sql.Column[Any]) -> sql.Table:
    return sql.Table(
        name,
        _tables,
        sql.Column("digest", sql.Text, primary_key=True),
        sql.Column("id", sql.Text, nullable=False),  # random, so that a span can name the row and give nothing away
        sql.Column("content", sql.Text),
        *columns,
    )


documents = _table("spanward_documents", sql.Column("version", sql.BigInteger, nullable=False, default=0))
locks = _table(
    "spanward_locks",
    sql.Column("token", sql.BigInteger, nullable=False, default=0),
    sql.Column("lease_until", sql.Double, index=True),  # null for a free lock
)


class Store:
    def __init__(self, journal: Journal, telemetry: Telemetry) -> None:
        self.telemetry, self.cipher, self.now = telemetry, journal.cipher, journal.database.now
        self._database = journal.database
        self._has_tables = False

    def is_same_as(self, other: "Store") -> bool:
        return str(self._database) == str(other._database)

    @contextmanager
    def transaction(self) -> Iterator[sql.Connection]:
        if not self._has_tables:
            self._database.add_tables(_tables)
            self._has_tables = True
        with self._database.transaction() as connection:
            yield connection

    def add_if_missing(self, connection: sql.Connection, table: sql.Table, digest: str) -> None:
        insert = sqlite.insert(table) if self._database.file else postgresql.insert(table)
        connection.execute(insert.on_conflict_do_nothing(), {"digest": digest, "id": secrets.token_hex(8)})


def digest_of(name: str) -> str:
    if not isinstance(name, str) or not name:
        raise ValueError("the name of a document or a lock must be text, and not empty")
    return hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()


def backoff_within(seconds: float, runtime: Runtime) -> Backoff:
    return Backoff(Retry(attempts=2**62, seconds=seconds, first_delay=0.02, longest_delay=0.5), runtime)
