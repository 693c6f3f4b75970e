"""A workspace in a SQLite file: the scrubbed pieces of each run, and a row that sums the run up."""

import asyncio
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import apsw
import zstandard
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from spanward_collector.database import Schema, give_back_free_pages, open_for_writing
from spanward_collector.workspaces.outcomes import Outcome, Retry, Taken
from spanward_processors.run import spans
from spanward_processors.shipping import Content, Piece
from spanward_processors.signals import Signal, spans_in
from spanward_processors.values import as_text, plain_attributes

SCHEMA = Schema(
    1,
    """
    CREATE TABLE pieces (
        id INTEGER PRIMARY KEY, trace_id BLOB NOT NULL, position INTEGER NOT NULL, signal TEXT NOT NULL,
        content TEXT NOT NULL, stored REAL NOT NULL, data BLOB NOT NULL, UNIQUE (trace_id, position)
    );
    CREATE INDEX pieces_by_age ON pieces (content, stored);
    CREATE TABLE runs (
        trace_id BLOB PRIMARY KEY, stored REAL NOT NULL, started INTEGER NOT NULL, ended INTEGER,
        service TEXT NOT NULL, name TEXT NOT NULL, reasons TEXT, rule TEXT, spans INTEGER, turns INTEGER,
        input_tokens INTEGER, output_tokens INTEGER, tool_calls INTEGER, tool_failures INTEGER, cost REAL
    );
    CREATE INDEX runs_by_age ON runs (stored);
    """,
)
TOTALS = ("spans", "turns", "input_tokens", "output_tokens", "tool_calls", "tool_failures", "cost")

_ADD_PIECE = """
    INSERT INTO pieces (trace_id, position, signal, content, stored, data) VALUES (?, ?, ?, ?, ?, ?)
    ON CONFLICT DO UPDATE SET content = excluded.content, data = excluded.data WHERE excluded.content = 'full'
"""
_ADD_RUN = """
    INSERT INTO runs (trace_id, stored, started, service, name, rule) VALUES (?, ?, ?, ?, ?, ?)
    ON CONFLICT DO UPDATE
    SET stored = excluded.stored, rule = coalesce(excluded.rule, rule), name = iif(name = '', excluded.name, name)
"""
_SUM_UP_RUN = f"INSERT OR REPLACE INTO runs VALUES ({', '.join('?' * (8 + len(TOTALS)))})"
_ROWS_AT_ONCE = 500
_LATEST_TIME = 2**63 - 1

Result = TypeVar("Result")


class LocalWorkspace:
    def __init__(self, path: Path) -> None:
        self._connection = open_for_writing(path, SCHEMA)
        self._connection.pragma("secure_delete", True)
        self._thread = ThreadPoolExecutor(1, path.stem)
        self._compress, self._decompress = zstandard.ZstdCompressor(3).compress, zstandard.ZstdDecompressor().decompress

    async def export(self, signal: Signal, pieces: Sequence[Piece]) -> Outcome:
        try:
            await self._in_thread(self._write, pieces, time.time())
        except apsw.Error as error:
            return Retry(str(error))
        return Taken()

    async def expire(self, before: float) -> None:
        while await self._in_thread(self._delete_older, before):
            pass

    async def expire_payloads(self, before: float, prune: Callable[[bytes], bytes]) -> None:
        while await self._in_thread(self._prune_older, before, prune):
            pass

    async def erase(self, trace_ids: Collection[bytes]) -> int:
        """Returns how many of them were here."""
        return await self._in_thread(self._erase, trace_ids)

    async def shrink(self) -> None:
        """Hands deleted rows' room back to the disk, and leaves no copy of them in the write-ahead log."""
        if await self._in_thread(self._connection.pragma, "freelist_count"):
            while await self._in_thread(self._free_some_pages):
                pass
            await self._in_thread(self._connection.wal_checkpoint, None, apsw.SQLITE_CHECKPOINT_TRUNCATE)

    def close(self) -> None:
        self._thread.shutdown()
        self._connection.close()

    async def _in_thread(self, work: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)

    def _write(self, pieces: Sequence[Piece], now: float) -> None:
        rows = [(one.trace_id, one.position, one.signal, one.content, now, self._compress(one.data)) for one in pieces]
        summed_up = {piece.trace_id for piece in pieces if piece.content is Content.SUMMARY}
        with self._connection:
            self._connection.executemany(_ADD_PIECE, rows)
            for piece in pieces:
                if piece.signal is Signal.TRACES and (
                    piece.content is Content.SUMMARY or piece.trace_id not in summed_up
                ):
                    self._list_run(piece, now)

    def _list_run(self, piece: Piece, now: float) -> None:
        request = ExportTraceServiceRequest.FromString(piece.data)
        span = next(spans_in(request))
        service = str(plain_attributes(request.resource_spans[0].resource.attributes).get("service.name", ""))
        started, ended = (min(at, _LATEST_TIME) for at in (span.start_time_unix_nano, span.end_time_unix_nano))
        said = plain_attributes(span.attributes) if piece.content in (Content.SUMMARY, Content.NOTICE) else {}
        rule = as_text(said.get("spanward.breaker.rule")) or None
        if piece.content is Content.SUMMARY and span.name == spans.SUMMARY:
            name, reasons = said.get("spanward.run.name", ""), ",".join(said.get("spanward.reasons", ()))
            totals = [said.get(f"spanward.run.{total}", 0) for total in TOTALS]
            self._connection.execute(
                _SUM_UP_RUN, (piece.trace_id, now, started, ended, service, name, reasons, rule, *totals)
            )
        else:
            name = "" if piece.content is Content.NOTICE else span.name
            self._connection.execute(_ADD_RUN, (piece.trace_id, now, started, service, name, rule))

    def _delete_older(self, before: float) -> bool:
        older = f"stored < ? LIMIT {_ROWS_AT_ONCE}"
        contents = ", ".join(f"'{content}'" for content in Content)
        changes = self._connection.total_changes()
        with self._connection:
            self._connection.execute(
                f"DELETE FROM pieces WHERE id IN (SELECT id FROM pieces WHERE content IN ({contents}) AND {older})",
                (before,),
            )
            self._connection.execute(
                f"DELETE FROM runs WHERE rowid IN (SELECT rowid FROM runs WHERE {older})", (before,)
            )
        return self._connection.total_changes() > changes

    def _prune_older(self, before: float, prune: Callable[[bytes], bytes]) -> bool:
        query = "SELECT id, signal, data FROM pieces WHERE content = 'full' AND stored < ? LIMIT 20"
        rows = self._connection.execute(query, (before,)).fetchall()
        with self._connection:
            for number, signal, data in rows:
                if signal == Signal.TRACES and isinstance(data, bytes):
                    pruned = self._compress(prune(self._decompress(data)))
                    self._connection.execute(
                        "UPDATE pieces SET content = 'metadata', data = ? WHERE id = ?", (pruned, number)
                    )
                else:
                    self._connection.execute("DELETE FROM pieces WHERE id = ?", (number,))
        return bool(rows)

    def _erase(self, trace_ids: Collection[bytes]) -> int:
        found = 0
        with self._connection:
            for trace_id in trace_ids:
                self._connection.execute("DELETE FROM pieces WHERE trace_id = ?", (trace_id,))
                found += self._connection.changes() > 0
                self._connection.execute("DELETE FROM runs WHERE trace_id = ?", (trace_id,))
        self._connection.wal_checkpoint(None, apsw.SQLITE_CHECKPOINT_TRUNCATE)
        return found

    def _free_some_pages(self) -> bool:
        give_back_free_pages(self._connection, 1000)
        return bool(self._connection.pragma("freelist_count"))
