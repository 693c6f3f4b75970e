"""Lists of runs, stored and open, and what they can be filtered by."""

from collections.abc import Iterator, Sequence
from itertools import islice

import apsw

from spanward_collector.console.parameters import MOST_SORTED, Filters, Search, Spend
from spanward_collector.console.refusal import refusing
from spanward_collector.console.views.open_index import open_index
from spanward_collector.console.views.sources import Sources
from spanward_collector.console.views.values import Json, telling_name, timestamp
from spanward_collector.exporters.local.chunks import index_in_memory, open_workspaces
from spanward_collector.exporters.local.index import TOTALS, Entry, split, tag
from spanward_collector.exporters.local.ranking import top_spenders
from spanward_collector.exporters.local.reading import find_trace
from spanward_collector.exporters.local.search import Listed, Query, find_runs, largest_runs
from spanward_processors.export.pending import Workspace
from spanward_processors.run.verdict import BREAKER, verdict_of

_KINDS = ("service", "agent", "model", "reason", "rule", "finding", "tool")
_MOST_CHOICES, _LONGEST_NAME = 2000, 200


def runs(sources: Sources, search: Search, user_hashes: Sequence[str] = ()) -> Json:
    query, open_runs = _query(search, user_hashes), open_index(sources).runs
    following: int | str | None
    if search.sort:
        first = search.after if isinstance(search.after, int) else 0
        end = first + search.limit
        found = largest_runs(sources.folder, query, search.sort, end + 1, open_runs)
        page, following = found[first:end], end if end < len(found) and end <= MOST_SORTED else None
    else:
        after = search.after if isinstance(search.after, tuple) else None
        found = find_runs(sources.folder, query, search.limit + 1, after, open_runs)
        page = found[: search.limit]
        following = cursor(page[-1].entry) if len(found) > len(page) else None
    return {"runs": list(map(row, page)), "next": following}


def spend(sources: Sources, asked: Spend, user_hashes: Sequence[str] = ()) -> Json:
    query, currency, open_runs = _query(asked, user_hashes), sources.policy.currency, open_index(sources).runs
    with open_workspaces(sources.folder) as connections:
        source = Workspace.HOT if asked.words and Workspace.HOT in connections else sources.widest
        stored = connections[source] if source else index_in_memory(())
        found = top_spenders(stored, asked.by, query, currency, asked.limit, asked.sort, open_runs)
    rows = [one._asdict() | {"name": one.name or None, "last_started": timestamp(one.last_started)} for one in found]
    return {"counted_in": source, "currency": currency, "rows": rows}


def _query(filters: Filters, user_hashes: Sequence[str]) -> Query:
    having = {kind: value for kind in (*_KINDS, "conversation") if (value := getattr(filters, kind))}
    having |= {"user": user_hashes} if user_hashes else {}
    return Query(having, filters.since, filters.until, overlapping=True, words=filters.words)


def row(listed: Listed) -> Json:
    entry, workspaces = listed.entry, listed.workspaces
    is_summed = entry.reasons is not None
    is_settled = is_summed and not listed.is_open
    reasons = split(entry.reasons) if is_summed else [BREAKER] * bool(entry.abort)
    return {
        "trace_id": entry.trace_id.hex(),
        "started": timestamp(entry.started),
        "seconds": max(entry.ended - entry.started, 0) / 1e9 if entry.ended else None,
        "service": entry.service[:_LONGEST_NAME],
        "name": telling_name(entry.name)[:_LONGEST_NAME],
        # The breaker's workspace gets no summaries.
        "is_settled": None if workspaces == [Workspace.BREAKER] and not listed.is_open else is_settled,
        "verdict": verdict_of(reasons).name.lower() if is_settled else None,
        "reasons": reasons,
        "rule": entry.rule,
        "findings": split(entry.findings),
        **{name: getattr(entry, name) for name in TOTALS},
        "min_cost": entry.min_cost,
        **{name: getattr(entry, name) or None for name in ("abort", "currency", "agent", "user", "conversation")},
    }


def cursor(entry: Entry) -> str:
    return f"{entry.started}-{entry.trace_id.hex()}"


def filters(sources: Sources) -> Json:
    return {kind: choices(sources, kind) for kind in _KINDS}


def choices(sources: Sources, kind: str) -> list[str]:
    with open_workspaces(sources.folder) as connections:
        indexes = (*connections.values(), open_index(sources).runs)
        found = {value for one in indexes for value in islice(_values_of(one, kind), _MOST_CHOICES)}
    return sorted(value for value in found if len(value) <= _LONGEST_NAME)


def _values_of(connection: apsw.Connection, kind: str) -> Iterator[str]:
    """Leaps from each tag to the next, where DISTINCT would read them all."""
    prefix = last = tag(kind, "")
    while (last := connection.execute("SELECT min(tag) FROM tags WHERE tag > ?", (last,)).get or "").startswith(prefix):
        yield last.removeprefix(prefix)


def whole_trace_id(sources: Sources, digits: str) -> bytes:
    with refusing(404):
        return find_trace(sources.folder, digits)
