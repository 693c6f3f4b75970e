"""The gateway's own writes never leave it without the room to go on."""

import asyncio
import contextlib
import math
import os
import shutil

import pytest

from spanward_collector.errors import BusyError
from spanward_collector.exporters.base import Accepted, Retry
from spanward_collector.exporters.local.workspace import LocalWorkspace
from spanward_collector.spool.folder import DataFolder
from spanward_collector.spool.store import open_store
from spanward_processors.export.chunks import Chunk, Content
from spanward_processors.otlp.signals import AcceptResult, RawRequest, Signal
from spanward_processors.run.records import Untraced
from spanward_processors.run.spool import Retention
from tests.gateway.test_eviction import MARKS, bulky, leave_free, store
from tests.support.inprocess import running, until
from tests.support.small_disk import SmallDisk
from tests.support.spans import new_trace, request, root, tool

VIOLATION = MARKS["violation"]["attributes"]


@pytest.fixture
def disk(tmp_path, monkeypatch, cleanup):
    disk = SmallDisk(tmp_path)
    cleanup.callback(disk.unregister)
    monkeypatch.setattr(shutil, "disk_usage", disk.usage)
    return disk


@pytest.fixture
def workspace(disk, tmp_path, cleanup):
    return cleanup.enter_context(contextlib.closing(LocalWorkspace(tmp_path / "cold.db")))


async def put(workspace, size):
    chunk = Chunk(new_trace(), 1, Signal.METRICS, Content.FULL, os.urandom(size))
    return await workspace.export(Signal.METRICS, [chunk])


async def send(gateway, trace, number, size):
    values = {"input.value": os.urandom(size // 2).hex()}
    await gateway.accept([RawRequest.of(request(tool(trace, number, attributes=values)))])


async def until_delivered(gateway):
    ledger = gateway.store.ledger
    await until(
        lambda: all(ledger.get("delivered", f"{one}/local") == ledger.get("accepted") for one in ("hot", "cold"))
    )


@pytest.mark.parametrize("size", [900_000, 2_000_000], ids=["fits in the log alone", "does not fit"])
def test_a_write_that_does_not_fit_takes_no_room(disk, workspace, size):
    async def scenario():
        await workspace.truncate_log()
        disk.leave_free(1_500_000)
        assert isinstance(await put(workspace, size), Retry)
        assert disk.free == 1_500_000
        assert isinstance(await put(workspace, 300_000), Accepted)

    asyncio.run(scenario())


def test_more_expires_than_there_is_room_to_overwrite_at_once(disk, workspace):
    async def scenario():
        for _ in range(20):
            await put(workspace, 100_000)
        await workspace.truncate_log()
        disk.leave_free(600_000)
        await workspace.expire(math.inf)
        await workspace.shrink()

    asyncio.run(scenario())
    assert disk.free > 2_500_000


@pytest.mark.parametrize("only_payloads", [True, False])
def test_a_long_run_of_small_records_leaves_a_spool_that_has_no_room_to_rewrite_it(disk, tmp_path, only_payloads):
    async def scenario(spool):
        async with spool.committer.running():
            for _ in range(700):
                spool.runs.append(trace, Untraced(1, Signal.LOGS, os.urandom(3000)))
                spool.runs.append(beside, Untraced(1, Signal.LOGS, b"beside"))
            spool.runs.retain(trace, Retention(2, is_success=True))
            await spool.committer.synced()
            await spool.shrink(thoroughly=True)
            disk.leave_free(1_200_000)
            spool.runs.append(before, Untraced(1, Signal.LOGS, b"before"))
            spool.runs.give_up_payloads(1) if only_payloads else spool.runs.release(trace)
            spool.runs.append(after, Untraced(1, Signal.LOGS, b"after"))
            await spool.committer.synced()
            await spool.wipe_deleted()
            return [[record.payload for _, record in spool.runs.read(one)] for one in (before, trace, after)]

    before, trace, beside, after = (new_trace() for _ in range(4))
    with open_store(DataFolder(tmp_path), None) as spool:
        assert asyncio.run(scenario(spool)) == [[b"before"], [b""] * 700 * only_payloads, [b"after"]]
    assert disk.free > 3_000_000


@pytest.mark.parametrize("size", [200_000, 1_500_000])
def test_a_run_that_takes_all_the_room_it_is_given_is_exported_within_the_reserve(disk, tmp_path, caplog, size):
    async def scenario():
        async with running(tmp_path, sampling={"idle_timeout": 600}, budgets={"turns": None}) as gateway:
            disk.leave_free(size * 6 + 7_000_000)
            await gateway.capacity.make_room()
            with pytest.raises(BusyError, match="the disk is nearly full"):
                for number in range(2, 100):
                    await send(gateway, trace, number, size)
            assert number > 3
            last = await gateway.arrivals_in(RawRequest.of(request(root(trace, VIOLATION))))
            gateway.take(last, AcceptResult(), gateway.now())
            await until_delivered(gateway)
            await until(lambda: not gateway.push_back(Signal.TRACES))

    trace = new_trace()
    asyncio.run(scenario())
    assert not disk.refusals
    assert "disk is full" not in caplog.text


def test_requests_that_wait_for_one_commit_do_not_all_get_the_same_room(disk, tmp_path):
    async def scenario():
        async with running(tmp_path) as gateway:
            disk.leave_free(6_000_000)
            await gateway.capacity.make_room()
            sending = [send(gateway, new_trace(), 2, 100_000) for _ in range(80)]
            return {str(outcome) for outcome in await asyncio.gather(*sending, return_exceptions=True)}

    assert asyncio.run(scenario()) == {"None", "the disk is nearly full"}
    assert not disk.refusals


def test_room_is_made_for_a_span_that_needs_more_than_the_usual_reserve(disk, tmp_path):
    async def scenario():
        async with running(tmp_path) as gateway:
            await store(gateway, *(bulky("success", 300_000) for _ in range(10)))
            await until(lambda: not gateway.store.runs.unfinished())
            gateway.store.runs.give_up_payloads(10)
            await gateway.store.committer.synced()
            await gateway.store.wipe_deleted()
            await gateway.eviction.truncate_logs()
            disk.leave_free(10_500_000)
            await gateway.capacity.make_room()
            with pytest.raises(BusyError):
                await send(gateway, new_trace(), 2, 1_500_000)
            await until(lambda: gateway.eviction.evicted and not gateway.capacity.refusal_of(1_501_000))
            await send(gateway, new_trace(), 2, 1_500_000)

    asyncio.run(scenario())


def test_exports_leave_room_for_expiry_if_the_policy_evicts_nothing(tmp_path, monkeypatch):
    async def scenario():
        async with running(tmp_path, retention={"on_full": "push_back"}) as gateway:
            await store(gateway, bulky("failure", 1_000_000))
            await gateway.store.committer.synced()
            leave_free(monkeypatch, 500_000)
            waiting = asyncio.create_task(gateway.capacity.until_writable())
            assert not (await asyncio.wait([waiting], timeout=0.3))[0]
            monkeypatch.undo()
            await waiting

    asyncio.run(scenario())
