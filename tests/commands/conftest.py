import io
import sys
from typing import NamedTuple

import pytest

from spanward_collector.commands import main


class Done(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def spanward(monkeypatch, capsys):
    """Runs a command in this process, from its entry point."""

    def run(*arguments, given=""):
        monkeypatch.setattr(sys, "argv", ["spanward", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(given.encode())))
        with pytest.raises(SystemExit) as ending:
            main()
        out, err = capsys.readouterr()
        code = ending.value.code
        return Done(1, out, err + code) if isinstance(code, str) else Done(code or 0, out, err)

    return run
