"""A Pydantic AI agent commits to a git repository until the gateway stops it. Its commits are reverted.

Needs `pip install 'pydantic-ai-slim[openai]'`, a running gateway, and a model behind OpenAI's API:

python examples/undo/coding_agent.py REPOSITORY GATEWAY_URL MODEL_URL [JOURNAL_URL]
"""

import os
import subprocess
import sys
from pathlib import Path

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from spanward_guard import Aborted, Call, Guard, Landed, NotLanded, current_call
from spanward_guard.adapters.pydantic_ai import protect

repository, gateway_url, model_url = Path(sys.argv[1]).resolve(), sys.argv[2], sys.argv[3]
provider = TracerProvider()
trace.set_tracer_provider(provider)
journal = sys.argv[4] if sys.argv[4:] else "sqlite:///.spanward/journal.db"
guard = Guard(gateway_url, on_unavailable="abort", timeout_seconds=30, journal=journal)
guard.instrument(provider)


def git(*arguments: str) -> str:
    return subprocess.check_output(["git", "-C", repository, *arguments], text=True).strip()


def newest_commit_saying(text: str) -> str:
    return git("log", "--max-count=1", "--format=%H", "--fixed-strings", f"--grep={text}")


def find_commit(call: Call) -> Landed | NotLanded:
    """Every commit carries the key of its call. One that has been reverted no longer counts."""
    commit = newest_commit_saying(call.key)
    return Landed(commit) if commit and not newest_commit_saying(f"This reverts commit {commit}") else NotLanded()


def revert(call: Call) -> None:
    if isinstance(find_commit(call), Landed):
        git("revert", "--no-edit", call.result)


@guard.tool(undo=revert, probe=find_commit)
def commit_file(path: str, text: str) -> str:
    """Writes a file in the top folder of the repository, and commits it."""
    file = repository / Path(path).name
    file.write_text(text)
    git("add", "--", file.name)
    git("commit", "--message", f"Change {file.name}", "--message", f"Call: {current_call().key}")
    return git("rev-parse", "HEAD")


models = OpenAIProvider(base_url=model_url, api_key=os.environ.get("OPENAI_API_KEY", "unused"))
Agent.instrument_all()
agent = protect(Agent(OpenAIChatModel("gpt-4o", provider=models), tools=[commit_file]), guard)

try:
    with guard.run("make the tests pass") as run:
        print(agent.run_sync("Make the tests pass.").output)
except Aborted as abort:
    print(f"{abort} The run is {run.status}.")
