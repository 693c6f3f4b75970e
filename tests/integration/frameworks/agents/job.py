"""One run that a test asks for, and the tools that the agent has in it."""

import json
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from openai import AsyncOpenAI
from opentelemetry import propagate

PROMPT = "When does my order arrive?"
MOST_STEPS = 100
"""For the frameworks' own limits, which are not to be what stops a run."""


@dataclass
class Job:
    model_url: str
    model: str = "gpt-4o"
    shape: str = "agent"
    """The function of the framework's module that builds and runs the agent."""
    name: str | None = None
    """Of the outermost agent."""
    stream: bool = False
    in_run: bool = True
    """Inside `guard.run`."""
    subagents: list[dict] = field(default_factory=list)
    """For `delegate`: a job for each, with the `url` of its process."""
    record: dict = field(default_factory=dict)
    """For the shapes that screen: what the customer's file holds."""
    tool_runs: list[str] = field(default_factory=list)

    def client(self) -> AsyncOpenAI:
        return AsyncOpenAI(base_url=self.model_url, api_key="unused", max_retries=0)

    @property
    def tools(self):
        def search(query: str) -> str:
            """Searches the orders."""
            self.tool_runs.append(query)
            return f"Found {query}."

        def update(order: str) -> str:
            """Changes an order."""
            self.tool_runs.append(order)
            raise ValueError(f"Order {order} is locked.")

        def delegate() -> str:
            """Sets all subagents to work at once."""
            headers = {}
            propagate.inject(headers)
            with ThreadPoolExecutor() as threads:
                return str(list(threads.map(lambda job: _ask(job, headers), self.subagents)))

        return [search, update, delegate]


def _ask(job: dict, headers: dict[str, str]) -> str:
    request = urllib.request.Request(job.pop("url"), json.dumps(job).encode(), headers)
    with urllib.request.urlopen(request) as reply:
        return reply.read().decode()
