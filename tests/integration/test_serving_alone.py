"""What `make run` installs is enough to serve."""

import os
import subprocess

from spanward_processors.scrubbing.recognizers import RECOGNIZERS
from tests.integration.frameworks.environments import ROOT, locked
from tests.support.gateway import Gateway, eventually

LOCK = ROOT / "serving.lock"
MAIN = "from spanward_collector.commands import main; main()"


def test_its_versions_are_those_that_are_tested():
    pins = [{line.split()[0] for line in lock.read_text().splitlines()} for lock in (LOCK, ROOT / "requirements.lock")]
    assert pins[0] <= pins[1], "Run `make lock`."


def test_it_serves_the_example_with_every_recognizer(tmp_path, new_backend, cleanup):
    python, hot = locked("serving", LOCK, "--no-deps").python, new_backend()
    source = {"PYTHONPATH": os.pathsep.join(str(ROOT / one) for one in ("collector", "processors"))}
    policy = {"workspaces": {"hot": hot.workspace()}, "scrub": {"recognizers": list(RECOGNIZERS)}}
    gateway = Gateway(tmp_path, policy, environment=source).start((python, "-c", MAIN))
    cleanup.callback(gateway.kill)
    exporting = {"OTEL_EXPORTER_OTLP_ENDPOINT": gateway.http, "no_proxy": "*"}
    subprocess.run([python, ROOT / "examples" / "agent.py", "tool-failure"], env=exporting, check=True)
    eventually(lambda: "<EMAIL_ADDRESS>" in hot)
