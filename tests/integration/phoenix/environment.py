"""A Python environment with Arize Phoenix, built from its lock file on first use and kept in the user's cache.

After changing phoenix.in: `python -m tests.integration.phoenix.environment`
"""

from pathlib import Path

from tests.integration.frameworks.environments import locked, uv

LOCK = Path(__file__).with_name("phoenix.lock")


def phoenix_python() -> Path:
    return locked("phoenix", LOCK).python


if __name__ == "__main__":
    options = "--universal", "--python-version=3.11", "--no-header", "--no-annotate"
    uv("pip", "compile", *options, LOCK.with_suffix(".in"), "--output-file", LOCK)
