import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from spanward_collector.commands.options import AsJson, Files, PolicyName
from spanward_collector.commands.output import (
    blind_rule_notes,
    gap_notes,
    money,
    print_json,
    print_notes,
    print_table,
    printable,
)
from spanward_collector.config.loading import find_policy, load_policy
from spanward_collector.errors import UserError
from spanward_collector.history.dry_run import DryRun
from spanward_processors.base.wording import counted
from spanward_processors.run.state import Run
from spanward_processors.run.verdict import gravest_first

_COUNTS = ("turns", "input_tokens", "output_tokens", "tool_calls", "tool_failures")


def replay(
    files: Files,
    policy: PolicyName = None,
    as_json: AsJson = False,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write what each workspace would get.")] = None,
) -> None:
    """Show what a policy does to recorded OTLP. No backend is contacted."""
    dry_run = DryRun(load_policy(find_policy(policy)))
    dry_run.read(files)
    reports = [_report(dry_run, run) for run in dry_run.settled_runs() if run.tally.parents]
    try:
        if out:
            dry_run.write(out)
    except OSError as error:
        raise UserError(f"cannot write to {out}: {error.strerror}") from None
    if not reports:
        print("spanward: the input has no spans", file=sys.stderr)
    elif as_json:
        for report in reports:
            print_json(report)
    else:
        _print_for_people(reports)
    print_notes(gap_notes(dry_run.pipeline.meter))
    if dry_run.problems:
        raise typer.Exit(1)


def _report(dry_run: DryRun, run: Run) -> dict[str, Any]:
    pipeline = dry_run.pipeline
    totals, trip = run.tally.totals(), run.breaker.trip or run.breaker.observed_trip
    return {
        "trace_id": run.trace_id.hex(),
        "spans": len(run.tally.parents),
        **{name: getattr(totals, name) for name in _COUNTS},
        "cost": totals.known_cost,
        "min_cost": totals.cost,
        "currency": pipeline.policy.currency,
        "trip": trip.rule if trip else None,
        "reasons": gravest_first(run.reasons),
        "dropped_by": None if run.reasons else run.dropped_by or None,
        "thinned_out": run.is_thinned_out,
        "blind": pipeline.blind_rules(run),
        "findings": sorted(run.findings.by_name),
        "evidence": dry_run.scrubbed_findings(run),
    }


def _print_for_people(reports: list[dict[str, Any]]) -> None:
    rows = [
        [
            one["trace_id"], one["spans"], "?" if "turns" in one["blind"] else one["turns"],
            one["input_tokens"] + one["output_tokens"] or ("?" if "tokens" in one["blind"] else 0),
            money(one["cost"], one["min_cost"], one["currency"]),
            one["tool_calls"], one["tool_failures"], one["trip"], _fate(one),
        ]
        for one in reports
    ]  # fmt: skip
    print_table(["trace", "spans", "turns", "tokens", "cost", "tools", "failed", "trip", "reasons"], rows)
    if found := [(one["trace_id"], name, attrs) for one in reports for name, attrs in one["evidence"].items()]:
        print()
        for trace_id, name, attrs in found:
            print(trace_id, printable(f"{name} ({attrs.get('severity')}): {attrs.get('message')}", 500), sep="  ")
    kept, trips = (
        sum(bool(one["reasons"]) and not one["thinned_out"] for one in reports),
        Counter(one["trip"] for one in reports if one["trip"]),
    )
    by_rule = f" ({', '.join(f'{rule} {count:,}' for rule, count in trips.most_common())})" if trips else ""
    print(f"\n{counted(len(reports), 'run')}: {kept:,} kept in full, {trips.total():,} over budget{by_rule}.")
    for line in blind_rule_notes(rule for one in reports for rule in one["blind"]):
        print(line)


def _fate(report: dict[str, Any]) -> str:
    if report["dropped_by"]:
        return f"dropped by {report['dropped_by']}"
    return ",".join(report["reasons"]) + (" (thinned out)" if report["thinned_out"] else "")
