import asyncio
import json
import os
import resource
import signal
import sys
from contextlib import closing
from http.client import HTTPConnection

import grpc
import psutil
import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from spanward_collector.otlp.protocol import PROTOBUF, STATUS_DETAILS
from spanward_collector.scrubbing.process import ScrubberProcess
from spanward_processors.export.queues import Priority
from spanward_processors.otlp.signals import Signal, items_in, signal_of, spans_in
from spanward_processors.scrubbing.jobs import ScrubJob, ScrubResult, unchanged
from tests.support.gateway import eventually
from tests.support.spans import PAYLOAD, attributes_of, logs, model, new_trace, request, root, span, turns


def bulky(trace, number, **more):
    return span(trace, number, {"input.value": os.urandom(50_000).hex()}, **more)


def is_taken(gateway, *spans):
    return gateway.post("/v1/traces", request(*spans).SerializeToString())[0] == 200


def test_at_the_disk_bound_successes_give_way_and_then_senders_wait(serve, new_backend):
    hot, breaker = new_backend(), new_backend()
    gateway = serve({"limits": {"disk": "2MB"}, "workspaces": {"hot": hot.workspace(), "breaker": breaker.workspace()}})
    success, unfinished, runaway = new_trace(), new_trace(), new_trace()
    gateway.send(model(success, 2), bulky(success, 3), root(success))
    eventually(lambda: gateway.metric("spans_delivered_total", destination="cold/local") == 3)
    taken = 0
    while not gateway.metric("payloads_given_up_total"):
        taken += is_taken(gateway, bulky(unfinished, taken + 2))
    # They are counted before the commit that frees their room, and a checkpoint waits for that commit.
    gateway.checkpoint(unfinished, "none")
    while is_taken(gateway, bulky(unfinished, taken + 2)):
        taken += 1
    with pytest.raises(grpc.RpcError) as refusal:
        gateway.send(root(new_trace()))
    status = Status.FromString(dict(refusal.value.trailing_metadata())[STATUS_DETAILS])
    assert status.details[0].Unpack(retry := RetryInfo())
    assert (refusal.value.code().name, retry.retry_delay.seconds, "limits.disk" in status.message) == (
        "UNAVAILABLE",
        1,
        True,
    )

    assert gateway.checkpoint(success, "none", span(success, 4, error="late"))["spans_stored"]
    eventually(lambda: hot.made(success, "summary"))
    marked = [
        int.from_bytes(one.span_id) for one in hot.spans(success) if "spanward.payload_lost" in attributes_of(one)
    ]
    assert (sorted(marked), hot.made(success, "summary")[0]["spanward.payload_lost"]) == ([1, 2, 3], True)

    number = 2
    while gateway.checkpoint(runaway, "none", bulky(runaway, number))["spans_stored"]:
        number += 1
    assert gateway.checkpoint(runaway, "tool", model(runaway, 99, 60_000))["abort"]["rule"] == "tokens"
    eventually(lambda: breaker.made(runaway, "abort"))

    gateway.set_policy({"workspaces": {"hot": hot.workspace()}})
    eventually(lambda: is_taken(gateway, root(unfinished, error="no")))
    eventually(lambda: hot.numbers(unfinished) == list(range(1, taken + 2)))


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_when_nothing_can_be_written_nothing_is_acknowledged_and_the_breaker_works(serve, new_backend):
    hot, breaker, trace = new_backend(), new_backend(), new_trace()
    gateway = serve({"workspaces": {"hot": hot.workspace(), "breaker": breaker.workspace()}})
    gateway.send(*turns(trace, 7))
    limits = resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    assert not is_taken(gateway, model(trace, 9))
    assert gateway.fetch(f"{gateway.admin}/readyz")[0] == 503
    assert gateway.checkpoint(trace, "model")["abort"]["rule"] == "turns"
    eventually(lambda: breaker.made(trace, "abort"))

    resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, limits)
    eventually(lambda: is_taken(gateway, model(trace, 9)))
    gateway.restart()
    eventually(lambda: set(hot.in_full(trace)) == set(range(2, 10)))
    assert gateway.checkpoint(trace, "tool")["abort"]["rule"] == "turns"


def test_open_traces_are_bounded_and_can_still_be_finished(serve):
    gateway, first, second = serve({"limits": {"open_traces": 1}}), new_trace(), new_trace()
    gateway.send(model(first, 2))
    assert not is_taken(gateway, root(second), root(first))
    eventually(lambda: is_taken(gateway, root(second), root(first)))
    eventually(lambda: gateway.metric("spans_delivered_total", destination="cold/local") == 3)
    assert gateway.metric("spans_accepted_total") == 3


def test_a_scrubber_that_dies_is_replaced_and_lets_nothing_through(serve, new_backend):
    hot, trace = new_backend(), new_trace()
    gateway = serve({"workspaces": {"hot": hot.workspace()}})
    (scrubber,) = psutil.Process(gateway.process.pid).children()
    scrubber.send_signal(signal.SIGSTOP)
    gateway.send(root(trace, error="no such user: kim.lee@example.org"))
    assert gateway.checkpoint(trace, "model")["abort"] is None
    assert hot.requests == []
    scrubber.kill()
    eventually(lambda: gateway.fetch(f"{gateway.admin}/readyz")[0] == 503)
    eventually(lambda: "no such user: <EMAIL_ADDRESS>" in hot)
    assert ("kim.lee" in hot, gateway.metric("scrubber_restarts_total")) == (False, 1)
    assert gateway.metric("removals_total", type="EMAIL_ADDRESS") == 1


def test_requests_in_flight_are_bounded_and_checkpoints_still_get_in(serve):
    gateway, trace = serve({"limits": {"in_flight": "15kB"}}), new_trace()
    body = request(span(trace, 2, {"input.value": "x" * 10_000})).SerializeToString()  # fits one packet
    with closing(HTTPConnection(gateway.http.removeprefix("http://"))) as slow:
        slow.request("POST", "/v1/traces", body[:-1], {"Content-Type": PROTOBUF, "Content-Length": len(body)})
        eventually(lambda: b"limits.in_flight" in gateway.post("/v1/traces", body)[1])
        assert gateway.checkpoint(trace, "model", bulky(trace, 3))["spans_stored"]
        slow.send(body[-1:])
        assert slow.getresponse().status == 200
    assert is_taken(gateway, bulky(trace, 4))


def test_a_run_that_keeps_killing_the_scrubber_leaves_without_its_text_and_alone():
    class Fragile(ScrubberProcess):
        async def _try(self, channel, batch):
            return [] if deadly in batch else [unchanged(job) for job in batch]

    trace = new_trace()
    spans, log = request(model(trace, 2, error=PAYLOAD, name=PAYLOAD), service=PAYLOAD), logs(trace, PAYLOAD)
    deadly = ScrubJob([(signal_of(one), one.SerializeToString()) for one in (spans, log)], {})
    harmless = ScrubJob([(Signal.TRACES, request(root(new_trace())).SerializeToString())], {})
    withheld, passed = asyncio.run(Fragile(b"key").scrub(Priority.BULK, [deadly, harmless]))
    (left,) = spans_in(type(spans).FromString(withheld.requests[0]))
    assert (left.trace_id, left.name, left.status.code) == (trace, "<WITHHELD>", 2)
    assert (PAYLOAD.encode() in b"".join(withheld.requests), passed.requests) == (False, [harmless.requests[0][1]])


def test_open_runs_that_do_not_fit_in_memory_are_warned_of_and_still_counted(serve):
    gateway, traces = serve({"limits": {"memory": "20kB"}}), [new_trace() for _ in range(100)]
    for number in range(2, 10):
        gateway.send(*(model(trace, number) for trace in traces))
    eventually(lambda: "raise limits.memory" in gateway.log)
    assert gateway.checkpoint(traces[0], "model")["abort"]["rule"] == "turns"


def test_logs_and_metrics_outlast_a_scrubber_that_dies_of_one_of_them():
    class Fragile(ScrubberProcess):
        async def _try(self, channel, batch):
            requests = [data for _, data in batch[0].requests]
            return [] if PAYLOAD.encode() in b"".join(requests) else [ScrubResult(requests, [[]] * len(requests), {})]

    def scrubbed(message, **more):
        job = ScrubJob([(signal_of(message), message.SerializeToString())], {}, **more)
        (result,) = asyncio.run(Fragile(b"key").scrub(Priority.BULK, [job]))
        assert PAYLOAD.encode() not in result.requests[0]
        return [item for items in items_in(type(message).FromString(result.requests[0])) for item in items]

    trace, metrics = new_trace(), ExportMetricsServiceRequest()
    (log,) = scrubbed(logs(trace, PAYLOAD, {"said": PAYLOAD}, severity_number=17))
    assert (log.trace_id, log.severity_number, log.body.string_value) == (trace, 17, "<WITHHELD>")
    for number, name in enumerate(["first", "second", PAYLOAD, "last"]):
        metrics.resource_metrics.add().scope_metrics.add().metrics.add(name=name).gauge.data_points.add(as_int=number)
    left = [(one.name, one.gauge.data_points[0].as_int) for one in scrubbed(metrics, is_untraced=True)]
    assert left == [("first", 0), ("second", 1), ("<WITHHELD>", 2), ("last", 3)]


def test_a_checkpoint_does_not_call_spans_stored_that_it_could_not_read(serve):
    gateway, trace = serve(), new_trace()
    body = request(model(trace, 2), model(trace, 3, name="????")).SerializeToString().replace(b"????", b"\xff" * 4)
    reply = json.loads(gateway.post(f"/v1/checkpoint?trace_id={trace.hex()}&next=none", body)[1])
    assert (reply["spans_stored"], reply["remaining"]["turns"]) == (False, 7)


def test_a_checkpoint_counts_every_slice_of_a_large_body(serve):
    gateway, trace = serve({"budgets": {"turns": 1000, "tokens": None}}), new_trace()
    reply = gateway.checkpoint(trace, "none", *turns(trace, 900))
    assert (reply["spans_stored"], reply["remaining"]["turns"]) == (True, 100)
