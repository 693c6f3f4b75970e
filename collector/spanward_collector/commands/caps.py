from datetime import datetime
from typing import Annotated, Any

import typer

from spanward_collector.commands.options import DEFAULT_DATA, AsJson, By, Data, must_be_utf8, name_or_login
from spanward_collector.commands.output import Cell, Figure, clock_time, money, print_json, print_notes, print_table
from spanward_collector.errors import UserError
from spanward_collector.spool.folder import DataFolder


def caps(
    value: Annotated[
        str | None,
        typer.Argument(metavar="VALUE", callback=must_be_utf8, help="A user, team or service, or its hash as shown."),
    ] = None,
    per: Annotated[
        str | None, typer.Option(metavar="KEY", callback=must_be_utf8, help="Only the caps by this key.")
    ] = None,
    lift: Annotated[bool, typer.Option("--lift", help="Give VALUE's used-up caps their whole limit again.")] = False,
    by: By = None,
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=10_000, help="Only this many, the fullest.")] = 20,
    as_json: AsJson = False,
    data: Data = DEFAULT_DATA,
) -> None:
    """Show what is spent of each cap, or lift one."""
    from spanward_collector.admin.client import ask_gateway

    folder = DataFolder(data)
    if value == "" or (lift and not value):
        raise UserError("say whose cap is meant: give a user, a team or a service as VALUE")
    if lift:
        for one in ask_gateway(folder, "lift_caps", value=value, per=per, by=name_or_login(by))["lifted"]:
            print_json(one) if as_json else print(f"Lifted the cap per {one['per']} for this {one['every']}.")
        return
    reply = ask_gateway(folder, "list_caps", value=value, per=per, limit=limit)
    if as_json:
        for one in reply["caps"]:
            print_json(one)
    elif reply["caps"]:
        print_table(
            ["per", "value", "every", "used", "limit", "full", "mode", "starts again"], map(_row, reply["caps"])
        )
    else:
        print("Nothing has been spent of such a cap in this period.")
    if (more := reply["count"] - len(reply["caps"])) > 0:
        print_notes([f"There are {more:,} more, which are less full."])
    if reply["unreachable"]:
        raise UserError("\n".join(f"some caps are missing: {why}" for why in reply["unreachable"]))


def _row(cap: dict[str, Any]) -> list[Cell]:
    used, limit = (
        cap[key] if cap["unit"] == "tokens" else money(cap[key], currency=cap["unit"]) for key in ("used", "limit")
    )
    full, until = Figure(f"{int(100 * cap['used'] / cap['limit'])}%"), datetime.fromisoformat(cap["until"])
    return [cap["per"], cap["value"], cap["every"], used, limit, full, cap["mode"], clock_time(until.timestamp())]
