"""The index of a local workspace: a row for each run, tags to find it by, and totals by the minute.

Triggers derive the tags and the totals from the rows, so whatever deletes a run's row deletes every sign of it.
A row is never updated, only replaced.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, Literal

import apsw
import orjson
from msgspec import Struct
from msgspec.structs import astuple
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanward_processors.conventions.reader import describe
from spanward_processors.conventions.table import LONGEST_NAME, TABLE
from spanward_processors.export import spans
from spanward_processors.export.chunks import Chunk, Content
from spanward_processors.export.people import people_in
from spanward_processors.otlp.lazy import string_finder
from spanward_processors.otlp.signals import Signal, spans_in
from spanward_processors.otlp.values import as_text, plain, plain_attributes
from spanward_processors.run.verdict import gravest_first

TOTALS = ("spans", "turns", "input_tokens", "output_tokens", "tool_calls", "tool_failures", "cost")
SIZES = ("payload_bytes", "metadata_bytes")
SUMS = {
    **{name: f"coalesce({{0}}.{name}, 0)" for name in ("turns", *SIZES)},
    **{name: f"iif({{0}}.steps = '', coalesce({{0}}.{name}, 0), 0)" for name in ("input_tokens", "output_tokens")},
    "cost": "iif({0}.steps = '', {0}.min_cost, 0)",
    "unpriced_runs": "({0}.cost IS NULL)",
}
"""The columns of `minutes`, each with what a run adds to it at its start. A long run's spend is added by its steps."""
MINUTE, END_OF_TIME = 60 * 10**9, 2**63 - 1

_GROUP = "minute, service, reasons, rule, findings, currency"
_OUTCOME_OF = "{0}.service, {0}.reasons, coalesce({0}.rule, ''), {0}.findings, {0}.currency"
_GROUP_OF = f"{{0}}.started / {MINUTE}, {_OUTCOME_OF}"
_STEP = {"input_tokens": "value ->> 2", "output_tokens": "value ->> 3", "cost": "value ->> 4"}
_ADD_STEPS = f"""
    INSERT INTO minutes SELECT value ->> 0, {_OUTCOME_OF}, 0, {", ".join(f"{{1}}({_STEP.get(n, 0)})" for n in SUMS)}
    FROM json_each({{0}}.steps) WHERE true
    ON CONFLICT DO UPDATE SET {", ".join(f"{n} = {n} + excluded.{n}" for n in _STEP)}
"""
_IS_EMPTY = "runs = 0 AND input_tokens = 0 AND output_tokens = 0"
TABLES = f"""
    CREATE TABLE runs (
        trace_id BLOB PRIMARY KEY, stored REAL NOT NULL, started INTEGER NOT NULL, ended INTEGER,
        service TEXT NOT NULL, name TEXT NOT NULL, reasons TEXT, rule TEXT, spans INTEGER, turns INTEGER,
        input_tokens INTEGER, output_tokens INTEGER, tool_calls INTEGER, tool_failures INTEGER, cost REAL,
        agent TEXT NOT NULL, findings TEXT NOT NULL, payload_bytes INTEGER, metadata_bytes INTEGER, tags TEXT NOT NULL,
        user_hash TEXT NOT NULL, user TEXT NOT NULL, conversation TEXT NOT NULL,
        min_cost REAL NOT NULL, currency TEXT NOT NULL, models TEXT NOT NULL,
        steps TEXT NOT NULL, budget TEXT NOT NULL, abort TEXT NOT NULL
    );
    CREATE INDEX long_runs ON runs (ended, started, trace_id) WHERE steps != '';
    CREATE INDEX runs_by_age ON runs (stored);
    CREATE INDEX runs_by_start ON runs (started, trace_id);
    CREATE TABLE tags (tag TEXT, started INTEGER, trace_id BLOB, PRIMARY KEY (tag, started, trace_id)) WITHOUT ROWID;
    CREATE TABLE minutes (
        minute INTEGER, service TEXT, reasons TEXT, rule TEXT, findings TEXT, currency TEXT, runs INTEGER NOT NULL,
        {", ".join(f"{name} NUMERIC NOT NULL" for name in SUMS)}, PRIMARY KEY ({_GROUP})
    ) WITHOUT ROWID;
    CREATE TRIGGER run_added AFTER INSERT ON runs BEGIN
        INSERT INTO tags SELECT value, new.started, new.trace_id FROM json_each(new.tags);
        INSERT INTO minutes SELECT {_GROUP_OF.format("new")}, 1, {", ".join(SUMS.values()).format("new")}
        WHERE new.reasons IS NOT NULL
        ON CONFLICT DO UPDATE SET runs = runs + 1, {", ".join(f"{n} = {n} + excluded.{n}" for n in SUMS)};
    END;
    CREATE TRIGGER run_removed AFTER DELETE ON runs BEGIN
        DELETE FROM tags
        WHERE tag IN (SELECT value FROM json_each(old.tags)) AND started = old.started AND trace_id = old.trace_id;
        UPDATE minutes SET runs = runs - 1, {", ".join(f"{n} = {n} - {of}" for n, of in SUMS.items()).format("old")}
        WHERE ({_GROUP}) = ({_GROUP_OF.format("old")});
        DELETE FROM minutes WHERE ({_GROUP}) = ({_GROUP_OF.format("old")}) AND {_IS_EMPTY};
    END;
    CREATE TRIGGER long_run_added AFTER INSERT ON runs WHEN new.steps != '' BEGIN {_ADD_STEPS.format("new", "+")}; END;
    CREATE TRIGGER long_run_removed AFTER DELETE ON runs WHEN old.steps != '' BEGIN
        {_ADD_STEPS.format("old", "-")};
        DELETE FROM minutes WHERE minute IN (SELECT value ->> 0 FROM json_each(old.steps)) AND {_IS_EMPTY};
    END;
"""
_FIGURES = [
    (name, f"spanward.run.{name}", 0 if name in TOTALS else None) for name in (*TOTALS, *SIZES) if name != "cost"
]
_MOST_TOOLS = 100
_find_tools, _find_entities = (string_finder(TABLE.keys[field]) for field in ("tool", "entity"))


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
    """Also None if the cost of any call is unknown."""
    agent: str = ""
    findings: str = ""
    """With commas between."""
    payload_bytes: int | None = None
    metadata_bytes: int | None = None
    tags: str = "[]"
    """A JSON array of what `tag` makes."""
    user_hash: str = ""
    user: str = ""
    """The id if that is metadata, or else the hash."""
    conversation: str = ""
    min_cost: float = 0
    """Of the calls whose cost is known."""
    currency: str = ""
    """Empty with no cost, and in runs from before format 3, whose cost is in the currency of the policy's prices."""
    models: str = "{}"
    """A JSON object: by model, an array as `spans.ModelUsage`."""
    steps: str = ""
    """If it took over a minute, a JSON array of `[minute, model, input, output, known cost, is unpriced]`."""
    budget: str = ""
    abort: Literal["", "tripped", "stopped", "lifted"] = ""
    """What became of its last abort. It is `stopped` if the agent is known to have been told."""

    @property
    def tokens(self) -> int:
        return (self.input_tokens or 0) + (self.output_tokens or 0)

    @property
    def tools(self) -> list[str]:
        prefix = tag("tool", "")
        return [one.removeprefix(prefix) for one in orjson.loads(self.tags) if one.startswith(prefix)]


# This holds in the trigger too, where a tag may come twice. It also spares SQLite a journal for each statement.
ADD_RUN = f"INSERT OR IGNORE INTO runs VALUES ({', '.join('?' * len(Entry.__struct_fields__))})"


def tag(kind: str, value: str) -> str:
    """The kinds are service, agent, model, user (a hash), conversation, reason, rule, finding and tool."""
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
        rows.append(astuple(amended(entry, own)))
    connection.executemany(ADD_RUN, rows)


def amended(entry: Entry, chunks: Sequence[Chunk]) -> Entry:
    tools = dict.fromkeys(entry.tools)
    for chunk in sorted(chunks, key=lambda chunk: chunk.content is not Content.SUMMARY):
        is_own = chunk.content in (Content.SUMMARY, Content.PRIORITY)
        if is_own or not (entry.name or entry.reasons is not None):
            _read_first_span(entry, chunk, is_own=is_own)
        if not is_own:
            tools |= dict.fromkeys(_tools_in(chunk.data))
    values = {
        "service": [entry.service],
        "agent": [entry.agent] if entry.agent else [],
        "model": [*filter(None, orjson.loads(entry.models))],
        "user": [entry.user_hash] if entry.user_hash else [],
        "conversation": [entry.conversation] if entry.conversation else [],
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
    user_hash, user, conversation = people_in(attributes)
    if user_hash and (user_hash == entry.user == entry.user_hash or not entry.user_hash):
        entry.user_hash, entry.user = user_hash, user
    entry.conversation = entry.conversation or conversation
    if chunk.content is Content.SUMMARY and span.name == spans.SUMMARY:
        _read_cost(entry, span, attributes)
        _summarize(entry, attributes, service, started, ended)
        return
    if chunk.content is Content.PRIORITY and span.name == spans.LIFT:
        entry.abort = "lifted"
    elif chunk.content is Content.PRIORITY and span.name == spans.ABORT and entry.abort != "stopped":
        entry.abort = "tripped"
    if entry.reasons is None:
        entry.service, entry.started = entry.service or service, entry.started or started
        entry.name = entry.name or ("" if chunk.content is Content.PRIORITY else span.name)


def _read_cost(entry: Entry, summary: Span, attributes: dict[str, Any]) -> None:
    tokens = attributes.get("spanward.run.input_tokens", 0) + attributes.get("spanward.run.output_tokens", 0)
    if tokens >= entry.tokens:
        entry.cost, entry.currency = spans.cost_in(attributes), as_text(attributes.get("spanward.run.currency"))
        entry.min_cost = entry.cost or attributes.get("spanward.run.min_cost", 0)
        if models := spans.models_in(summary, attributes):
            entry.models = orjson.dumps(models, default=list).decode()
        is_long = summary.end_time_unix_nano - summary.start_time_unix_nano > MINUTE
        entry.steps = orjson.dumps(_steps(entry, summary, attributes)).decode() if is_long else ""


def _steps(entry: Entry, summary: Span, attributes: dict[str, Any]) -> list[tuple[int, str, int, int, float, bool]]:
    """They add up to the run's totals: what the summary does not place was spent at its start."""
    steps = [
        (min(at, END_OF_TIME) // MINUTE, model, usage[0], usage[1], usage.cost or 0, usage.cost is None)
        for at, model, usage in spans.usage_in(summary, attributes)
    ]
    read = attributes.get("spanward.run.input_tokens", 0) - sum(step[2] for step in steps)
    written = attributes.get("spanward.run.output_tokens", 0) - sum(step[3] for step in steps)
    cost = round(entry.min_cost - sum(step[4] for step in steps), 6)
    if read or written or cost or not steps:
        steps.append((summary.start_time_unix_nano // MINUTE, "", read, written, cost, entry.cost is None))
    return steps


def _summarize(entry: Entry, attributes: dict[str, Any], service: str, started: int, ended: int) -> None:
    """A span that comes after the spool has let go of its run is summed up alone, so a summary only ever adds."""
    if attributes.get("spanward.run.spans", 0) >= (entry.spans or 0):
        entry.service, entry.name, entry.started = service, attributes.get("spanward.run.name", ""), started
        entry.agent = attributes.get("spanward.run.agent") or entry.agent
        entry.budget = attributes.get("spanward.breaker.budget", "")
    if (was_told := attributes.get("spanward.breaker.agent_told")) is not None:
        entry.abort = "lifted" if "spanward.breaker.rule" not in attributes else "stopped" if was_told else "tripped"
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
