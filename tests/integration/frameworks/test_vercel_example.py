"""The example program as a user runs it. Its adapter is in test_stopping.py with the others."""

import os
import socket
import subprocess

from tests.integration.frameworks import scripts
from tests.integration.frameworks.model_server import ANSWER


def run_example(javascript, model, endpoint):
    variables = {"MODEL_URL": model.url, "MODEL": "gpt-4o", "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint}
    variables |= {"PATH": os.environ["PATH"], "OTEL_EXPORTER_OTLP_TIMEOUT": "1000"}
    command = ["node", javascript / "agent.js"]
    return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120, check=True)


def test_it_says_why_it_was_stopped(javascript, models, gateway):
    model = models.playing(scripts.searches())
    assert run_example(javascript, model, gateway.http).stdout.startswith("Stopped by the rule turns.")
    assert model.calls == 8


def test_it_warns_and_goes_on_without_a_gateway(javascript, models):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{not_listening.getsockname()[1]}"
        done = run_example(javascript, models.playing(scripts.searches(1)), endpoint)
    assert done.stdout.strip() == ANSWER
    assert "gateway is unavailable" in done.stderr
