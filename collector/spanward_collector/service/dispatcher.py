"""Passes work from the receivers and the commands to this gateway. Subclasses in `cluster/` may pass it to another."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client.core import Metric

from spanward_collector.net.listening import Addresses
from spanward_collector.service.gateway import Gateway
from spanward_collector.service.operations import OPERATIONS, Json
from spanward_processors.otlp.signals import AcceptResult, RawRequest, Signal
from spanward_processors.pipeline.control import CheckpointReply, CheckpointRequest
from spanward_processors.proxy import links
from spanward_processors.run.records import Link


class Dispatcher:
    def __init__(self, gateway: Gateway) -> None:
        self.gateway = gateway

    def push_back(self, signal: Signal) -> str:
        return self.gateway.push_back(signal)

    async def accept(self, requests: Iterable[RawRequest]) -> AcceptResult:
        return await self.gateway.accept(requests)

    async def checkpoint(
        self, question: CheckpointRequest, ended: Sequence[RawRequest]
    ) -> tuple[CheckpointReply, bool]:
        return await self.gateway.checkpoint(question, ended)

    async def link(self, asked: links.LinkRequest) -> Link | None:
        return self.gateway.link(asked)

    async def operate(self, name: str, arguments: Json) -> Json:
        """One of `OPERATIONS`."""
        return await OPERATIONS[name](self.gateway, **arguments)

    def extend(self, receiver: web.Application) -> None:
        """Adds what it needs to the OTLP/HTTP port, before that listens."""

    def collect(self) -> Iterator[Metric]:
        yield from ()

    @asynccontextmanager
    async def running(self, bound: Addresses, tasks: asyncio.TaskGroup) -> AsyncIterator[None]:
        """From when the ports are open and the scrubber is up, until the gateway begins to drain."""
        yield

    async def close(self) -> None:
        pass
