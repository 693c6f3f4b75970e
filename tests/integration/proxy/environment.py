"""The providers' SDKs and the coding agents, kept in the user's cache.

After changing sdks.in: `python -m tests.integration.proxy.environment`
"""

from functools import partial
from pathlib import Path

from tests.integration.frameworks.environments import Environment, cached, locked, uv
from tests.integration.frameworks.vercel import install_packages

LOCK, NODE = Path(__file__).with_name("sdks.lock"), Path(__file__).with_name("node")


def sdks() -> Environment:
    return locked("providers", LOCK)


def node_modules() -> Path:
    return cached("agents", (NODE / "package-lock.json").read_text(), partial(install_packages, NODE)) / "node_modules"


if __name__ == "__main__":
    options = "--universal", "--python-version=3.11", "--no-header", "--no-annotate"
    uv("pip", "compile", *options, LOCK.with_suffix(".in"), "--output-file", LOCK)
