"""Puts a run's chunks together from the local workspaces, each of which may have some of them in some form."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

import apsw
import zstandard
from msgspec.structs import astuple

from spanward_collector.database import open_for_reading
from spanward_collector.exporters.local.index import ADD_RUN, Entry
from spanward_collector.exporters.local.workspace import SCHEMA
from spanward_collector.spool.folder import DataFolder
from spanward_processors.export.chunks import Content
from spanward_processors.export.pending import Workspace
from spanward_processors.otlp.signals import Signal

Connections = Mapping[Workspace, apsw.Connection]


class StoredChunk(NamedTuple):
    signal: Signal
    content: Content
    compressed: bytes

    def request(self) -> bytes:
        return zstandard.decompress(self.compressed)


def index_in_memory(entries: Iterable[Entry]) -> apsw.Connection:
    """An index of runs that no file has, which answers the same queries as a workspace."""
    connection = apsw.Connection(":memory:")
    connection.execute(SCHEMA.tables)
    with connection:
        connection.executemany(ADD_RUN, map(astuple, entries))
    return connection


@contextmanager
def open_workspaces(folder: DataFolder) -> Iterator[Connections]:
    """Opens each workspace that has a file, for reading. That includes those that an earlier policy left."""
    with ExitStack() as stack:
        yield {
            name: stack.enter_context(closing(open_for_reading(folder.workspace(name), SCHEMA)))
            for name in Workspace
            if folder.workspace(name).exists()
        }


def fullest_chunks(connections: Connections, trace_id: bytes) -> tuple[list[StoredChunk], list[Workspace]]:
    """Returns the run's chunks in order, and the workspaces that have any of them.

    Only a full copy displaces another. The breaker's copy of an escalation lacks the spans that came with it.
    """
    chunks: dict[int, StoredChunk] = {}
    workspaces: dict[Workspace, None] = {}
    query = "SELECT position, signal, content, data FROM pieces WHERE trace_id = ?"
    for name, connection in connections.items():
        for position, signal, content, data in connection.execute(query, (trace_id,)):
            workspaces[name] = None
            if position not in chunks or content == Content.FULL:
                chunks[position] = StoredChunk(Signal(signal), Content(content), data)
    return [chunk for _, chunk in sorted(chunks.items())], list(workspaces)
