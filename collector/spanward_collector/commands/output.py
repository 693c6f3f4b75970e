"""Printing for people. What comes from a trace stays text: no markup, no control characters."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import orjson
from rich.cells import cell_len

from spanward_collector.errors import UserError
from spanward_processors.base.wording import counted
from spanward_processors.breaker.rules import RULES
from spanward_processors.metering.gaps import GAPS
from spanward_processors.metering.meter import Meter
from spanward_processors.pools.settings import SPEND_RULE

if TYPE_CHECKING:
    from rich.console import Console

Cell = str | int | None


class Figure(str):
    """A number that is formatted already. It aligns right, as an `int` does."""


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console  # a gateway, which prints no tables, would hold it for good

    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def printable(text: str, longest: int = 200) -> str:
    shown = "".join(letter if letter.isprintable() else " " for letter in text[:longest])
    return shown if len(text) <= longest else shown[:-1] + "…"


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """Never cuts a cell to fit the terminal, so that ids can be copied. Numbers align right."""
    rows = list(rows)
    is_number = [any(isinstance(row[column], int | Figure) for row in rows) for column in range(len(headings))]
    lines = [
        headings,
        *([f"{cell:,}" if isinstance(cell, int) else printable(cell or "-") for cell in row] for row in rows),
    ]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        pads = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        cells = [pad + cell if right else cell + pad for cell, pad, right in zip(line, pads, is_number, strict=True)]
        text = "  ".join(cells).rstrip()
        console().print(text, style="bold") if line is headings else print(text)


def print_json(value: object) -> None:
    """In UTF-8, whatever the locale."""
    write_out(orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE), None)


def write_out(data: bytes, path: Path | None) -> None:
    """Writes the bytes unchanged to the file, or to standard output."""
    if path is None:
        sys.stdout.flush()
        sys.stdout.buffer.write(data)
        return
    try:
        path.write_bytes(data)
    except OSError as error:
        raise UserError(f"cannot write to {path}: {error.strerror}") from None


def print_notes(notes: Iterable[str]) -> None:
    """Prints to standard error, so that they stay out of a table that goes to a file."""
    sys.stdout.flush()
    for note in notes:
        print(f"spanward: {printable(note, 600)}", file=sys.stderr)


def clock_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).strftime("%Y-%m-%d %H:%M:%S")


def money(cost: float | None, at_least: float = 0, currency: str = "") -> Figure:
    """`at_least` is the part of an unknown cost that is known."""
    amount = at_least if cost is None else cost
    digits = f"{amount:,.4f}" if amount >= 0.00005 else f"{amount:.7f}"
    digits = f"{digits} {currency}".rstrip() if amount else "0"
    return Figure(digits if cost is not None else f">{digits}" if at_least else "?")


def duration(nanoseconds: int) -> str:
    seconds = max(nanoseconds, 0) / 1e9
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.01 else f"{seconds * 1000:.1f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.1f} min"


def gap_notes(meter: Meter) -> Iterator[str]:
    for (service, name), trace_id in meter.gap_examples.items():
        gap, runs = GAPS[name], counted(meter.gaps[service, name].count, "run")
        yield f"{gap.title}, in {runs} of {service or 'a service'} such as {trace_id.hex()} ({name}). {gap.advice}"


def blind_rule_notes(rules: Iterable[str]) -> Iterator[str]:
    """`rules` has a rule's name once for each run in which it is blind."""

    for rule, runs in Counter(rules).items():
        needs = "usage, price, or value for a cap's key" if rule == SPEND_RULE else RULES[rule].needs
        yield f"The rule {rule} is blind in {counted(runs, 'run')}: no {needs} recorded."
