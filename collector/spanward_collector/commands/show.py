from typing import Annotated

import typer

from spanward_collector.commands.options import DEFAULT_DATA, Data, hex_id


def show(
    trace_id: Annotated[str, typer.Argument(metavar="TRACE_ID", help="The run's id, or its first 4 digits or more.")],
    attributes: Annotated[bool, typer.Option("--attributes", help="Show each span's attributes and events.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the run as OTLP/JSON, a request a line.")] = False,
    data: Data = DEFAULT_DATA,
) -> None:
    """Show one run as a tree, and why it was kept."""
    from spanward_collector.commands.tree import print_run
    from spanward_collector.exporters.local.reading import find_trace, read_run
    from spanward_collector.otlp.codec import encode_json
    from spanward_collector.spool.folder import DataFolder

    folder = DataFolder(data)
    found = find_trace(folder, hex_id(trace_id, shortest=4))
    run = read_run(folder, found)
    if as_json:
        print(*(encode_json(request).decode() for request in run.requests), sep="\n")
    else:
        print_run(found, run, with_attributes=attributes)
