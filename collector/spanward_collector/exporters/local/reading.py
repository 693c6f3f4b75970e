"""Reads the local workspaces, also while a gateway writes to them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from spanward_collector.errors import UserError
from spanward_collector.exporters.local.chunks import Connections, fullest_chunks, open_workspaces
from spanward_collector.exporters.local.index import TOTALS
from spanward_collector.spool.folder import DataFolder
from spanward_processors.export.chunks import Content
from spanward_processors.export.pending import Workspace
from spanward_processors.otlp.signals import REQUEST_TYPES, Request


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


def latest_runs(
    folder: DataFolder, most: int, only: Workspace | None, service: str | None, reason: str | None
) -> list[dict[str, Any]]:
    """The newest first, each with the workspaces that have it."""
    columns = ("trace_id", "stored", "started", "ended", "service", "name", "reasons", "rule", *TOTALS)
    query = f"""
        SELECT {", ".join(columns)} FROM runs
        WHERE (?1 IS NULL OR service = ?1) AND (?2 IS NULL OR instr(',' || reasons || ',', ',' || ?2 || ','))
        ORDER BY stored DESC, started DESC LIMIT ?3
    """
    runs: dict[bytes, dict[str, Any]] = {}
    with _opened(folder, only) as connections:
        rows = [row for one in connections.values() for row in one.execute(query, (service, reason, most))]
    for row in rows:
        known = runs.setdefault(row[0], dict.fromkeys(columns))
        is_fuller = known["reasons"] is None
        known |= {key: value for key, value in zip(columns, row, strict=True) if is_fuller and value is not None}
    latest = sorted(runs.values(), key=lambda run: (run["stored"], run["started"]), reverse=True)[:most]
    with _opened(folder) as connections:
        for name, connection in connections.items():
            for run in latest:
                if connection.execute("SELECT 1 FROM runs WHERE trace_id = ?", (run["trace_id"],)).get:
                    run.setdefault("workspaces", []).append(name)
    return latest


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
