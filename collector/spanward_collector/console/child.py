"""The inside of a `ViewProcess`. It answers one question at a time, and ends when the gateway does."""

import gc
import importlib
import os
import pickle
import signal
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import orjson

from spanward_collector.console.refusal import RefusalError
from spanward_collector.errors import UserError, describe_safely

HEAD = struct.Struct("!HQ")
"""An answer's HTTP status and length."""

_NICENESS = 10


def _answer(view: Callable[[], object]) -> tuple[int, bytes]:
    try:
        result = view()
        return 200, result if isinstance(result, bytes) else orjson.dumps(result)
    except RefusalError as refusal:
        return refusal.status, str(refusal).encode()
    except UserError as error:
        return 503, str(error).encode()
    except Exception as error:
        print(f"the console failed to build a view: {describe_safely(error)}", file=sys.stderr, flush=True)
        return 500, b"the console failed to build this view; the gateway's log says where"


def main() -> None:
    for number in (signal.SIGINT, signal.SIGHUP):  # a terminal sends them to the whole group
        signal.signal(number, signal.SIG_IGN)
    os.nice(_NICENESS)
    gc.set_threshold(20_000, 20, 50)
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    importlib.import_module("spanward_collector.console.views.run")  # the slow part, done before the first question
    with suppress(EOFError, BrokenPipeError):
        while True:
            view, args, kwargs = pickle.load(sys.stdin.buffer)
            status, body = _answer(partial(view, *args, **kwargs))
            answers.write(HEAD.pack(status, len(body)) + body)
            answers.flush()


if __name__ == "__main__":
    main()
