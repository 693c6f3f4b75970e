"""CSV that a spreadsheet reads rightly, and in which no text can become a formula."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from datetime import datetime

from spanward_collector.commands.output import printable

# Where the list separator is a semicolon, a cell also starts after one. Some locales take the wide signs too.
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])""")


def as_csv(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """The result starts with a byte order mark, which Excel needs to read it as UTF-8."""
    text = io.StringIO()
    csv.writer(text).writerows([columns, *([_cell(value) for value in row] for row in rows)])
    return text.getvalue().encode("utf-8-sig")


def _cell(value: object) -> object:
    match value:
        case str():
            return _FORMULA.sub(r"\1'", printable(value, len(value)))
        case float():
            return f"{value:.9f}".rstrip("0").rstrip(".")
        case datetime():
            return value.strftime("%Y-%m-%d %H:%M:%S")
    return value
