"""Looks into a journal, recovers runs, carries out a person's decisions, and drafts rollback tests."""

import argparse
import importlib
import io
import logging
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from spanward_guard.commands import handlers
from spanward_guard.errors import JournalError
from spanward_guard.guard import Guard
from spanward_guard.journal.database import DEFAULT_URL
from spanward_guard.journal.store import Journal
from spanward_guard.runs.recovery import WITHOUT_TOOLS
from spanward_guard.telemetry import Telemetry
from spanward_guard.tools.job import Services

_DECISIONS = {
    "retry": "try a run's escalated calls, undos or commit again",
    "rollback": "undo a run, even a paused or a committed one",
    "accept": "close a run's escalations, and leave their effects as they are",
    "not-landed": "say that a run's calls whose outcome is unknown did not take effect",
}

Command = Callable[[Services, argparse.Namespace], int]


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a goal may hold any character, whatever the locale
    try:
        services = _load(options.app)._services if options.app else Services(Journal(options.journal), Telemetry())
        logging.basicConfig(format="%(message)s")
        command: Command = options.command
        return command(services, options)
    except (JournalError, ValueError) as error:
        handlers.complain(error)
        return 1
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="spanward-guard", description=__doc__)
    commands = parser.add_subparsers(required=True, dest="name", metavar="COMMAND")

    def add(name: str, command: Command, summary: str, *, needs_tools: bool = False) -> argparse.ArgumentParser:
        one = commands.add_parser(name, help=summary, description=summary)
        one.set_defaults(command=command)
        source = one.add_mutually_exclusive_group(required=needs_tools)
        source.add_argument("--app", metavar="MODULE:NAME", help="the agent's Guard, with its tools and its journal")
        if not needs_tools:
            default = os.environ.get("SPANWARD_JOURNAL", DEFAULT_URL)
            source.add_argument(
                "--journal", metavar="URL", default=default, help="default: $SPANWARD_JOURNAL or " + DEFAULT_URL
            )
        return one

    runs = add("runs", handlers.runs, "list the latest runs")
    runs.add_argument("--limit", type=int, default=50, help="default: %(default)s")
    escalations = add("escalations", handlers.escalations, "list what needs a person")
    show = add("show", handlers.show, "print a run's audit trail")
    for reader in (runs, escalations, show):
        reader.add_argument("--json", action="store_true", help="print JSON in place of a table")
    recover = add("recover", handlers.recover, "finish or undo the runs of dead processes", needs_tools=True)
    recover.add_argument("--every", type=float, metavar="SECONDS", help="keep running, and look this often")
    deciders = {
        name: add(name, handlers.decide, text, needs_tools=name not in WITHOUT_TOOLS)
        for name, text in _DECISIONS.items()
    }
    deciders["not-landed"].add_argument("--call", type=int, metavar="NUMBER", help="only the call with this number")
    for decider in deciders.values():
        decider.set_defaults(call=None)
        decider.add_argument("--by", help="who decides (default: the login name)")
        decider.add_argument("--reason", default="", help="why, for the audit trail")
    for about_a_run in (
        show,
        *deciders.values(),
        add("erase", handlers.erase, "delete a finished run from the journal"),
    ):
        about_a_run.add_argument("run", metavar="RUN", help="a run's id, or its trace id")
    _add_draft_options(add("draft", handlers.draft, "write a rollback scenario from a recorded run, or from the tools"))
    return parser


def _add_draft_options(draft: argparse.ArgumentParser) -> None:
    draft.add_argument("run", metavar="RUN", nargs="?", help="a run's id, or its trace id (default: the app's tools)")
    draft.add_argument("--tool", action="append", default=[], metavar="NAME", help="a step, in order (repeatable)")
    draft.add_argument("--state", action="append", default=[], metavar="NAME", help="declared state (repeatable)")
    draft.add_argument("--out", type=Path, metavar="FILE", help="a new YAML or JSON file (default: standard output)")
    model = draft.add_argument_group("drafting with a model")
    model.add_argument("--describe", metavar="TEXT", help="what goes wrong, and what should happen then")
    model.add_argument("--endpoint", metavar="URL", help="an OpenAI-compatible API, such as http://127.0.0.1:8000/v1")
    model.add_argument("--model", metavar="NAME", help="the model at that endpoint")
    model.add_argument("--key-from", metavar="VARIABLE", help="holds the API key (default: SPANWARD_MODEL_API_KEY)")
    model.add_argument("--send-inputs", action="store_true", help="also send the run's goal, arguments and errors")
    model.add_argument(
        "--log", type=Path, metavar="FILE", default=Path(".spanward/drafts.jsonl"), help="default: %(default)s"
    )


def _load(app: str) -> Guard:
    module, _, name = app.partition(":")
    usage = "--app takes a module's name and its Guard's, such as my_agent:guard"
    if not module or module.startswith("."):
        raise ValueError(usage)
    sys.path.insert(0, str(Path.cwd()))
    try:
        guard = getattr(importlib.import_module(module), name or "guard", None)
    except ImportError as error:
        raise ValueError(f"cannot import {module}: {error}; {usage}") from error
    if not isinstance(guard, Guard):
        raise ValueError(f"{module} has no Guard named {name or 'guard'}; {usage}")
    return guard
