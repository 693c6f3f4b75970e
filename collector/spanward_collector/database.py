"""Opens the gateway's SQLite files: private, durable, and of a format that this release knows."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import apsw

from spanward_collector.errors import UserError
from spanward_collector.transactions import bound_log

log = logging.getLogger(__name__)

_BUSY_MILLISECONDS = 10_000


@dataclass(frozen=True)
class Schema:
    version: int
    tables: str
    upgrades: tuple[Callable[[apsw.Connection], object], ...] = ()
    """From format 1 to 2, from 2 to 3, and so on."""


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
        bound_log(connection)
        if is_new:
            with connection:
                connection.execute(schema.tables)
                connection.pragma("user_version", schema.version)
        _upgrade(connection, path, schema)
    except apsw.Error as error:
        connection.close()
        raise UserError(f"cannot write to {path}: {error}") from None
    return connection


def open_for_reading(path: Path, schema: Schema) -> apsw.Connection:
    """The file may still have an older format: only a writer upgrades it."""
    return _connect(path, schema, apsw.SQLITE_OPEN_READONLY)


def _upgrade(connection: apsw.Connection, path: Path, schema: Schema) -> None:
    """Each step is one transaction, so an interrupted one leaves the file as it was."""
    for version, upgrade in enumerate(schema.upgrades, 2):
        if connection.pragma("user_version") < version:
            log.info("bringing %s to format %d", path, version)
            with connection:
                upgrade(connection)
                connection.pragma("user_version", version)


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
