"""A Python environment for each agent framework, since their pins do not agree with one another.

Each is built from its lock file on first use and kept in the user's cache. The guard is not installed into it but put
on its path, so one environment serves every checkout and always runs the current source.

After changing locks/*.in or the guard's dependencies: `python -m tests.integration.frameworks.environments`
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[3]
GUARD = ROOT / "guard"
LOCKS = Path(__file__).with_name("locks")
FRAMEWORKS = sorted(lock.stem for lock in LOCKS.glob("*.lock"))
UV = "uv==0.13.15"

NO_PHONING_HOME = {
    "AGENT_FRAMEWORK_USER_AGENT_DISABLED": "true",
    "AZURE_TELEMETRY_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "NO_PROXY": "*",
}


@dataclass(frozen=True)
class Environment:
    python: Path

    @property
    def variables(self) -> dict[str, str]:
        """All that a process gets: none of the developer's keys, proxies or exporters."""
        return NO_PHONING_HOME | {"PATH": os.defpath, "PYTHONPATH": os.pathsep.join(map(str, (GUARD, ROOT)))}

    def start(self, *arguments, **options) -> subprocess.Popen[str]:
        return subprocess.Popen([self.python, *arguments], env=self.variables, text=True, **options)

    def run(self, *arguments, **options) -> str:
        """Runs Python to a successful end, and returns what it printed."""
        options = {"env": self.variables, "capture_output": True, "text": True, "timeout": 600} | options
        done = subprocess.run([self.python, *arguments], **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


def environment_of(framework: str) -> Environment:
    lock = LOCKS / f"{framework}.lock"
    needs = tomllib.loads((GUARD / "pyproject.toml").read_text())["project"]["dependencies"]

    def build(folder: Path) -> None:
        uv("venv", "--python", sys.executable, folder)
        uv("pip", "install", "--python", folder, "--requirement", lock, *needs)

    folder = cached(framework, f"{sys.base_prefix} {sys.version} {needs} {lock.read_text()}", build)
    return Environment(folder / "bin" / "python")


def locked(name: str, lock: Path, *options: str) -> Environment:
    """An environment with just what the lock file pins."""

    def build(folder: Path) -> None:
        uv("venv", "--python", sys.executable, folder)
        uv("pip", "install", "--python", folder, "--requirement", lock, *options)

    return Environment(cached(name, f"{sys.base_prefix} {sys.version} {lock.read_text()}", build) / "bin" / "python")


def packages(name: str, *pins: str) -> Path:
    """A folder for `sys.path` with just these packages, for this Python."""

    def build(folder: Path) -> None:
        uv("pip", "install", "--python", sys.executable, "--target", folder, "--no-deps", *pins)

    return cached(name, f"{sys.version} {pins}", build)


def cached(name: str, recipe: str, build: Callable[[Path], object]) -> Path:
    """A folder that `build` fills once for each recipe, however many processes ask at the same time."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "spanward"
    folder = cache / f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:16]}"
    cache.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        if not (folder / ".ready").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            (folder / ".ready").touch()
    return folder


def conda_programs(name: str, packages: tuple[str, ...]) -> Path:
    """The folder with the programs of these packages from conda-forge."""

    def build(folder: Path) -> None:
        assert shutil.which("micromamba"), f"These tests need micromamba, to install {', '.join(packages)}."
        create = "micromamba", "create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"
        places = "--root-prefix", folder.parent / "conda", "--prefix", folder / "programs"
        subprocess.run([*create, *places, *packages], stdout=subprocess.DEVNULL, check=True)

    return cached(name, str(packages), build) / "programs" / "bin"


def uv(*arguments) -> None:
    def install(folder: Path) -> None:
        subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "--target", folder, UV], check=True)

    subprocess.run([cached("uv", UV, install) / "bin" / "uv", "--quiet", *arguments], check=True)


if __name__ == "__main__":
    for name in FRAMEWORKS:
        options = "--universal", "--python-version=3.11", "--no-header", "--no-annotate"
        wanted = LOCKS / f"{name}.in", GUARD / "pyproject.toml"
        uv("pip", "compile", *options, *wanted, "--output-file", LOCKS / f"{name}.lock")
