"""Sets up SQLite so that many processes can share a file safely.

Up to SQLite 3.51.2, a checkpoint that runs while another connection writes can corrupt a database in WAL mode
(https://sqlite.org/wal.html#walresetbug). Each process brings its own SQLite, so even a fixed one uses a rollback
journal. A file can leave WAL mode only when no other connection has it open. Until then, every checkpoint is made under
the write lock.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

import sqlalchemy as sql
from sqlalchemy.pool import ConnectionPoolEntry


def configure(engine: sql.Engine, file: Path, *, is_durable: bool) -> None:
    @sql.event.listens_for(engine, "connect")
    def prepare(connection: sqlite3.Connection, _: object) -> None:
        connection.execute("PRAGMA wal_autocheckpoint = 0")
        connection.execute(f"PRAGMA synchronous = {'FULL' if is_durable else 'OFF'}")
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA secure_delete = ON")

    @sql.event.listens_for(engine, "checkout")
    def leave_wal(connection: sqlite3.Connection, *_: object) -> None:
        try:
            connection.execute("PRAGMA journal_mode = TRUNCATE").fetchall()
        except sqlite3.OperationalError as error:
            if "locked" not in str(error):
                raise
            _checkpoint_under_write_lock(connection, file)

    @sql.event.listens_for(engine, "checkin")
    def close_if_in_wal(connection: sqlite3.Connection | None, entry: ConnectionPoolEntry) -> None:
        """An idle connection would keep the file in WAL mode."""
        if connection and connection.execute("PRAGMA journal_mode").fetchall() == [("wal",)]:
            entry.close()


def _checkpoint_under_write_lock(connection: sqlite3.Connection, file: Path) -> None:
    with connection, closing(sqlite3.connect(file)) as other:  # SQLite makes no checkpoint inside a transaction
        connection.execute("BEGIN IMMEDIATE")
        other.execute("PRAGMA wal_checkpoint(PASSIVE)")
