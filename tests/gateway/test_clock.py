"""A system clock that is set back changes no interval, while the gateway runs or while it is stopped."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from spanward_collector.spool import clock
from spanward_processors.otlp.signals import RawRequest
from spanward_processors.pipeline.control import CheckpointRequest
from tests.support.inprocess import running, until
from tests.support.spans import model, new_trace, request, root

HOUR = 3600
POLICY = {"budgets": {"duration": "5m"}, "sampling": {"settle_after": "1m", "idle_timeout": "10m"}}


@pytest.fixture
def system(monkeypatch):
    """`passed` is time that goes by, and `step` is what the clock is set by."""
    system = SimpleNamespace(passed=0, step=0)
    system.time = lambda: time.time() + system.passed + system.step
    system.monotonic = lambda: time.monotonic() + system.passed
    monkeypatch.setattr(clock, "time", system)
    return system


async def seconds_left(gateway, system, trace):
    await until(lambda: abs(gateway.now() - system.time()) < 0.1)
    reply, _ = await gateway.checkpoint(CheckpointRequest(trace, "model"), [])
    return pytest.approx(reply.remaining["duration"], abs=10)


@pytest.mark.parametrize("steps", [[-HOUR], [-30], [-HOUR, HOUR], [-HOUR, -365 * 24 * HOUR]], ids=str)
def test_the_duration_runs_on_at_the_true_rate_and_across_a_restart(tmp_path, system, steps):
    async def scenario():
        async with running(tmp_path, **POLICY) as gateway:
            assert await seconds_left(gateway, system, trace) == 300
            system.passed += 100
            for step in steps:
                system.step += step
                assert await seconds_left(gateway, system, trace) == 200
        system.passed += 150
        async with running(tmp_path, **POLICY) as gateway:
            assert await seconds_left(gateway, system, trace) == 50

    trace = new_trace()
    asyncio.run(scenario())


@pytest.mark.parametrize("is_stopped", [False, True])
def test_runs_last_settle_and_expire_on_time(tmp_path, system, is_stopped):
    async def before(gateway):
        await seconds_left(gateway, system, asking)
        system.passed += 100
        await gateway.accept([RawRequest.of(request(root(ended), model(rootless, 2)))])
        system.step -= HOUR

    async def after(gateway):
        def settled():
            return gateway.store.ledger.get("settled")

        assert (await seconds_left(gateway, system, asking), settled()) == (200, 0)
        system.passed += 61
        await until(lambda: settled() == 1 and not gateway.store.runs.is_unfinished(ended))
        assert await seconds_left(gateway, system, asking) == 139
        system.passed += 601
        await until(lambda: settled() == 2 and not any(gateway.store.runs.read(ended)))

    async def scenario():
        for life in [[before], [after]] if is_stopped else [[before, after]]:
            async with running(tmp_path, **POLICY) as gateway:
                for part in life:
                    await part(gateway)

    asking, ended, rootless = new_trace(), new_trace(), new_trace()
    asyncio.run(scenario())
