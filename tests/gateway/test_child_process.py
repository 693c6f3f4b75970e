import asyncio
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
