"""The caps in the JSON API."""

import asyncio
import time

import orjson
from aiohttp import web
from pydantic import Field

from spanward_collector.console.parameters import Parameters, parse
from spanward_collector.console.refusal import refusing
from spanward_collector.service.dispatcher import Dispatcher

_SLOW_SECONDS, _TIMES_REUSED = 0.5, 10


class _Listing(Parameters):
    value: str | None = None
    per: str | None = None
    limit: int = Field(50, ge=1, le=500)


class _Lift(Parameters):
    value: str = Field(min_length=1)
    per: str | None = None
    by: str = Field(min_length=1, max_length=100)


class CapsApi:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._listing = asyncio.Lock()
        self._slow: dict[_Listing, tuple[float, bytes]] = {}
        """Answers that took long, each with the time until which it is given again. A page asks again and again."""

    async def list(self, request: web.Request) -> bytes:
        if (asked := parse(_Listing, request.query)).value:
            return await self._operate("list_caps", asked)
        async with self._listing:
            began = time.monotonic()
            self._slow = {one: kept for one, kept in self._slow.items() if kept[0] > began}
            if asked in self._slow:
                return self._slow[asked][1]
            body = await self._operate("list_caps", asked)
            if (took := time.monotonic() - began) > _SLOW_SECONDS:
                self._slow[asked] = began + _TIMES_REUSED * took, body
            return body

    async def lift(self, request: web.Request) -> bytes:
        self._slow.clear()
        return await self._operate("lift_caps", parse(_Lift, await request.read()))

    async def _operate(self, name: str, asked: Parameters) -> bytes:
        with refusing():
            return orjson.dumps(await self._dispatcher.operate(name, asked.model_dump()))
