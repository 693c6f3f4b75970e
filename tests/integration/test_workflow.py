"""The example workflow, checked by the real actionlint, and its gate step run as GitHub would run it."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from spanward_collector.otlp.codec import encode_json
from tests.support.commands import SPANWARD
from tests.support.spans import model, new_trace, request

WORKFLOW = Path(__file__).parents[2] / "examples" / "ci" / "model-gate.yml"
VERSION = "1.7.12"


@pytest.fixture(scope="module")
def actionlint():
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "spanward" / f"actionlint-{VERSION}"
    if program := shutil.which("actionlint") or shutil.which("actionlint", path=cache / "bin"):
        return program
    assert shutil.which("micromamba"), "This test needs actionlint, or micromamba to install it from conda-forge."
    subprocess.run(
        ["micromamba", "create", "-qy", "-p", cache, "-c", "conda-forge", f"actionlint={VERSION}"], check=True
    )
    return cache / "bin" / "actionlint"


def test_actionlint_accepts_the_workflow_and_not_a_broken_one(actionlint):
    for text, status in ((WORKFLOW.read_text(), 0), (WORKFLOW.read_text().replace("secrets.", "secret."), 1)):
        done = subprocess.run([actionlint, "-"], input=text, capture_output=True, text=True)
        assert done.returncode == status, done.stdout


def test_the_last_step_fails_on_a_regression_and_says_why(tmp_path):
    for name, tokens in (("baseline", 100), ("candidate", 200)):
        lines = (encode_json(request(model(new_trace(), 2, tokens))) for _ in range(30))
        (tmp_path / f"{name}.jsonl").write_bytes(b"\n".join(lines))
    step = yaml.safe_load(WORKFLOW.read_text())["jobs"]["gate"]["steps"][-1]["run"]
    environment = {"PATH": f"{Path(SPANWARD).parent}:{os.environ['PATH']}", "GITHUB_STEP_SUMMARY": "summary"}
    assert subprocess.run(["bash", "-eo", "pipefail", "-c", step], cwd=tmp_path, env=environment).returncode == 1
    assert "Regression in tokens" in (tmp_path / "summary").read_text()
