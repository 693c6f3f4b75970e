from typing import Annotated, Any, Literal

import typer

from spanward_collector.commands.options import DEFAULT_DATA, AsJson, Data, must_be_utf8
from spanward_collector.commands.output import Cell, clock_time, print_json, print_table, printable
from spanward_collector.exporters.local.reading import latest_runs
from spanward_collector.spool.folder import DataFolder
from spanward_processors.export.pending import Workspace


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
    limit: Annotated[
        int, typer.Option(metavar="N", min=1, max=1_000_000, help="Only this many runs, the newest.")
    ] = 20,
    as_json: AsJson = False,
    data: Data = DEFAULT_DATA,
) -> None:
    """List the latest runs in the local workspaces."""
    runs = latest_runs(DataFolder(data), limit, Workspace(workspace) if workspace else None, service, reason)
    if as_json:
        for run in runs:
            reasons = None if run["reasons"] is None else [one for one in run["reasons"].split(",") if one]
            trip, _ = run.pop("rule"), run.pop("stored")
            print_json(run | {"trace_id": run["trace_id"].hex(), "reasons": reasons, "trip": trip})
    elif runs:
        print_table(["trace", "started", "service", "run", "turns", "tokens", "reasons", "trip", "in"], map(_row, runs))
    else:
        opening = "No run matches." if workspace or service or reason else "No runs yet."
        print(f"{opening} A failing run appears at once, and a success when it has settled.")


def _row(run: dict[str, Any]) -> list[Cell]:
    is_settled = run["reasons"] is not None
    return [
        run["trace_id"].hex(),
        clock_time(run["started"] / 1e9),
        printable(run["service"], 24),
        printable(run["name"], 28),
        run["turns"],
        run["input_tokens"] + run["output_tokens"] if is_settled else None,
        run["reasons"] if is_settled else "(no summary)",
        run["rule"],
        ",".join(run.get("workspaces", ())),
    ]
