"""Builds examples/vercel outside the checkout, with its packages kept in the user's cache."""

import shutil
import subprocess
from functools import partial
from pathlib import Path

from tests.integration.frameworks.environments import ROOT, cached

EXAMPLE = ROOT / "examples" / "vercel"
TEST_AGENT = Path(__file__).parent / "agents" / "vercel.ts"


def build_example(folder: Path) -> Path:
    """Type-checks and compiles it, and returns where the JavaScript is."""
    assert shutil.which("npm"), "These tests run the Vercel AI SDK, which needs Node.js 20 or newer and npm."
    packages = (
        cached("vercel", (EXAMPLE / "package-lock.json").read_text(), partial(install_packages, EXAMPLE))
        / "node_modules"
    )
    for source in (*EXAMPLE.glob("*.ts"), *EXAMPLE.glob("*.json"), TEST_AGENT):
        shutil.copy(source, folder)
    (folder / "node_modules").symlink_to(packages)
    subprocess.run([packages / ".bin" / "tsc"], cwd=folder, check=True)
    return folder / "dist"


def install_packages(project: Path, folder: Path) -> None:
    for manifest in project.glob("package*.json"):
        shutil.copy(manifest, folder)
    quietly = "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"
    subprocess.run(["npm", "ci", *quietly], cwd=folder, check=True)
