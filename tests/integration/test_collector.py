"""The configurations in deploy/collector, with the real Collector and a real gateway."""

import subprocess
import urllib.request
from pathlib import Path

import grpc
import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from spanward_collector.otlp.protocol import GRPC_SERVICES, PROTOBUF
from spanward_processors.otlp.signals import Signal, signal_of
from tests.support.gateway import eventually
from tests.support.spans import logs, model, new_trace, request, root, turns

EMAIL = "jane.doe@example.com"
WORKSPACES = ("hot", "cold", "breaker")


def send_grpc(target, message):
    with grpc.insecure_channel(address(target.grpc), [("grpc.enable_http_proxy", 0)]) as channel:
        export = channel.unary_unary(f"/{GRPC_SERVICES[signal_of(message)]}/Export")
        export(message.SerializeToString(), timeout=60)


def send_http(target, message):
    url, headers = f"{target.http}/v1/{signal_of(message)}", {"Content-Type": PROTOBUF}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    opener.open(urllib.request.Request(url, message.SerializeToString(), headers), timeout=60).close()


def address(url):
    return url.removeprefix("http://")


def play_two_runs(send, target):
    """A success and a runaway, with a log record and a metric. Returns the two trace ids."""
    fine, runaway = new_trace(), new_trace()
    metric = {"name": "queue.depth", "gauge": {"data_points": [{"as_int": 3}]}}
    send(target, request(*turns(fine, 2), root(fine)))
    send(target, logs(runaway, f"wrote to {EMAIL}"))
    send(target, request(*turns(runaway, 9), root(runaway)))
    send(target, ExportMetricsServiceRequest(resource_metrics=[{"scope_metrics": [{"metrics": [metric]}]}]))
    return fine, runaway


def expect_the_tiers(fine, runaway, *, hot, cold, breaker):
    [abort] = eventually(lambda: breaker.made(runaway, "abort"))
    assert abort["spanward.breaker.rule"] == "turns"
    eventually(lambda: hot.in_full(runaway) == list(range(2, 11)))
    eventually(lambda: "wrote to <EMAIL_ADDRESS>" in hot)
    eventually(lambda: cold.numbers(fine) == [1, 2, 3])
    eventually(lambda: "queue.depth" in cold)
    assert not hot.in_full(fine) and not cold.in_full(fine)
    assert EMAIL not in hot and EMAIL not in cold


@pytest.fixture
def backends(new_backend):
    return {name: new_backend() for name in WORKSPACES}


@pytest.fixture
def gateway(serve, backends):
    return serve({"workspaces": {name: backend.workspace() for name, backend in backends.items()}})


@pytest.fixture
def in_front(run_collector, gateway):
    return lambda *changes: run_collector("in-front.yaml", *changes, SPANWARD_GRPC=address(gateway.grpc))


@pytest.fixture
def behind(run_collector, serve, new_backend):
    """A gateway that sends every workspace through the Collector, and the backend after that."""

    def start(protocol):
        backend = new_backend()
        collector = run_collector("behind.yaml", BACKEND_URL=backend.endpoint)
        otlp = {"endpoint": collector.grpc if protocol == "grpc" else collector.http, "protocol": protocol}
        return serve({"workspaces": {name: {"otlp": otlp} for name in WORKSPACES}}), backend

    return start


@pytest.mark.parametrize("name", ["in-front.yaml", "behind.yaml", "split.yaml", "kafka.yaml"])
def test_a_configuration_is_valid_with_no_variable_set(otelcol, name):
    configuration = Path(__file__).parents[2] / "deploy" / "collector" / name
    subprocess.run([otelcol, "validate", f"--config={configuration}"], env={}, check=True)


@pytest.mark.parametrize("send", [send_grpc, send_http])
def test_in_front(in_front, backends, send):
    expect_the_tiers(*play_two_runs(send, in_front()), **backends)


@pytest.mark.parametrize("encoding", ["proto", "json"])
def test_in_front_with_the_http_exporter_instead(in_front, gateway, backends, encoding):
    collector = in_front(
        {"exporters": {"otlp_http": {"endpoint": gateway.http, "encoding": encoding}}},
        {"service": {"pipelines": {signal: {"exporters": ["otlp_http"]} for signal in Signal}}},
    )
    expect_the_tiers(*play_two_runs(send_grpc, collector), **backends)


def test_in_front_takes_a_request_above_the_usual_four_mebibytes(in_front, backends):
    trace = new_trace()
    send_grpc(in_front(), request(model(trace, 2, attributes={"prompt": "word " * 2**20}), root(trace)))
    eventually(lambda: backends["cold"].numbers(trace) == [1, 2])


def test_in_front_holds_spans_while_the_gateway_restarts(in_front, gateway, backends):
    collector = in_front()
    gateway.kill()
    runs = play_two_runs(send_grpc, collector)
    gateway.start()
    expect_the_tiers(*runs, **backends)


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_behind(behind, protocol):
    gateway, backend = behind(protocol)
    expect_the_tiers(*play_two_runs(send_grpc, gateway), hot=backend, cold=backend, breaker=backend)


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_behind_the_gateway_keeps_spans_while_the_backend_is_down(behind, protocol):
    gateway, backend = behind(protocol)
    backend.go_down()
    runs = play_two_runs(send_grpc, gateway)
    eventually(lambda: backend.headers)
    backend.come_back()
    expect_the_tiers(*runs, hot=backend, cold=backend, breaker=backend)
