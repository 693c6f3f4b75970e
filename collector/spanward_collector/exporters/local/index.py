"""The index of a local workspace: a row for each run, tags to find it by, and totals by the minute.

Triggers derive the tags and the totals from the rows, so whatever deletes a run's row deletes every sign of it.
A row is never updated, only replaced.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import apsw
import orjson
import zstandard
from msgspec import Struct
from msgspec.structs import astuple
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.resource.v1.resource_pb2 import Resource

from spanward_processors.conventions.reader import describe
from spanward_processors.conventions.table import LONGEST_NAME, TABLE
from spanward_processors.export import spans
from spanward_processors.export.chunks import Chunk, Content
from spanward_processors.otlp.lazy import string_finder
from spanward_processors.otlp.signals import Signal, spans_in
from spanward_processors.otlp.values import as_text, plain, plain_attributes
from spanward_processors.run.verdict import gravest_first

TOTALS = ("spans", "turns", "input_tokens", "output_tokens", "tool_calls", "tool_failures", "cost")
SIZES = ("payload_bytes", "metadata_bytes")
SUMS = ("turns", "input_tokens", "output_tokens", "cost", *SIZES)
MINUTE, END_OF_TIME = 60 * 10**9, 2**63 - 1

_GROUP = "minute, service, reasons, rule, findings"
_GROUP_OF = f"{{0}}.started / {MINUTE}, {{0}}.service, {{0}}.reasons, coalesce({{0}}.rule, ''), {{0}}.findings"
TABLES = f"""
    CREATE TABLE runs (
        trace_id BLOB PRIMARY KEY, stored REAL NOT NULL, started INTEGER NOT NULL, ended INTEGER,
        service TEXT NOT NULL, name TEXT NOT NULL, reasons TEXT, rule TEXT, spans INTEGER, turns INTEGER,
        input_tokens INTEGER, output_tokens INTEGER, tool_calls INTEGER, tool_failures INTEGER, cost REAL,
        agent TEXT NOT NULL, findings TEXT NOT NULL, payload_bytes INTEGER, metadata_bytes INTEGER, tags TEXT NOT NULL
    );
    CREATE INDEX runs_by_age ON runs (stored);
    CREATE INDEX runs_by_start ON runs (started, trace_id);
    CREATE TABLE tags (tag TEXT, started INTEGER, trace_id BLOB, PRIMARY KEY (tag, started, trace_id)) WITHOUT ROWID;
    CREATE TABLE minutes (
        minute INTEGER, service TEXT, reasons TEXT, rule TEXT, findings TEXT, runs INTEGER NOT NULL,
        {", ".join(f"{name} NUMERIC NOT NULL" for name in SUMS)}, PRIMARY KEY ({_GROUP})
    ) WITHOUT ROWID;
    CREATE TRIGGER run_added AFTER INSERT ON runs BEGIN
        INSERT INTO tags SELECT value, new.started, new.trace_id FROM json_each(new.tags);
        INSERT INTO minutes SELECT {_GROUP_OF.format("new")}, 1, {", ".join(f"coalesce(new.{n}, 0)" for n in SUMS)}
        WHERE new.reasons IS NOT NULL
        ON CONFLICT DO UPDATE SET runs = runs + 1, {", ".join(f"{n} = {n} + excluded.{n}" for n in SUMS)};
    END;
    CREATE TRIGGER run_removed AFTER DELETE ON runs BEGIN
        DELETE FROM tags
        WHERE tag IN (SELECT value FROM json_each(old.tags)) AND started = old.started AND trace_id = old.trace_id;
        UPDATE minutes SET runs = runs - 1, {", ".join(f"{n} = {n} - coalesce(old.{n}, 0)" for n in SUMS)}
        WHERE ({_GROUP}) = ({_GROUP_OF.format("old")});
        DELETE FROM minutes WHERE ({_GROUP}) = ({_GROUP_OF.format("old")}) AND runs = 0;
    END;
"""
_FIGURES = [(name, f"spanward.run.{name}", 0 if name in TOTALS else None) for name in (*TOTALS, *SIZES)]
_MOST_TOOLS = 100
_find_tools, _find_entities, _find_agents = (string_finder(TABLE.keys[field]) for field in ("tool", "entity", "agent"))


class Entry(Struct):
    """A row of `runs`. Until the run is summed up, its reasons and totals are None."""

    trace_id: bytes
    stored: float = 0
    started: int = 0
    ended: int | None = None
    service: str = ""
    name: str = ""
    reasons: str | None = None
    """Gravest first, with commas between."""
    rule: str | None = None
    spans: int | None = None
    turns: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    tool_calls: int | None = None
    tool_failures: int | None = None
    cost: float | None = None
    agent: str = ""
    findings: str = ""
    """With commas between."""
    payload_bytes: int | None = None
    metadata_bytes: int | None = None
    tags: str = "[]"
    """A JSON array of what `tag` makes."""

    @property
    def tools(self) -> list[str]:
        prefix = tag("tool", "")
        return [one.removeprefix(prefix) for one in orjson.loads(self.tags) if one.startswith(prefix)]


# This holds in the trigger too, where a tag may come twice. It also spares SQLite a journal for each statement.
_ADD = f"INSERT OR IGNORE INTO runs VALUES ({', '.join('?' * len(Entry.__struct_fields__))})"


def tag(kind: str, value: str) -> str:
    """The kinds are service, reason, rule, finding and tool."""
    return f"{kind}:{value}"


def index_chunks(connection: apsw.Connection, chunks: Iterable[Chunk], now: float) -> None:
    """Call it in the transaction that stores the chunks. Indexing the same chunks again counts nothing twice."""
    by_run: dict[bytes, list[Chunk]] = {}
    for chunk in chunks:
        if chunk.signal is Signal.TRACES:
            by_run.setdefault(chunk.trace_id, []).append(chunk)
    take = "DELETE FROM runs WHERE trace_id IN (SELECT unhex(value) FROM json_each(?)) RETURNING *"
    ids = orjson.dumps([trace_id.hex() for trace_id in by_run]).decode()
    known = {row[0]: Entry(*row) for row in connection.execute(take, (ids,))}
    rows = []
    for trace_id, own in by_run.items():
        entry = known.get(trace_id) or Entry(trace_id)
        entry.stored = now
        rows.append(astuple(_amended(entry, own)))
    connection.executemany(_ADD, rows)


def upgrade_format_1(connection: apsw.Connection) -> None:
    """Format 1 had only the columns up to `cost`. It did not record sizes, which stay unknown."""
    connection.execute(f"DROP INDEX runs_by_age; ALTER TABLE runs RENAME TO former_runs; {TABLES}")
    decompress = zstandard.ZstdDecompressor().decompress
    query = "SELECT position, content, data FROM pieces WHERE trace_id = ? AND signal = 'traces' ORDER BY position"
    for row in connection.execute("SELECT * FROM former_runs ORDER BY rowid"):
        entry = Entry(*row)
        chunks = [
            Chunk(entry.trace_id, position, Signal.TRACES, Content(content), decompress(data))
            for position, content, data in connection.execute(query, (entry.trace_id,))
        ]
        entry.agent = next((name[:LONGEST_NAME] for chunk in chunks for name in _find_agents(chunk.data)), "")
        connection.execute(_ADD, astuple(_amended(entry, chunks)))
    connection.execute("DROP TABLE former_runs")


def _amended(entry: Entry, chunks: Sequence[Chunk]) -> Entry:
    tools = dict.fromkeys(entry.tools)
    for chunk in sorted(chunks, key=lambda chunk: chunk.content is not Content.SUMMARY):
        is_own = chunk.content in (Content.SUMMARY, Content.PRIORITY)
        if is_own or not (entry.name or entry.reasons is not None):
            _read_first_span(entry, chunk, is_own=is_own)
        if not is_own:
            tools |= dict.fromkeys(_tools_in(chunk.data))
    values = {
        "service": [entry.service],
        "reason": split(entry.reasons),
        "rule": [entry.rule] if entry.rule else [],
        "finding": split(entry.findings),
        "tool": list(tools)[:_MOST_TOOLS],
    }
    entry.tags = orjson.dumps([tag(kind, one) for kind, some in values.items() for one in some]).decode()
    return entry


def _read_first_span(entry: Entry, chunk: Chunk, *, is_own: bool) -> None:
    request = ExportTraceServiceRequest.FromString(chunk.data)
    span, service = next(spans_in(request)), _service(request.resource_spans[0].resource.SerializeToString())
    started, ended = (min(at, END_OF_TIME) for at in (span.start_time_unix_nano, span.end_time_unix_nano))
    attributes = {pair.key: pair.value.int_value or plain(pair.value) for pair in span.attributes[:]} if is_own else {}
    entry.rule = as_text(attributes.get("spanward.breaker.rule")) or entry.rule
    if chunk.content is Content.SUMMARY and span.name == spans.SUMMARY:
        _summarize(entry, attributes, service, started, ended)
    elif entry.reasons is None:
        entry.service, entry.started = entry.service or service, entry.started or started
        entry.name = entry.name or ("" if chunk.content is Content.PRIORITY else span.name)


def _summarize(entry: Entry, attributes: dict[str, Any], service: str, started: int, ended: int) -> None:
    """A span that comes after the spool has let go of its run is summed up alone, so a summary only ever adds."""
    if attributes.get("spanward.run.spans", 0) >= (entry.spans or 0):
        entry.service, entry.name, entry.started = service, attributes.get("spanward.run.name", ""), started
        entry.agent = attributes.get("spanward.run.agent") or entry.agent
    entry.ended = max(ended, entry.ended or 0)
    entry.reasons = ",".join(gravest_first({*split(entry.reasons), *attributes.get("spanward.reasons", ())}))
    entry.findings = ",".join(sorted({*split(entry.findings), *attributes.get("spanward.findings", ())}))
    for name, key, default in _FIGURES:
        if (value := attributes.get(key, default)) is not None:
            setattr(entry, name, max(value, getattr(entry, name) or 0))


@lru_cache(maxsize=32)
def _service(resource: bytes) -> str:
    return str(plain_attributes(Resource.FromString(resource).attributes).get("service.name", ""))


def split(joined: str | None) -> list[str]:
    """The index stores a list with commas between its items."""
    return joined.split(",") if joined else []


def _tools_in(request: bytes) -> list[str]:
    """Every run passes here, and searching its bytes costs far less than parsing its spans again."""
    names = [name[:LONGEST_NAME] for name in _find_tools(request)]
    if names or not any(_find_entities(request)):
        return names
    calls = (describe(span).tool_call for span in spans_in(ExportTraceServiceRequest.FromString(request)))
    return [call.name for call in calls if call]
