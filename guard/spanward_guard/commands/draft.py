"""`spanward-guard draft`: writes a rollback scenario for a person to review."""

import argparse
import json
import sys
from collections.abc import Mapping

from spanward_guard.commands.chat import Chat
from spanward_guard.commands.outlines import Values, from_run, from_tools
from spanward_guard.commands.prompting import DraftRequest
from spanward_guard.journal.history import History
from spanward_guard.testing.catalogue import Catalogue, RegisteredTool
from spanward_guard.testing.parsing import as_yaml
from spanward_guard.testing.scenario import Scenario
from spanward_guard.testing.spelling import hint
from spanward_guard.tools.declaration import Tool

_NOTICE = "A draft. It gates nothing until you have read it and put your name in reviewed_by."
_REAL_INPUTS = " It holds the run's real inputs: replace what must not be committed."
_NO_ASSERTIONS = " Its run does not put everything back as it was, so write the assertions yourself."


def write_draft(options: argparse.Namespace, tools: Mapping[str, Tool], history: History | None) -> None:
    _check(options, tools, history)
    registered = {name: RegisteredTool(tool.function, tool) for name, tool in tools.items()}
    outline = from_run(history, tools) if history else from_tools([registered[name] for name in options.tool or tools])
    notice = _NOTICE + _REAL_INPUTS * bool(history)
    try:
        if options.describe:
            names = [*(step["tool"] for step in outline.values["steps"]), *outline.values["compensations"]]
            catalogue = Catalogue({name: registered.get(name) for name in names}, options.state)
            request = DraftRequest(options.describe, catalogue, outline.values, history, options.send_inputs)
            chat = Chat.at(options.endpoint, options.model, options.key_from)
            values, author = request.send(chat, options.log), f"the model {options.model}"
        else:
            assertions = [{"target": name, "operator": "unchanged"} for name in options.state if outline.is_restored]
            if options.state and not outline.is_restored:
                notice += _NO_ASSERTIONS
            values, author = outline.values | {"assertions": assertions}, "spanward-guard draft"
        _write(options, values | {"version": 1, "drafted_by": author, "reviewed_by": ""})
    except OSError as error:
        raise ValueError(f"cannot write {error.filename}: {error.strerror}") from None
    print(notice, file=sys.stderr)


def _check(options: argparse.Namespace, tools: Mapping[str, Tool], history: History | None) -> None:
    """Before anything is sent."""
    for_model, out = (options.describe, options.endpoint, options.model), options.out
    mistakes = {
        "name a RUN, or give --app with a guard that has tools": not (history or tools),
        "a RUN has its own steps, so it takes no --tool": history and options.tool,
        "--describe, --endpoint and --model go together": any(for_model) and not all(for_model),
        "a model needs --state, to know what it may assert on": options.describe and not options.state,
        "--send-inputs needs a RUN and a model": options.send_inputs and not (history and options.describe),
        f"{out} exists, and is not overwritten": out and out.exists(),
        f"there is no folder for {out}": out and not out.parent.is_dir(),
    }
    found = [mistake for mistake, applies in mistakes.items() if applies]
    found += [f"{name} is not a tool; {hint(name, tools)}" for name in options.tool if tools and name not in tools]
    if found:
        raise ValueError("; and ".join(found))


def _write(options: argparse.Namespace, values: Values) -> None:
    ordered = {key: values[key] for key in Scenario.model_fields if key in values}
    is_json = options.out and options.out.suffix.lower() == ".json"
    text = json.dumps(ordered, indent=2) + "\n" if is_json else f"# {_NOTICE}\n{as_yaml(ordered)}"
    if not options.out:
        sys.stdout.buffer.write(text.encode())  # a scenario is UTF-8 in any locale
        return
    with options.out.open("x", encoding="utf-8") as file:
        file.write(text)
