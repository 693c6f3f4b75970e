"""The real OpenTelemetry Collector: built once from the sources in collector/, and run on loopback."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.gateway import eventually
from tests.support.otelcol import free_addresses, otelcol_program

CONFIGURATIONS = Path(__file__).parents[2] / "deploy" / "collector"
AGENTS_HALF = {
    "frameworks",
    "guard",
    "undo",
    "phoenix",
    "console",
    "proxy",
    "test_names.py",
    "test_packaging.py",
    "test_screening.py",
}
NO_TELEMETRY = {"service": {"telemetry": {"metrics": {"level": "none"}}}}


@dataclass(frozen=True)
class Collector:
    grpc: str
    http: str


@pytest.fixture(scope="session")
def otelcol():
    return otelcol_program()


@pytest.fixture
def run_collector(otelcol, tmp_path, cleanup):
    """Starts a Collector on a shipped configuration, with `changes` laid over it and these variables set."""

    def run(configuration, *changes, **variables):
        grpc, http = free_addresses(2)
        command = [otelcol, f"--config={CONFIGURATIONS / configuration}"]
        command += [f"--config=yaml:{json.dumps(change)}" for change in (NO_TELEMETRY, *changes)]
        environment = {"COLLECTOR_GRPC": grpc, "COLLECTOR_HTTP": http} | variables
        log = tmp_path / "collector.log"
        with log.open("w") as output:
            process = cleanup.enter_context(subprocess.Popen(command, env=environment, stdout=output, stderr=output))
        cleanup.callback(lambda: print(log.read_text()))  # pytest shows it when the test fails.
        cleanup.callback(process.kill)
        eventually(lambda: "Everything is ready" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        return Collector(f"http://{grpc}", f"http://{http}")

    return run


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Two halves run side by side. No server, port or cached build is used by both."""
    for item in items:
        is_agents = not AGENTS_HALF.isdisjoint(item.path.relative_to(Path(__file__).parents[1]).parts)
        item.add_marker(pytest.mark.xdist_group("agents" if is_agents else "servers"))
