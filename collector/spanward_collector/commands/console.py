from typing import Annotated

import typer

from spanward_collector.commands.options import DEFAULT_DATA, Data, hex_id
from spanward_collector.spool.folder import DataFolder


def console(
    trace_id: Annotated[
        str | None, typer.Argument(metavar="TRACE_ID", help="Link to this run. Its first six digits will do.")
    ] = None,
    data: Data = DEFAULT_DATA,
) -> None:
    """Print a link that signs you in to the console."""
    from spanward_collector.admin.client import ask_gateway

    page = f"runs/{hex_id(trace_id, shortest=6)}" if trace_id else ""
    print(ask_gateway(DataFolder(data), "console", page=page)["link"])
