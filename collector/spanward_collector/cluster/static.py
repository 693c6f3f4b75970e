"""One of the gateways listed in `cluster.peers`. Spans that reach another than their owner are passed on too."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

from spanward_collector.cluster.member import Member
from spanward_collector.cluster.peers import ControlRequest, Export, NotHereError
from spanward_collector.errors import BusyError
from spanward_collector.net.ring import Ring
from spanward_collector.otlp.codec import decode_aside, decode_protobuf
from spanward_collector.service.operations import OPERATIONS, Json
from spanward_processors.otlp.signals import AcceptResult, RawRequest
from spanward_processors.otlp.splitting import NO_TRACE, TraceItems, by_trace, joined
from spanward_processors.pipeline.control import CheckpointReply, CheckpointRequest

_ring_of = lru_cache(maxsize=1)(Ring)


class StaticMember(Member):
    async def owner_of(self, trace_id: bytes) -> str | None:
        return self._urls_of([trace_id])[0]

    def owns(self, pool_id: bytes) -> bool:
        return self._urls_of([pool_id]) == [None]

    def share_of(self, trace_id: bytes) -> str:
        return self.settings.name

    async def others(self) -> tuple[set[str], list[str]]:
        return {url for name, url in self.settings.peers.items() if name != self.settings.name}, []

    async def accept(self, requests: Iterable[RawRequest]) -> AcceptResult:
        """Acknowledges only when every owner has. An owner takes once what the sender then repeats."""
        rejected = Counter[str]()
        for request in requests:
            traces, shares = by_trace(request), dict[str | None, list[TraceItems]]()
            for url, items in zip(self._urls_of(traces), traces.values(), strict=True):
                shares.setdefault(url, []).append(items)
            if shares.keys() <= {None}:
                rejected += (await self.gateway.accept([request])).rejected
                continue
            handing = [
                self._hand_to(url, Export(request.signal, b"".join(map(joined, items))))
                for url, items in shares.items()
            ]
            for outcome in await asyncio.gather(*handing, return_exceptions=True):
                if isinstance(outcome, BaseException):
                    raise BusyError(str(outcome)) if isinstance(outcome, NotHereError) else outcome
                rejected += Counter(outcome)
        return AcceptResult(rejected)

    async def accept_from_peer(self, asked: Export) -> dict[str, int]:
        with self.gateway.capacity.receiving() as hold:
            hold(len(asked.data))
            decoded = await decode_aside(decode_protobuf, asked.signal, asked.data, self.gateway.policy)
            for one in decoded.slices:
                self._must_own(by_trace(one))
            return dict((await self.gateway.accept(decoded.slices)).rejected + decoded.rejected)

    async def answer(self, question: CheckpointRequest, ended: Sequence[RawRequest]) -> tuple[CheckpointReply, bool]:
        self._must_own([question.trace_id])
        return await self.gateway.checkpoint(question, ended)

    async def control(self, asked: ControlRequest) -> Json:
        self._must_own([bytes.fromhex(asked.trace)])
        return await OPERATIONS[asked.operation](self.gateway, trace=asked.trace, by=asked.by, reason=asked.reason)

    async def make_ready(self, trace_id: bytes) -> None:
        self._must_own([trace_id])

    async def _hand_to(self, url: str | None, asked: Export) -> dict[str, int]:
        if url:
            return await self.forward(url, asked, dict[str, int])
        return dict((await self.gateway.accept([RawRequest(asked.signal, asked.data)])).rejected)

    def _urls_of(self, trace_ids: Iterable[bytes]) -> list[str | None]:
        own = self.settings.name
        peers = self.settings.peers or {own: ""}
        ring = _ring_of(frozenset(peers))
        names = (own if trace_id == NO_TRACE else ring.owner_of(trace_id) for trace_id in trace_ids)
        return [None if name == own else peers[name] for name in names]

    def _must_own(self, trace_ids: Iterable[bytes]) -> None:
        """Taking another's trace would split its budget."""
        if any(self._urls_of(trace_ids)):
            raise NotHereError(f"{self.settings.name} was passed another's trace: the gateways' cluster.peers differ")
