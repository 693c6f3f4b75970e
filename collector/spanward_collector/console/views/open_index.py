"""The open runs as an index in memory, so that the queries for stored runs count them too."""

import time
from functools import lru_cache
from typing import NamedTuple

import apsw
import msgspec

from spanward_collector.console.views.sources import Sources
from spanward_collector.exporters.local.chunks import index_in_memory, open_workspaces
from spanward_collector.exporters.local.index import Entry
from spanward_collector.exporters.local.search import fullest_entry
from spanward_collector.spool.folder import DataFolder
from spanward_processors.export.pending import Workspace

_REUSED_SECONDS = 20


class OpenIndex(NamedTuple):
    runs: apsw.Connection
    replaced: apsw.Connection
    """The stored rows of those runs that have settled before. Sums over stored runs have counted them already."""


def open_index(sources: Sources) -> OpenIndex:
    return _built(sources.folder, sources.widest, sources.open_runs, time.monotonic() // _REUSED_SECONDS)


@lru_cache(maxsize=1)  # a page asks several times
def _built(folder: DataFolder, workspace: Workspace | None, rows: bytes, _: float) -> OpenIndex:
    entries, replaced = [], []
    with open_workspaces(folder) as connections:
        counted = {name: one for name, one in connections.items() if name == workspace}
        for entry in msgspec.json.decode(rows or b"[]", type=list[Entry]):
            if not (stored := fullest_entry(counted, entry.trace_id)):
                entries.append(entry)
            elif entry.tokens >= stored.entry.tokens:  # otherwise only a late span has opened it
                entries.append(entry)
                replaced.append(stored.entry)
    return OpenIndex(index_in_memory(entries), index_in_memory(replaced))
