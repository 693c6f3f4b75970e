"""Opens the gateway's SQLite files: private, durable, and of a format that this release knows."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import apsw

from spanward_collector.errors import UserError

_BUSY_MILLISECONDS = 10_000
WAL_BYTES_KEPT = 8 << 20


@dataclass(frozen=True)
class Schema:
    version: int
    tables: str


def open_for_writing(path: Path, schema: Schema) -> apsw.Connection:
    with suppress(OSError):  # opening it says what is wrong
        path.touch(0o600, exist_ok=False)  # SQLite gives its side files the same mode
    connection = _connect(path, schema, apsw.SQLITE_OPEN_READWRITE)
    try:
        is_new = connection.pragma("user_version") == 0
        if is_new:
            connection.pragma("auto_vacuum", "incremental")
        connection.pragma("journal_mode", "wal")
        connection.pragma("synchronous", "full")
        connection.pragma("fullfsync", True)
        connection.pragma("journal_size_limit", WAL_BYTES_KEPT)
        if is_new:
            with connection:
                connection.execute(schema.tables)
                connection.pragma("user_version", schema.version)
    except apsw.Error as error:
        connection.close()
        raise UserError(f"cannot write to {path}: {error}") from None
    return connection


def open_for_reading(path: Path, schema: Schema) -> apsw.Connection:
    return _connect(path, schema, apsw.SQLITE_OPEN_READONLY)


def give_back_free_pages(connection: apsw.Connection, most: int = 0) -> None:
    """All of them, unless `most` is given."""
    connection.execute(f"PRAGMA incremental_vacuum({most})").fetchall()


def _connect(path: Path, schema: Schema, flags: int) -> apsw.Connection:
    try:
        connection = apsw.Connection(str(path), flags, statementcachesize=300)
        connection.set_busy_timeout(_BUSY_MILLISECONDS)
        version = connection.pragma("user_version")
    except apsw.Error as error:
        raise UserError(f"cannot open {path}: {error}") from None
    if version > schema.version:
        connection.close()
        raise newer_format(path, version, schema.version)
    return connection


def newer_format(path: Path, found: int, known: int) -> UserError:
    return UserError(f"{path} has format {found}, and this release reads up to {known}: upgrade Spanward")
