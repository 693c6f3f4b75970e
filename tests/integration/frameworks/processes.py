"""The test's end of an agent process, which stays up for many runs because a framework takes seconds to import."""

import json
import subprocess
import urllib.request
from dataclasses import dataclass

from tests.integration.frameworks.model_server import Model


@dataclass(frozen=True)
class Outcome:
    trace_id: str
    tool_runs: int
    answer: str | None = None
    aborted: str | None = None
    """The rule, if the caller got `Aborted`."""
    error: str | None = None
    """The traceback, if it got anything else."""


class AgentProcess:
    """The process prints its address when it is ready, takes a job as JSON there, and answers with the outcome."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process
        self.url = process.stdout.readline().strip()
        assert self.url, "The agent did not start: see its standard error."

    def run(self, model: Model, /, **job) -> Outcome:
        """`job` has the fields of `agents.job.Job`."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(self.url, json.dumps({"model_url": model.url} | job).encode(), timeout=120) as reply:
            return Outcome(**json.load(reply))
