"""Answers from the run index alone, so quickly at any size. The workspaces must have the present format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import apsw

from spanward_collector.exporters.local.chunks import open_workspaces
from spanward_collector.exporters.local.index import END_OF_TIME, MINUTE, SIZES, Entry, tag
from spanward_collector.exporters.local.words import RUNS_WITH_WORD, terms_of
from spanward_collector.spool.folder import DataFolder
from spanward_processors.export.pending import Workspace
from spanward_processors.run.list_prices import CURRENCY

Place = tuple[int, bytes]
"""A run's start and its trace id, by which runs are listed."""
Size = Literal["cost", "tokens", "turns", "duration"]

_SIZES: dict[Size, str] = {
    "cost": "min_cost",
    "tokens": "coalesce(input_tokens + output_tokens, 0)",
    "turns": "coalesce(turns, 0)",
    "duration": "coalesce(ended - started, 0)",
}


@dataclass(frozen=True)
class Listed:
    entry: Entry
    workspaces: list[Workspace]
    is_open: bool = False

    @property
    def place(self) -> Place:
        return self.entry.started, self.entry.trace_id


@dataclass(frozen=True)
class Query:
    having: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    """By kind of tag, a value or several of which one will do, such as `{"service": "shop", "tool": "refund"}`."""
    since: int = 0
    until: int = END_OF_TIME
    """In nanoseconds. A run that starts then is left out."""
    overlapping: bool = False
    """Whether to add the long runs that started before `since` and went on after it."""
    words: str = ""
    """Each must occur somewhere in the run's full chunks, in any letter case."""

    def sql(self, below: Place | None = None) -> tuple[str, list[Any]]:
        """Selects `started` and `trace_id`. Each tag's runs are in order, so SQLite intersects them as it reads."""
        within, selects, values = f"{self._start_sql()} AND (started, trace_id) < (?, ?)", [], list[Any]()
        bounds = self.since, *(below or (self.until, b""))
        for kind, wanted in self.having.items():
            tags = [tag(kind, one) for one in ([wanted] if isinstance(wanted, str) else wanted)]
            selects.append(
                f"SELECT started, trace_id FROM tags WHERE tag IN ({', '.join('?' * len(tags))}) AND {within}"
            )
            values += [*tags, *bounds]
        for term in terms_of(self.words):
            selects.append(f"{RUNS_WITH_WORD} AND {within}")
            values += [*term, *bounds]
        every = f"SELECT started, trace_id FROM runs WHERE {within}"
        return " INTERSECT ".join(selects) or every, values or [*bounds]

    def condition(self) -> tuple[str, list[Any]]:
        """The same runs, as a condition on the table `runs`."""
        if self == Query(since=self.since, until=self.until, overlapping=self.overlapping):
            return f"{self._start_sql()} AND started < ?", [self.since, self.until]
        selects, values = self.sql()
        return f"trace_id IN (SELECT trace_id FROM ({selects}))", values

    def _start_sql(self) -> str:
        """The condition on a run's start. Its one parameter is `since`."""
        if not (self.overlapping and self.since):
            return "started >= ?"
        since = f"{self.since:d}"
        early = f"FROM runs INDEXED BY long_runs WHERE steps != '' AND ended >= {since} AND started < {since}"
        return f"""
            started >= coalesce((SELECT min(started) {early}), {since})
            AND (started >= ? OR trace_id IN (SELECT trace_id {early}))
        """


@dataclass(frozen=True)
class Slice:
    """The settled runs that started in one step of time and ended alike, and what such runs spent in that step."""

    start: int
    reasons: str
    rule: str
    findings: str
    runs: int
    turns: int
    input_tokens: int
    output_tokens: int
    payload_bytes: int
    metadata_bytes: int
    cost: float
    """Of the calls whose cost is known."""
    unpriced_runs: int
    """Those with other calls, or with a cost in another currency."""


def find_runs(
    folder: DataFolder, query: Query, most: int, after: Place | None = None, open_runs: apsw.Connection | None = None
) -> list[Listed]:
    """The newest first, each once. For the next page, give the place of the last."""
    with open_workspaces(folder) as connections:
        indexes = [*connections.values(), *filter(None, [open_runs])]
        below, found = min(after or (query.until, b""), (query.until, b"")), list[Listed]()
        while len(found) < most:
            places = {place for one in indexes for place in _places(one, query, below, most)}
            for below in sorted(places, reverse=True)[:most]:
                # Workspaces can disagree on a start until the run settles, and the fullest row decides.
                if (listed := fullest_entry(connections, below[1], open_runs)) and listed.place == below:
                    found.append(listed)
            if len(places) < most:
                break
        return found[:most]


def largest_runs(
    folder: DataFolder, query: Query, size: Size, most: int, open_runs: apsw.Connection | None = None
) -> list[Listed]:
    """The largest first, each once. It reads every row that the query selects."""
    chosen, values = query.condition()
    sql = (
        f"SELECT {_SIZES[size]}, {_SIZES['tokens']}, trace_id FROM runs WHERE {chosen} ORDER BY 1 DESC, 2 DESC, 3 DESC"
    )
    with open_workspaces(folder) as connections:
        indexes = [*connections.values(), *filter(None, [open_runs])]
        rows = sorted((row for one in indexes for row in one.execute(f"{sql} LIMIT ?", (*values, most))), reverse=True)
        trace_ids = list(dict.fromkeys(row[2] for row in rows))[:most]
        return [listed for one in trace_ids if (listed := fullest_entry(connections, one, open_runs))]


def over_time(
    connection: apsw.Connection,
    since: int,
    until: int,
    minutes: int = 1,
    service: str | None = None,
    currency: str = CURRENCY,
) -> list[Slice]:
    """In steps of so many minutes, counted from 1970."""
    query = f"""
        SELECT minute / :step * :step * {MINUTE}, reasons, rule, findings, sum(runs),
            {", ".join(f"sum({name})" for name in ("turns", "input_tokens", "output_tokens", *SIZES))},
            sum(iif(currency IN ('', :currency), cost, 0)), sum(iif(currency IN ('', :currency), unpriced_runs, runs))
        FROM minutes WHERE minute >= :first AND minute < :end AND (:service IS NULL OR service = :service)
        GROUP BY 1, 2, 3, 4 ORDER BY 1
    """
    values = {"step": minutes, "first": since // MINUTE, "end": -(-until // MINUTE), "service": service}
    return [Slice(*row) for row in connection.execute(query, values | {"currency": currency})]


def _places(connection: apsw.Connection, query: Query, below: Place, most: int) -> list[Place]:
    selects, values = query.sql(below)
    return list(connection.execute(f"{selects} ORDER BY 1 DESC, 2 DESC LIMIT ?", (*values, most)))


def fullest_entry(
    connections: Mapping[Workspace, apsw.Connection], trace_id: bytes, open_runs: apsw.Connection | None = None
) -> Listed | None:
    entries = {
        name: Entry(*row)
        for name, connection in connections.items()
        for row in connection.execute("SELECT * FROM runs WHERE trace_id = ?", (trace_id,))
    }
    for row in open_runs.execute("SELECT * FROM runs WHERE trace_id = ?", (trace_id,)) if open_runs else ():
        return Listed(Entry(*row), list(entries), is_open=True)
    fullest = max(entries.values(), key=lambda one: (one.spans or 0, len(one.tags), bool(one.name)), default=None)
    return Listed(fullest, list(entries)) if fullest else None
