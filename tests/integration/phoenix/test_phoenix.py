"""The real Arize Phoenix as the only backend, with the recipe in docs/guide/backends.md."""

import contextlib
import json
import re
import subprocess
import time
import urllib.request
from collections import Counter
from pathlib import Path

import psutil
import pytest
import yaml

from spanward_collector.otlp.protocol import PROTOBUF
from spanward_processors.otlp.signals import Signal, signal_of, spans_in
from tests.integration.conftest import free_addresses
from tests.integration.frameworks.environments import NO_PHONING_HOME, ROOT
from tests.integration.phoenix.environment import phoenix_python
from tests.recordings import recordings
from tests.support.backend import Backend
from tests.support.gateway import ForkedGateway, eventually
from tests.support.spans import PAYLOAD, model, new_trace, root, span, turns

KEEP_TO_ITSELF = NO_PHONING_HOME | {
    "PHOENIX_TELEMETRY_ENABLED": "false",
    "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
    "PHOENIX_ALLOWED_SANDBOX_PROVIDERS": "NONE",
    "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
    "PHOENIX_ENABLE_MCP_SERVER": "false",
}
SCENARIOS = "ok", "retry_loop"
OPEN = urllib.request.build_opener(urllib.request.ProxyHandler({})).open


class Phoenix(Backend):
    """Phoenix discards a span that it has, which would hide a repeat. So exports go through this, which counts."""

    def __init__(self, url):
        super().__init__()
        self.url, self.answer = url, self._pass_on

    def _pass_on(self, body):
        with OPEN(urllib.request.Request(f"{self.url}/v1/traces", body, {"Content-Type": PROTOBUF})) as reply:
            return reply.status, {}, reply.read()

    def stored(self, trace):
        """By span id, once it has stored all that it was sent of the run, up to its summary."""
        eventually(lambda: self.made(trace, "summary"))

        def all_of_them():
            time.sleep(0.05)  # asking more often only keeps it from storing
            with (
                contextlib.suppress(OSError),
                OPEN(f"{self.url}/v1/projects/default/spans?limit=1000&trace_id={trace.hex()}") as reply,
            ):
                found = {one["context"]["span_id"]: one for one in json.load(reply)["data"]}
                return found.keys() == self.sent(trace).keys() and found

        return eventually(all_of_them)

    def sent(self, trace):
        return Counter(
            one.span_id.hex() for sent in list(self.requests) for one in spans_in(sent) if one.trace_id == trace
        )


@pytest.fixture(scope="module")
def phoenix(tmp_path_factory):
    folder, (address,) = tmp_path_factory.mktemp("phoenix"), free_addresses(1)
    host, port = address.split(":")
    variables = {"HOME": str(folder), "PHOENIX_WORKING_DIR": str(folder), "PHOENIX_HOST": host, "PHOENIX_PORT": port}
    command = phoenix_python(), Path(__file__).with_name("start.py"), "serve"
    with contextlib.ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("w"))
        options = {"env": KEEP_TO_ITSELF | variables, "cwd": folder, "stdout": log, "stderr": log}
        process = stack.enter_context(subprocess.Popen(command, **options))
        stack.callback(process.kill)

        def is_up():
            assert process.poll() is None, (folder / "log").read_text()
            with contextlib.suppress(OSError), OPEN(f"http://{address}/healthz"):
                return True

        eventually(is_up, 300)
        assert {one.laddr.ip for one in psutil.Process(process.pid).net_connections()} == {host}
        yield stack.enter_context(contextlib.closing(Phoenix(f"http://{address}")))


@pytest.fixture(scope="module")
def gateway(phoenix, tmp_path_factory):
    recipe = re.search(
        r"## Arize Phoenix.*?```yaml\n(.*?)```", (ROOT / "docs" / "guide" / "backends.md").read_text(), re.DOTALL
    )[1]
    policy = yaml.safe_load(recipe.replace("http://127.0.0.1:6006", phoenix.endpoint))
    with ForkedGateway(tmp_path_factory.mktemp("gateway"), policy | {"sampling": {"settle_after": "1s"}}) as gateway:
        yield gateway


def named(stored, name):
    return [one for one in stored.values() if one["name"] == name]


def test_recorded_runs_arrive_whole_and_once_with_their_aborts(gateway, phoenix):
    runs = []
    for recording in [one for one in recordings() if one.scenario in SCENARIOS]:
        requests = recording.requests()
        for request in requests:
            gateway.send(request)
        runs.append(
            (recording, [span for one in requests if signal_of(one) is Signal.TRACES for span in spans_in(one)])
        )
    assert any(recording.truth["trip"] for recording, _ in runs)

    for recording, spans in runs:
        stored = phoenix.stored(trace := spans[0].trace_id)
        assert set(phoenix.sent(trace).values()) == {1}, recording
        own = {key: one["parent_id"] or "" for key, one in stored.items() if not one["name"].startswith("spanward.")}
        assert own == {one.span_id.hex(): one.parent_span_id.hex() for one in spans}, recording
        aborts = named(stored, "spanward.abort")
        rules = [(one["status_code"], one["attributes"]["spanward.breaker.rule"]) for one in aborts]
        assert rules == ([("ERROR", trip)] if (trip := recording.truth["trip"]) else []), recording
        assert all(one["parent_id"] in own for one in aborts), recording
    assert gateway.metric("spans_delivered_total", destination="hot/otlp") == gateway.metric("spans_accepted_total")


def with_own_ids(*spans):
    """Phoenix wants span ids to be unique across all traces."""
    for one in spans:
        one.span_id = one.trace_id[:7] + one.span_id[7:]
        one.parent_span_id = one.parent_span_id and one.trace_id[:7] + one.parent_span_id[7:]
    return spans


def test_an_aborted_run_has_its_payloads_scrubbed_and_a_success_has_none(gateway, phoenix):
    aborted, fine = new_trace(), new_trace()
    gateway.send(*with_own_ids(*turns(aborted, 9), root(aborted, {"note": "for jane.doe@example.com"})))
    gateway.send(*with_own_ids(*turns(fine, 2), root(fine)))
    stored = phoenix.stored(aborted)
    assert [PAYLOAD in json.dumps(one) for one in named(stored, "chat")] == [True] * 9
    assert named(stored, "run")[0]["attributes"]["note"] == "for <EMAIL_ADDRESS>"
    assert [PAYLOAD in json.dumps(one) for one in named(phoenix.stored(fine), "chat")] == [False] * 2


def test_phoenix_keeps_the_first_copy_of_a_span_that_a_late_error_restores(gateway, phoenix):
    """As docs/guide/backends.md warns."""
    gateway.send(*with_own_ids(model(trace := new_trace(), 2), root(trace)))
    phoenix.stored(trace)
    gateway.send(*with_own_ids(span(trace, 3, error="too late")))
    eventually(lambda: len(phoenix.made(trace, "summary")) == 2)
    stored = phoenix.stored(trace)
    assert named(stored, "step")[0]["status_message"] == "too late"
    assert phoenix.in_full(trace)
    assert [PAYLOAD in json.dumps(one) for one in named(stored, "chat")] == [False]
