"""A real framework, a real gateway and a real git repository."""

import contextlib
import subprocess
from pathlib import Path

import psycopg
import pytest

from tests.guard.test_examples import EXAMPLES
from tests.integration.frameworks.environments import environment_of
from tests.integration.frameworks.model_server import ModelServer, Reply


@pytest.fixture
def git(tmp_path):
    def git(*arguments):
        return subprocess.check_output(["git", "-C", tmp_path / "project", *arguments], text=True).strip()

    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "main.py").write_text("print('as it was')\n")
    git("init", "--quiet")
    for name, value in {"user.name": "Agent", "user.email": "agent@example.org", "commit.gpgsign": "false"}.items():
        git("config", name, value)
    git("add", "."), git("commit", "--message", "Begin")
    return git


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_the_commits_of_an_aborted_agent_are_reverted(serve, git, journal, database, tmp_path, cleanup):
    edits = [{"path": "main.py" if turn % 2 else f"new{turn}.py", "text": f"attempt = {turn}\n"} for turn in range(12)]
    models = cleanup.enter_context(contextlib.closing(ModelServer()))
    model = models.playing(Reply((("commit_file", edit),)) for edit in edits)
    before = git("rev-parse", "HEAD^{tree}")
    environment, journal = environment_of("pydantic_ai"), [journal] if database == "postgresql" else []
    variables = environment.variables | {"PYTHONPATH": f"{environment.variables['PYTHONPATH']}:{driver(tmp_path)}"}
    arguments = EXAMPLES / "coding_agent.py", tmp_path / "project", serve().http, model.url, *journal

    printed = environment.run(*arguments, env=variables)

    assert (printed, model.calls) == ("Turn 9 is over the limit of 8 turns. The run is rolled_back.\n", 8)
    assert [subject.split()[0] for subject in git("log", "--format=%s").splitlines()] == ["Revert"] * 8 + [
        "Change"
    ] * 8 + ["Begin"]
    assert (git("rev-parse", "HEAD^{tree}"), git("status", "--porcelain")) == (before, "")


def driver(tmp_path):
    """A folder that lends psycopg, and nothing else of this environment, to the framework's."""
    (folder := tmp_path / "driver").mkdir()
    for package in Path(psycopg.__file__).parents[1].glob("psycopg*"):
        (folder / package.name).symlink_to(package)
    return folder
