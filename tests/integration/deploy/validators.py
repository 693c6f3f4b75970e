"""The programs that check deploy/, each pinned, installed on first use and kept in the user's cache."""

import shutil
import subprocess
import sys
from pathlib import Path

from tests.integration.frameworks.environments import cached, conda_programs, uv

HERE = Path(__file__).parent
DEPLOY = HERE.parents[2] / "deploy"
CONDA_PACKAGES = "bicep=0.29.47", "dotnet=8.0.408", "docker-compose=5.5.1"


def run(*command, **options) -> str:
    """Runs it to a successful end, and returns all that it printed."""
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def conda_program(name: str) -> Path:
    return conda_programs("deploy-conda", CONDA_PACKAGES) / name


def node_modules() -> Path:
    def build(folder: Path) -> None:
        assert shutil.which("npm"), "These tests need Node.js 20 or newer and npm."
        for manifest in (HERE / "node").glob("package*.json"):
            shutil.copy(manifest, folder)
        run("npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier", cwd=folder)

    return cached("deploy-node", (HERE / "node" / "package-lock.json").read_text(), build) / "node_modules"


def kubernetes_validate() -> Path:
    """It carries Kubernetes' own schemas, and so needs no cluster and no network."""
    lock = HERE / "kubernetes-validate.lock"

    def build(folder: Path) -> None:
        uv("venv", "--python", sys.executable, folder)
        uv("pip", "install", "--python", folder, "--requirement", lock)

    recipe = f"{sys.base_prefix} {sys.version} {lock.read_text()}"
    return cached("kubernetes-validate", recipe, build) / "bin" / "kubernetes-validate"
