"""One run: why it was stopped or kept, what it cost, and what it changed."""

from itertools import accumulate

from spanward_collector.console.views.effects import side_effects
from spanward_collector.console.views.explanations import Facts, why, why_no_payloads
from spanward_collector.console.views.repeats import repeated_calls
from spanward_collector.console.views.sources import Live, Sources, can_abort, has_ended
from spanward_collector.console.views.spans import counted_in
from spanward_collector.console.views.stored import LoadedRun, Step, load_run
from spanward_collector.console.views.values import Json, names, number, shortened, telling_name, timestamp
from spanward_collector.exporters.local.chunks import open_workspaces
from spanward_collector.exporters.local.index import TOTALS
from spanward_collector.exporters.local.search import fullest_entry
from spanward_processors.breaker.budget import Budget
from spanward_processors.export import spans as own_spans
from spanward_processors.export.people import people_in
from spanward_processors.otlp.values import as_text
from spanward_processors.run.verdict import BREAKER, WOULD_ABORT, gravest_first, verdict_of

_MOST_TURNS, _MOST_LINKED = 5000, 20
_OF_LEFT_EFFECTS = ("orphaned_effect", "stranded_action", "failed_rollback", "branch_without_cleanup")
_REASONS = {own_spans.ABORT: BREAKER, own_spans.WOULD_ABORT: WOULD_ABORT}


def describe_run(sources: Sources, trace_id: bytes, live: Live | None) -> Json:
    run = load_run(sources, trace_id, live)
    tally, summary, is_open = run.spans.recounted.tally, run.summary, bool(live and live.is_open)
    reasons, trip, effects = _reasons(run), _trip(run), side_effects(run)
    findings = _findings(run, effects)
    budget = next((one for one in sources.policy.budgets if one.name == run.own("breaker.budget")), None)
    times = summary.span if summary else trip.span if trip else None
    started = tally.start or (times.start_time_unix_nano if times else 0)
    ended = max(tally.end, times.end_time_unix_nano if times else 0)
    told = live.told if live else run.own("breaker.agent_told")
    told = told if isinstance(told, bool) else None
    is_over = not live or live.has_ended or (not is_open and has_ended(run.spans.recounted))
    facts = Facts(run, reasons, trip, findings, effects["effects"] if effects else [], is_open, is_over, told)
    return {
        "trace_id": trace_id.hex(),
        "name": shortened(_name(run, is_named=is_over or not is_open), 200),
        "service": summary.service if summary else tally.service or (trip.service if trip else ""),
        "agent": shortened(run.own("run.agent") or tally.agent, 200) or None,
        **_people(sources, trace_id, run),
        "started": timestamp(started) if started else None,
        "seconds": max(ended - started, 0) / 1e9,
        "workspaces": run.workspaces,
        "verdict": verdict_of(reasons).name.lower(),
        "reasons": reasons,
        "why": why(facts),
        "why_no_payloads": why_no_payloads(sources, facts),
        "is_open": is_open,
        "is_stopped": bool(live and live.is_stopped),
        "agent_told": told,
        "has_ended": is_over,
        "can_abort": bool(live and live.can_abort and (is_open or can_abort(run.spans.recounted))),
        "counted_in": list(dict.fromkeys(filter(None, map(counted_in, run.spans.steps.values()))))[:_MOST_LINKED],
        "decisions": list(map(_decision, run.decisions)),
        **_totals(sources, run),
        "budget": as_text(run.own("breaker.budget")) or None,
        "limits": _limits(budget, trip),
        "allowance": live and live.allowance,
        "blind": sorted({rule for one in run.summaries for rule in names(one.own("breaker.blind"))}),
        "by_turn": _by_turn(run),
        "repeats": repeated_calls(run, trip, budget or Budget()),
        "side_effects": effects,
        "findings": findings,
    }


def _name(run: LoadedRun, *, is_named: bool) -> str:
    """Until its root comes, a run has only the name of its first call."""
    tally, steps = run.spans.recounted.tally, run.spans.steps.values()
    goal = next((step.own("content.goal") for step in steps if step.span.name == "spanward.run"), None)
    name = telling_name(as_text(run.own("run.name") or tally.name)) if is_named or tally.has_root else ""
    return name or as_text(goal)


def _reasons(run: LoadedRun) -> tuple[str, ...]:
    summarized = {reason for one in run.summaries for reason in names(one.own("reasons"))}
    return gravest_first(summarized | {_REASONS[one.span.name] for one in run.decisions if one.span.name in _REASONS})


def _trip(run: LoadedRun) -> Step | None:
    """The last abort, or else the last that was only observed."""
    return next((one for name in _REASONS for one in reversed(run.decisions) if one.span.name == name), None)


def _decision(step: Step) -> Json:
    return {
        "kind": step.span.name.removeprefix("spanward."),
        "span_id": step.span.span_id.hex(),
        "at": timestamp(step.span.start_time_unix_nano),
        **{key: step.own(f"breaker.{key}") for key in ("rule", "limit", "observed", "message", "by", "budget")},
    }


def _totals(sources: Sources, run: LoadedRun) -> Json:
    """Uses the summary's totals, which have the prices of that day, unless more spans have arrived since."""
    tally = run.spans.recounted.tally
    if not (run.summary or tally.parents):
        return dict.fromkeys((*TOTALS, "min_cost", "currency"))
    if run.summary and number(run.own("run.spans")) >= len(tally.parents):
        cost = own_spans.cost_in(run.summary.attributes)
        costs = {"cost": cost, "min_cost": cost or number(run.own("run.min_cost")), "currency": run.own("run.currency")}
        return {name: number(run.own(f"run.{name}")) for name in TOTALS} | costs
    totals = tally.totals()
    costs = {"cost": totals.known_cost, "min_cost": totals.cost, "currency": sources.policy.currency}
    return {name: len(tally.parents) if name == "spans" else getattr(totals, name) for name in TOTALS} | costs


def _people(sources: Sources, trace_id: bytes, run: LoadedRun) -> Json:
    with open_workspaces(sources.folder) as connections:
        listed = fullest_entry(connections, trace_id)
    told = people_in(run.summary.attributes if run.summary else {})
    return {
        key: getattr(told, key) or (listed and getattr(listed.entry, key)) or None for key in ("user", "conversation")
    }


def _limits(budget: Budget | None, trip: Step | None) -> Json:
    """The policy may have changed since, and only the limit that tripped is on record."""
    limits = {rule: getattr(budget, rule, None) for rule in ("turns", "tokens")}
    if trip and (rule := as_text(trip.own("breaker.rule"))) in limits:
        limits[rule] = number(trip.own("breaker.limit")) or None
    return limits


def _by_turn(run: LoadedRun) -> list[Json]:
    turns = [turn for turn in run.spans.turns if turn.answered][:_MOST_TURNS]
    return [
        {
            "span_id": run.spans.main_span(turn).hex(),
            "model": turn.consumer[1],
            "input_tokens": turn.usage.input,
            "output_tokens": turn.usage.output,
            "cost": turn.usage.known_cost if turn.usage.tokens else None,
            "tokens_so_far": total,
        }
        for turn, total in zip(turns, accumulate(turn.usage.tokens for turn in turns), strict=True)
    ]


def _findings(run: LoadedRun, effects: Json | None) -> list[Json]:
    """One about effects that were left is resolved once they have all been undone or accepted."""
    listed, found = effects["effects"] if effects else [], []
    is_tidy = any(one["escalation"] for one in listed) and not any(
        one["needs_a_person"] or one["fate"] in ("stranded", "in_doubt") for one in listed
    )
    for name, attrs in own_spans.findings_in(one.span for one in run.summaries).items():
        finding: Json = {"name": name, **{key: as_text(attrs.pop(key, None)) for key in ("severity", "message")}}
        finding["span_ids"] = names(attrs.pop("span_ids", None))
        finding["is_resolved"] = is_tidy and name in _OF_LEFT_EFFECTS
        found.append(finding | {"evidence": {key: shortened(value, 1000) for key, value in attrs.items()}})
    return found
