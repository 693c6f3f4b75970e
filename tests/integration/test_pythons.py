"""The wheels on other Pythons than ours, with the newest dependencies that they allow in place of the locked ones."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.integration.deploy.validators import run
from tests.integration.frameworks.environments import GUARD, ROOT, uv
from tests.integration.pythons import newest_python, python, supported_by
from tests.support.console import Console
from tests.support.gateway import Gateway, eventually
from tests.support.spans import model, new_trace, root, turns

IMPORT_ALL = """
import importlib, pkgutil, sys
for package in map(importlib.import_module, sys.argv[2:]):
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        if not module.name.startswith(sys.argv[1]):
            importlib.import_module(module.name)
"""


def install(project, extras, interpreter, folder, *more):
    """Only from wheels, since a user may have no compiler."""
    run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder / "dist", cwd=project)
    [wheel], environment = (folder / "dist").iterdir(), folder / "environment"
    uv("venv", "--python", interpreter, environment)
    uv("pip", "install", "--python", environment, "--upgrade", "--only-binary=:all:", f"{wheel}[{extras}]", *more)
    return environment / "bin"


def test_the_gateway_receives_keeps_scrubs_and_aborts_on_the_newest_python(tmp_path, cleanup):
    programs = install(ROOT, "kafka", newest_python(), tmp_path)
    packages = "spanward_collector", "spanward_processors"
    run(programs / "python", "-c", IMPORT_ALL, "spanward_collector.scrubbing.names", *packages, cwd=tmp_path)
    scrub = {"recognizers": ["UK_NHS"], "paths": [{"path": "$.staff[?match(@.role, 'nurse')].nick"}]}
    gateway = Gateway(tmp_path, {"scrub": scrub})
    cleanup.callback(gateway.kill)
    gateway.start([programs / "spanward"], cwd=tmp_path)

    failed, looping = new_trace(), new_trace()
    said = {"output.value": '{"staff": [{"role": "nurse", "nick": "Sparrowhawk"}], "note": "NHS 9434765919"}'}
    gateway.send(model(failed, 2, attributes=said), root(failed, error="wrote to jane.doe@example.com"))
    assert gateway.checkpoint(looping, "model", *turns(looping, 8))["abort"]["rule"] == "turns"
    eventually(lambda: Console(gateway).ask(f"runs/{failed.hex()}")[0] == 200)
    assert "hot" in Console(gateway).settled(failed)["workspaces"]
    kept = run(programs / "spanward", "show", failed.hex(), "--json", "--data", gateway.data, cwd=tmp_path)
    assert set(re.findall(r"<([A-Z_]+)>", kept)) == {"EMAIL_ADDRESS", "UK_NHS", "REDACTED"}
    assert not re.search("jane.doe|Sparrowhawk|9434765919", kept)
    assert (gateway.stop(), "Traceback" in gateway.log) == (0, False)


def test_the_guard_stops_and_undoes_on_its_oldest_python(tmp_path, serve):
    extras, more = "encryption,identity,postgres,schema,testing", ("opentelemetry-exporter-otlp-proto-http", "pytest")
    interpreter = install(GUARD, extras, python(supported_by(GUARD)[0]), tmp_path, *more) / "python"
    run(interpreter, "-c", IMPORT_ALL, "spanward_guard.adapters.", "spanward_guard", cwd=tmp_path)
    run(interpreter, "-m", "compileall", "-q", shutil.copytree(GUARD / "spanward_guard/adapters", tmp_path / "copy"))
    run(interpreter, "-m", "pytest", cwd=shutil.copytree(ROOT / "examples/rollback_tests", tmp_path / "tests"))

    gateway = serve()
    environment = {"OTEL_EXPORTER_OTLP_ENDPOINT": gateway.http}
    played = run(interpreter, ROOT / "examples/guarded_agent.py", cwd=tmp_path, env=environment)
    story = Console(gateway).settled(bytes.fromhex(re.search("[0-9a-f]{32}", played)[0]))
    fates = {effect["fate"] for effect in story["side_effects"]["effects"]}
    assert story["agent_told"] and "undone" in fates and fates <= {"undone", "no_change"}


@pytest.fixture
def make(tmp_path):
    """In a folder whose environment was made with our Python, and is up to date."""
    for name in ("Makefile", "requirements.lock", "serving.lock", "pyproject.toml", "guard/pyproject.toml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / ".venv")
    for name in ("bin/pip", ".serving", ".guarded", ".ready"):
        (tmp_path / ".venv" / name).touch()
    options = {"cwd": tmp_path, "env": {"PATH": os.environ["PATH"]}, "capture_output": True, "text": True}
    return lambda *arguments: subprocess.run(["make", "setup", *arguments], **options)


def test_make_keeps_its_environment_until_another_python_is_named(make, tmp_path):
    assert "Nothing to be done" in make().stdout
    assert "Nothing to be done" in make(f"PYTHON={sys.executable}").stdout
    too_old, versions = python(supported_by(GUARD)[0]), supported_by(ROOT)
    assert "venv --clear" in make("--dry-run", f"PYTHON={too_old}").stdout
    assert f"needs Python {versions[0]} to {versions[-1]}" in make(f"PYTHON={too_old}").stderr
    assert make("PYTHON=no-such-python").returncode != 0
    assert (tmp_path / ".venv" / ".ready").exists()
