"""Brings the index of an older workspace to the present format."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import apsw
import orjson
import zstandard
from msgspec.structs import astuple

from spanward_collector.database import open_for_reading
from spanward_collector.exporters.local import words
from spanward_collector.exporters.local.index import ADD_RUN, TABLES, Entry, amended
from spanward_collector.spool import register
from spanward_collector.spool.folder import DataFolder
from spanward_processors.base.hashing import hash_text
from spanward_processors.conventions.convention import Field
from spanward_processors.conventions.table import LONGEST_NAME, TABLE
from spanward_processors.export.chunks import Chunk, Content
from spanward_processors.export.people import unless_removed
from spanward_processors.otlp.lazy import string_finder
from spanward_processors.otlp.signals import Signal
from spanward_processors.pipeline.intake import Intake
from spanward_processors.policy import Policy
from spanward_processors.run.state import Run

_DROP_DERIVED = """
    DROP TRIGGER IF EXISTS run_added; DROP TRIGGER IF EXISTS run_removed; DROP TABLE IF EXISTS tags;
    DROP TABLE IF EXISTS minutes; DROP INDEX runs_by_age; DROP INDEX IF EXISTS runs_by_start;
    DROP TRIGGER IF EXISTS long_run_added; DROP TRIGGER IF EXISTS long_run_removed; DROP INDEX IF EXISTS long_runs;
"""
_CHUNKS = "SELECT position, content, data FROM pieces WHERE trace_id = ? AND signal = 'traces' ORDER BY position"
_FIELDS: tuple[Field, ...] = ("agent", "conversation", "request_model", "response_model")
_FINDERS = {field: string_finder(TABLE.keys[field]) for field in _FIELDS}


def rebuild_index(connection: apsw.Connection) -> None:
    """Each format has only added columns at the end. Format 1 did not record sizes, which stay unknown."""
    connection.execute(f"{_DROP_DERIVED} ALTER TABLE runs RENAME TO former_runs; {TABLES}")
    decompress, intake = zstandard.ZstdDecompressor().decompress, Intake(Policy())
    with _users(DataFolder(Path(connection.filename).parent)) as user_of:
        for row in connection.execute("SELECT * FROM former_runs ORDER BY rowid"):
            entry = Entry(*row)
            chunks = [
                Chunk(entry.trace_id, position, Signal.TRACES, Content(content), decompress(data))
                for position, content, data in connection.execute(_CHUNKS, (entry.trace_id,))
            ]
            entry.cost = entry.cost or (None if entry.tokens or entry.turns or entry.reasons is None else 0)
            entry.min_cost = entry.cost or 0
            amended(entry, chunks).steps = ""  # their summaries do not say when the tokens were spent
            entry.agent = entry.agent or next(_found("agent", chunks), "")
            entry.conversation = unless_removed(next(_found("conversation", chunks), ""))
            entry.user_hash = entry.user = user_of(entry.trace_id)
            entry.models = orjson.dumps(_models(entry, chunks, intake)).decode()
            connection.execute(ADD_RUN, astuple(amended(entry, ())))
    connection.execute("DROP TABLE former_runs")


def upgrade_format_2(connection: apsw.Connection) -> None:
    rebuild_index(connection)
    connection.execute(words.TABLES)
    query = "SELECT trace_id, id, signal, data FROM pieces WHERE +content = 'full' AND signal != 'metrics' ORDER BY 1"
    for trace_id, rows in groupby(connection.execute(query), itemgetter(0)):
        chunks = ((number, Signal(signal), zstandard.decompress(data)) for _, number, signal, data in rows)
        words.index_words(connection, trace_id, chunks)


@contextmanager
def _users(folder: DataFolder) -> Iterator[Callable[[bytes], str]]:
    """Pruned spans name no user, but the register has the same keyed hash."""
    if not folder.register.exists():
        yield lambda _: ""
        return
    with closing(open_for_reading(folder.register, register.SCHEMA)) as connection:

        def user_of(trace_id: bytes) -> str:
            query = "SELECT digest FROM subjects WHERE trace_id = ? ORDER BY at LIMIT 1"
            return hash_text(digest) if (digest := connection.execute(query, (trace_id,)).get) else ""

        yield user_of


def _models(entry: Entry, chunks: Sequence[Chunk], intake: Intake) -> dict[str, tuple[int, int, float | None]]:
    """Only a run of several models is counted again, which is slow. Its cost is shared out by tokens."""
    if not entry.tokens:
        return {}
    names = {*_found("request_model", chunks)} or {*_found("response_model", chunks)}
    if len(names) <= 1:
        return {next(iter(names), ""): (entry.input_tokens or 0, entry.output_tokens or 0, entry.cost)}
    run = Run(entry.trace_id)
    for chunk in chunks:
        intake.recount(run, Signal.TRACES, chunk.data)
    return {
        model: (usage.input, usage.output, entry.cost and entry.cost * usage.tokens / entry.tokens)
        for model, usage in run.tally.usage_by_model().items()
    }


def _found(field: Field, chunks: Sequence[Chunk]) -> Iterator[str]:
    return (value.strip('"')[:LONGEST_NAME] for chunk in chunks for value in _FINDERS[field](chunk.data))
