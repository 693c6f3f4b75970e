"""Deletes what has outlived the policy's `retention`."""

import asyncio
import logging
import math
import time

import apsw

from spanward_collector.service.gateway import Gateway
from spanward_collector.spool.outbox import SET_ASIDE
from spanward_processors.export.pending import Workspace
from spanward_processors.pipeline.intake import Intake

log = logging.getLogger(__name__)

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 60


async def keep_retention(gateway: Gateway) -> None:
    swept = -math.inf
    while True:
        retention = gateway.policy.retention
        shortest = min(*map(retention.of, Workspace), retention.cold_payloads, retention.rejected)
        if time.monotonic() - swept >= min(shortest / 4, _LONGEST_PAUSE):
            try:
                await sweep(gateway, time.time())
            except apsw.Error as error:
                log.warning("expired data cannot be deleted just now: %s", error)
            swept = time.monotonic()
        await asyncio.sleep(_SHORTEST_PAUSE)


async def sweep(gateway: Gateway, now: float) -> None:
    retention, outbox = gateway.policy.retention, gateway.store.outbox
    for name, workspace in list(gateway.destinations.local.items()):
        await workspace.expire(now - retention.of(name))
        if name is Workspace.COLD:
            await workspace.expire_payloads(now - retention.cold_payloads, Intake(gateway.policy).prune)
        await workspace.shrink()
    for destination, queue in outbox.queues(SET_ASIDE):
        for number in outbox.ids(destination, queue, before=now - retention.rejected):
            if entry := outbox.get(number):
                outbox.drop_rejected(entry, "they are older than retention.rejected")
            await gateway.store.committer.caught_up()
