from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

import orjson
import typer

from spanward_collector.commands import options, spreadsheet
from spanward_collector.commands.output import Cell, Figure, money, print_notes, print_table, printable, write_out
from spanward_collector.history.periods import between
from spanward_collector.history.sources import Selection, Source, Stored, open_source, policy_for
from spanward_processors.base.wording import counted
from spanward_processors.reports.spending import priced_expenses
from spanward_processors.reports.tables import Table, Tables, Value

Section = Literal["usage", "bursts", "failures", "pruning", "total"]

_GROUPS = ("service", "agent", "model", "user", "conversation")
_TITLES = {
    "total": "Total",
    "usage": "Cost and tokens",
    "bursts": "Busiest minutes",
    "failures": "Top failures",
    "pruning": "Saved by pruning",
}
_ROWS_SHOWN = 10


def report(
    files: options.FilesOrData = None,
    since: options.Since = None,
    until: options.Until = None,
    service: options.Service = None,
    agent: options.Agent = None,
    user: options.User = None,
    conversation: options.Conversation = None,
    by: Annotated[
        str, typer.Option(metavar="NAMES", help=f"What to split cost and tokens by: some of {', '.join(_GROUPS)}.")
    ] = "service,agent,model",
    section: Annotated[
        Section | None, typer.Option(help="Only this table. For CSV the default is usage.", case_sensitive=False)
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Rows of each table. The default is 10, or all in JSON and CSV."),
    ] = None,
    as_json: options.AsOneJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print one table as CSV.")] = False,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write to this .csv or .json file.")] = None,
    policy: options.PolicyName = None,
    data: options.Data = options.DEFAULT_DATA,
) -> None:
    """Add up cost, tokens, bursts, failures and bytes saved."""

    if out and not (as_json or as_csv):
        as_json, as_csv = (out.suffix.lower() == suffix for suffix in (".json", ".csv"))
    if as_json == as_csv and (as_json or out):
        raise typer.BadParameter(
            "choose one of --json and --csv" + ("" if as_json else ", or end --out in .json or .csv")
        )
    groups = list(dict.fromkeys(by.lower().replace(",", " ").split()))
    if not groups or not set(groups) <= set(_GROUPS):
        raise typer.BadParameter(f"expected some of {','.join(_GROUPS)}", param_hint="--by")
    period, settings = between(since, until, datetime.now()), policy_for(policy)
    source = open_source(files, data, settings)
    selection = Selection(period, service, agent, None if user is None else _hashes(source, policy, user), conversation)
    sums, beyond_cold, pricer = Tables(groups, source.scrubbed_name), 0, source.intake.pricer
    for past in source.runs(selection):
        sums.add(past, priced_expenses(past, pricer, as_recorded=not settings.prices.root))
        beyond_cold += not past.source_has_every_run and past.is_summarized
    is_complete = source.has_cold and not beyond_cold
    notes = list(_notes(sums, is_complete=is_complete))
    tables: dict[str, Table] = {name: getattr(sums, name)() for name in _TITLES if section in (None, name)}
    if as_csv:
        table = tables[section or "usage"]
        write_out(spreadsheet.as_csv(table.columns, table.rows[:limit]), out)
    elif as_json:
        objects = {name: table.as_objects()[:limit] for name, table in tables.items()}
        total = sums.total().as_objects()[0]
        whole = {**objects, "total": total, "complete": is_complete, "notes": notes, "currency": pricer.currency}
        write_out(orjson.dumps(whole, option=orjson.OPT_UTC_Z | orjson.OPT_APPEND_NEWLINE), out)
    else:
        for name, table in tables.items():
            _print_for_people(_TITLES[name], table, limit or _ROWS_SHOWN, pricer.currency)
    print_notes(notes)
    if source.problems:
        raise typer.Exit(1)


def _hashes(source: Source, policy: str | None, user: str) -> list[str]:
    from spanward_collector.admin.client import hashes_of_user

    return hashes_of_user(source.folder, policy, user) if isinstance(source, Stored) else [user]


def _notes(sums: Tables, *, is_complete: bool) -> Iterator[str]:
    if not sums.runs:
        yield "No run was found. A success appears when it has settled."
    if not is_complete:
        yield (
            "These totals are too low, and overstate the share of failures: only cold has every run, and it is not "
            "all here. `local: true` on cold keeps a copy."
        )
    if sums.unpriced_tokens:
        yield f"No price is known for {counted(sums.unpriced_tokens, 'token')}. --policy can give `prices`."
    if sums.unsettled_runs:
        yield f"No summary is here for {counted(sums.unsettled_runs, 'run')}, counted only as far as known."
    if sums.unmeasured_runs:
        yield f"The bytes saved leave out {counted(sums.unmeasured_runs, 'run')} with no size on record."


def _print_for_people(title: str, table: Table, most: int, currency: str) -> None:
    more = f" ({most} of {len(table.rows):,})" if len(table.rows) > most else ""
    print(f"{title}{more}" if table.rows else f"{title}: none")
    if table.rows:
        headings = [column.removesuffix("_tokens").replace("_", " ") for column in table.columns]
        headings = [f"cost ({currency})" if heading == "cost" else heading for heading in headings]
        print_table(headings, ([*map(_cell, table.columns, row)] for row in table.rows[:most]))
    print()


def _cell(column: str, value: Value) -> Cell:
    match value:
        case float() | None if column == "cost":
            return money(value)
        case float():
            return Figure(f"{value:,.1f}")
        case datetime():
            return value.astimezone().strftime("%Y-%m-%d %H:%M")
        case str():
            return printable(value, 48)
    return value
