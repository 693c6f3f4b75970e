"""The guard against gateways that are absent, slow or particular."""

import contextlib
import datetime
import ipaddress
import json
import socket
import ssl
import subprocess
import sys
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from spanward_guard import Aborted, Guard
from spanward_guard.gateway import backlog
from spanward_processors.otlp.signals import spans_in

GO_ON = {"abort": None, "remaining": {"turns": 1}, "spans_stored": True}
STOP = GO_ON | {"abort": {"rule": "turns", "limit": 8, "observed": 9, "message": "over"}}


class StandIn(BaseHTTPRequestHandler):
    """The server's `answer(path, names)` gives a status, a reply, or None to hang up."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        names = [span.name for span in spans_in(ExportTraceServiceRequest.FromString(body))]
        answer = self.server.answer(self.path, names)
        self.server.requests.append((self.path, names, self.client_address, answer))
        if answer is None:
            self.close_connection = True
            return
        reply = json.dumps(answer).encode()
        self.send_response(answer if isinstance(answer, int) else 200)
        self.send_header("Content-Length", len(reply))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass


@pytest.fixture
def stand_in(cleanup, provider):
    def start(answer=lambda path, names: GO_ON, tls=None):
        server = cleanup.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), StandIn))
        server.socket = tls.wrap_socket(server.socket, server_side=True) if tls else server.socket
        server.answer, server.requests = answer, []
        server.url = f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        cleanup.callback(server.shutdown)
        cleanup.callback(empty_the_outbox, server)
        return server

    def empty_the_outbox(server):
        server.answer = lambda path, names: GO_ON
        provider.shutdown()

    return start


def exported(server):
    stored = (names for path, names, _, answer in server.requests if path == "/v1/traces" and answer == GO_ON)
    return {name for names in stored for name in names}


@pytest.mark.parametrize("answer", [503, None, "a proxy's page"])
def test_an_unavailable_gateway_is_asked_once_and_warned_of_once(stand_in, caplog, answer):
    server = stand_in(lambda path, names: answer)
    with Guard(server.url).run() as run:
        assert [run.checkpoint("model") for _ in range(5)] == [{}] * 5
    assert (len({path for path, *_ in server.requests}), len(caplog.records)) == (1, 1)


def test_a_trace_that_gets_no_answer_frees_no_other(stand_in):
    answers = iter([503, STOP])
    guard = Guard(stand_in(lambda path, names: next(answers)).url)
    with guard.run() as run:
        assert run.checkpoint("model") == {}
    with pytest.raises(Aborted, match="over"), guard.run() as run:
        run.checkpoint("model")


def test_spans_that_get_no_answer_do_not_hold_up_those_of_other_traces(stand_in, new_guard, provider):
    server, tracer = stand_in(lambda path, names: 503 if "stuck" in names else GO_ON), provider.get_tracer("agent")
    new_guard(server.url)
    tracer.start_span("stuck", attributes={"input.value": "x" * 1_000_000}).end()
    tracer.start_span("healthy").end()
    assert not (provider.force_flush() or provider.force_flush())
    assert exported(server) == {"healthy"}


def test_a_checkpoint_carries_only_spans_that_were_not_counted(stand_in, new_guard, provider):
    counted = GO_ON | {"spans_stored": False, "tally_id": "first"}
    server = stand_in(lambda path, names: 503 if path == "/v1/traces" else counted)
    with new_guard(server.url).run() as run:
        for name in "abcd":
            counted["tally_id"] = "first" if name < "c" else "second"
            provider.get_tracer("agent").start_span(name).end()
            run.checkpoint("model")
    assert ["".join(names) for path, names, *_ in server.requests if "checkpoint" in path] == ["a", "b", "c", "ab", "d"]


def test_a_silent_gateway_does_not_hold_the_agent(caplog):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        guard = Guard(f"http://127.0.0.1:{silent.getsockname()[1]}", timeout_seconds=0.05, on_unavailable="abort")
        with pytest.raises(Aborted, match="unavailable"), guard.run() as run, contextlib.suppress(Aborted):
            run.checkpoint("model")
    assert "timed out" in caplog.text


def test_an_outage_lifts_no_abort(stand_in):
    answers = iter([STOP, 503])
    with pytest.raises(Aborted), Guard(stand_in(lambda path, names: next(answers)).url).run() as run:
        for _ in range(3):
            with pytest.raises(Aborted, match="over"):
                run.checkpoint("model")


def test_the_connection_is_kept_and_a_lost_request_is_repeated_under_its_call_id(stand_in):
    answers = iter([GO_ON, None, GO_ON])
    server = stand_in(lambda path, names: next(answers))
    with Guard(server.url + "/behind/a/proxy/v1/traces").run() as run:
        assert [run.checkpoint("model") for _ in range(2)] == [{"turns": 1}] * 2
    paths, _, clients, _ = zip(*server.requests, strict=True)
    assert (paths[0] != paths[1] == paths[2], clients[0] == clients[1]) == (True, True)
    assert paths[0].startswith("/behind/a/proxy/v1/checkpoint?")


@pytest.mark.parametrize("is_stored", [True, False])
def test_a_span_is_exported_unless_a_checkpoint_stored_it(stand_in, new_guard, provider, is_stored):
    server = stand_in(lambda path, names: 503 if path == "/v1/traces" else GO_ON | {"spans_stored": is_stored})
    with new_guard(server.url).run() as run:
        provider.get_tracer("agent").start_span("chat").end()
        run.checkpoint("model")
    assert not provider.force_flush()
    server.answer = lambda path, names: GO_ON
    assert provider.force_flush()
    assert exported(server) == {"spanward.run"} | (set() if is_stored else {"chat"})


def test_a_span_that_is_too_large_blocks_neither_the_answer_nor_the_other_spans(stand_in, new_guard, provider):
    server = stand_in(lambda path, names: 413 if "huge" in names else GO_ON)
    with new_guard(server.url).run() as run:
        for name in ("small", "huge"):
            provider.get_tracer("agent").start_span(name).end()
        assert run.checkpoint("model") == {"turns": 1}
    assert provider.force_flush()
    assert [name for _, names, _, answer in server.requests if answer == GO_ON for name in names] == [
        "small",
        "spanward.run",
    ]


def test_spans_wait_out_an_outage_in_bounded_memory_and_calls_are_dropped_last(
    stand_in, new_guard, provider, monkeypatch
):
    monkeypatch.setattr(backlog, "MOST_WHOLE_SPANS", 10)
    monkeypatch.setattr(backlog, "MOST_SHORTENED_BYTES", 20_000)
    server, tracer = stand_in(lambda path, names: 503), provider.get_tracer("agent")
    new_guard(server.url)
    tracer.start_span("chat", attributes={"gen_ai.usage.input_tokens": 5, "input.value": "x" * 50_000}).end()
    for number in range(100):
        tracer.start_span(str(number)).end()
    server.answer = lambda path, names: GO_ON
    provider.force_flush()
    assert {"chat", *map(str, range(80, 100))} <= exported(server) <= {"chat", *map(str, range(50, 100))}


def test_mutual_tls_by_argument_and_by_variables(stand_in, tmp_path, monkeypatch):
    pem = self_signed(tmp_path / "both.pem")
    server_side = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=pem)
    server_side.verify_mode = ssl.CERT_REQUIRED
    client_side = ssl.create_default_context(cafile=pem)
    server_side.load_cert_chain(pem), client_side.load_cert_chain(pem)
    connect = partial(Guard, stand_in(tls=server_side).url, timeout_seconds=30)

    def answer(guard):
        with guard.run() as run:
            return run.checkpoint("model")

    assert (answer(connect()), answer(connect(tls=client_side))) == ({}, {"turns": 1})
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_CERTIFICATE", str(pem))
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_CLIENT_CERTIFICATE", str(pem))
    assert answer(connect()) == {"turns": 1}


def test_an_endpoint_for_grpc_is_not_called(stand_in, monkeypatch, caplog):
    server = stand_in()
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    with Guard().run() as run:
        assert (run.checkpoint("model"), server.requests, "gRPC" in caplog.text) == ({}, [], True)


@pytest.mark.parametrize(
    "options",
    [
        {"endpoint": "127.0.0.1:4318"},
        {"on_unavailable": "abort"},
        {"on_unavailable": "stop"},
        {"journal": "effects.db"},
        {"journal": "sqlite://"},
    ],
    ids=str,
)
def test_settings_that_cannot_work_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Guard(**options)


def test_a_token_with_a_line_break_is_refused_and_not_shown():
    with pytest.raises(ValueError, match=r"^headers cannot hold a line break, as authorization does$"):
        Guard("http://gateway.invalid", headers={"Authorization": "Bearer token\n"})


def test_the_guard_imports_nothing_of_the_gateway():
    program = "import sys, spanward_guard.commands; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert loaded.isdisjoint(
        {"spanward_collector", "spanward_processors", "grpc", "aiohttp", "pydantic", "cryptography"}
    )


def self_signed(path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = builder.add_extension(loopback, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + private)
    return path
