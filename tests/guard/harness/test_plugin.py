"""The plugin in a real pytest, on the example."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[3]
EXAMPLE = ROOT / "examples" / "rollback_tests"


def pytest_in(folder, *arguments):
    command = [sys.executable, "-m", "pytest", "-p", "spanward_pytest", "-p", "no:cacheprovider", *arguments]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": "", "COLUMNS": "200"}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300).stdout


def test_the_example_passes_and_a_wrong_scenario_fails_only_once_it_is_reviewed(tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "project")
    wrong = (folder / "checkout.rollback.yaml").read_text().replace("[void, release]", "[release]")
    (folder / "draft.rollback.yml").write_text(f"drafted_by: a model\n{wrong}")
    (folder / "reviewed.rollback.yml").write_text(f"drafted_by: a model\nreviewed_by: me\n{wrong}")
    (folder / "other.yaml").write_text("not: a scenario")
    output = pytest_in(folder, "-v", "-rs", "-k", "checkout or not sweep")
    assert [line.split()[:2] for line in output.splitlines() if line.endswith("%]")] == [
        ["checkout.rollback.yaml::run", "PASSED"],
        ["checkout.rollback.yaml::sweep", "PASSED"],
        ["draft.rollback.yml::run", "SKIPPED"],
        ["reviewed.rollback.yml::run", "FAILED"],
        ["test_refusal.py::test_a_refused_card_frees_the_stock", "PASSED"],
    ]
    assert "wrong_compensations: expected release; got charge, reserve" in output
    assert "checkout.rollback.yaml::run: criterion: The voided charge leaves no hold on the card." in output
    assert "harness.py" not in output


def test_a_project_without_scenarios_imports_nothing_else(tmp_path):
    (tmp_path / "test_other.py").write_text(
        "import sys\n"
        "def test_modules():\n"
        "    assert 'spanward_pytest' in sys.modules\n"
        "    assert not {'spanward_guard', 'yaml', 'pydantic', 'sqlalchemy', 'opentelemetry'} & set(sys.modules)\n"
    )
    assert "1 passed" in pytest_in(tmp_path, "-q")


def test_the_manual_shows_the_examples_scenario():
    assert (EXAMPLE / "checkout.rollback.yaml").read_text() in (ROOT / "docs" / "guard" / "testing.md").read_text()
