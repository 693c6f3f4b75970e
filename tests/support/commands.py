"""The `spanward` command, in a process of its own or in the test's."""

import io
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

from spanward_collector.commands import main

SPANWARD = str(Path(sys.executable).with_name("spanward"))


def spanward(*arguments, check=True, **options):
    """Runs a command to its end."""
    done = subprocess.run([SPANWARD, *map(str, arguments)], capture_output=True, text=True, timeout=120, **options)
    assert not check or done.returncode == 0, done.stderr
    return done


def spanward_here(*arguments, check=True, given="", env=()):
    """The same from the entry point in this process, which saves a second of imports."""
    command = ["spanward", *map(str, arguments)]
    stdin, out, err = (io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8") for text in (given, "", ""))
    with (
        patch.multiple(sys, argv=command, stdin=stdin),
        patch.dict(os.environ, env),
        redirect_stdout(out),
        redirect_stderr(err),
    ):
        status = _status_of_main()
    done = subprocess.CompletedProcess(command, status, _written_to(out), _written_to(err))
    assert not check or done.returncode == 0, done.stderr
    return done


def _status_of_main():
    try:
        main()
    except SystemExit as ending:
        if not isinstance(ending.code, str):
            return ending.code or 0
        print(ending.code, file=sys.stderr)
        return 1
    return 0


def _written_to(stream):
    stream.seek(0)
    return stream.read()
