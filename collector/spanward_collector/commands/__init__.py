"""The `spanward` command. The server and its HTTP libraries are slow to import, so they wait until they are needed."""

import io
import sys

import typer

from spanward_collector.commands import (
    caps,
    check,
    console,
    control,
    erase,
    explain,
    gate,
    golden,
    rejected,
    replay,
    report,
    rotate_key,
    scrub,
    serve,
    show,
    suggest,
    traces,
)
from spanward_collector.errors import UserError

app = typer.Typer(
    help="An OpenTelemetry gateway for AI agents: tail sampling, scrubbing and a budget breaker.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    serve.serve,
    serve.worker,
    console.console,
    replay.replay,
    explain.explain,
    suggest.suggest,
    check.check,
    scrub.scrub,
    traces.traces,
    show.show,
    report.report,
    gate.gate,
    golden.golden,
    control.abort,
    control.lift,
    caps.caps,
    rejected.rejected,
    erase.erase,
    rotate_key.rotate_key,
):
    app.command()(command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a trace may hold any character, whatever the locale
    try:
        app()
    except Exception as failure:
        error: BaseException = failure
        while isinstance(error, ExceptionGroup):  # from a task of `serve`
            error = error.exceptions[0]
        if isinstance(error, OSError) and error.filename:
            cure = "; run this as a user who may, such as the gateway's" if isinstance(error, PermissionError) else ""
            error = UserError(f"cannot use {error.filename}: {error.strerror}{cure}")
        if not isinstance(error, UserError):
            raise
        sys.exit("\n".join(f"spanward: {line}" for line in str(error).splitlines()))
