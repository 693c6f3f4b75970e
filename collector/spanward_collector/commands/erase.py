from typing import Annotated

import typer

from spanward_collector.commands.options import DEFAULT_DATA, AsOneJson, Data, KeyPolicy, hex_id
from spanward_collector.commands.output import print_json
from spanward_collector.errors import UserError
from spanward_collector.exporters.webhook.settings import PREFIX
from spanward_collector.spool.folder import DataFolder
from spanward_processors.base.wording import counted

_FORMS = {"full": "in full, scrubbed", "metadata": "as metadata", "notice": "as an abort"}


def erase(
    trace: Annotated[list[str] | None, typer.Option(metavar="ID", help="A trace id. Repeatable.")] = None,
    subject: Annotated[list[str] | None, typer.Option(metavar="ID", help="A user's id. Repeatable.")] = None,
    as_json: AsOneJson = False,
    policy: KeyPolicy = None,
    data: Data = DEFAULT_DATA,
) -> None:
    """Remove a run, or all of a person's runs, from the gateway."""
    from spanward_collector.admin.client import ask_gateway_or_folder

    if not (trace or subject):
        raise UserError("say what to erase, with --trace or --subject")
    if "" in (subject or ()):  # or a script with an unset variable would be told that nothing is stored
        raise UserError("--subject is empty; give a user.id or enduser.id")
    traces = [hex_id(one) for one in trace or ()]
    report = ask_gateway_or_folder(DataFolder(data), policy, "erase", traces=traces, subjects=subject or [])
    if as_json:
        print_json(report)
        return
    for place, count in report["erased"].items():
        print(f"Erased {counted(count, 'run')} from {place}.")
    if report["caps"]:
        print(f"Erased what was spent of {counted(report['caps'], 'cap')}.")
    elif not report["erased"]:
        print("Nothing was erased: the gateway stores no such run.")
    for backend in report["backends"]:
        if backend["endpoint"].startswith(PREFIX):
            name = backend["endpoint"].removeprefix(PREFIX)
            print(f"The webhook {name} may have had alerts that name these; delete them there too:")
        else:
            print(f"{backend['endpoint']} was to get these {_FORMS[backend['form']]}; erase them there too:")
        print(*(f"  {trace_id}" for trace_id in backend["traces"]), sep="\n")
