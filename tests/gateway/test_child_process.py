import asyncio
import os
import time

import pytest

from spanward_collector.child_process import ChildDiedError, ChildProcess


def prepare():
    return lambda seconds: time.sleep(seconds) or seconds


def test_a_cancelled_call_leaves_the_next_its_own_reply_and_a_hung_child_is_stopped(monkeypatch, pytestconfig):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))

    async def calls():
        child = await ChildProcess.start("test", prepare)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(child.call(0.2, None), 0.01)
        assert await child.call(0, None) == 0
        with pytest.raises(ChildDiedError):
            await child.call(60, 0.05)
        assert not child.is_alive

    asyncio.run(calls())


def prepare_to_echo():
    return lambda request: request


def test_messages_of_any_size_arrive_whole(monkeypatch, pytestconfig):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
    messages = [[os.urandom(size), "é" * size, *range(size // 100)] for size in (0, 70_000, 262_144, 3_000_001)]

    async def calls():
        child = await ChildProcess.start("test", prepare_to_echo)
        replies = await asyncio.gather(*(child.call(message, None) for message in messages))
        await child.stop()
        return replies

    assert asyncio.run(calls()) == messages
