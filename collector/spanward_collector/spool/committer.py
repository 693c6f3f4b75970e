"""Group commit: the event loop queues statements, and one thread makes each batch of them durable."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

import apsw

from spanward_collector.errors import BusyError

log = logging.getLogger(__name__)

Parameters = tuple[bytes | str | int | float | None, ...]
Result = TypeVar("Result")

_RETRY_SECONDS = 0.25


class Committer:
    def __init__(self, connection: apsw.Connection) -> None:
        self.batch = 1
        """The number of the batch that is being gathered."""
        self.failure = ""
        self.before_batch: list[Callable[[], None]] = []
        self.after_commit: list[Callable[[int], None]] = []
        self.after_failure: list[Callable[[], None]] = []
        self._connection = connection
        self._thread = ThreadPoolExecutor(1, "spool")
        self._statements: list[tuple[str, Parameters]] = []
        self._waiters: list[tuple[int, asyncio.Future[None]]] = []
        self._committed = 0
        self._has_work = asyncio.Event()
        self._used_bytes = self._measure()
        self._unwritten_bytes = 0

    @property
    def used_bytes(self) -> int:
        return self._used_bytes + self._unwritten_bytes

    def write(self, sql: str, *parameters: bytes | str | int | float | None, size: int = 0) -> None:
        """`size` is the room that it will take, where that is worth counting."""
        self._statements.append((sql, parameters))
        self._unwritten_bytes += size
        self._has_work.set()

    async def synced(self) -> None:
        """Returns when everything written so far would survive a power cut."""
        if self.failure:
            raise BusyError(self.failure)
        needed = self.batch if self._statements else self.batch - 1
        if needed > self._committed:
            self._waiters.append((needed, waiter := asyncio.get_running_loop().create_future()))
            await waiter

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
        self._used_bytes = await asyncio.get_running_loop().run_in_executor(self._thread, self._measure)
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
            for prepare in self.before_batch:
                prepare()
            statements, self._statements = self._statements, []
            batch, size = self.batch, self._unwritten_bytes
            self.batch += 1
            self._has_work.clear()
            try:
                self._used_bytes = await asyncio.get_running_loop().run_in_executor(
                    self._thread, self._commit, statements
                )
            except apsw.Error as error:
                self._statements[:0] = statements
                self._fail(error)
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                self._unwritten_bytes -= size
                self._succeed(batch)

    def close(self) -> None:
        self._thread.shutdown()
        self._connection.close()

    def _commit(self, statements: list[tuple[str, Parameters]]) -> int:
        cursor = self._connection.cursor()
        try:
            cursor.execute("BEGIN")
            for sql, parameters in statements:
                cursor.execute(sql, parameters)
            used = self._measure()
            cursor.execute("COMMIT")
        finally:
            if self._connection.in_transaction:
                cursor.execute("ROLLBACK")
        return used

    def _measure(self) -> int:
        pragma = self._connection.pragma
        return int((pragma("page_count") - pragma("freelist_count")) * pragma("page_size"))

    def _succeed(self, batch: int) -> None:
        if self.failure:
            log.info("the spool can be written again")
        self._committed, self.failure = batch, ""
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
