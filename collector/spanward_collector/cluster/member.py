"""The dispatcher of one gateway among several: it passes a checkpoint, an abort or a lift to the owner of the trace."""

import asyncio
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, assert_never, cast

from aiohttp import web
from prometheus_client.core import Metric

from spanward_collector.admin.families import counter
from spanward_collector.cluster.peers import Checkpoint, ControlRequest, Export, NotHereError, PeerRequest, Peers, Reply
from spanward_collector.config.cluster import ClusterSettings
from spanward_collector.errors import BusyError, UserError
from spanward_collector.otlp.codec import decode_aside, decode_protobuf
from spanward_collector.receivers.ingress import TooLargeError
from spanward_collector.service.dispatcher import Dispatcher
from spanward_collector.service.gateway import Gateway
from spanward_collector.service.operations import Json
from spanward_processors.otlp.signals import RawRequest, Signal
from spanward_processors.otlp.splitting import by_trace, joined
from spanward_processors.pipeline.control import CheckpointReply, CheckpointRequest
from spanward_processors.proxy.links import Claim, LinkRequest, Put
from spanward_processors.run.records import Link

_CONTROLS = ("abort", "lift")
_RETRY_SECONDS, _CONTROL_SECONDS = 0.1, 30


class Member(Dispatcher, ABC):
    def __init__(self, gateway: Gateway) -> None:
        super().__init__(gateway)
        self._peers = Peers(self.settings)
        self._forwarded = Counter[str]({"export": 0, "checkpoint": 0, "steer": 0})

    @property
    def settings(self) -> ClusterSettings:
        assert self.gateway.policy.cluster
        return self.gateway.policy.cluster

    @abstractmethod
    async def owner_of(self, trace_id: bytes) -> str | None:
        """The URL of the trace's owner, or None if that is this gateway."""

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
        if name not in _CONTROLS:
            return await super().operate(name, arguments)
        asked = ControlRequest(name, **arguments)
        return await self._at_owner(bytes.fromhex(asked.trace), asked, Json, _CONTROL_SECONDS)

    def extend(self, receiver: web.Application) -> None:
        receiver.add_routes([self._peers.route(self._carry_out, lambda: self.gateway.policy.limits.request_size)])

    def collect(self) -> Iterator[Metric]:
        yield counter("forwarded", "Requests passed to the owner of a trace.", self._forwarded, "kind")

    async def close(self) -> None:
        await self._peers.close()

    async def forward(self, url: str, asked: PeerRequest, kind: type[Reply]) -> Reply:
        reply = await self._peers.ask(url, asked, kind)
        self._forwarded[str(asked.__struct_config__.tag).lower()] += 1
        return reply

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
            case _:
                assert_never(asked)
