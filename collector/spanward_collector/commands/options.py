"""Options and arguments that several commands share."""

import getpass
import re
from pathlib import Path
from typing import Annotated

import typer

from spanward_collector.errors import UserError

DEFAULT_DATA = Path(".spanward")
DEFAULT_GRPC, DEFAULT_HTTP, DEFAULT_ADMIN = "127.0.0.1:4317", "127.0.0.1:4318", "127.0.0.1:4319"


def must_be_utf8(given: str | None) -> str | None:
    """Checks an option that is stored or looked up, since a command line may hold any bytes."""
    try:
        (given or "").encode()
    except UnicodeEncodeError:
        raise typer.BadParameter("it is not text in UTF-8") from None
    return given


PolicyName = Annotated[
    str | None,
    typer.Option("--policy", metavar="FILE", help="A policy file, or a preset: default, conversation, coding."),
]
KeyPolicy = Annotated[
    str | None,
    typer.Option(
        "--policy", metavar="FILE", help="A stopped gateway's policy, if it has its own key file or a cluster."
    ),
]
Data = Annotated[Path, typer.Option(metavar="DIR", help="The gateway's data folder.")]
Grpc = Annotated[str, typer.Option(metavar="HOST:PORT", help="Listen here for OTLP/gRPC.")]
Http = Annotated[str, typer.Option(metavar="HOST:PORT", help="Listen here for OTLP/HTTP and checkpoints.")]
Admin = Annotated[str, typer.Option(metavar="HOST:PORT", help="Serve the console and the metrics here.")]
AllowUnauthenticated = Annotated[
    bool, typer.Option("--allow-unauthenticated", help="Listen beyond loopback with no tokens or client certificates.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, one object a line.")]
AsOneJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
_RECORDED = "Recorded OTLP: a file, a folder of them, or - for standard input."
Files = Annotated[list[str], typer.Argument(metavar="FILE", help=_RECORDED)]
FilesOrData = Annotated[
    list[str] | None, typer.Argument(metavar="FILE", help=f"{_RECORDED} With none, it reads --data.")
]
Since = Annotated[
    str | None, typer.Option(metavar="WHEN", help="Only runs that started since then: 24h, 7d, yesterday, 2026-03-01.")
]
Until = Annotated[
    str | None, typer.Option(metavar="WHEN", help="Only runs that started by then. A day or a month is included.")
]
Service = Annotated[str | None, typer.Option(metavar="NAME", help="Only this service's runs. * is a wildcard.")]
Agent = Annotated[str | None, typer.Option(metavar="NAME", help="Only runs that this agent took part in.")]
User = Annotated[
    str | None,
    typer.Option(metavar="ID", callback=must_be_utf8, help="Only this user's runs: their id, or its hash as shown."),
]
Conversation = Annotated[
    str | None, typer.Option(metavar="ID", callback=must_be_utf8, help="Only this conversation's runs.")
]
TraceId = Annotated[str, typer.Argument(metavar="TRACE_ID", help="All 32 hex digits of the run's id.")]
Reason = Annotated[str, typer.Option(metavar="TEXT", callback=must_be_utf8, help="Why, for the record.")]
By = Annotated[
    str | None,
    typer.Option(metavar="NAME", callback=must_be_utf8, help="Who, for the record. The default is your login name."),
]


def hex_id(text: str, *, shortest: int = 32) -> str:
    """Backends show a trace id in either case, and some with dashes or 0x."""
    digits = text.strip().lower().replace("-", "").removeprefix("0x")
    if not re.fullmatch(f"[0-9a-f]{{{shortest},32}}", digits):
        enough = "this command takes all 32" if shortest == 32 else f"its first {shortest} or more will do"
        raise UserError(f"{text!r} is not a trace id, which has 32 hex digits; {enough}")
    return digits


def name_or_login(by: str | None) -> str:
    try:
        return by or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"
