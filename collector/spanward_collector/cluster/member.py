"""The dispatcher of one gateway among several: it passes a checkpoint, an abort or a lift to the owner of the trace."""

import asyncio
import secrets
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, assert_never, cast

from aiohttp import web
from prometheus_client.core import Metric

from spanward_collector.admin.families import counter
from spanward_collector.cluster.peers import (
    Checkpoint,
    ControlRequest,
    Export,
    ListCaps,
    NotHereError,
    PeerRequest,
    Peers,
    PoolReports,
    Reply,
)
from spanward_collector.cluster.pools import PoolReporter
from spanward_collector.config.cluster import ClusterSettings
from spanward_collector.errors import BusyError, UserError
from spanward_collector.net.listening import Addresses
from spanward_collector.otlp.codec import decode_aside, decode_protobuf
from spanward_collector.receivers.ingress import TooLargeError
from spanward_collector.service.caps import accounts_of, list_caps
from spanward_collector.service.dispatcher import Dispatcher
from spanward_collector.service.gateway import Gateway
from spanward_collector.service.operations import Json
from spanward_processors.otlp.signals import RawRequest, Signal
from spanward_processors.otlp.splitting import by_trace, joined
from spanward_processors.pipeline.control import CheckpointReply, CheckpointRequest
from spanward_processors.pools.sharing import Report
from spanward_processors.proxy.links import Claim, LinkRequest, Put
from spanward_processors.run.records import Link

_CONTROLS = ("abort", "lift")
_RETRY_SECONDS, _CONTROL_SECONDS = 0.1, 30


class Member(Dispatcher, ABC):
    def __init__(self, gateway: Gateway) -> None:
        super().__init__(gateway)
        self._pools = gateway.pipeline.share_pools(self.settings.name or secrets.token_hex(8), self.share_of)
        self._reporter = PoolReporter(gateway, self._pools, self.owner_of, self._ask_owner_of_pools)
        gateway.consult_owners = self._consult_owners
        self._peers = Peers(self.settings)
        self._forwarded = Counter[str]({"export": 0, "checkpoint": 0, "steer": 0, "pools": 0})

    @property
    def settings(self) -> ClusterSettings:
        assert self.gateway.policy.cluster
        return self.gateway.policy.cluster

    @abstractmethod
    async def owner_of(self, trace_id: bytes) -> str | None:
        """The URL of the owner of a trace or a pool, or None if that is this gateway."""

    @abstractmethod
    def owns(self, pool_id: bytes) -> bool: ...

    @abstractmethod
    def share_of(self, trace_id: bytes) -> str:
        """Names the share of a pool that one of this gateway's traces adds to."""

    @abstractmethod
    async def others(self) -> tuple[set[str], list[str]]:
        """The URLs of the other owners, and why any is missing."""

    @abstractmethod
    async def answer(self, question: CheckpointRequest, ended: Sequence[RawRequest]) -> tuple[CheckpointReply, bool]:
        """Answers a checkpoint here. This and the next three raise `NotHereError` for a trace that is another's."""

    @abstractmethod
    async def control(self, asked: ControlRequest) -> Json:
        """Carries out an abort or a lift here."""

    @abstractmethod
    async def make_ready(self, trace_id: bytes) -> None:
        """Puts what is kept under a trace id at hand. The key of one of the proxy's links counts as one."""

    async def accept_from_peer(self, asked: Export) -> dict[str, int]:
        """Returns the items that it rejects, by cause."""
        raise NotHereError("a peer sent spans to a gateway that has no list of peers")

    async def checkpoint(
        self, question: CheckpointRequest, ended: Sequence[RawRequest]
    ) -> tuple[CheckpointReply, bool]:
        own, others = list[bytes](), list[RawRequest]()
        for spans in ended:
            traces = by_trace(spans)
            own.append(joined(traces.pop(question.trace_id, {})))
            if traces:
                others.append(RawRequest(Signal.TRACES, b"".join(map(joined, traces.values()))))
            await asyncio.sleep(0)
        asked = Checkpoint(question, b"".join(own))
        began = asyncio.get_running_loop().time()
        answer, stored = await self._at_owner(
            question.trace_id, asked, tuple[CheckpointReply, bool], self.settings.timeout
        )
        if others:
            try:
                async with asyncio.timeout_at(began + self.settings.timeout):
                    result = await self.accept(others)
            except (BusyError, TimeoutError, TooLargeError):
                return answer, False
            stored &= not result.rejected
        return answer, stored

    async def link(self, asked: LinkRequest) -> Link | None:
        found: Link | None = await self._at_owner(asked.key, asked, cast(Any, Link | None), self.settings.timeout)
        return found

    async def operate(self, name: str, arguments: Json) -> Json:
        if name == "list_caps":
            return await self._list_caps(ListCaps(**arguments))
        if name == "lift_caps":
            await self._settle_caps(arguments["value"], arguments["per"], "nothing was lifted")
            lifted = await super().operate(name, arguments)
            await self._settle_caps(arguments["value"], arguments["per"], "the lift will hold once it does")
            return lifted
        if name not in _CONTROLS:
            return await super().operate(name, arguments)
        asked = ControlRequest(name, **arguments)
        return await self._at_owner(bytes.fromhex(asked.trace), asked, Json, _CONTROL_SECONDS)

    @asynccontextmanager
    async def running(self, bound: Addresses, tasks: asyncio.TaskGroup) -> AsyncIterator[None]:
        reporting = tasks.create_task(self._reporter.run())
        try:
            yield
        finally:
            reporting.cancel()
        await self._reporter.report_changes()

    def extend(self, receiver: web.Application) -> None:
        receiver.add_routes([self._peers.route(self._carry_out, lambda: self.gateway.policy.limits.request_size)])

    def collect(self) -> Iterator[Metric]:
        yield counter("forwarded", "Requests passed to the owner of a trace or a pool.", self._forwarded, "kind")
        yield counter("pool_reports_unanswered", "Reports that a pool's owner missed.", self._reporter.unanswered)

    async def close(self) -> None:
        await self._peers.close()

    async def forward(self, url: str, asked: PeerRequest, kind: type[Reply]) -> Reply:
        reply = await self._peers.ask(url, asked, kind)
        self._forwarded[str(asked.__struct_config__.tag).lower()] += 1
        return reply

    async def _consult_owners(self, trace_id: bytes) -> None:
        await self._reporter.report_on(trace_id)
        await self.make_ready(trace_id)

    async def _ask_owner_of_pools(self, url: str | None, asked: PoolReports) -> list[Report]:
        replies: list[Report] = await (self.forward(url, asked, list[Report]) if url else self._carry_out(asked))
        return replies

    async def _list_caps(self, asked: ListCaps) -> Json:
        urls, unreachable = await self.others()
        asking = [self._carry_out(asked), *(self.forward(url, asked, Json) for url in urls)]
        caps, count = list[Json](), 0
        for reply in await asyncio.gather(*asking, return_exceptions=True):
            if isinstance(reply, NotHereError | BusyError):
                unreachable.append(str(reply))
            elif isinstance(reply, BaseException):
                raise reply
            else:
                caps, count = caps + reply["caps"], count + reply["count"]
        caps.sort(key=lambda cap: cap["used"] / cap["limit"], reverse=True)
        return {"caps": caps[: asked.limit], "count": count, "unreachable": unreachable}

    async def _settle_caps(self, value: str, per: str | None, otherwise: str) -> None:
        """Brings this gateway and the owners of the value's caps to agree."""
        now = self.gateway.now()
        questions = [self._pools.question(account, set(), now) for account in accounts_of(self.gateway, value, per)]
        if not await self._reporter.exchange(questions):
            raise BusyError(f"the owner of the cap does not answer, so {otherwise}")

    async def _at_owner(self, trace_id: bytes, asked: PeerRequest, kind: type[Reply], seconds: float) -> Reply:
        """Waits out a restart or a change of owner, if that is short."""
        why = "the owner of the trace did not answer in time"
        try:
            async with asyncio.timeout(seconds):
                while True:
                    try:
                        url = await self.owner_of(trace_id)
                        reply: Reply = await (self.forward(url, asked, kind) if url else self._carry_out(asked))
                        return reply
                    except NotHereError as error:
                        why = str(error)
                    await asyncio.sleep(_RETRY_SECONDS)
        except TimeoutError:
            raise BusyError(why) from None

    async def _carry_out(self, asked: PeerRequest) -> Any:
        match asked:
            case Export():
                return await self.accept_from_peer(asked)
            case Checkpoint():
                ended = await decode_aside(decode_protobuf, Signal.TRACES, asked.ended, self.gateway.policy)
                answer, stored = await self.answer(asked.question, ended.slices)
                return answer, stored and not ended.rejected
            case ControlRequest() if asked.operation not in _CONTROLS:
                raise UserError("a peer may only abort and lift")
            case ControlRequest():
                return await self.control(asked)
            case Claim() | Put():
                await self.make_ready(asked.key)
                return self.gateway.link(asked)
            case PoolReports():
                if not all(self.owns(report.pool_id) for report in asked.reports):
                    raise NotHereError("a pool that was reported on has another owner")
                return [self._pools.answer(report, asked.member, self.gateway.now()) for report in asked.reports]
            case ListCaps():
                return await list_caps(self.gateway, asked.value, asked.per, asked.limit, self.owns)
            case _:
                assert_never(asked)
