"""Once a backend is well, its data arrives with no command."""

import asyncio
import json
import os
import threading
import time

import grpc
import pytest

from spanward_collector.config.policy import GatewayPolicy
from spanward_collector.exporters import batching, pausing, rejected, sender
from spanward_collector.exporters.attempt import attempt
from spanward_collector.exporters.base import Accepted, Rejected, Retry, TooLarge
from spanward_collector.exporters.batching import BatchLimit
from spanward_collector.service.operations import erase, settle_rejected
from spanward_processors.export.chunks import Chunk, Content
from spanward_processors.otlp.signals import RawRequest, Signal
from tests.support.backend import GrpcBackend
from tests.support.gateway import eventually
from tests.support.inprocess import running, until
from tests.support.spans import logs, model, new_trace, request, root, span

POISON = "what the backend cannot take"


@pytest.fixture
def impatient(monkeypatch):
    """For a gateway in this process."""
    for module, names in {
        rejected: ["_FIRST_WAIT", "_SHORTEST_PAUSE"],
        sender: ["_FIRST_WAIT", "_LONGEST_WAIT"],
    }.items():
        for name in names:
            monkeypatch.setattr(module, name, 0.01)


def failed(trace, size=0, text="no"):
    return span(trace, 2, {"input.value": os.urandom(size // 2).hex()}, error=text)


async def send(gateway, *items):
    message = items[0] if type(items[0]).__name__.startswith("Export") else request(*items)
    await gateway.accept([RawRequest.of(message)])


def test_a_slow_backend_gets_its_backlog_in_smaller_requests(serve, new_backend):
    hot, traces = new_backend(), [new_trace() for _ in range(16)]
    hot.answer = lambda body: 503 if len(body) > 50_000 and not time.sleep(1) else None
    gateway = serve({"workspaces": {"hot": hot.workspace(timeout="300ms")}})
    gateway.send(*(failed(trace, 8000) for trace in traces))
    eventually(lambda: all(map(hot.numbers, traces)))
    assert "bytes timed out after 0.3 s" in gateway.log


def test_a_single_span_that_times_out_gets_longer_and_the_limit_grows_back():
    class Slow:
        async def export(self, signal, chunks):
            await asyncio.sleep(0.03 if batching.size_of(chunks) > 1000 else 0)
            return Accepted()

    async def deliver(size):
        chunk = Chunk(b"", 1, Signal.TRACES, Content.FULL, request(failed(new_trace(), size)).SerializeToString(), 1)
        return await attempt(Slow(), [chunk], limit, may_split=True)

    limit = BatchLimit(4000, 0.01)
    first = asyncio.run(deliver(2000))
    assert (first.retry.timed_out, len(first.blocking), limit.size < 2000) == (True, 1, True)
    assert sum(asyncio.run(deliver(2000)).delivered for _ in range(4)) >= 1
    limit.succeeded(first.blocking, 0)
    assert (limit.size, limit.timeout) == (4000, 0.01)


def sized(size, count=1):
    return [
        Chunk(b"", 1, Signal.TRACES, Content.FULL, request(failed(new_trace(), size)).SerializeToString(), 1)
    ] * count


@pytest.mark.parametrize(
    ("fail", "most_requests"),
    [
        (lambda limit, batch: limit.failed(batch, Retry("HTTP 503")), 5),
        (lambda limit, batch: limit.failed(batch, Retry("no answer", timed_out=True)), 25),
        (BatchLimit.too_large, 25),
    ],
)
def test_requests_grow_again_for_a_backend_that_is_slow_but_well(fail, most_requests):
    limit, batch = BatchLimit(1_000_000, 10), sized(10_000)
    for _ in range(10):
        fail(limit, batch)
    assert limit.size < 10_000
    for _ in range(most_requests):
        limit.succeeded(batch * max(limit.size // 10_000, 1), 9)
    assert limit.size == 1_000_000


def test_a_size_that_timed_out_is_not_tried_again_at_once():
    limit = BatchLimit(1_000_000, 10)
    limit.failed(sized(100_000), Retry("no answer", timed_out=True))
    limit.succeeded(sized(60_000), 7)
    assert limit.size < 100_000


def test_splitting_stops_when_a_tiny_request_is_too_large():
    class Misconfigured:
        requests = 0

        async def export(self, signal, chunks):
            self.requests += 1
            return TooLarge("HTTP 413")

    backend, limit, batch = Misconfigured(), BatchLimit(1_000_000, 10), sized(1000, 256)
    result = asyncio.run(attempt(backend, batch, limit, may_split=True))
    assert result.rejected == [(batch, Rejected("HTTP 413", is_general=True))]
    assert (backend.requests, limit.size) == (7, 1_000_000)


def test_a_backend_that_names_a_wait_gets_no_smaller_requests():
    limit, batch = BatchLimit(4000, 10), [Chunk(b"", 1, Signal.TRACES, Content.FULL, bytes(3000))]
    assert not any(limit.failed(batch, Retry("HTTP 429", after=1)) for _ in range(20))
    assert limit.size == 4000


@pytest.mark.parametrize("status", [400, 401, 408, 500])
def test_what_was_refused_arrives_once_the_backend_is_well(tmp_path, new_backend, impatient, status):
    async def scenario():
        async with running(tmp_path, workspaces={"hot": hot.workspace()}) as gateway:
            await send(gateway, failed(trace))
            await until(lambda: len(hot.headers) >= 3)
            assert gateway.store.outbox.backlog("hot/otlp", ["rejected"])
            hot.come_back()
            await until(lambda: not gateway.store.outbox.backlog("hot/otlp"))
            assert [gateway.store.ledger.get(entry, "hot/otlp") for entry in ("rejected", "recovered")] == [1, 1]

    hot, trace = new_backend(), new_trace()
    hot.answer = lambda _: status
    asyncio.run(scenario())
    assert hot.numbers(trace) == [2]


def test_a_mended_token_brings_what_was_refused_and_readiness_tells_of_it_meanwhile(serve, new_backend):
    hot, trace, token = new_backend(), new_trace(), os.urandom(8).hex()
    hot.answer = lambda _: None if hot.headers[-1]["X-Key"] == token else 401
    gateway = serve({"workspaces": {"hot": hot.workspace(headers={"X-Key": "stale"})}})
    gateway.send(failed(trace))
    eventually(lambda: gateway.fetch(f"{gateway.admin}/readyz")[1] == b"ready\nhot/otlp has rejected exports\n")
    assert gateway.metric("rejected_bytes", destination="hot/otlp")
    gateway.set_policy({"workspaces": {"hot": hot.workspace(headers={"X-Key": token})}})
    eventually(lambda: hot.numbers(trace) == [2] and gateway.fetch(f"{gateway.admin}/readyz")[1] == b"ready\n")


@pytest.mark.parametrize("status", [400, 500, 503])
def test_a_span_that_is_always_refused_holds_up_no_other(tmp_path, new_backend, impatient, status):
    async def scenario():
        async with running(tmp_path, workspaces={"hot": hot.workspace()}) as gateway:
            await send(gateway, *map(failed, good[:3]), failed(bad, text=POISON), *map(failed, good[3:]))
            # The backend has a run before the gateway hears so, and until then it may still be set aside.
            ledger = gateway.store.ledger
            await until(lambda: sum(ledger.get(one, "hot/otlp") for one in ("delivered", "recovered")) == len(good))
            await until(lambda: gateway.destinations.senders["hot/otlp"].is_idle)
            return [
                one.trace_id
                for entry in gateway.store.outbox.oldest_first("hot/otlp", "rejected")
                for one in entry.chunks
            ]

    hot, bad, good = new_backend(), new_trace(), [new_trace() for _ in range(7)]
    hot.answer = lambda body: status if POISON.encode() in body else None
    assert asyncio.run(scenario()) == [bad]
    assert [hot.numbers(trace) for trace in good] == [[2]] * 7


def test_what_was_taken_in_part_is_not_sent_again(tmp_path, new_backend, impatient):
    async def scenario():
        async with running(tmp_path, workspaces={"hot": hot.workspace()}) as gateway:
            await send(gateway, failed(trace), model(trace, 3))
            await until(lambda: gateway.store.outbox.backlog("hot/otlp", ["not offered"]))
            await asyncio.sleep(0.1)

    hot, trace = new_backend(), new_trace()
    hot.answer = lambda _: (200, {}, b"\x0a\x02\x08\x01")
    asyncio.run(scenario())
    assert hot.numbers(trace) == [2, 3]


@pytest.mark.parametrize("status", [404, 503])
def test_logs_that_a_backend_does_not_take_stop_no_traces(serve, new_backend, status):
    cold = new_backend()
    cold.answer = lambda body: status if POISON.encode() in body else None
    gateway = serve({"workspaces": {"cold": cold.workspace() | {"max_backlog": 30_000}}})

    def is_log_taken():
        return gateway.post("/v1/logs", logs(b"", POISON + os.urandom(5000).hex(" ", 2)).SerializeToString())[0] == 200

    eventually(lambda: not is_log_taken() or gateway.metric("rejected_dropped_total"))
    gateway.restart()
    trace = new_trace()
    eventually(lambda: gateway.post("/v1/traces", request(root(trace)).SerializeToString())[0] == 200)
    eventually(lambda: cold.numbers(trace) == [1])
    assert (gateway.fetch(f"{gateway.admin}/readyz")[0], gateway.metric("rejected_bytes") <= 30_000) == (200, True)


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("OUT_OF_RANGE", "Error, decoded message length too large: found 80000 bytes, the limit is: 30000 bytes"),
        ("RESOURCE_EXHAUSTED", "gRPC message exceeds maximum size 30000: 80000"),
    ],
)
def test_too_large_is_understood_in_each_servers_words(tmp_path, new_backend, code, words):
    class Small(GrpcBackend):
        def _export(self, signal, body, context):
            if len(body) > 30_000:
                context.abort(grpc.StatusCode[code], words)
            return super()._export(signal, body, context)

    async def scenario():
        async with running(tmp_path, workspaces={"hot": hot.workspace()}) as gateway:
            await send(gateway, *(failed(trace, 10_000) for trace in traces))
            await until(lambda: all(map(hot.numbers, traces)))
            assert not gateway.store.ledger.get("rejected", "hot/otlp")

    hot, traces = new_backend(Small), [new_trace() for _ in range(8)]
    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"cold": "a"}, {"hot": "a", "cold": "a"}),
        ({"hot": "a", "cold": "a"}, {"cold": "a"}),
        ({"hot": "a", "cold": "a"}, {"hot": "b", "cold": "a"}),
        ({"hot": "b", "cold": "a"}, {"hot": "a", "cold": "b"}),
    ],
)
def test_a_backlog_follows_its_backend_to_a_new_name(tmp_path, new_backend, before, after):
    async def scenario(names, act):
        async with running(
            tmp_path, workspaces={key: backends[name].workspace() for key, name in names.items()}
        ) as gateway:
            await act(gateway)
            return gateway

    async def fill(gateway):
        await send(gateway, root(trace))
        await until(lambda: backends["a"].headers)

    backends, trace = {"a": new_backend(), "b": new_backend()}, new_trace()
    backends["a"].go_down()
    asyncio.run(scenario(before, fill))
    backends["a"].come_back()
    gateway = asyncio.run(scenario(after, lambda gateway: until(lambda: not gateway.store.outbox.queues())))
    assert (backends["a"].numbers(trace), backends["b"].numbers(trace)) == ([1], [])
    ledger = gateway.store.ledger
    for name in {"hot/otlp", "cold/otlp"} & {route.destination for route in gateway.pipeline.routes}:
        assert ledger.get("delivered", name) + ledger.get("pruned", name) == 1


def test_a_rejected_export_expires_however_often_it_is_sent_again(serve, new_backend):
    hot, erased, kept = new_backend(), new_trace(), new_trace()
    hot.answer = lambda _: 401
    gateway = serve({"workspaces": {"hot": hot.workspace()}})

    def listed():
        return [json.loads(line) for line in gateway.command("rejected", "--json").stdout.splitlines()]

    gateway.send(failed(erased), failed(kept))
    (first,) = eventually(listed)
    gateway.command("erase", "--trace", erased.hex())
    gateway.command("rejected", "--resend")
    eventually(lambda: len(hot.headers) >= 2)
    assert [(one["at"], one["traces"]) for one in listed()] == [(first["at"], [kept.hex()])]
    gateway.set_policy({"workspaces": {"hot": hot.workspace()}, "retention": {"rejected": "1s"}})
    eventually(lambda: not listed())
    assert (gateway.metric("rejected_dropped_total"), "older than retention.rejected" in gateway.log) == (1, True)


def test_a_new_rejected_export_is_offered_before_those_that_are_always_refused(tmp_path, new_backend, impatient):
    async def scenario():
        async with running(tmp_path, workspaces={"hot": hot.workspace()}) as gateway:
            exports = gateway.destinations.senders["hot/otlp"].rejected
            for refusals in [3] * 20 + [0]:
                data = request(failed(new_trace(), text=POISON if refusals else "no")).SerializeToString()
                chunk = Chunk(b"", 1, Signal.TRACES, Content.FULL, data)
                exports.add([chunk], Rejected("HTTP 400"), time.time(), wait=0, refusals=refusals)
            await until(lambda: are_poison)

    hot, are_poison = new_backend(), []
    hot.answer = lambda body: are_poison.append(POISON.encode() in body)
    asyncio.run(scenario())
    assert are_poison[0] is False


def with_hot(workspace):
    return GatewayPolicy.model_validate({"workspaces": {"hot": workspace}})


def test_an_erasure_gets_past_a_hanging_backend_and_a_reload(tmp_path, new_backend, monkeypatch):
    async def scenario():
        async with (
            asyncio.TaskGroup() as tasks,
            running(tmp_path, workspaces={"hot": hot.workspace(timeout="1h")}) as gateway,
        ):
            await send(gateway, failed(kept), failed(erased))
            await until(lambda: hot.headers)
            hot.come_back()
            erasing = tasks.create_task(erase(gateway, [erased.hex()], []))
            await until(gateway.rearranging.locked)
            await gateway.reconfigure(with_hot(hot.workspace()), tasks)
            await erasing
            await until(lambda: not gateway.store.outbox.queues())
            return [gateway.store.ledger.get(entry, "hot/otlp") for entry in ("delivered", "dropped")]

    monkeypatch.setattr(pausing, "_SECONDS_TO_FINISH", 0.2)
    hot, kept, erased, is_over = new_backend(), new_trace(), new_trace(), threading.Event()
    hot.answer = lambda _: is_over.wait(60) and 503
    try:
        assert asyncio.run(scenario()) == [1, 1]
    finally:
        is_over.set()
    assert (hot.numbers(kept), hot.numbers(erased)) == ([2], [])


@pytest.mark.parametrize("status", [401, 503])
def test_a_removed_destinations_data_goes_to_a_later_backend_only_on_request(tmp_path, new_backend, impatient, status):
    async def scenario():
        async with asyncio.TaskGroup() as tasks, running(tmp_path, workspaces={"hot": old.workspace()}) as gateway:
            await send(gateway, failed(trace))
            await until(lambda: len(old.headers) > 1)
            for workspace in ({}, new.workspace()):
                await gateway.reconfigure(with_hot(workspace), tasks)
            await send(gateway, failed(later))
            await until(lambda: new.numbers(later))
            assert not new.numbers(trace)
            await settle_rejected(gateway, [], resend=True)
            await until(lambda: new.numbers(trace))

    old, new, trace, later = new_backend(), new_backend(), new_trace(), new_trace()
    old.answer = lambda _: status
    asyncio.run(scenario())
