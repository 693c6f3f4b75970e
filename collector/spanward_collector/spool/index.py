"""Says at which positions of the spool a run's records are.

An ordinary index would rewrite a page for each span that arrives alone, which is more than the span itself takes. So a
run's positions wait in memory and are written together. After a restart, the records since a stored mark tell which
were waiting.
"""

from array import array
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Iterator
from itertools import repeat

import apsw
from msgspec import Struct

from spanward_collector.spool.committer import Committer
from spanward_collector.spool.parts import Parameters

TABLE = "CREATE TABLE positions (trace_id BLOB, position INTEGER, PRIMARY KEY (trace_id, position)) WITHOUT ROWID;"
_LEAST_WAIT, _WAIT_FOR_EACH_RUN = 100_000, 16
"""In newer records. A longer wait writes fewer pages, and leaves more records for a restart to go through."""
_MARK_EVERY = 5000
"""In records."""
_MARK = b""
"""In place of a trace id, it marks the position up to which every record is in the table."""

_WAITING = """
SELECT trace_id, position FROM records WHERE position > ?
AND NOT EXISTS (SELECT 1 FROM positions WHERE trace_id = records.trace_id AND position = records.position)
ORDER BY position
"""
_WRITTEN = "SELECT position FROM positions WHERE trace_id = ? AND position > ? ORDER BY position LIMIT ?"
_AT_ONCE, _ROW_BYTES = 200, 40


def upgrade_format_2(connection: apsw.Connection) -> None:
    connection.execute(TABLE)
    connection.execute("INSERT INTO positions SELECT trace_id, position FROM records ORDER BY 1, 2")
    connection.execute("INSERT INTO positions SELECT ?, position FROM records ORDER BY 2 DESC LIMIT 1", (_MARK,))
    connection.execute("DROP INDEX records_by_trace")


class _Waiting(Struct, gc=False):
    positions: "array[int]"
    records_before: int
    are_all: bool = False
    """The table has none of the run's."""


class _Uncommitted(Struct, gc=False):
    positions: "array[int]"
    batch: int


class TraceIndex:
    def __init__(self, reader: apsw.Connection, committer: Committer) -> None:
        self._reader, self._committer = reader, committer
        self._waiting = OrderedDict[bytes, _Waiting]()
        self._uncommitted: dict[bytes, _Uncommitted] = {}
        self.marked: int = reader.execute("SELECT max(position) FROM positions WHERE trace_id = ?", (_MARK,)).get or 0
        """A new record's position must be above it."""
        self._records = self._records_at_mark = 0
        for trace_id, position in reader.execute(_WAITING, (self.marked,)):
            self.add(trace_id, position)
        committer.after_commit.append(self._forget_committed)

    def begin(self, trace_id: bytes) -> None:
        """For a run that is known to have no records, just before its first."""
        self._waiting[trace_id] = _Waiting(array("q"), self._records, are_all=True)

    def add(self, trace_id: bytes, position: int) -> None:
        if waiting := self._waiting.get(trace_id):
            waiting.positions.append(position)
        else:
            self._waiting[trace_id] = _Waiting(array("q", [position]), self._records)
        self._records += 1

    def positions(self, trace_id: bytes, after: int) -> Iterator[list[int]]:
        """In order, some at a time."""
        uncommitted, waiting = self._uncommitted.get(trace_id), self._waiting.get(trace_id)
        held = [one.positions for one in (uncommitted, waiting) if one]
        is_table_read = bool(waiting and waiting.are_all) or bool(held and after >= held[0][0])
        while not is_table_read:
            written = [position for (position,) in self._reader.execute(_WRITTEN, (trace_id, after, _AT_ONCE))]
            is_table_read = len(written) < _AT_ONCE
            if written:
                yield written
                after = written[-1]
        for positions in held:
            for first in range(bisect_right(positions, after), len(positions), _AT_ONCE):
                yield positions[first : first + _AT_ONCE].tolist()

    def write(self, trace_id: bytes) -> None:
        """Later statements find all the run's positions in the table."""
        if waiting := self._waiting.pop(trace_id, None):
            rows: list[Parameters] = list(zip(repeat(trace_id), waiting.positions))
            self._committer.put_all("positions", rows, _ROW_BYTES * len(rows))
            earlier = self._uncommitted.get(trace_id)
            positions = earlier.positions + waiting.positions if earlier else waiting.positions
            self._uncommitted[trace_id] = _Uncommitted(positions, self._committer.batch)

    def waiting(self) -> Iterator[bytes]:
        return iter(self._waiting)

    def overdue(self, open_runs: int) -> bytes | None:
        """A run whose positions have waited long enough."""
        trace_id, oldest = next(iter(self._waiting.items()), (None, None))
        longest = max(_LEAST_WAIT, _WAIT_FOR_EACH_RUN * open_runs)
        return trace_id if oldest and self._records - oldest.records_before > longest else None

    def move_mark(self, newest: int) -> None:
        """Only now and then, since it is one more page to write."""
        if self._records - self._records_at_mark >= _MARK_EVERY:
            oldest = next(iter(self._waiting.values()), None)
            self.marked, self._records_at_mark = oldest.positions[0] - 1 if oldest else newest, self._records
            self._committer.write("DELETE FROM positions WHERE trace_id = ?", _MARK)
            self._committer.put("positions", _MARK, self.marked)

    def _forget_committed(self, batch: int) -> None:
        self._uncommitted = {trace_id: one for trace_id, one in self._uncommitted.items() if one.batch > batch}
