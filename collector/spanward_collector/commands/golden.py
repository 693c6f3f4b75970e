from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import orjson
import typer

from spanward_collector.commands import options
from spanward_collector.commands.output import print_notes, write_out
from spanward_collector.errors import UserError
from spanward_collector.history.periods import between
from spanward_collector.history.sources import Selection, open_source, policy_for
from spanward_processors.base.wording import counted
from spanward_processors.reports.past import PastRun
from spanward_processors.reports.prompts import opening_messages
from spanward_processors.run.verdict import gravest_first


def golden(
    files: options.FilesOrData = None,
    since: options.Since = None,
    until: options.Until = None,
    service: options.Service = None,
    agent: options.Agent = None,
    limit: Annotated[int | None, typer.Option(metavar="N", min=1, help="Only this many prompts, the newest.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write to this file.")] = None,
    policy: options.PolicyName = None,
    data: options.Data = options.DEFAULT_DATA,
) -> None:
    """Export the scrubbed prompts of the sampled runs. Prints JSON lines."""

    selection = Selection(between(since, until, datetime.now()), service, agent)
    source = open_source(files, data, policy_for(policy))
    # Cold has the payloads of violations too, but those alone are no sample.
    sampled = (past for past in source.runs(selection, only_sampled=True) if past.has_unbiased_payloads)
    found = [_case(source.scrubbed(past)) for past in sampled]
    cases: dict[bytes, dict[str, Any]] = {}
    for case in sorted(filter(None, found), key=lambda case: case["started"], reverse=True):
        cases.setdefault(orjson.dumps([case["service"], case["messages"]]), case)
    if not cases:
        raise UserError(
            f"no prompt is recorded in the {counted(len(found), 'sampled run')}: the agent must export message content"
            if found
            else f"no sampled run with its prompts was found in {source.name}; only hot keeps those, and only if local"
        )
    chosen = list(cases.values())[:limit]
    write_out(b"".join(orjson.dumps(case, option=orjson.OPT_UTC_Z) + b"\n" for case in chosen), out)
    silent = f", of which {found.count(None):,} recorded none" if None in found else ""
    print_notes([f"{counted(len(chosen), 'distinct prompt')} from {counted(len(found), 'sampled run')}{silent}."])
    if source.problems:
        raise typer.Exit(1)


def _case(past: PastRun) -> dict[str, Any] | None:
    if not (messages := opening_messages(past)):
        return None
    tally = past.run.tally
    return {
        "trace_id": past.run.trace_id.hex(),
        "started": datetime.fromtimestamp(tally.start / 1e9, UTC),
        "service": past.service,
        "agent": tally.agent,
        "model": next((turn.consumer[1] for turn in tally.spending.turns.in_order()), ""),
        "reasons": gravest_first(past.reasons),
        "prompt": messages[-1].content,
        "messages": [message._asdict() for message in messages],
    }
