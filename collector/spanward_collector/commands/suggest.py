import glob
import textwrap

import typer
import yaml

from spanward_collector.commands.options import Files
from spanward_collector.commands.output import blind_rule_notes
from spanward_collector.errors import UserError
from spanward_collector.history.dry_run import DryRun
from spanward_processors.base.wording import counted
from spanward_processors.breaker.suggestion import Stops, Suggestion, suggest_budget
from spanward_processors.policy import Policy
from spanward_processors.run.state import Run

_ENOUGH_SUCCESSES = 100


def suggest(files: Files) -> None:
    """Work out a budget for each service from recorded runs. Prints a policy."""
    dry_run = DryRun(Policy(budgets=()))
    dry_run.read(files)
    by_service: dict[str, list[Run]] = {}
    for run in dry_run.settled_runs():
        if run.tally.spending.turns or run.tally.spending.tool_calls:
            by_service.setdefault(run.tally.service, []).append(run)
    if not by_service:
        raise UserError("the input has no run with a model call or a tool call")
    print("version: 1\nbudgets:")
    for service in sorted(by_service, key=lambda service: (not service, service)):
        _print_budget(service, suggest_budget(by_service[service]))
    if dry_run.problems:
        raise typer.Exit(1)


def _print_budget(service: str, suggestion: Suggestion) -> None:
    good, bad = _share(suggestion.successes, "successful run"), _share(suggestion.failures, "failed run")
    notes = [f"Would have stopped {good} and {bad}."]
    if suggestion.successes.of < _ENOUGH_SUCCESSES:
        notes.append("That is too few runs to be sure: try it with `mode: observe` first.")
    for note in (*notes, *blind_rule_notes(suggestion.blind)):
        print(f"  # {note}")
    service = service.replace("$", "$$")  # or a policy would read it as a variable
    budget = {"name": service[:60] or "default"} | ({"when": {"service": glob.escape(service)}} if service else {})
    print(textwrap.indent(yaml.safe_dump([budget | suggestion.limits], sort_keys=False), "  "), end="")


def _share(share: Stops, noun: str) -> str:
    return f"{share.stopped:,} of {counted(share.of, noun)}" + (
        f" ({share.stopped / share.of:.1%})" if share.of else ""
    )
