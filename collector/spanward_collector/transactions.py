"""Writes to the gateway's SQLite files in such a way that a full disk can always be emptied again.

A commit goes to the write-ahead log, whose room comes back only once it has been copied into the file. A log that
cannot be copied stays for good, and leaves no room even to delete. So nothing is committed that could not be copied.
"""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import apsw

Result = TypeVar("Result")

_PLENTY_BYTES = 256 << 20
_BYTES_TO_DELETE = 256 << 10
_PAGE_BYTES, _MOST_LOG_PAGES = 4096, 1000


@contextmanager
def transaction(connection: apsw.Connection) -> Iterator[None]:
    """Raises `apsw.FullError` if it does not fit, and has then taken no room."""
    try:
        connection.execute("BEGIN")
        yield
        _check_room(connection)
        connection.execute("COMMIT")
    except BaseException as error:
        if connection.in_transaction:  # after some errors SQLite has rolled back by itself
            connection.execute("ROLLBACK")
        if isinstance(error, apsw.FullError):
            with suppress(apsw.Error):
                truncate_log(connection)
        raise


def as_many_as_fit(connection: apsw.Connection, work: Callable[[int], Result], most: int) -> Result:
    """Calls `work(most)` in a transaction, and again with less for as long as the disk has no room for that."""
    while True:
        try:
            with transaction(connection):
                return work(most)
        except apsw.FullError:
            if not (most := most // 2):
                raise


def give_back_some_pages(connection: apsw.Connection, schema: str = "main") -> bool:
    """Hands free pages back to the disk. Returns whether there are more."""

    def give_back(pages: int) -> bool:
        connection.execute(f"PRAGMA {schema}.incremental_vacuum({pages})").fetchall()
        return bool(connection.pragma("freelist_count", schema=schema))

    return as_many_as_fit(connection, give_back, connection.pragma("wal_autocheckpoint"))


def truncate_log(connection: apsw.Connection) -> None:
    connection.wal_checkpoint(None, apsw.SQLITE_CHECKPOINT_TRUNCATE)


def bound_log(connection: apsw.Connection, schema: str = "main") -> None:
    """On a small disk the logs are kept short, so that together they fit in its reserve."""
    disk = shutil.disk_usage(Path(connection.filename).parent).total
    pages = min(disk // 200 // _PAGE_BYTES + 1, _MOST_LOG_PAGES)
    connection.pragma("wal_autocheckpoint", pages)
    connection.pragma("journal_size_limit", 2 * pages * _PAGE_BYTES, schema=schema)


def _check_room(connection: apsw.Connection) -> None:
    path = Path(connection.filename)
    if shutil.disk_usage(path.parent).free > _PLENTY_BYTES:
        return
    growth = connection.pragma("page_count") * connection.pragma("page_size") - path.stat().st_size
    if growth > 0:
        connection.cache_flush()
        # The other files may still grow by as much as their logs hold.
        promised = sum(_size(log) for log in path.parent.glob("*.db-wal") if log.name != f"{path.name}-wal")
        if shutil.disk_usage(path.parent).free < growth + promised + _BYTES_TO_DELETE:
            raise apsw.FullError("database or disk is full")


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
