"""Group commit: the event loop queues statements, and one thread makes each batch of them durable."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from itertools import chain
from typing import TypeVar

import apsw

from spanward_collector.errors import BusyError
from spanward_collector.spool.parts import Parameters, Statement, Value, commit_in_parts
from spanward_collector.transactions import transaction

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_RETRY_SECONDS, _PATIENCE_SECONDS = 0.25, 1
_PAUSE_SECONDS, _LONGEST_GATHERING_SECONDS = 0.001, 0.05
_UNASKED_SECONDS = 0.1
"""How long writes that nobody waits for may wait for company."""
_ROWS_A_STATEMENT = 32


class Committer:
    def __init__(self, connection: apsw.Connection) -> None:
        self.batch = 1
        """The number of the batch that is being gathered."""
        self.failure = ""
        self.before_batch: list[Callable[[], None]] = []
        self.after_commit: list[Callable[[int], object]] = []
        self.after_failure: list[Callable[[], None]] = []
        self._connection = connection
        self._page_bytes: int = connection.pragma("page_size")
        self._thread = ThreadPoolExecutor(1, "spool")
        self._statements: list[Statement] = []
        self._rows: defaultdict[str, list[Parameters]] = defaultdict(list)
        self._waiters: list[tuple[int, asyncio.Future[None]]] = []
        self._committed = 0
        self._is_urgent = self._is_growing = False
        self._has_company = False
        """Several callers waited during the last commit. One alone would gain nothing by a pause."""
        self._has_work, self._is_awaited = asyncio.Event(), asyncio.Event()
        self._used_bytes, self.free_bytes = self._measure()
        self.unwritten_bytes = 0

    @property
    def used_bytes(self) -> int:
        return self._used_bytes + self.unwritten_bytes

    def write(self, sql: str, *parameters: Value) -> None:
        self._close_rows()
        self._statements.append((sql, parameters))
        self._has_work.set()

    def put(self, table: str, *row: Value, size: int = 0) -> None:
        """Inserts or replaces a row. `size` is the room that it will take, where that is worth counting."""
        self._rows[table].append(row)
        self.unwritten_bytes += size
        self._has_work.set()

    def put_all(self, table: str, rows: list[Parameters], size: int) -> None:
        if rows:
            self._rows[table] += rows
            self.unwritten_bytes += size
            self._has_work.set()

    def expect(self) -> None:
        """Asks for a batch for what will be written in `before_batch`, and keeps it open a moment for more."""
        self._is_growing = True
        self._has_work.set()

    async def synced(self) -> None:
        """Returns when everything written so far would survive a power cut."""
        if self.failure:
            raise BusyError(self.failure)
        needed = self.batch if self._has_work.is_set() else self.batch - 1
        if needed == self.batch:
            self._is_awaited.set()
        if needed > self._committed:
            self._waiters.append((needed, waiter := asyncio.get_running_loop().create_future()))
            await waiter

    async def synced_if_possible(self, *, urgent: bool = True) -> bool:
        """For what must go on even when the disk is full or hangs."""
        self._is_urgent |= urgent and self._has_work.is_set()
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await self.synced()
        except (BusyError, TimeoutError):
            return False
        return True

    async def caught_up(self) -> None:
        """Paces a long piece of work, so that neither the loop nor a batch is taken up by it alone."""
        try:
            await self.synced()
        except BusyError:
            await asyncio.sleep(_RETRY_SECONDS)
        await asyncio.sleep(0)

    async def between_commits(self, work: Callable[[apsw.Connection], Result]) -> Result:
        """For upkeep that cannot be part of a transaction."""
        result = await asyncio.get_running_loop().run_in_executor(self._thread, work, self._connection)
        self._used_bytes, self.free_bytes = await asyncio.get_running_loop().run_in_executor(
            self._thread, self._measure
        )
        return result

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with asyncio.TaskGroup() as tasks:
            task = tasks.create_task(self._run())
            yield
            with suppress(BusyError):
                await self.synced()
            task.cancel()

    async def _run(self) -> None:
        while await self._has_work.wait():
            await self._gather()
            for prepare in self.before_batch:
                prepare()
            self._close_rows()
            statements, self._statements = self._statements, []
            batch, size = self.batch, self.unwritten_bytes
            self.batch += 1
            self._has_work.clear()
            try:
                self._used_bytes, self.free_bytes = await asyncio.get_running_loop().run_in_executor(
                    self._thread, self._commit, statements
                )
            except apsw.Error as error:
                self._statements[:0] = statements
                self._fail(error)
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                self.unwritten_bytes -= size
                self._succeed(batch)

    async def _gather(self) -> None:
        """Waits to be asked, and then while requests keep coming: a commit costs much the same for one as for many."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_UNASKED_SECONDS):
                await self._is_awaited.wait()
        until = time.monotonic() + _LONGEST_GATHERING_SECONDS
        while self._is_growing and self._has_company and not self._is_urgent and time.monotonic() < until:
            self._is_growing = False
            await asyncio.sleep(_PAUSE_SECONDS)
        self._is_urgent = self._is_growing = False
        self._is_awaited.clear()

    def close(self) -> None:
        self._thread.shutdown()
        self._connection.close()

    def _close_rows(self) -> None:
        """Many rows go into one statement, since the thread has to win the interpreter back after each."""
        for table, rows in self._rows.items():
            placeholders = f"({', '.join('?' * len(rows[0]))})"
            for first in range(0, len(rows), _ROWS_A_STATEMENT):
                some = rows[first : first + _ROWS_A_STATEMENT]
                sql = f"INSERT OR REPLACE INTO {table} VALUES {', '.join([placeholders] * len(some))}"
                self._statements.append((sql, tuple(chain.from_iterable(some))))
        self._rows.clear()

    def _commit(self, statements: list[Statement]) -> tuple[int, int]:
        cursor = self._connection.cursor()
        try:
            with transaction(self._connection):
                for sql, parameters in statements:
                    cursor.execute(sql, parameters)
                return self._measure()
        except apsw.FullError:
            commit_in_parts(self._connection, statements)
            return self._measure()

    def _measure(self) -> tuple[int, int]:
        """The bytes of the file that are in use, and those that are free."""
        pages, free = self._connection.execute("PRAGMA page_count; PRAGMA freelist_count").get
        return (pages - free) * self._page_bytes, free * self._page_bytes

    def _succeed(self, batch: int) -> None:
        if self.failure:
            log.info("the spool can be written again")
        self._committed, self.failure = batch, ""
        self._has_company = len(self._waiters) > 1
        for callback in self.after_commit:
            callback(batch)
        for needed, waiter in self._waiters:
            if needed <= batch and not waiter.done():
                waiter.set_result(None)
        self._waiters = [(needed, waiter) for needed, waiter in self._waiters if needed > batch]

    def _fail(self, error: apsw.Error) -> None:
        if not self.failure:
            log.error("the spool cannot be written (%s); senders are pushed back until it can", error)
        self.failure = f"the spool cannot be written: {error}"
        self._has_work.set()
        for callback in self.after_failure:
            callback()
        for _, waiter in self._waiters:
            if not waiter.done():
                waiter.set_exception(BusyError(self.failure))
        self._waiters.clear()
