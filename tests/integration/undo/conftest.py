"""A real PostgreSQL server on loopback, with a fresh database behind the `journal` fixture."""

import contextlib
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from tests.guard.conftest import *  # noqa: F403
from tests.integration.conftest import free_addresses
from tests.support.gateway import eventually


def postgres_programs(folder: Path) -> Path:
    if initdb := shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None):
        return Path(initdb).resolve().parent
    assert shutil.which("micromamba"), "These tests need PostgreSQL's server programs, or micromamba to install them."
    # The packages stay in the cache. They are unpacked beside the data, since root's cache is closed to other users.
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "spanward" / "conda"
    create = ["micromamba", "create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
    subprocess.run([*create, "--root-prefix", cache, "--prefix", folder / "programs", "postgresql"], check=True)
    return folder / "programs" / "bin"


@pytest.fixture(scope="package")
def postgres():
    """The server's URL, without a database."""
    (address,), password = free_addresses(1), secrets.token_hex()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        programs, options = postgres_programs(folder), {"cwd": folder, "env": {"LC_ALL": "C"}}
        (folder / "password").write_text(password)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            options["user"] = "nobody"
            shutil.chown(folder, "nobody")
        initdb = [programs / "initdb", "data", "--username=tests", "--pwfile=password", "--auth=scram-sha-256"]
        subprocess.run([*initdb, "--encoding=UTF8", "--no-sync"], check=True, stdout=subprocess.DEVNULL, **options)
        host, port = address.split(":")
        start = [programs / "postgres", "-D", "data", "-h", host, "-p", port, "-k", "", "-N", "300"]
        server = stack.enter_context(subprocess.Popen(start, **options))
        stack.callback(server.send_signal, signal.SIGINT)
        url = f"postgresql://tests:{password}@{address}"
        eventually(lambda: server.poll() is not None or accepts(url))
        assert server.poll() is None, "PostgreSQL did not start: see its standard error."
        yield url


def accepts(url):
    with contextlib.suppress(psycopg.OperationalError), psycopg.connect(f"{url}/postgres"):
        return True
    return False


@pytest.fixture
def journal(postgres):
    name = f"journal_{secrets.token_hex(4)}"
    with psycopg.connect(f"{postgres}/postgres", autocommit=True) as connection:
        connection.execute(f"create database {name}")
        yield f"{postgres}/{name}"
        connection.execute(f"drop database {name} with (force)")
