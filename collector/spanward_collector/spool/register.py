"""What erasure needs to know long after the spool has let go: whose a run was, and which backends had it."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import apsw

from spanward_collector.database import Schema, open_for_reading
from spanward_collector.spool.cipher import Cipher
from spanward_collector.spool.committer import Committer
from spanward_processors.run.records import Named, Record, Telemetry

SCHEMA = Schema(
    1,
    """
    CREATE TABLE subjects (digest BLOB, trace_id BLOB, at REAL, PRIMARY KEY (digest, trace_id)) WITHOUT ROWID;
    CREATE INDEX subjects_by_trace ON subjects (trace_id);
    CREATE TABLE exports (
        trace_id BLOB, endpoint TEXT, form TEXT, at REAL, PRIMARY KEY (trace_id, endpoint, form)
    ) WITHOUT ROWID;
    """,
)
_ABOUT_PEOPLE = Telemetry | Named
EVERY_TRACE = b""
"""Stands for the id where a backend gets something of every run, to spare a row for each."""


class Register:
    """Its file is attached to the spool's connection, and written in the spool's commits."""

    def __init__(self, reader: apsw.Connection, committer: Committer, cipher: Cipher) -> None:
        self._reader = reader
        self._committer = committer
        self._cipher = cipher

    def note_subjects(self, trace_id: bytes, record: Record) -> None:
        for subject in record.subjects if isinstance(record, _ABOUT_PEOPLE) else ():
            digest = self._cipher.index_of(subject)
            self._committer.put("subjects", digest, trace_id, record.at)

    def note_export(self, trace_id: bytes, endpoint: str, form: str, at: float) -> None:
        self._committer.put("exports", trace_id, endpoint, form, at)

    def traces_of(self, subject: str) -> set[bytes]:
        rows = self._reader.execute("SELECT trace_id FROM subjects WHERE digest = ?", (self._cipher.index_of(subject),))
        return {trace_id for (trace_id,) in rows}

    def exports_of(self, trace_id: bytes) -> list[tuple[str, str]]:
        """Each endpoint, with the form that it got."""
        return [*self._reader.execute("SELECT endpoint, form FROM exports WHERE trace_id = ?", (trace_id,))]

    def erase(self, trace_ids: Iterable[bytes]) -> None:
        for trace_id in trace_ids:
            self._committer.write("DELETE FROM subjects WHERE trace_id = ?", trace_id)
            self._committer.write("DELETE FROM exports WHERE trace_id = ?", trace_id)


def oldest_entries(path: Path, after: float) -> list[tuple[float, bytes]]:
    """The times and trace ids of some. It reads the whole file, so it is for a thread."""
    query = """
        SELECT at, trace_id FROM subjects WHERE at > ?1
        UNION ALL SELECT at, trace_id FROM exports WHERE at > ?1 AND trace_id != ?2 ORDER BY at LIMIT 50000
    """
    with closing(open_for_reading(path, SCHEMA)) as connection:
        return list(connection.execute(query, (after, EVERY_TRACE)))
