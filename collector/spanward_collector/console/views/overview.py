"""Totals over a period, from the index's sums by the minute."""

import time
from collections import Counter

from spanward_collector.console.parameters import Period
from spanward_collector.console.views.sources import Sources
from spanward_collector.console.views.values import Json, timestamp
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
    slices = over_time(sources.folder, source, period.since, until, minutes, period.service, currency) if source else []
    steps = {start: list[Slice]() for start in range(period.since // step * step, until, step)}
    trips, findings = Counter[tuple[str, bool]](), Counter[str]()
    for one in slices:
        steps[one.start].append(one)
        findings.update(dict.fromkeys(split(one.findings), one.runs))
        if one.rule:
            trips[one.rule, BREAKER in split(one.reasons)] += one.runs
    return {
        "counted_in": source,
        "currency": currency,
        "has_runs": bool(slices or find_runs(sources.folder, Query(), 1)),
        "step_seconds": minutes * 60,
        "totals": _totals(slices),
        "steps": [{"start": timestamp(start), **_totals(some)} for start, some in steps.items()],
        "trips": [{"rule": rule, "enforced": enforced, "runs": runs} for (rule, enforced), runs in trips.most_common()],
        "findings": [{"name": name, "runs": runs} for name, runs in findings.most_common()],
    }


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
        "bytes_saved": sum(max(one.payload_bytes - one.metadata_bytes, 0) for one in slices if not one.reasons),
    }
