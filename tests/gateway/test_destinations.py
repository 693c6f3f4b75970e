import asyncio
import json
import os
import time

import grpc
import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from spanward_collector.exporters import backend
from spanward_collector.exporters.backends.otlp.settings import OtlpSettings
from spanward_collector.exporters.base import Accepted, Rejected, Retry, TooLarge
from spanward_collector.otlp.protocol import STATUS_DETAILS, export_response
from spanward_processors.export.chunks import Chunk, Content
from spanward_processors.otlp.signals import Signal
from tests.support.backend import GrpcBackend
from tests.support.gateway import eventually
from tests.support.spans import model, new_trace, request, root, span, turns


def export(backend, **settings):
    async def once():
        exporter = OtlpSettings(**backend.workspace(**settings)["otlp"]).exporter()
        data = request(root(trace := new_trace())).SerializeToString()
        try:
            return await exporter.export(Signal.TRACES, [Chunk(trace, 1, Signal.TRACES, Content.FULL, data)])
        finally:
            await exporter.close()

    return asyncio.run(once())


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        (200, Accepted()),
        ((200, {}, b'{"partialSuccess": {}}'), Accepted()),
        (
            (200, {}, export_response(Signal.TRACES, 2, "too old").SerializeToString()),
            Rejected("2 of the batch: too old", 2),
        ),
        ((429, {"Retry-After": "7"}, b""), Retry("HTTP 429", 7)),
        ((503, {"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}, b""), Retry("HTTP 503")),
        (502, Retry("HTTP 502")),
        (413, TooLarge("HTTP 413")),
        ((400, {}, b"http: request body too large"), TooLarge("HTTP 400: http: request body too large")),
        ((400, {}, b"request rate exceeds the maximum"), Rejected("HTTP 400: request rate exceeds the maximum")),
        (500, Rejected("HTTP 500")),
        ((307, {"Location": "/elsewhere"}, b""), Rejected("HTTP 307", is_general=True)),
    ],
)
def test_http_answers_are_read_by_the_specification(new_backend, answer, outcome):
    backend = new_backend()
    backend.answer = lambda _: answer
    assert export(backend, compression="gzip") == outcome


@pytest.mark.parametrize(
    ("code", "delay", "outcome"),
    [
        ("UNAVAILABLE", None, Retry),
        ("RESOURCE_EXHAUSTED", 3, Retry),
        ("RESOURCE_EXHAUSTED", None, Rejected),
        ("INVALID_ARGUMENT", None, Rejected),
    ],
)
def test_grpc_answers_are_read_by_the_specification(new_backend, code, delay, outcome):
    def refuse(context):
        if delay:
            (status := Status()).details.add().Pack(RetryInfo(retry_delay={"seconds": delay}))
            context.set_trailing_metadata([(STATUS_DETAILS, status.SerializeToString())])
        context.abort(grpc.StatusCode[code], "no")

    backend = new_backend(GrpcBackend)
    backend.answer = refuse
    assert export(backend) == outcome(f"gRPC {code}: no", *[delay] * bool(delay))


def accounts(gateway, destination):
    names = ["delivered_total", "waiting", "pruned_total", "rejected_total", "dropped_total"]
    return [gateway.metric(f"spans_{name}", destination=destination) for name in names]


def noisy(trace, number, size=20_000):
    """A failure that does not compress."""
    return span(trace, number, {"input.value": os.urandom(size // 2).hex()}, error="no")


def test_a_dead_backend_delays_only_itself_and_every_span_is_accounted_for(serve, new_backend):
    hot, cold, breaker = new_backend(), new_backend(GrpcBackend), new_backend()
    hot.go_down()
    gateway = serve({"workspaces": {"hot": hot.workspace(), "cold": cold.workspace(), "breaker": breaker.workspace()}})
    stopped, plain, unfinished = new_trace(), new_trace(), new_trace()
    gateway.send(*turns(stopped, 9), root(stopped), root(plain), model(unfinished, 2))
    eventually(lambda: breaker.made(stopped, "abort") and accounts(gateway, "cold/otlp") == [11, 1, 0, 0, 0])
    assert (gateway.metric("spans_accepted_total"), accounts(gateway, "hot/otlp")) == (12, [0, 11, 1, 0, 0])
    assert gateway.fetch(f"{gateway.admin}/readyz")[:2] == (200, b"ready\nhot/otlp is behind\n")

    gateway.checkpoint(unfinished, "model")  # so that all of the above is on disk
    gateway.kill()
    hot.come_back()
    gateway.start()
    eventually(lambda: accounts(gateway, "hot/otlp") == [10, 1, 1, 0, 0])
    assert (hot.in_full(stopped), len(breaker.made(stopped, "abort"))) == (list(range(2, 11)), 1)


def test_what_is_too_large_is_split_and_what_is_rejected_can_be_resent(serve, new_backend):
    hot, cold, key = new_backend(GrpcBackend, largest=50_000), new_backend(), os.urandom(12).hex()
    cold.answer = lambda _: (401, {}, f"{key} is not a key".encode())
    gateway = serve({"workspaces": {"hot": hot.workspace(), "cold": cold.workspace(headers={"X-Key": key})}})
    trace = new_trace()
    gateway.send(*(noisy(trace, number) for number in range(2, 10)), noisy(trace, 10, 60_000), root(trace))
    eventually(lambda: accounts(gateway, "hot/otlp") == [9, 0, 0, 1, 0] and accounts(gateway, "cold/otlp")[3] == 10)
    assert (hot.numbers(trace), cold.headers[0]["X-Key"]) == (list(range(1, 10)), key)

    listed = {
        one["destination"]: one for one in map(json.loads, gateway.command("rejected", "--json").stdout.splitlines())
    }
    assert (listed["cold/otlp"]["why"], listed["hot/otlp"]["traces"]) == ("HTTP 401: *** is not a key", [trace.hex()])
    assert key not in gateway.log
    cold.come_back()
    gateway.command("rejected", "--resend", listed["cold/otlp"]["id"])
    eventually(lambda: cold.numbers(trace) == list(range(1, 11)))
    assert gateway.command_as_process("rejected", "--discard").stdout == "Discarded 1 export.\n"


def test_a_full_backlog_pushes_back_or_drops_the_oldest(serve, new_backend):
    hot, traces = new_backend(), [new_trace() for _ in range(8)]
    hot.go_down()
    workspace = hot.workspace() | {"max_backlog": 30_000}
    gateway = serve({"workspaces": {"hot": workspace}})
    gateway.send(noisy(traces[0], 2, 80_000))
    eventually(lambda: gateway.metric("pushing_back"))
    status, reply, headers = gateway.post("/v1/traces", request(root(new_trace())).SerializeToString())
    assert (status, headers["Retry-After"], b"max_backlog" in reply) == (503, "1", True)
    assert gateway.fetch(f"{gateway.admin}/readyz")[0] == 503

    gateway.set_policy({"workspaces": {"hot": workspace | {"on_full": "drop_oldest"}}})
    eventually(lambda: not gateway.metric("pushing_back"))
    for trace in traces[1:]:
        gateway.send(noisy(trace, 2))
        time.sleep(0.05)
    hot.come_back()
    eventually(lambda: accounts(gateway, "hot/otlp")[1] == 0)
    delivered, _, _, _, dropped = accounts(gateway, "hot/otlp")
    assert (delivered + dropped, delivered, dropped > 0, hot.numbers(traces[-1])) == (8, len(hot.spans()), True, [2])


def test_a_backlog_follows_a_corrected_address_and_outlives_its_destination(serve, new_backend):
    wrong, right, trace = new_backend(), new_backend(), new_trace()
    wrong.go_down()
    gateway = serve({"workspaces": {"hot": wrong.workspace(), "breaker": wrong.workspace(headers={"tenant": "b"})}})
    gateway.send(*turns(trace, 9))
    eventually(lambda: not gateway.metric("destination_up", destination="breaker/otlp"))
    gateway.set_policy({"workspaces": {"hot": right.workspace()}})
    eventually(lambda: len(right.in_full(trace)) == 9)
    assert "has left the policy" in gateway.command("rejected").stdout
    gateway.command("rejected", "--resend")
    eventually(lambda: trace.hex() in gateway.command("traces", "--workspace", "breaker").stdout)


def test_a_backend_without_its_key_is_told_so():
    with pytest.raises(TypeError, match="the backend Acme needs the class variable 'key'"):
        type("Acme", (backend.Backend,), {"description": "Acme's store."})
