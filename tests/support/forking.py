"""The `spanward` command in a process that is forked with its imports done, which are most of the cost of a start."""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import time
from pathlib import Path
from unittest.mock import patch

from spanward_collector.commands import main
from tests.support.spare_child import fork_the_first_scrubber

ROOT = Path(__file__).parents[2]
_ONE_AT_A_TIME = threading.Lock()


class Forked:
    """As much of `subprocess.Popen` as the tests use. It leads a process group, and appends its output to `log`."""

    def __init__(self, arguments, environment, log):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__, "tests.support.preloaded"])
        self._process = context.Process(target=_run, args=([*map(str, arguments)], environment, log))
        # The server does not get `sys.path` for what it preloads.
        with _ONE_AT_A_TIME, patch.dict(os.environ, PYTHONPATH=str(ROOT)):
            self._process.start()
        self.pid = self._process.pid
        with contextlib.suppress(ProcessLookupError):
            while os.getpgid(self.pid) != self.pid:  # until then, killing its group would miss it
                time.sleep(0.001)

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        assert self.poll() is not None, f"still running after {timeout} s"
        return self.poll()

    def send_signal(self, number):
        os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)


def _run(arguments, environment, log):
    os.setpgid(0, 0)
    with log.open("a") as output:
        os.dup2(output.fileno(), sys.stdout.fileno())
        os.dup2(output.fileno(), sys.stderr.fileno())
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["spanward", *arguments]
    fork_the_first_scrubber()
    main()
