"""A workspace in a SQLite file: each run's scrubbed chunks, in the table `pieces`, and their indexes."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Literal, TypeVar

import apsw
import zstandard

from spanward_collector.database import Schema, open_for_writing
from spanward_collector.exporters.base import Accepted, Outcome, Retry
from spanward_collector.exporters.local import index, words
from spanward_collector.exporters.local.upgrading import rebuild_index, upgrade_format_2
from spanward_collector.transactions import as_many_as_fit, give_back_some_pages, transaction, truncate_log
from spanward_processors.export.chunks import Chunk, Content
from spanward_processors.export.pending import Workspace
from spanward_processors.otlp.signals import Signal
from spanward_processors.run.verdict import SAMPLED, VIOLATIONS

SCHEMA = Schema(
    3,
    f"""
    CREATE TABLE pieces (
        id INTEGER PRIMARY KEY, trace_id BLOB NOT NULL, position INTEGER NOT NULL, signal TEXT NOT NULL,
        content TEXT NOT NULL, stored REAL NOT NULL, data BLOB NOT NULL, UNIQUE (trace_id, position)
    );
    CREATE INDEX pieces_by_age ON pieces (content, stored);
    {index.TABLES}
    {words.TABLES}
    """,
    upgrades=(rebuild_index, upgrade_format_2),
)

_ADD_CHUNK = """
    INSERT INTO pieces (trace_id, position, signal, content, stored, data) VALUES (?, ?, ?, ?, ?, ?)
    ON CONFLICT DO UPDATE SET content = excluded.content, data = excluded.data WHERE excluded.content = 'full'
"""
_FULL_CHUNKS = """
    SELECT pieces.stored, trace_id, id, signal, data FROM pieces LEFT JOIN runs USING (trace_id) WHERE content = 'full'
"""
_SECONDS_TO_STORE = 60
_ROWS_AT_ONCE, _BYTES_AT_ONCE = 200, 256 << 10

RunOutcome = Literal["success", "failure", "violation"]
"""How valuable a run is. What belongs to no run counts as a success, and any run with a reason as a failure."""
_OUTCOME = f"""
    CASE WHEN runs.trace_id IS NULL OR reasons IN ('', '{SAMPLED}') THEN 'success'
    WHEN {" OR ".join(f"instr(',' || reasons || ',', ',{reason},')" for reason in sorted(VIOLATIONS))} THEN 'violation'
    WHEN reasons IS NULL AND rule IS NOT NULL THEN 'violation' ELSE 'failure' END
"""

Keep = Callable[[bytes], bool]
"""Tells by its trace id whether a run is to be left alone."""
Result = TypeVar("Result")


class LocalWorkspace:
    def __init__(self, path: Path) -> None:
        self._connection = open_for_writing(path, SCHEMA)
        self._connection.pragma("secure_delete", True)
        self._thread = ThreadPoolExecutor(1, path.stem)
        self._compress, self._decompress = zstandard.ZstdCompressor(3).compress, zstandard.ZstdDecompressor().decompress
        self._outcome = "'violation'" if path.stem == Workspace.BREAKER else _OUTCOME
        self._searched_to: dict[tuple[str, RunOutcome], float] = {}
        """By table: nothing older is left to evict. It spares going through the other runs each time."""
        self.size = self._measure()

    async def export(self, signal: Signal, chunks: Sequence[Chunk]) -> Outcome:
        try:
            await self._in_thread(self._write, chunks, time.time())
        except apsw.Error as error:
            return Retry(str(error), after=1)
        return Accepted()

    async def expire(self, before: float) -> None:
        while await self._some(partial(self._delete_older, before)):
            pass

    async def expire_payloads(self, before: float, prune: Callable[[bytes], bytes]) -> None:
        while await self._some(partial(self._prune_older, before, prune)):
            pass

    async def evict_payloads(self, outcome: RunOutcome, keep: Keep, prune: Callable[[bytes], bytes]) -> int:
        """Prunes a few of the oldest full chunks, and returns how many."""

        def evict(most: int) -> int:
            return self._prune(self._oldest("pieces", _FULL_CHUNKS, outcome, keep)[:most], prune)

        return await self._evict(evict)

    async def evict_runs(self, outcome: RunOutcome, keep: Keep) -> int:
        """Deletes a few of the oldest runs, and returns how many."""

        def evict(most: int) -> int:
            rows = self._oldest("runs", "SELECT stored, trace_id FROM runs WHERE true", outcome, keep)[:most]
            self._delete([trace_id for _, trace_id in rows])
            return len(rows)

        return await self._evict(evict)

    async def among(self, trace_ids: Collection[bytes]) -> set[bytes]:
        """Returns those of the runs that this workspace has."""
        query = "SELECT 1 FROM pieces WHERE trace_id = ? LIMIT 1"
        return await self._in_thread(lambda: {one for one in trace_ids if self._connection.execute(query, (one,)).get})

    async def erase(self, trace_ids: Collection[bytes]) -> int:
        """Returns how many of them were here."""

        def erase() -> int:
            with transaction(self._connection):
                return self._delete(trace_ids)

        found = await self._in_thread(erase)
        await self.truncate_log()
        return found

    async def shrink(self) -> None:
        """Hands deleted rows' room back to the disk, and leaves no copy of them in the write-ahead log."""
        if await self._in_thread(self._connection.pragma, "freelist_count"):
            while await self._in_thread(give_back_some_pages, self._connection):
                pass
            await self.truncate_log()

    async def truncate_log(self) -> None:
        await self._in_thread(truncate_log, self._connection)

    def close(self) -> None:
        self._thread.shutdown()
        self._connection.close()

    async def _in_thread(self, work: Callable[..., Result], *arguments: Any) -> Result:
        def measured() -> Result:
            result = work(*arguments)
            self.size = self._measure()
            return result

        return await asyncio.get_running_loop().run_in_executor(self._thread, measured)

    def _measure(self) -> int:
        pages, page_size = self._connection.execute("PRAGMA page_count; PRAGMA page_size").get
        return int(pages * page_size)

    async def _some(self, delete: Callable[[int], int]) -> int:
        """What is deleted is overwritten, which takes as much room again for a moment."""
        return await self._in_thread(as_many_as_fit, self._connection, delete, _ROWS_AT_ONCE)

    async def _evict(self, delete: Callable[[int], int]) -> int:
        if count := await self._some(delete):
            await self.shrink()
        return count

    def _oldest(self, table: str, query: str, outcome: RunOutcome, keep: Keep) -> list[Any]:
        """A few rows of the query, which selects `stored` and the trace id first, and ends in a condition."""
        query += f" AND {table}.stored >= ? AND {self._outcome} = ? ORDER BY 1"
        now = time.time()
        since = min(self._searched_to.get((table, outcome), 0), now)
        with closing(self._connection.execute(query, (since, outcome))) as rows:
            first = rows.fetchone()
            self._searched_to[table, outcome] = first[0] if first else now - _SECONDS_TO_STORE
            return _few(row for row in chain([first], rows) if row and not keep(row[1]))

    def _write(self, chunks: Sequence[Chunk], now: float) -> None:
        rows = [(one.trace_id, one.position, one.signal, one.content, now, self._compress(one.data)) for one in chunks]
        with transaction(self._connection):
            self._connection.executemany(_ADD_CHUNK, rows)
            index.index_chunks(self._connection, chunks, now)
            self._index_words(chunks)

    def _index_words(self, chunks: Sequence[Chunk]) -> None:
        query, by_run = "SELECT id FROM pieces WHERE trace_id = ? AND position = ?", dict[bytes, list[Any]]()
        for one in chunks:
            if one.content is Content.FULL and one.signal is not Signal.METRICS:
                number = self._connection.execute(query, (one.trace_id, one.position)).get
                by_run.setdefault(one.trace_id, []).append((number, one.signal, one.data))
        for trace_id, own in by_run.items():
            words.index_words(self._connection, trace_id, own)

    def _delete_older(self, before: float, most: int) -> int:
        older = f"stored < ? LIMIT {most}"
        contents = ", ".join(f"'{content}'" for content in Content)
        changes = self._connection.total_changes()
        for table, condition in (("pieces", f"content IN ({contents}) AND {older}"), ("runs", older)):
            query = f"DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} WHERE {condition})"
            self._connection.execute(query, (before,))
        return self._connection.total_changes() - changes

    def _prune_older(self, before: float, prune: Callable[[bytes], bytes], most: int) -> int:
        with closing(self._connection.execute(f"{_FULL_CHUNKS} AND pieces.stored < ?", (before,))) as rows:
            few = _few(rows)
        return self._prune(few[:most], prune)

    def _prune(self, rows: list[Any], prune: Callable[[bytes], bytes]) -> int:
        for *_, number, signal, data in rows:
            if signal == Signal.TRACES:
                pruned = self._compress(prune(self._decompress(data)))
                self._connection.execute(
                    "UPDATE pieces SET content = 'metadata', data = ? WHERE id = ?", (pruned, number)
                )
            else:
                self._connection.execute("DELETE FROM pieces WHERE id = ?", (number,))
        return len(rows)

    def _delete(self, trace_ids: Collection[bytes]) -> int:
        found = 0
        for trace_id in trace_ids:
            self._connection.execute("DELETE FROM pieces WHERE trace_id = ?", (trace_id,))
            found += self._connection.changes() > 0
            self._connection.execute("DELETE FROM runs WHERE trace_id = ?", (trace_id,))
        return found


def _few(rows: Iterable[Any]) -> list[Any]:
    """The first rows, whose last column is a blob."""
    few, size = [], 0
    for row in rows:
        few.append(row)
        if (size := size + len(row[-1])) >= _BYTES_AT_ONCE or len(few) == _ROWS_AT_ONCE:
            break
    return few


def _in_parts(chunks: Sequence[Chunk]) -> Iterator[Sequence[Chunk]]:
    start = size = 0
    for end, chunk in enumerate(chunks, 1):
        if (size := size + len(chunk.data)) >= _BYTES_AT_ONCE or end == len(chunks):
            yield chunks[start:end]
            start, size = end, 0


@dataclass(frozen=True)
class LocalExporter:
    workspace: LocalWorkspace
    make_room: Callable[[], Awaitable[None]]

    async def export(self, signal: Signal, chunks: Sequence[Chunk]) -> Outcome:
        """A part at a time: each is written twice, with its words, and must fit in the reserve of a small disk."""
        for part in _in_parts(chunks):
            await self.make_room()
            if not isinstance(outcome := await self.workspace.export(signal, part), Accepted):
                return outcome
        return Accepted()

    async def close(self) -> None:
        """The workspace stays open, for retention and erasure."""
