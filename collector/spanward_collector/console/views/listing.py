"""Lists of runs, stored and open, and what they can be filtered by."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice

import apsw

from spanward_collector.console.parameters import Filters, Search, Spend
from spanward_collector.console.refusal import RefusalError
from spanward_collector.console.views.sources import Live, Sources
from spanward_collector.console.views.stored import own_steps
from spanward_collector.console.views.values import Json, names, timestamp
from spanward_collector.errors import UserError
from spanward_collector.exporters.local.chunks import open_workspaces
from spanward_collector.exporters.local.index import TOTALS, Entry, split, tag
from spanward_collector.exporters.local.ranking import top_spenders
from spanward_collector.exporters.local.reading import find_trace
from spanward_collector.exporters.local.search import Query, find_runs
from spanward_processors.export.pending import Workspace
from spanward_processors.export.spans import SUMMARY
from spanward_processors.otlp.values import as_text
from spanward_processors.run.verdict import BREAKER, verdict_of

_KINDS = ("service", "agent", "model", "reason", "rule", "finding", "tool")
_MOST_CHOICES, _LONGEST_NAME = 200, 200


def runs(sources: Sources, search: Search, user_hashes: Sequence[str] = ()) -> Json:
    found = find_runs(sources.folder, _query(search, user_hashes), search.limit + 1, search.after)
    page = found[: search.limit]
    return {
        "runs": [row(one.entry, one.workspaces) for one in page],
        "next": cursor(page[-1].entry) if len(found) > len(page) else None,
    }


def spend(sources: Sources, asked: Spend, user_hashes: Sequence[str] = ()) -> Json:
    found, currency = [], sources.policy.currency
    if sources.widest:
        with open_workspaces(sources.folder) as connections:
            query = _query(asked, user_hashes)
            found = top_spenders(connections[sources.widest], asked.by, query, currency, asked.limit)
    rows = [one._asdict() | {"name": one.name or None, "last_started": timestamp(one.last_started)} for one in found]
    return {"counted_in": sources.widest, "currency": currency, "rows": rows}


def _query(filters: Filters, user_hashes: Sequence[str]) -> Query:
    having = {kind: value for kind in (*_KINDS, "conversation") if (value := getattr(filters, kind))}
    return Query(having | ({"user": user_hashes} if user_hashes else {}), filters.since, filters.until)


def row(entry: Entry, workspaces: Collection[Workspace] = ()) -> Json:
    is_settled = entry.reasons is not None
    reasons = split(entry.reasons) if is_settled else [BREAKER] * bool(entry.rule and Workspace.BREAKER in workspaces)
    return {
        "trace_id": entry.trace_id.hex(),
        "started": timestamp(entry.started),
        "seconds": max(entry.ended - entry.started, 0) / 1e9 if entry.ended else None,
        "service": entry.service[:_LONGEST_NAME],
        "name": entry.name[:_LONGEST_NAME],
        "is_settled": None if set(workspaces) == {Workspace.BREAKER} else is_settled,  # which gets no summaries
        "verdict": verdict_of(reasons).name.lower() if is_settled else None,
        "reasons": reasons,
        "rule": entry.rule,
        "findings": split(entry.findings),
        **{name: getattr(entry, name) for name in TOTALS},
        "min_cost": entry.min_cost,
        **{name: getattr(entry, name) or None for name in ("currency", "agent", "user", "conversation")},
    }


def cursor(entry: Entry) -> str:
    return f"{entry.started}-{entry.trace_id.hex()}"


def open_runs(found: list[Live], following: int | None) -> Json:
    return {"runs": list(map(_open_row, found)), "next": following}


def _open_row(live: Live) -> Json:
    """There is no summary while the scrubber is down, and so no names."""
    summary = next((step for step in own_steps(live.own_spans) if step.span.name == SUMMARY), None)
    return {
        "trace_id": live.trace_id.hex(),
        "started": summary and timestamp(summary.span.start_time_unix_nano),
        "service": summary.service if summary else "",
        "agent": as_text(summary and summary.own("run.agent")),
        "reasons": names(summary and summary.own("reasons")),
        "is_stopped": live.is_stopped,
        "allowance": live.allowance,
    }


def filters(sources: Sources) -> Json:
    found = {kind: set[str]() for kind in _KINDS}
    with open_workspaces(sources.folder) as connections:
        for connection in connections.values():
            for kind, values in found.items():
                values.update(islice(_values_of(connection, kind), _MOST_CHOICES))
    return {kind: sorted(one for one in values if len(one) <= _LONGEST_NAME) for kind, values in found.items()}


def _values_of(connection: apsw.Connection, kind: str) -> Iterator[str]:
    """Leaps from each tag to the next, where DISTINCT would read them all."""
    prefix = last = tag(kind, "")
    while (last := connection.execute("SELECT min(tag) FROM tags WHERE tag > ?", (last,)).get or "").startswith(prefix):
        yield last.removeprefix(prefix)


def whole_trace_id(sources: Sources, digits: str) -> bytes:
    try:
        return find_trace(sources.folder, digits)
    except UserError as error:
        raise RefusalError(404, str(error)) from None
