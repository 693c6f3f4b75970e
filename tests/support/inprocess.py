"""The gateway on a real spool in the test's own event loop, with no receivers and no scrubber."""

import asyncio
import contextlib

from spanward_collector.config.policy import GatewayPolicy
from spanward_collector.service.gateway import Gateway
from spanward_collector.spool.folder import DataFolder
from spanward_collector.spool.store import open_store
from spanward_processors.scrubbing.jobs import unchanged


class NoScrubber:
    async def scrub(self, priority, batch):
        return [unchanged(job) for job in batch]

    async def supervise(self):
        pass

    async def use(self, child, settings=None):
        pass


@contextlib.asynccontextmanager
async def running(path, sampling=None, **policy):
    policy = GatewayPolicy.model_validate({"sampling": {"settle_after": 0} | (sampling or {})} | policy)
    with open_store(DataFolder(path), None) as store:
        gateway = Gateway(policy, store, NoScrubber())
        async with store.committer.running(), asyncio.TaskGroup() as tasks, gateway.running(tasks):
            yield gateway


async def until(condition, seconds=30):
    async with asyncio.timeout(seconds):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
