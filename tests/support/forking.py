"""The `spanward` command in a process that is forked with its imports done, which are half the cost of a gateway."""

import multiprocessing
import multiprocessing.forkserver
import os
import signal
import sys
from pathlib import Path
from unittest.mock import patch

from spanward_collector.commands import main

ROOT = Path(__file__).parents[2]


class Forked:
    """As much of `subprocess.Popen` as the tests use. It leads a process group, and appends its output to `log`."""

    def __init__(self, arguments, environment, log):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__, "tests.support.preloaded"])
        with patch.dict(os.environ, PYTHONPATH=str(ROOT)):  # the server does not get `sys.path` for what it preloads
            multiprocessing.forkserver.ensure_running()
        self._process = context.Process(target=_run, args=([*map(str, arguments)], environment, log))
        self._process.start()
        self.pid = self._process.pid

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
    main()
