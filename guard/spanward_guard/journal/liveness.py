"""Tells a dead process from a stalled one, which a lease cannot do.

A process holds a lock for as long as it lives: on one byte of a file beside a SQLite journal, or in a PostgreSQL
session. The lock's number is the process's name in the journal.

With SQLite, a process that stalls inside a read or write holds up the whole journal, and on Windows no process counts
as dead. With PostgreSQL, a stalled write is cut off after 30 seconds, a process whose connection is cut counts as dead,
and a vanished host counts as alive until the server's `tcp_keepalives_*` settings end its session.
"""

import os
import secrets
import sys
import threading
import weakref
from contextlib import suppress
from pathlib import Path
from typing import ClassVar, Protocol

import sqlalchemy as sql
from sqlalchemy.exc import SQLAlchemyError

from spanward_guard.forks import ProcessBound
from spanward_guard.journal.database import Database

if sys.platform != "win32":
    import fcntl

_IS_LOCKED = sql.text(
    "SELECT count(*) > 0 FROM pg_locks"
    " WHERE locktype = 'advisory' AND objsubid = 1 AND (classid::bigint << 32 | objid::bigint) = :number"
)


class _ThisProcess(ProcessBound):
    def start_afresh(self) -> None:
        self.number = secrets.randbits(62)


_this_process = _ThisProcess()


class _Locks(Protocol):
    def hold(self, number: int) -> None: ...

    def is_held(self, number: int) -> bool: ...


class Liveness:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._locks: _Locks = _FileLocks.beside(database.file) if database.file else _SessionLocks(database)

    def new_holder(self) -> str:
        return f"{_this_process.number:x}-{secrets.token_hex(6)}"

    def prove_alive(self) -> None:
        """Safe to repeat, and takes the lock again if it was lost."""
        with self._database.naming_failures():
            if not self._database.exists:
                self._database.connect().close()
            self._locks.hold(_this_process.number)

    def is_dead(self, holder: str) -> bool:
        number = int(holder.partition("-")[0], 16)
        return number != _this_process.number and not self._locks.is_held(number)


class _FileLocks(ProcessBound):
    """One for each file, because closing any descriptor of a file drops all the process's locks on it."""

    _all: ClassVar["weakref.WeakValueDictionary[Path, _FileLocks]"] = weakref.WeakValueDictionary()

    @classmethod
    def beside(cls, journal: Path) -> "_FileLocks":
        return cls._all.setdefault(journal.resolve(), cls(journal.resolve()))

    def __init__(self, journal: Path) -> None:
        self._journal = journal
        self._descriptor: int | None = None
        super().__init__()

    def start_afresh(self) -> None:
        self._lock = threading.Lock()

    def hold(self, number: int) -> None:
        if sys.platform != "win32":
            fcntl.lockf(self._open(), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, number)

    def is_held(self, number: int) -> bool:
        """Also true if that cannot be found out."""
        if sys.platform != "win32":
            with suppress(OSError):
                fcntl.lockf(self._open(), fcntl.LOCK_SH | fcntl.LOCK_NB, 1, number)
                fcntl.lockf(self._open(), fcntl.LOCK_UN, 1, number)
                return False
        return True

    def _open(self) -> int:
        with self._lock:
            if self._descriptor is None:
                like = self._journal.stat()
                self._descriptor = os.open(f"{self._journal}-processes", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
                with suppress(OSError):  # whoever can write the journal must be able to write this
                    os.fchmod(self._descriptor, like.st_mode & 0o777)
                    os.fchown(self._descriptor, like.st_uid, like.st_gid)
                weakref.finalize(self, os.close, self._descriptor).atexit = False
            return self._descriptor


class _SessionLocks(ProcessBound):
    def __init__(self, database: Database) -> None:
        self._database = database
        super().__init__()

    def start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._session: sql.Connection | None = None

    def hold(self, number: int) -> None:
        with self._lock:
            if self._session:
                with suppress(SQLAlchemyError):
                    self._session.exec_driver_sql("SELECT 1")
                    self._session.commit()
                    return
                self._session.close()
            self._session = None
            session = self._database.connect()
            session.exec_driver_sql(f"SELECT pg_advisory_lock_shared({number})")
            session.commit()
            self._session = session

    def is_held(self, number: int) -> bool:
        with self._database.transaction() as connection:
            return bool(connection.execute(_IS_LOCKED, {"number": number}).scalar_one())
