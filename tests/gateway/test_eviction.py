"""When room runs out, what is worth least goes first."""

import asyncio
import os
import shutil
from itertools import groupby
from types import SimpleNamespace

import pytest

from spanward_collector.errors import BusyError
from spanward_collector.exporters.local.reading import latest_runs, read_run
from spanward_collector.exporters.local.search import Query
from spanward_collector.spool.folder import DataFolder
from spanward_processors.export.chunks import Chunk, Content
from spanward_processors.otlp.signals import RawRequest, Signal
from spanward_processors.pipeline.control import CheckpointRequest
from tests.support.gateway import eventually
from tests.support.inprocess import running, until
from tests.support.spans import model, new_trace, request, root, tool

MARKS = {"success": {}, "failure": {"error": "no"}, "violation": {"attributes": {"guardrail.action": "block"}}}


def bulky(outcome, size=20_000, **attributes):
    marks = dict(MARKS[outcome])
    values = {"input.value": os.urandom(size).hex()} | marks.pop("attributes", {}) | attributes
    return root(new_trace(sampled=True), values, **marks)


async def store(gateway, *spans):
    for span in spans:
        await gateway.accept([RawRequest.of(request(span))])
    ledger = gateway.store.ledger
    await until(
        lambda: all(
            ledger.get("delivered", name) + ledger.get("pruned", name) == ledger.get("accepted")
            for name in ("hot/local", "cold/local")
        )
    )


def state(folder, span):
    run = read_run(DataFolder(folder), span.trace_id)
    return "full" if run.has_payloads else "metadata" if run.requests else "gone"


def test_successes_go_first_and_violations_last_and_payloads_before_metadata(tmp_path):
    async def scenario():
        async with running(tmp_path) as gateway:
            await store(gateway, *reversed(spans))
            states = [[state(tmp_path, span) for span in spans]]
            while await gateway.eviction.step(1):
                states.append([state(tmp_path, span) for span in spans])
            return [one for one, _ in groupby(states)], list(gateway.eviction.evicted)

    spans = [bulky(outcome) for outcome in MARKS]
    states, evicted = asyncio.run(scenario())
    assert states == [
        ["full", "full", "full"],
        ["metadata", "full", "full"],
        ["gone", "full", "full"],
        ["gone", "metadata", "full"],
        ["gone", "gone", "full"],
        ["gone", "gone", "metadata"],
        ["gone", "gone", "gone"],
    ]
    assert evicted == [f"{outcome}_{what}" for outcome in MARKS for what in ("payloads", "metadata")]


def test_at_max_size_the_oldest_make_room_with_a_metric_and_a_log_line(serve):
    gateway = serve({"retention": {"max_size": "2500kB"}})
    violation, *failures = bulky("violation"), *(bulky("failure", 200_000) for _ in range(14))
    for number, span in enumerate([violation, *failures], 1):
        gateway.send(span)
        eventually(lambda: gateway.metric("spans_delivered_total", destination="hot/local") == number)  # noqa: B023
    eventually(
        lambda: gateway.metric("evicted_total", what="failure_payloads") and gateway.metric("stored_bytes") <= 2_500_000
    )
    assert [state(gateway.data, span) for span in (violation, failures[0], failures[-1])] == [
        "full",
        "metadata",
        "full",
    ]
    assert "retention.max_size is reached, so the oldest failure payloads are being deleted" in gateway.log


@pytest.mark.parametrize(
    ("free", "on_full", "left"),
    [(200 << 20, "delete_oldest", 1), (70 << 20, "delete_oldest", 0), (70 << 20, "push_back", 1)],
)
def test_room_is_made_only_when_the_disk_is_nearly_full_and_the_policy_allows(
    tmp_path, monkeypatch, free, on_full, left
):
    async def scenario():
        async with running(tmp_path, retention={"on_full": on_full}) as gateway:
            await store(gateway, bulky("success"))
            leave_free(monkeypatch, free)
            await (asyncio.sleep(0.5) if left else until(lambda: not latest_runs(folder, Query(), 5)))

    folder = DataFolder(tmp_path)
    asyncio.run(scenario())
    assert len(latest_runs(folder, Query(), 5)) == left


def noise(size):
    return [Chunk(b"", 1, Signal.TRACES, Content.FULL, os.urandom(size))]


def leave_free(monkeypatch, free):
    """The gateway makes room below 80 MiB, and pushes back below 64."""
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=100 << 30, free=free))


@pytest.mark.parametrize(
    ("free", "backlog", "left"),
    [
        (10 << 20, 0, "full"),
        (70 << 20, 0, "full"),
        ((80 << 20) - 1, 3_000_000, "full"),
        ((80 << 20) - 1, 0, "gone"),
        (64 << 20, 0, "gone"),
    ],
)
def test_failures_go_only_if_that_can_end_the_shortage(tmp_path, monkeypatch, free, backlog, left):
    async def scenario():
        async with running(tmp_path) as gateway:
            await store(gateway, failure)
            gateway.store.outbox.put("cold/otlp", "bulk", noise(backlog), 0)
            leave_free(monkeypatch, free)
            await gateway.capacity.make_room()

    failure = bulky("failure", 200_000)
    asyncio.run(scenario())
    assert state(tmp_path, failure) == left


def test_a_run_is_left_whole_until_it_has_finished(tmp_path):
    async def evict_all(gateway):
        while await gateway.eviction.step(1):
            pass
        return [state(tmp_path, one) for one in (unfinished, later)]

    async def scenario():
        async with running(tmp_path) as gateway:
            for number, one in enumerate([unfinished, later], 1):
                await gateway.accept([RawRequest.of(request(one))])
                await until(lambda: gateway.store.ledger.get("delivered", "hot/local") == number)  # noqa: B023
            await until(lambda: gateway.store.ledger.get("delivered", "cold/local"))
            assert await evict_all(gateway) == ["full", "gone"]
            await store(gateway, root(unfinished.trace_id))
            assert await evict_all(gateway) == ["gone", "gone"]

    unfinished, later = model(new_trace(), 2, error="no"), bulky("failure")
    asyncio.run(scenario())


def test_rejected_exports_go_from_the_largest_queue_and_aborts_last(tmp_path):
    async def scenario():
        async with running(tmp_path) as gateway:
            outbox, left = gateway.store.outbox, []
            for name, size in {"breaker/otlp": 5000, "hot/otlp": 100, "cold/otlp": 1000}.items():
                outbox.put(name, "rejected", noise(size), 0)
            while await gateway.eviction.step(None):
                left.append([name for name, _ in outbox.queues()])
            return left

    assert asyncio.run(scenario()) == [["breaker/otlp", "hot/otlp"], ["breaker/otlp"], []]


def test_a_policy_can_choose_refusal_at_max_size(tmp_path):
    async def scenario():
        async with running(tmp_path, retention={"max_size": "500kB", "on_full": "push_back"}) as gateway:
            await store(gateway, span)
            await until(lambda: gateway.push_back(Signal.TRACES))
            with pytest.raises(BusyError, match=r"retention\.max_size"):
                await store(gateway, bulky("success"))

    span = bulky("success", 500_000)
    asyncio.run(scenario())
    assert state(tmp_path, span) == "full"


def test_the_register_forgets_only_runs_that_are_not_here(tmp_path):
    async def scenario():
        async with running(tmp_path) as gateway:
            register = gateway.store.register
            await store(gateway, span)
            for _ in range(3000):
                register.note_export(os.urandom(16), "http://backend", "full", 1)
            register.note_export(gone, "http://backend", "full", 1)
            await gateway.store.committer.synced()
            await gateway.store.shrink_register()
            before = gateway.eviction.stored_bytes
            while await gateway.eviction.step(1) and "violation_payloads" not in gateway.eviction.evicted:
                pass
            assert gateway.eviction.evicted["register_entries"] == 3001
            assert gateway.eviction.stored_bytes < before - 100_000
            return register.exports_of(gone), register.traces_of("u-1")

    span, gone = bulky("violation", **{"user.id": "u-1"}), new_trace()
    assert asyncio.run(scenario()) == ([], {span.trace_id})


def test_a_large_run_that_checkpoints_keep_open_gives_back_its_room(tmp_path):
    async def scenario():
        policy = {"sampling": {"idle_timeout": 1}, "limits": {"disk": "2MB"}, "budgets": {"turns": None}}
        async with running(tmp_path, **policy) as gateway, asyncio.timeout(30):
            await gateway.accept([RawRequest.of(request(large))])
            assert gateway.push_back(Signal.TRACES)
            while gateway.push_back(Signal.TRACES):
                await gateway.checkpoint(CheckpointRequest(large.trace_id, "model"), [])
                await asyncio.sleep(0.05)
            await until(lambda: gateway.store.ledger.get("delivered", "hot/local"))

    large = model(new_trace(), 2, attributes={"input.value": os.urandom(2_000_000).hex()}, error="no")
    asyncio.run(scenario())
    assert state(tmp_path, large) == "full"


def test_a_run_that_fills_the_disk_is_moved_to_its_workspace_and_not_copied(tmp_path, monkeypatch):
    def usage(_):
        used = sum(file.stat().st_size for file in tmp_path.glob("*.db"))
        free.append(size - used)
        return SimpleNamespace(total=50_000_000, free=free[-1])

    async def scenario():
        async with running(tmp_path, sampling={"idle_timeout": 0.5}) as gateway:
            for number in range(2, 62):
                values = {"input.value": os.urandom(200_000).hex()}
                await gateway.accept([RawRequest.of(request(tool(trace, number, attributes=values)))])
            await gateway.accept([RawRequest.of(request(root(trace, error="no")))])
            monkeypatch.setattr(shutil, "disk_usage", usage)
            await until(lambda: gateway.store.ledger.get("delivered", "hot/local") == 61)
            await until(lambda: not gateway.push_back(Signal.TRACES))

    trace, size, free = new_trace(), 30_000_000, []
    asyncio.run(scenario())
    assert min(free) > 0
