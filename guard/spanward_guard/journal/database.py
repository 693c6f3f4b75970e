"""The journal's tables, and what differs between SQLite and PostgreSQL."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sql
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from spanward_guard.errors import JournalError, needs_extra
from spanward_guard.forks import ProcessBound
from spanward_guard.journal import sqlite

FORMAT = 1
DEFAULT_URL = "sqlite:///.spanward/journal.db"
_WAIT_SECONDS = 30
_ASYNC_DRIVERS = ("aiosqlite", "asyncpg", "psycopg_async")

tables = sql.MetaData()
formats = sql.Table(
    "spanward_format", tables, sql.Column("version", sql.Integer, primary_key=True, autoincrement=False)
)
runs = sql.Table(
    "spanward_runs",
    tables,
    sql.Column("id", sql.Text, primary_key=True),
    sql.Column("trace_id", sql.Text, nullable=False, index=True),
    sql.Column("agent", sql.Text, nullable=False),
    sql.Column("status", sql.Text, nullable=False, index=True),
    sql.Column("started_at", sql.Double, nullable=False),
    sql.Column("holder", sql.Text, index=True),
    # Null if the run needs no process. In the past, it is due for recovery. Below zero, it waits for a stalled call.
    sql.Column("lease_until", sql.Double, index=True),
    sql.Column("has_late_result", sql.Boolean, nullable=False, default=False),
    sql.Column("expires_at", sql.Double, index=True),
)
events = sql.Table(
    "spanward_events",
    tables,
    sql.Column("id", sql.BigInteger().with_variant(sql.Integer, "sqlite"), primary_key=True),
    sql.Column("run_id", sql.ForeignKey(runs.c.id, ondelete="CASCADE"), nullable=False, index=True),
    sql.Column("at", sql.Double, nullable=False),
    sql.Column("subject", sql.Text, nullable=False),
    sql.Column("number", sql.Integer, nullable=False),
    sql.Column("state", sql.Text, nullable=False),
    sql.Column("facts", sql.Text, nullable=False),
    sql.Column("content", sql.Text, nullable=False),
)

# Leases go by the database's clock, so that hosts need not agree on the time.
_NOW = {
    "sqlite": "((julianday('now') - 2440587.5) * 86400.0)",
    "postgresql": "extract(epoch from clock_timestamp())::float8",
}
_KEEP_OTHERS_OUT = {
    "sqlite": "BEGIN IMMEDIATE",
    "postgresql": "SELECT pg_advisory_xact_lock(hashtext('spanward_format'))",
}


class Database(ProcessBound):
    """Connects, and makes the tables, on first use."""

    def __init__(self, url: str) -> None:
        self._url = _parse(url)
        self._kind = self._url.get_backend_name()
        self.file = Path(str(self._url.database)) if self._kind == "sqlite" else None
        self._engine: sql.Engine | None = None
        self.is_durable = True
        """False spares a SQLite file that will be thrown away the wait for the disk."""
        self.now = sql.literal_column(_NOW[self._kind], sql.Double)
        super().__init__()

    def __str__(self) -> str:
        return self._url.set(query={}).render_as_string(hide_password=True)

    def start_afresh(self) -> None:
        self._lock = threading.Lock()
        if self._engine:
            self._engine.dispose(close=False)

    def before_fork(self) -> None:
        if self.file:
            self.disconnect()  # SQLite's locks go wrong in a child that inherits an open file

    def disconnect(self) -> None:
        """Closes the idle connections. The next use opens a new one."""
        if self._engine:
            self._engine.dispose()

    @property
    def exists(self) -> bool:
        if self.file:
            with self.naming_failures():
                try:
                    self.file.stat()  # from Python 3.14, `Path.exists` hides that a folder is somebody else's
                except (FileNotFoundError, NotADirectoryError):
                    return False
        return True

    def connect(self) -> sql.Connection:
        with self._lock:
            self._engine = self._engine or self._open()
        return self._engine.connect()

    @contextmanager
    def transaction(self) -> Iterator[sql.Connection]:
        with self.naming_failures(), self.connect() as connection, connection.begin():
            yield connection

    @contextmanager
    def naming_failures(self) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, OSError) as error:
            raise JournalError(f"the journal at {self} failed: {getattr(error, 'orig', error)}") from error

    def add_tables(self, optional: sql.MetaData) -> None:
        """For a piece of the guard that not every journal has seen."""
        with self.transaction() as connection:
            connection.exec_driver_sql(_KEEP_OTHERS_OUT[self._kind])
            optional.create_all(connection)

    def drop_old_pages(self) -> None:
        """A write-ahead log would keep copies of deleted rows. This kind of checkpoint takes the write lock."""
        if self.file:
            with self.transaction() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def _open(self) -> sql.Engine:
        engine = self._sqlite_engine(self.file) if self.file else self._postgresql_engine()
        with engine.begin() as connection:
            connection.exec_driver_sql(_KEEP_OTHERS_OUT[self._kind])
            if not sql.inspect(connection).has_table(formats.name):
                tables.create_all(connection)
                connection.execute(formats.insert().values(version=FORMAT))
            version = connection.execute(sql.select(sql.func.max(formats.c.version))).scalar_one()
        if version > FORMAT:
            engine.dispose()
            raise JournalError(f"the journal at {self} has format {version}; upgrade spanward-guard to read it")
        return engine

    def _sqlite_engine(self, file: Path) -> sql.Engine:
        file.parent.mkdir(parents=True, exist_ok=True)
        if not self.exists:  # closing a file that SQLite has open would drop its locks
            file.touch(0o600)
        engine = sql.create_engine(self._url, hide_parameters=True, connect_args={"timeout": _WAIT_SECONDS})
        sqlite.configure(engine, file, is_durable=self.is_durable)
        return engine

    def _postgresql_engine(self) -> sql.Engine:
        limit = {} if "connect_timeout" in self._url.query else {"connect_timeout": 10}
        try:
            engine = sql.create_engine(self._url, hide_parameters=True, pool_pre_ping=True, connect_args=limit)
        except ImportError as error:
            raise JournalError(needs_extra("a PostgreSQL journal", "postgres")) from error
        sql.event.listen(engine, "connect", _prepare_postgresql)
        return engine


def _parse(text: str) -> sql.URL:
    try:
        url = sql.make_url(text)
    except ArgumentError:
        raise ValueError("the journal must be a URL, such as sqlite:///effects.db") from None
    if (driver := url.drivername.partition("+")[2]) in _ASYNC_DRIVERS:
        raise ValueError(f"the journal cannot use an async driver, and asyncio needs none: leave out +{driver}")
    if url.drivername in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "postgresql":
        return url
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise ValueError("the journal must be a SQLite file or a PostgreSQL database")
    return url.set(database=str(Path(str(url.database)).absolute()))  # an agent may change its directory


def _prepare_postgresql(connection: sql.engine.interfaces.DBAPIConnection, _: object) -> None:
    # A process that stalls inside a transaction must not keep its run locked against recovery.
    connection.cursor().execute(f"SET idle_in_transaction_session_timeout = '{_WAIT_SECONDS}s'")
    connection.commit()
