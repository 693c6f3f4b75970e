"""A Python environment with the SDKs of Langfuse, LangSmith and MLflow, kept in the user's cache.

After changing sdks.in: `python -m tests.integration.vendors.environment`
"""

from pathlib import Path

from tests.integration.frameworks.environments import Environment, locked, uv

LOCK = Path(__file__).with_name("sdks.lock")


def sdks() -> Environment:
    return locked("vendors", LOCK)


if __name__ == "__main__":
    options = "--universal", "--python-version=3.11", "--no-header", "--no-annotate"
    uv("pip", "compile", *options, LOCK.with_suffix(".in"), "--output-file", LOCK)
