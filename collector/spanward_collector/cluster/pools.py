"""Carries this gateway's reports to the owners of the pools. `pools/sharing.py` in the processors has the rules."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from spanward_collector.cluster.peers import NotHereError, PoolReports
from spanward_collector.errors import BusyError, UserError
from spanward_collector.service.gateway import Gateway
from spanward_processors.pools.sharing import Question, Report, SharedPools

log = logging.getLogger(__name__)

_ROUND_SECONDS, _LOG_SECONDS = 0.05, 60
_SHARE_OF_TIMEOUT = 0.25
"""An owner gets this share of `cluster.timeout` to answer. If it is silent, it is not asked for the whole of that."""


class PoolReporter:
    def __init__(
        self,
        gateway: Gateway,
        pools: SharedPools,
        owner_of: Callable[[bytes], Awaitable[str | None]],
        ask: Callable[[str | None, PoolReports], Awaitable[list[Report]]],
    ) -> None:
        self.unanswered = 0
        self._gateway, self._pools, self._owner_of, self._ask = gateway, pools, owner_of, ask
        self._skipped_until: dict[str | None, float] = {}
        self._quiet_until = 0.0

    async def run(self) -> None:
        while True:
            await self.report_changes()
            await asyncio.sleep(_ROUND_SECONDS)

    async def report_changes(self) -> None:
        while questions := self._pools.due(self._gateway.now()):
            await self.exchange(questions)
            await asyncio.sleep(0)
            if not self._pools.is_behind:
                return

    async def report_on(self, trace_id: bytes) -> None:
        await self.exchange(self._pools.due_for(self._gateway.pipeline.runs[trace_id], self._gateway.now()))

    async def exchange(self, questions: list[Question]) -> bool:
        """Returns whether every owner has answered."""
        by_owner: dict[str | None, list[Report]] = {}
        replies: dict[bytes, Report] = {}
        assert self._gateway.policy.cluster
        timeout = self._gateway.policy.cluster.timeout

        async def send(url: str | None, reports: list[Report]) -> None:
            if time.monotonic() >= self._skipped_until.get(url, 0):
                try:
                    async with asyncio.timeout(_SHARE_OF_TIMEOUT * timeout):
                        answered = await self._ask(url, PoolReports(self._pools.member, reports))
                    replies.update((reply.pool_id, reply) for reply in answered)
                except TimeoutError:
                    self._skipped_until[url] = time.monotonic() + timeout
                except (NotHereError, BusyError, UserError):
                    pass

        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_SHARE_OF_TIMEOUT * timeout):
                    for question in questions:
                        with suppress(NotHereError):
                            by_owner.setdefault(await self._owner_of(question.report.pool_id), []).append(
                                question.report
                            )
            await asyncio.gather(*(send(url, reports) for url, reports in by_owner.items()))
        finally:  # also if the checkpoint's sender hangs up, since other runs may wait for the same replies
            self._pools.conclude([(one, replies.get(one.report.pool_id)) for one in questions], self._gateway.now())
            self._gateway.wake()
        if missing := len(questions) - len(replies):
            self.unanswered += missing
            if time.monotonic() > self._quiet_until:
                self._quiet_until = time.monotonic() + _LOG_SECONDS
                log.warning("the owner of a pool does not answer, so runs are held against what was last heard of it")
        return not missing
