"""Reads the local workspaces, also while a gateway writes to them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import apsw

from spanward_collector.errors import UserError
from spanward_collector.exporters.local.chunks import Connections, fullest_chunks, open_workspaces
from spanward_collector.exporters.local.index import TOTALS, Entry
from spanward_collector.exporters.local.ranking import By, Spender, top_spenders
from spanward_collector.exporters.local.search import Query
from spanward_collector.exporters.local.workspace import SCHEMA
from spanward_collector.spool.folder import DataFolder
from spanward_processors.export.chunks import Content
from spanward_processors.export.pending import Workspace
from spanward_processors.otlp.signals import REQUEST_TYPES, Request
from spanward_processors.run.list_prices import CURRENCY

_LISTED = (
    "trace_id", "stored", "started", "ended", "service", "name", "reasons", "rule", *TOTALS,
    "min_cost", "currency", "user", "conversation",
)  # fmt: skip


@dataclass(frozen=True)
class StoredRun:
    requests: list[Request]
    workspaces: list[Workspace]
    has_payloads: bool


@contextmanager
def _opened(folder: DataFolder, only: Workspace | None = None) -> Iterator[Connections]:
    folder.must_exist()
    with open_workspaces(folder) as connections:
        if not (chosen := {name: one for name, one in connections.items() if only in (None, name)}):
            raise UserError(f"{folder.path} has no local copy of {only or 'any workspace'}; `local: true` keeps one")
        yield chosen


def latest_runs(folder: DataFolder, query: Query, most: int, only: Workspace | None = None) -> list[dict[str, Any]]:
    """The last stored first, each with the workspaces that have it. Service and reason are found in any format."""
    tagged = {kind: value for kind, value in query.having.items() if kind not in ("service", "reason")}
    (selects, values), is_indexed = replace(query, having=tagged).sql(), bool(tagged or query.words)
    sql = f"""
        SELECT * FROM runs WHERE +started >= ?1
        AND (?2 IS NULL OR service = ?2) AND (?3 IS NULL OR instr(',' || reasons || ',', ',' || ?3 || ','))
        {f"AND trace_id IN (SELECT trace_id FROM ({selects}))" if is_indexed else ""}
        ORDER BY stored DESC, started DESC LIMIT ?
    """
    wanted: list[Any] = [
        query.since,
        *map(query.having.get, ("service", "reason")),
        *(values if is_indexed else ()),
        most,
    ]
    runs: dict[bytes, dict[str, Any]] = {}
    with _opened(folder, only) as connections:
        if is_indexed:
            must_be_upgraded(connections)
        rows = [Entry(*row) for one in connections.values() for row in one.execute(sql, wanted)]
    for row in rows:
        known = runs.setdefault(row.trace_id, dict.fromkeys(_LISTED))
        if row.tokens and not (row.cost or row.currency):  # formats 1 and 2 have zero for an unknown cost
            row.cost = None
        row.min_cost = row.cost or row.min_cost
        if known["reasons"] is None:
            known |= {key: value for key in _LISTED if (value := getattr(row, key)) is not None}
    latest = sorted(runs.values(), key=lambda run: (run["stored"], run["started"]), reverse=True)[:most]
    with _opened(folder) as connections:
        for name, connection in connections.items():
            for run in latest:
                if connection.execute("SELECT 1 FROM runs WHERE trace_id = ?", (run["trace_id"],)).get:
                    run.setdefault("workspaces", []).append(name)
    return latest


def spenders(folder: DataFolder, by: By, query: Query, most: int, only: Workspace | None) -> tuple[list[Spender], str]:
    """In the workspace that has the most runs, unless one is named. Also returns the currency."""
    with _opened(folder, only) as connections:
        must_be_upgraded(connections)
        connection = connections.get(Workspace.HOT if query.words else Workspace.COLD) or next(
            iter(connections.values())
        )
        currency = latest_currency(connections, query.until) or CURRENCY
        return top_spenders(connection, by, query, currency, most), currency


def latest_currency(connections: Connections, until: int) -> str | None:
    """That of the last run with a cost that started before then."""
    query = "SELECT started, currency FROM runs WHERE started < ? AND currency != '' ORDER BY started DESC LIMIT 1"
    found = [row for one in connections.values() if _is_upgraded(one) for row in one.execute(query, (until,))]
    return str(max(found)[1]) if found else None


def must_be_upgraded(connections: Connections) -> None:
    if not all(map(_is_upgraded, connections.values())):
        raise UserError(
            "these workspaces have no index of users, conversations and words yet; start the gateway on them once"
        )


def _is_upgraded(connection: apsw.Connection) -> bool:
    return bool(connection.pragma("user_version") == SCHEMA.version)


def find_trace(folder: DataFolder, prefix: str) -> bytes:
    lowest, highest = bytes.fromhex(prefix.ljust(32, "0")), bytes.fromhex(prefix.ljust(32, "f"))
    query = "SELECT trace_id FROM runs WHERE trace_id BETWEEN ? AND ? LIMIT 2"
    with _opened(folder) as connections:
        found: set[bytes] = {row[0] for one in connections.values() for row in one.execute(query, (lowest, highest))}
    if not found:
        raise UserError(f"the local workspaces have no run {prefix}; a success appears when it has settled")
    if len(found) > 1:
        raise UserError(f"more than one run begins with {prefix}")
    return found.pop()


def read_run(folder: DataFolder, trace_id: bytes, only: Workspace | None = None) -> StoredRun:
    with _opened(folder, only) as connections:
        chunks, workspaces = fullest_chunks(connections, trace_id)
    requests = [REQUEST_TYPES[chunk.signal].FromString(chunk.request()) for chunk in chunks]
    return StoredRun(requests, workspaces, any(chunk.content is Content.FULL for chunk in chunks))
