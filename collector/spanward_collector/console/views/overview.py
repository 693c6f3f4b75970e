"""Totals over a period, from the index's sums by the minute."""

import time
from collections import Counter
from dataclasses import astuple

from spanward_collector.console.parameters import Period
from spanward_collector.console.views.open_index import open_index
from spanward_collector.console.views.sources import Sources
from spanward_collector.console.views.values import Json, timestamp
from spanward_collector.exporters.local.chunks import open_workspaces
from spanward_collector.exporters.local.index import MINUTE, split
from spanward_collector.exporters.local.search import Query, Slice, find_runs, over_time
from spanward_processors.run.verdict import BREAKER, Verdict, verdict_of

_STEPS_IN_MINUTES = (1, 2, 5, 10, 15, 30, 60, 180, 360, 720, 1440)
_MOST_STEPS = 64


def overview(sources: Sources, period: Period) -> Json:
    until = max(min(period.until, time.time_ns()), period.since + 1)
    length = (until - period.since) // MINUTE
    minutes = next((one for one in _STEPS_IN_MINUTES if length <= one * _MOST_STEPS), -(-length // _MOST_STEPS))
    step, source, currency = minutes * MINUTE, sources.widest, sources.policy.currency
    slices, latest = _slices(sources, period, until, minutes), _latest_start(sources, period.service)
    steps = {start: list[Slice]() for start in range(period.since // step * step, until, step)}
    trips, findings = Counter[tuple[str, bool]](), Counter[str]()
    for one in slices:
        steps[one.start].append(one)
        findings.update(dict.fromkeys(split(one.findings), one.runs))
        if (is_enforced := BREAKER in split(one.reasons)) or one.rule:
            trips[one.rule, is_enforced] += one.runs
    return {
        "counted_in": source,
        "currency": currency,
        "has_runs": bool(latest or _latest_start(sources, None)),
        "latest": latest,
        "step_seconds": minutes * 60,
        "totals": _totals(slices),
        "steps": [{"start": timestamp(start), **_totals(some)} for start, some in steps.items()],
        "trips": [
            {"rule": rule or None, "enforced": enforced, "runs": n} for (rule, enforced), n in (+trips).most_common()
        ],
        "findings": [{"name": name, "runs": runs} for name, runs in (+findings).most_common()],
    }


def _slices(sources: Sources, period: Period, until: int, minutes: int) -> list[Slice]:
    """Of the stored and the open runs. A run that is both is taken away again as stored."""
    asked, opened = (period.since, until, minutes, period.service, sources.policy.currency), open_index(sources)
    with open_workspaces(sources.folder) as connections:
        stored = over_time(connections[sources.widest], *asked) if sources.widest else []
    twice = [
        Slice(*astuple(one)[:4], *(-sum_ for sum_ in astuple(one)[4:])) for one in over_time(opened.replaced, *asked)
    ]
    return [*stored, *over_time(opened.runs, *asked), *twice]


def _latest_start(sources: Sources, service: str | None) -> str | None:
    found = find_runs(sources.folder, Query({"service": service} if service else {}), 1, None, open_index(sources).runs)
    return timestamp(found[0].entry.started) if found else None


def _totals(slices: list[Slice]) -> Json:
    verdicts = {one.name.lower(): 0 for one in Verdict}
    for one in slices:
        verdicts[verdict_of(split(one.reasons)).name.lower()] += one.runs
    cost, unpriced = round(sum(one.cost for one in slices), 9), sum(one.unpriced_runs for one in slices)
    return {
        "runs": sum(verdicts.values()),
        "verdicts": verdicts,
        **{name: sum(getattr(one, name) for one in slices) for name in ("input_tokens", "output_tokens")},
        "cost": cost if cost or not unpriced else None,
        "unpriced_runs": unpriced,
        "bytes_received": sum(one.payload_bytes for one in slices),
        "bytes_saved": max(sum(one.payload_bytes - one.metadata_bytes for one in slices if not one.reasons), 0),
    }
