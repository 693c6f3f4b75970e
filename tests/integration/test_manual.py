"""The manual's examples that need a shell, the default ports, the Collector or Prometheus."""

import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess

import pytest
import yaml

from spanward_collector.otlp.protocol import PROTOBUF
from tests.docs.pages import ROOT, blocks_of, each, yaml_blocks
from tests.integration.conftest import NO_TELEMETRY
from tests.integration.test_prometheus import promtool  # noqa: F401
from tests.support.gateway import eventually
from tests.support.otelcol import free_addresses
from tests.support.provider import Provider
from tests.support.spans import request, root, span

DEFAULT_PORTS = 4317, 4318, 4319


@pytest.fixture
def clone(tmp_path):
    """What the first screen uses of a clone, with the installation done: its inputs are older than any `.venv`."""
    for name in (".venv", "examples", "Makefile"):
        (tmp_path / name).symlink_to(ROOT / name)
    for name in ("requirements.lock", "serving.lock", "pyproject.toml", "guard/pyproject.toml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        os.utime(shutil.copy(ROOT / name, tmp_path / name), (0, 0))
    assert (tmp_path / ".venv" / ".ready").exists(), "Run `make setup` first."
    return tmp_path


def test_the_first_screen_of_the_readme_works_as_written(clone, cleanup, new_backend):
    for port in DEFAULT_PORTS:
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            pytest.fail(f"The README's commands need port {port}, which is in use. Stop what has it, and try again.")
    blocks = [block for block in blocks_of("README.md", "sh") if block.heading == "Spanward"]
    lines = [shlex.join(shlex.split(line, comments=True)) for block in blocks for line in block.source.splitlines()]
    _demo, serve, *others = lines  # the demo has a test of its own
    provider = new_backend(Provider)
    serve = re.sub(r"https://[\w.]+", provider.url, serve)
    variables = {name: value for name, value in os.environ.items() if not re.match("OTEL_|SPANWARD_|MAKE|ARGS$", name)}
    shell = {"shell": True, "cwd": clone, "env": variables | {"no_proxy": "*"}, "text": True}

    with (log := clone / "log").open("w") as output:
        gateway = cleanup.enter_context(subprocess.Popen(serve, stdout=output, stderr=output, process_group=0, **shell))
    cleanup.callback(lambda: gateway.poll() is None and os.killpg(gateway.pid, signal.SIGKILL))
    eventually(lambda: "export OTEL" in log.read_text() or gateway.poll() is not None, 120)
    assert gateway.poll() is None, log.read_text()

    def run(line):
        done = subprocess.run(line, capture_output=True, timeout=120, **shell)
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
        return done.stdout

    openai, anthropic, traces, show, console, export, agent = others
    assert all(line in log.read_text() for line in (openai, anthropic, export))
    assert "Turn 9 is over the limit" in run(f"{openai} && .venv/bin/python examples/plain_agent.py 2>&1 || true")
    trace_id = eventually(lambda: re.search(r"([0-9a-f]{8,}).*turns", run(traces)))[1]
    assert "Turn 9 is over the limit" in run(show.replace("TRACE_ID", trace_id))
    assert run(console).startswith("http://127.0.0.1:4319/")
    trace_id = run(f"{export} && {agent}").split()[0]
    eventually(lambda: re.search(f"{trace_id[:8]}.*turns", run(traces)))


@each(yaml_blocks("prometheus"))
def test_prometheus_takes_a_configuration(block, promtool, tmp_path):  # noqa: F811
    (file := tmp_path / "prometheus.yaml").write_text(block.source)
    assert "SUCCESS" in promtool("check", "config", "--syntax-only", file)


def test_the_collector_takes_each_pages_configuration(otelcol):
    """A page's later blocks are laid over its first."""
    blocks = yaml_blocks("collector")
    for page in {block.page for block in blocks}:
        layers = [f"--config=yaml:{block.source}" for block in blocks if block.page == page]
        subprocess.run([otelcol, "validate", *layers], env={"BACKEND_URL": "http://127.0.0.1:1"}, check=True)


def test_the_tail_sampler_and_its_translation_keep_and_remove_the_same(otelcol, serve, new_backend, cleanup):
    collector, policy, side_by_side = (
        block.source for block in blocks_of("docs/guide/collector.md#coming-from-the-collectors-tail-sampler", "yaml")
    )
    old, new = new_backend(), new_backend()
    gateway = serve(yaml.safe_load(policy), environment={"BACKEND_URL": new.endpoint})
    (address,) = free_addresses(1)
    layers = collector.replace("127.0.0.1:4318", address), side_by_side.replace("http://127.0.0.1:4418", gateway.http)
    command = [otelcol, *(f"--config=yaml:{layer}" for layer in (*layers, json.dumps(NO_TELEMETRY)))]
    with (log := gateway.folder / "collector.log").open("w") as output:
        process = cleanup.enter_context(subprocess.Popen(command, env={"BACKEND_URL": old.endpoint}, stderr=output))
    cleanup.callback(process.kill)
    eventually(lambda: "Everything is ready" in log.read_text() or process.poll() is not None)
    assert process.poll() is None, log.read_text()

    private = {"note": "ines@example.org is E-12345", "member_number": "m-778899"}
    plain, failed, slow, pilot = (bytes([number] * 16) for number in range(1, 5))  # in neither sample
    spans = [root(plain), root(failed, private, error="no"), root(slow), span(slow, 2, at=40_000)]
    body = request(*spans, root(pilot, {"tenant.id": "acme"})).SerializeToString()
    assert gateway.fetch(f"http://{address}/v1/traces", body, {"Content-Type": PROTOBUF})[0] == 200

    for backend in (old, new):
        eventually(lambda backend=backend: len(backend.spans()) >= 4)
        assert {one.trace_id for one in backend.spans()} == {failed, slow, pilot}
        assert " is " in backend
        assert [value for value in ("ines@example.org", "E-12345", "m-778899") if value in backend] == []
