from datetime import datetime
from typing import Annotated, Any, Literal

import typer

from spanward_collector.commands import options
from spanward_collector.commands.options import must_be_utf8
from spanward_collector.commands.output import Cell, clock_time, money, print_json, print_table, printable
from spanward_collector.exporters.local.ranking import By, Spender
from spanward_collector.exporters.local.reading import latest_runs, spenders
from spanward_collector.exporters.local.search import Query
from spanward_collector.history.periods import between
from spanward_collector.spool.folder import DataFolder
from spanward_processors.export.pending import Workspace

_NOT_YET = "A failing run appears at once, and a success when it has settled."


def traces(
    workspace: Annotated[
        Literal["hot", "cold", "breaker"] | None,
        typer.Option(help="Only the runs in this workspace.", case_sensitive=False),
    ] = None,
    service: Annotated[
        str | None, typer.Option(metavar="NAME", callback=must_be_utf8, help="Only this service's runs.")
    ] = None,
    reason: Annotated[
        str | None,
        typer.Option(metavar="NAME", callback=must_be_utf8, help="Only runs kept for this reason, such as error."),
    ] = None,
    user: options.User = None,
    conversation: options.Conversation = None,
    search: Annotated[
        str,
        typer.Option(metavar="WORDS", callback=must_be_utf8, help="Only runs whose kept payloads have these words."),
    ] = "",
    since: options.Since = None,
    by: Annotated[By | None, typer.Option(help="Add the runs up, the dearest first.", case_sensitive=False)] = None,
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=1_000_000, help="Only this many rows.")] = 20,
    as_json: options.AsJson = False,
    policy: options.KeyPolicy = None,
    data: options.Data = options.DEFAULT_DATA,
) -> None:
    """List the latest stored runs, or who spent most."""
    folder, only = DataFolder(data), Workspace(workspace) if workspace else None
    given = {"service": service, "reason": reason, "conversation": conversation}
    having: dict[str, str | list[str]] = {kind: value for kind, value in given.items() if value is not None}
    if user is not None:
        from spanward_collector.admin.client import hashes_of_user

        having["user"] = hashes_of_user(folder, policy, user)
    query = Query(having, *between(since, None, datetime.now()), words=search)
    if by:
        found, currency = spenders(folder, by, query, limit, only)
        _print_spenders(by, found, currency, as_json=as_json)
    else:
        _print_runs(runs := latest_runs(folder, query, limit, only), as_json=as_json)
    if not (as_json or (found if by else runs)):
        print("No run matches." if workspace or having or since or search else "No runs yet.", _NOT_YET)


def _print_runs(runs: list[dict[str, Any]], *, as_json: bool) -> None:
    if as_json:
        for run in runs:
            reasons = None if run["reasons"] is None else [one for one in run["reasons"].split(",") if one]
            trip, _ = run.pop("rule"), run.pop("stored")
            absent = {key: None for key in ("currency", "user", "conversation") if not run[key]}
            print_json(run | absent | {"trace_id": run["trace_id"].hex(), "reasons": reasons, "trip": trip})
    elif runs:
        people = [key for key in ("user", "conversation") if any(run[key] for run in runs)]
        headings = ["trace", "started", "service", "run", "turns", "tokens", "cost", "reasons", "trip", "in", *people]
        print_table(headings, ([*_row(run), *(run[key] for key in people)] for run in runs))


def _row(run: dict[str, Any]) -> list[Cell]:
    is_settled = run["reasons"] is not None
    return [
        run["trace_id"].hex(),
        clock_time(run["started"] / 1e9),
        printable(run["service"], 24),
        printable(run["name"], 28),
        run["turns"],
        run["input_tokens"] + run["output_tokens"] if is_settled else None,
        money(run["cost"], run["min_cost"], run["currency"]) if is_settled else None,
        run["reasons"] if is_settled else "(no summary)",
        run["rule"],
        ",".join(run.get("workspaces", ())),
    ]


def _print_spenders(by: By, found: list[Spender], currency: str, *, as_json: bool) -> None:
    if as_json:
        for one in found:
            figures = one._asdict()
            print_json({by: figures.pop("name") or None, **figures, "currency": currency})
    elif found:
        rows: list[list[Cell]] = [
            [
                one.name, one.runs, one.input_tokens + one.output_tokens,
                money(None if one.unpriced_runs else one.cost, one.cost or 0, currency),
                clock_time(one.last_started / 1e9),
            ]
            for one in found
        ]  # fmt: skip
        print_table([by, "runs", "tokens", "cost", "last run"], rows)
