"""Which stored runs other limits would have stopped, and the budgets that have those limits."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping

from spanward_collector.console.parameters import BudgetChoice, WhatIf
from spanward_collector.console.refusal import refusing
from spanward_collector.console.views.listing import cursor, row
from spanward_collector.console.views.sources import Sources
from spanward_collector.console.views.values import Json
from spanward_collector.exporters.local.chunks import open_workspaces
from spanward_collector.exporters.local.index import Entry, split
from spanward_collector.exporters.local.search import Listed
from spanward_collector.history.budget_edit import as_typed, as_yaml, budgets_for_editing, with_limits
from spanward_collector.history.trial import UNKNOWN, Outcome, Trial
from spanward_processors.breaker.budget import Budget
from spanward_processors.breaker.rules import RULES
from spanward_processors.policy import Policy
from spanward_processors.run.verdict import ERROR, VIOLATIONS

_MOST_RUNS, _LONGEST_SECONDS = 100_000, 15


def chosen_budget(policy: Policy, choice: BudgetChoice) -> Json:
    """The limits that a what-if starts from."""
    budgets, place = _edited(policy, choice, {})
    budget = budgets[place]
    limits = as_typed({rule: getattr(budget, rule) for rule in RULES})
    return {"name": budget.name, "mode": budget.mode, "limits": limits}


def what_if(sources: Sources, asked: WhatIf) -> Json:
    budgets, _ = _edited(sources.policy, asked, asked.limits)
    counts, causes, listed = Counter[str](), Counter[tuple[str, str]](), list[tuple[Entry, Outcome]]()
    deadline, is_partial = time.monotonic() + _LONGEST_SECONDS, False
    for examined, (entry, outcome) in enumerate(_outcomes(sources, asked, budgets), 1):
        counts[outcome.kind] += 1
        causes[outcome.kind, outcome.cause] += 1
        if outcome.kind == "stopped":
            counts["successes"] += {*VIOLATIONS, ERROR}.isdisjoint(split(entry.reasons))
        is_due = asked.after is None or (entry.started, entry.trace_id) < asked.after
        if outcome.kind == asked.show and is_due and len(listed) <= asked.limit:
            listed.append((entry, outcome))
        if is_partial := examined == _MOST_RUNS or time.monotonic() > deadline:
            break
    page = listed[: asked.limit]
    return {
        "counted_in": sources.widest,
        "examined": causes.total(),
        "is_partial": is_partial,
        "stopped": counts["stopped"],
        "stopped_successes": counts["successes"],
        "stopped_by": {rule: runs for (kind, rule), runs in causes.most_common() if kind == "stopped"},
        "spared": counts["spared"],
        "unknown": counts["unknown"],
        "unknown_because": [
            {"cause": cause, "message": message, "runs": runs}
            for cause, message in UNKNOWN.items()
            if (runs := causes["unknown", cause])
        ],
        "yaml": as_yaml(budgets),
        "runs": [
            row(Listed(entry, [])) | {"what_if": {"cause": one.cause, "message": one.message}} for entry, one in page
        ],
        "next": cursor(page[-1][0]) if len(listed) > len(page) else None,
    }


def _edited(policy: Policy, choice: BudgetChoice, limits: Mapping[str, str]) -> tuple[list[Budget], int]:
    with refusing(400):
        budgets, place = budgets_for_editing(policy.budgets, choice.service, choice.budget)
        budgets[place] = with_limits(budgets[place], limits)
    return budgets, place


def _outcomes(sources: Sources, asked: WhatIf, budgets: list[Budget]) -> Iterator[tuple[Entry, Outcome]]:
    if not sources.widest:
        return
    query = """
        SELECT * FROM runs WHERE started >= ?1 AND started < ?2 AND (?3 IS NULL OR service = ?3)
        ORDER BY started DESC, trace_id DESC
    """
    with open_workspaces(sources.folder) as connections:
        trial = Trial(connections, sources.policy, budgets)
        for values in connections[sources.widest].execute(query, (asked.since, asked.until, asked.service)):
            yield (entry := Entry(*values)), trial.judge(entry)
