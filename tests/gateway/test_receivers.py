import asyncio
import gzip
import json
import socket
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.grpc import log_exporter as grpc_logs
from opentelemetry.exporter.otlp.proto.grpc import metric_exporter as grpc_metrics
from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc_traces
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http import log_exporter as http_logs
from opentelemetry.exporter.otlp.proto.http import metric_exporter as http_metrics
from opentelemetry.exporter.otlp.proto.http import trace_exporter as http_traces
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import SimpleLogRecordProcessor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from spanward_collector.otlp.codec import encode_json
from spanward_collector.otlp.protocol import GRPC_SERVICES, JSON
from spanward_collector.receivers import grpc as grpc_calls
from spanward_collector.receivers.ingress import Ingress
from spanward_processors.otlp.signals import Signal, signal_of, spans_in
from tests.recordings import PERSONAL, recordings
from tests.support.gateway import eventually
from tests.support.inprocess import running
from tests.support.spans import model, new_trace, request, root, span, turns

ADDRESS = "pat.okafor@example.org"


def exporters(gateway, protocol):
    if protocol == "grpc":
        kinds = grpc_traces.OTLPSpanExporter, grpc_logs.OTLPLogExporter, grpc_metrics.OTLPMetricExporter
        return [kind(gateway.grpc, compression=grpc.Compression.Gzip) for kind in kinds]
    kinds = {
        "traces": http_traces.OTLPSpanExporter,
        "logs": http_logs.OTLPLogExporter,
        "metrics": http_metrics.OTLPMetricExporter,
    }
    return [kind(f"{gateway.http}/v1/{signal}", compression=Compression.Gzip) for signal, kind in kinds.items()]


@pytest.mark.parametrize("protocol", ["grpc", "http"])
def test_the_real_sdk_sends_all_three_signals_and_each_leaves_scrubbed(shared, protocol):
    for_spans, for_logs, for_metrics = exporters(shared, protocol)
    tracers, loggers = TracerProvider(), LoggerProvider()
    meters = MeterProvider([PeriodicExportingMetricReader(for_metrics)])
    tracers.add_span_processor(SimpleSpanProcessor(for_spans))
    loggers.add_log_record_processor(SimpleLogRecordProcessor(for_logs))
    with pytest.raises(LookupError), tracers.get_tracer("tests").start_as_current_span("run"):
        loggers.get_logger("tests").emit(body=f"{protocol} wrote to {ADDRESS}")
        raise LookupError(f"{protocol} has no {ADDRESS}")
    loggers.get_logger("tests").emit(body=f"{protocol} idles for {ADDRESS}")
    meters.get_meter("tests").create_counter(f"{protocol}.mails").add(1, {"to": ADDRESS})
    for provider in (tracers, loggers, meters):
        provider.shutdown()

    eventually(lambda: all(f"{protocol} {words} <EMAIL_ADDRESS>" in shared.hot for words in ("wrote to", "has no")))
    eventually(lambda: f"{protocol} idles for <EMAIL_ADDRESS>" in shared.cold and f"{protocol}.mails" in shared.cold)
    assert ADDRESS not in shared.hot and ADDRESS not in shared.cold and ADDRESS not in shared.log


def test_nothing_personal_in_a_recorded_run_leaves_or_lies_on_disk(shared):
    sent = set()
    for recording in recordings():
        if recording.scenario == "retry_loop":
            for one in recording.requests():
                shared.send(one)
                sent |= {each.trace_id for each in spans_in(one)} if signal_of(one) is Signal.TRACES else set()
    eventually(lambda: all(shared.cold.made(trace, "summary") for trace in sent))
    assert (len(sent), "BAD-7" in shared.cold) == (10, True)
    files = [path for path in shared.data.iterdir() if path.is_file()]
    on_disk = b"".join(path.read_bytes() for path in files)
    assert not [value for value in PERSONAL if value in shared.hot or value in shared.cold or value.encode() in on_disk]
    assert not [path.name for path in (shared.data, *shared.data.iterdir()) if path.stat().st_mode & 0o077]


def test_http_takes_json_deflate_and_gzip_in_several_members(shared):
    traces = [new_trace() for _ in range(3)]
    first, second, third = (request(root(trace)) for trace in traces)
    serialized = third.SerializeToString()
    assert shared.post("/v1/traces", encode_json(first), {"Content-Type": "Application/JSON; charset=utf-8"})[:2] == (
        200,
        b"{}",
    )
    assert (
        shared.post("/v1/traces", zlib.compress(second.SerializeToString()), {"Content-Encoding": "deflate"})[0] == 200
    )
    assert (
        shared.post(
            "/v1/traces", gzip.compress(serialized[:9]) + gzip.compress(serialized[9:]), {"Content-Encoding": "GZIP"}
        )[0]
        == 200
    )
    eventually(lambda: all(map(shared.cold.numbers, traces)))


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        (b"\xff\xff\xff\xff", {}, 400, "protobuf"),
        (b'{"resourceSpans": [', {"Content-Type": JSON}, 400, "JSON"),
        (b"hello", {"Content-Encoding": "gzip"}, 400, "not valid gzip"),
        (gzip.compress(b"x" * 100)[:-12], {"Content-Encoding": "gzip"}, 400, "cut short"),
        (gzip.compress(bytes(9 << 20)), {"Content-Encoding": "gzip"}, 413, "limits.request_size"),
        (b"", {"Content-Encoding": "br"}, 415, "Content-Encoding"),
        (b"", {"Content-Type": "text/plain"}, 415, "Content-Type"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_http_request_is_told_why(shared, body, headers, status, cause):
    answer, reply, reply_headers = shared.post("/v1/traces", body, headers)
    message = (
        json.loads(reply)["message"] if reply_headers["Content-Type"] == JSON else Status.FromString(reply).message
    )
    assert (answer, cause in message) == (status, True)


@pytest.mark.parametrize(
    ("body", "code"), [(b"\xff\xff", "INVALID_ARGUMENT"), (bytes(9 << 20), "RESOURCE_EXHAUSTED")], ids=["junk", "large"]
)
@pytest.mark.parametrize("compression", [None, grpc.Compression.Gzip])
def test_a_bad_grpc_request_gets_the_specifications_code(shared, body, code, compression):
    with pytest.raises(grpc.RpcError) as refusal:
        shared.channel.unary_unary(f"/{GRPC_SERVICES['traces']}/Export")(body, compression=compression, timeout=30)
    assert refusal.value.code().name == code


def test_an_invalid_span_costs_only_itself(shared):
    trace = new_trace()
    partial = ExportTraceServiceResponse.FromString(shared.send(root(trace), span(b"short", 2))).partial_success
    assert (partial.rejected_spans, "trace id" in partial.error_message) == (1, True)
    eventually(lambda: shared.cold.numbers(trace) == [1])


def test_a_large_request_arrives_whole(shared):
    trace = new_trace()
    assert not shared.send(root(trace), *(span(trace, number, {"input.value": "x" * 9000}) for number in range(2, 701)))
    eventually(lambda: shared.cold.numbers(trace) == list(range(1, 701)))


def test_broken_http_puts_nothing_of_the_request_in_the_log(shared):
    with socket.create_connection(("127.0.0.1", int(shared.http.rpartition(":")[2]))) as connection:
        connection.sendall(b"POST /v1/traces HTTP/1.1\r\nAuthorization Bearer private-words\r\n\r\n")
        assert b" 400 " in connection.recv(1000)
    assert "private-words" not in shared.log


def test_parallel_callers_share_the_last_turn(shared):
    trace = new_trace()
    assert shared.checkpoint(trace, "tool", *turns(trace, 7)) == {
        "abort": None,
        "remaining": {"turns": 1, "tokens": 49_230},
        "spans_stored": True,
    }
    with ThreadPoolExecutor(8) as pool:
        aborts = [reply["abort"] for reply in pool.map(lambda _: shared.checkpoint(trace, "model"), range(8))]
    refused = {"rule": "turns", "limit": 8, "observed": 9, "message": "Turn 9 is over the limit of 8 turns."}
    assert (aborts.count(None), aborts.count(refused)) == (1, 7)
    eventually(lambda: shared.breaker.made(trace, "abort"))


@pytest.mark.parametrize(
    "query",
    ["next=model", "trace_id=abc&next=model", f"trace_id={'0' * 32}&next=tool", f"trace_id={'a' * 32}&next=dance"],
)
def test_a_bad_checkpoint_is_told_why(shared, query):
    status, reply, _ = shared.post(f"/v1/checkpoint?{query}")
    assert (status, "must be" in json.loads(reply)["message"]) == (400, True)


def test_a_person_can_stop_a_run_and_let_it_go_on(shared):
    trace = new_trace()
    assert "knows no run" in shared.command("abort", trace.hex(), check=False).stderr
    shared.checkpoint(trace, "model", model(trace, 2))
    shared.command("abort", trace.hex().upper(), "--by", "ada", "--reason", "wrong customer")
    assert shared.checkpoint(trace, "tool")["abort"]["message"] == "wrong customer"
    shared.command("lift", trace.hex(), "--by", "bo", "--reason", "right after all")
    assert shared.checkpoint(trace, "none")["remaining"]["turns"] == 8
    eventually(lambda: shared.breaker.made(trace, "lift"))
    assert [shared.breaker.made(trace, kind)[0]["spanward.breaker.by"] for kind in ("abort", "lift")] == ["ada", "bo"]


def test_traces_and_show_read_the_workspaces_of_a_running_gateway(shared):
    trace = new_trace()
    shared.send(
        *turns(trace, 9), span(trace, 20, name="[bold]\x1b[31mpay", parent=10, error=f"no {ADDRESS}"), root(trace)
    )
    eventually(lambda: shared.hot.made(trace, "summary") and not shared.metric("backlog_bytes"))
    listed = [
        json.loads(line) for line in shared.command("traces", "--json", "--reason", "breaker").stdout.splitlines()
    ]
    (run,) = [one for one in listed if one["trace_id"] == trace.hex()]
    assert (run["turns"], run["trip"], run["workspaces"]) == (9, "turns", ["hot", "cold", "breaker"])
    assert trace.hex() in shared.command("traces").stdout
    tree = shared.command("show", trace.hex()[:12]).stdout
    for words in (
        "9 turns",
        "the breaker tripped",
        "100 in, 10 out",
        "└─ [bold] [31mpay",
        "failed: no <EMAIL_ADDRESS>",
    ):
        assert words in tree


def test_grpc_uploads_that_stall_are_cancelled_and_make_way_for_others(tmp_path, monkeypatch):
    monkeypatch.setattr(grpc_calls, "UPLOAD_SECONDS", 0.5)
    over, method = threading.Event(), f"/{GRPC_SERVICES['traces']}/Export"

    def never():
        over.wait()
        yield b""

    def send(port):
        with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
            stalled = [channel.stream_unary(method).future(never(), timeout=30) for _ in range(20)]
            codes = {call.code() for call in stalled}
            over.set()
            channel.unary_unary(method)(request(root(new_trace())).SerializeToString(), timeout=30)
        return codes

    async def scenario():
        async with (
            running(tmp_path) as gateway,
            grpc_calls.grpc_receiver(Ingress(gateway), "127.0.0.1:0", None, 1) as port,
        ):
            assert await asyncio.to_thread(send, port) == {grpc.StatusCode.CANCELLED}
            assert gateway.store.ledger.get("accepted") == 1

    asyncio.run(scenario())
