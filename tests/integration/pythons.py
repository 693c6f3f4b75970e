"""The Pythons at the ends of the supported ranges, from conda-forge. As a program, it prints the newest's path."""

import tomllib
from pathlib import Path

from packaging.specifiers import SpecifierSet

from tests.integration.frameworks.environments import ROOT, conda_programs


def supported_by(project: Path) -> list[str]:
    allowed = tomllib.loads((project / "pyproject.toml").read_text())["project"]["requires-python"]
    return list(SpecifierSet(allowed).filter(f"3.{minor}" for minor in range(100)))


def python(version: str) -> Path:
    return conda_programs(f"python{version.replace('.', '')}", (f"python={version}", "pip")) / "python"


def newest_python() -> Path:
    return python(supported_by(ROOT)[-1])


if __name__ == "__main__":
    print(newest_python())
