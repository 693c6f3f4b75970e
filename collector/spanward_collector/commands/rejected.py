from typing import Annotated

import typer

from spanward_collector.commands.options import DEFAULT_DATA, AsJson, Data, KeyPolicy
from spanward_collector.commands.output import clock_time, print_json, print_table
from spanward_collector.errors import UserError
from spanward_collector.spool.folder import DataFolder
from spanward_processors.base.wording import counted


def rejected(
    ids: Annotated[list[int] | None, typer.Argument(metavar="ID", help="Which exports. The default is all.")] = None,
    resend: Annotated[bool, typer.Option("--resend", help="Queue them again. The gateway must be running.")] = False,
    discard: Annotated[bool, typer.Option("--discard", help="Delete them.")] = False,
    as_json: AsJson = False,
    policy: KeyPolicy = None,
    data: Data = DEFAULT_DATA,
) -> None:
    """List, resend or discard what a backend or webhook refused."""
    from spanward_collector.admin.client import ask_gateway, ask_gateway_or_folder

    folder = DataFolder(data)
    none_found = "No rejected export has that id." if ids else "No export has been rejected."
    if resend and discard:
        raise UserError("choose one of --resend and --discard")
    if resend:
        reply = ask_gateway(folder, "settle_rejected", ids=ids, resend=True)
        is_found = reply["exports"] or reply["left"]
        print(f"Queued {counted(reply['exports'], 'export')} again." if is_found else none_found)
        if left := reply["left"]:
            raise UserError(f"left {counted(left, 'export')} for a webhook that is no longer in the policy")
    elif discard:
        reply = ask_gateway_or_folder(folder, policy, "settle_rejected", ids=ids, resend=False)
        print(f"Discarded {counted(reply['exports'], 'export')}." if reply["exports"] else none_found)
    else:
        every = ask_gateway_or_folder(folder, policy, "list_rejected")["exports"]
        exports = [one for one in every if not ids or one["id"] in ids]
        if as_json:
            for export in exports:
                print_json(export)
        elif exports:
            rows = [
                (str(one["id"]), clock_time(one["at"]), one["destination"], len(one["traces"]), one["why"])
                for one in exports
            ]
            print_table(["id", "when", "destination", "runs", "why"], rows)
        else:
            print(none_found)
