"""Which stored runs another turn or token limit would have stopped.

The index holds the totals that the breaker counted, and the breaker's own rules are applied to them.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import apsw
import zstandard

from spanward_collector.console.parameters import WhatIf
from spanward_collector.console.views.listing import cursor, row
from spanward_collector.console.views.sources import Sources
from spanward_collector.console.views.stored import own_steps
from spanward_collector.console.views.values import Json, number
from spanward_collector.exporters.local.chunks import open_workspaces
from spanward_collector.exporters.local.index import Entry, split
from spanward_processors.breaker.budget import Budget
from spanward_processors.breaker.rules import Breach, RuleInput
from spanward_processors.export import spans as own_spans
from spanward_processors.run.records import Totals
from spanward_processors.run.tally import Spending
from spanward_processors.run.verdict import BREAKER, ERROR, VIOLATIONS

MOST_RUNS = 100_000

_UNKNOWN = {
    "not_settled": "It has not settled yet.",
    "cut_short": "It was stopped before these limits, so nobody knows how far it would have gone.",
    "no_model_calls": "Its spans show no model call.",
    "no_usage": "Its model calls report no tokens.",
}


class _Outcome(NamedTuple):
    kind: str
    why: str = ""
    """The rule that stops it, or a key of `_UNKNOWN`."""
    message: str = ""


def what_if(sources: Sources, asked: WhatIf) -> Json:
    counts, causes, listed = Counter[str](), Counter[tuple[str, str]](), list[tuple[Entry, _Outcome]]()
    for entry, outcome in _outcomes(sources, asked):
        counts[outcome.kind] += 1
        causes[outcome.kind, outcome.why] += 1
        if outcome.kind == "stopped":
            counts["successes"] += {*VIOLATIONS, ERROR}.isdisjoint(split(entry.reasons))
        is_due = asked.after is None or (entry.started, entry.trace_id) < asked.after
        if outcome.kind == asked.show and is_due and len(listed) <= asked.limit:
            listed.append((entry, outcome))
    page, examined = listed[: asked.limit], causes.total()
    return {
        "counted_in": sources.widest,
        "examined": examined,
        "is_partial": examined == MOST_RUNS,
        "stopped": counts["stopped"],
        "stopped_successes": counts["successes"],
        "spared": counts["spared"],
        "unknown": counts["unknown"],
        "unknown_because": [
            {"cause": cause, "message": message, "runs": runs}
            for cause, message in _UNKNOWN.items()
            if (runs := causes["unknown", cause])
        ],
        "runs": [row(entry) | {"what_if": {"cause": one.why, "message": one.message}} for entry, one in page],
        "next": cursor(page[-1][0]) if len(listed) > len(page) else None,
    }


def _outcomes(sources: Sources, asked: WhatIf) -> Iterator[tuple[Entry, _Outcome]]:
    if not sources.widest:
        return
    query = f"""
        SELECT * FROM runs WHERE started >= ?1 AND started < ?2 AND (?3 IS NULL OR service = ?3)
        ORDER BY started DESC, trace_id DESC LIMIT {MOST_RUNS}
    """
    budget, spending = Budget.only(turns=asked.turns, tokens=asked.tokens), Spending({}, {})

    @cache
    def breaches(turns: int, tokens: int) -> list[Breach]:
        return budget.breaches(RuleInput(spending, Totals(turns, tokens)))

    with open_workspaces(sources.folder) as connections:
        connection = connections[sources.widest]
        for values in connection.execute(query, (asked.since, asked.until, asked.service)):
            yield (entry := Entry(*values)), _outcome(connection, entry, asked, breaches)


def _outcome(
    connection: apsw.Connection, entry: Entry, asked: WhatIf, breaches: Callable[[int, int], list[Breach]]
) -> _Outcome:
    if entry.reasons is None:
        return _unknown("not_settled")
    turns, tokens, was_cut_short = entry.turns or 0, (entry.input_tokens or 0) + (entry.output_tokens or 0), False
    if BREAKER in split(entry.reasons) and not breaches(turns, tokens):
        wanted, was_cut_short = _abort_details(connection, entry.trace_id)
        turns = max(turns, wanted)
    if found := breaches(turns, tokens):
        return _Outcome("stopped", found[0].rule, found[0].message)
    if was_cut_short:
        return _unknown("cut_short")
    if not turns and (asked.turns or not tokens):
        return _unknown("no_model_calls")
    return _unknown("no_usage") if asked.tokens and not tokens else _Outcome("spared")


def _abort_details(connection: apsw.Connection, trace_id: bytes) -> tuple[int, bool]:
    """Returns the number of the turn that was refused, and whether the agent was told of the abort."""
    query = "SELECT data FROM pieces WHERE trace_id = ? AND content IN ('notice', 'summary')"
    steps = own_steps(zstandard.decompress(data) for (data,) in connection.execute(query, (trace_id,)))
    refusals = [one for one in steps if one.span.name == own_spans.ABORT and one.own("breaker.rule") == "turns"]
    wanted = max((int(number(one.own("breaker.observed"))) for one in refusals), default=0)
    return wanted, any(one.own("breaker.agent_told") for one in steps)


def _unknown(cause: str) -> _Outcome:
    return _Outcome("unknown", cause, _UNKNOWN[cause])
