"""Answers `/proxy/…` on the OTLP/HTTP port."""

import asyncio
import logging
import re
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

import aiohttp
import orjson
from aiohttp import web
from multidict import CIMultiDict

from spanward_collector.errors import describe_safely
from spanward_collector.net.http import read_up_to
from spanward_collector.net.tls import ClientTls
from spanward_collector.proxy import headers, relay
from spanward_collector.proxy.bodies import Body, as_chunks
from spanward_collector.proxy.call import Call, aside
from spanward_collector.proxy.replies import ReplyReader
from spanward_collector.proxy.target import RefusalError, Target, target_of
from spanward_collector.service.dispatcher import Dispatcher
from spanward_processors.proxy.api import Api, Failure, Reply
from spanward_processors.proxy.apis import CHAT, api_at, chat
from spanward_processors.proxy.bodies import UnreadableError, parse_request
from spanward_processors.proxy.requests import Request, read_request

log = logging.getLogger(__name__)

_ABORT = "spanward_abort"
_REFUSES_USAGE = re.compile(rb"stream_options|include_usage")
_LONGEST_REFUSAL = 1 << 16
_GAPS = ("unlinked", "unchecked", "unstored")


class Proxy:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self.requests = Counter[tuple[str, str]]()
        """By upstream and outcome."""
        self.gaps = Counter(dict.fromkeys(_GAPS, 0))
        self.open_calls = 0
        self._dispatcher, self._gateway = dispatcher, dispatcher.gateway
        self._sessions: dict[ClientTls | None, aiohttp.ClientSession] = {}
        self._warned_of: set[tuple[str, str]] = set()

    def route(self) -> web.RouteDef:
        return web.route("*", "/proxy/{rest:.*}", self._handle)

    async def drain(self, impatience: asyncio.Event) -> None:
        """Returns when the calls in flight have ended, or `impatience` is set."""
        seconds = max((upstream.timeout for upstream in self._gateway.policy.proxy.values()), default=0)
        if self.open_calls:
            log.info("waiting for %d model calls to end; a second signal cuts them off", self.open_calls)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self.open_calls and not impatience.is_set():  # noqa: ASYNC110
                    await asyncio.sleep(0.05)

    async def aclose(self) -> None:
        await asyncio.gather(*(session.close() for session in self._sessions.values()))

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        name, api = "", api_at(request.path) or CHAT
        self.open_calls += 1
        try:
            target = target_of(request, self._gateway.policy)
            name = target.name
            if self._gateway.is_stopping:
                raise RefusalError(503, "stopping", "the gateway is stopping")
            if request.method == "POST" and (known := api_at(target.path)):
                return await self._model_call(request, target, api := known)
            return await self._pass_through(request, target, Body(request), "passed")
        except RefusalError as refusal:
            self.requests[name, refusal.outcome] += 1
            said = api.error_body("spanward_proxy_error", f"Spanward: {refusal}.", refusal.outcome)
            return _json(refusal.status, said, {"Retry-After": "1"} if refusal.status == 503 else {})
        finally:
            self.open_calls -= 1

    async def _pass_through(self, request: web.Request, target: Target, body: Body, outcome: str) -> web.StreamResponse:
        sent = headers.for_upstream(request.headers, reads_reply=False)
        async with await self._send(request, target, sent, body.chunks()) as upstream:
            self.requests[target.name, outcome] += 1
            return await relay.pass_back(request, upstream)

    async def _model_call(self, request: web.Request, target: Target, api: Api) -> web.StreamResponse:
        body, largest = Body(request), self._gateway.policy.limits.request_size
        try:
            with self._gateway.capacity.receiving(is_checkpoint=True) as hold:
                plain = await body.read(largest, hold)
                read, with_usage = await aside(len(plain), partial(_read, api, plain))
        except UnreadableError as error:
            self._note_unread(target, f"a request, since {error}")
            return await self._pass_through(request, target, body, "unread")

        call = await aside(len(plain), partial(Call, self._dispatcher, target, api, read, plain, self.gaps))
        del plain  # the reply may take minutes
        if trip := await call.begin():
            self.requests[target.name, "aborted"] += 1
            # Claude Code takes any 400 for a feature that is not supported, and tries again three times without some.
            status = 402 if request.headers.get("User-Agent", "").startswith("claude-cli/") else 400
            return _json(status, api.error_body(_ABORT, trip.message, trip.rule), {"X-Should-Retry": "false"})
        sent = headers.for_upstream(request.headers, reads_reply=True)
        try:
            if with_usage:
                upstream, refusal = await self._ask_for_usage(request, target, sent, with_usage)
                if _REFUSES_USAGE.search(refusal):
                    upstream.close()
                    upstream, with_usage, refusal = await self._send(request, target, sent, body.chunks()), b"", b""
            else:
                upstream, refusal = await self._send(request, target, sent, body.chunks()), b""
        except RefusalError as error:
            await call.end(Reply(failure=Failure(error.outcome, str(error))), 0)
            raise
        async with upstream:
            reader = ReplyReader(api, upstream, largest, is_streamed=read.is_streamed, hides_usage=bool(with_usage))
            del with_usage, body
            response = await relay.read_and_pass_back(request, upstream, reader, call, refusal)
        if is_unread := bool(reader.unreadable and reader.is_success):
            self._note_unread(target, f"a reply, since {reader.unreadable}")
        self.requests[target.name, "unread" if is_unread else "counted"] += 1
        return response

    async def _ask_for_usage(
        self, request: web.Request, target: Target, sent: CIMultiDict[str], body: bytes
    ) -> tuple[aiohttp.ClientResponse, bytes]:
        """Also returns the start of the reply, if that may be a refusal of the option that the proxy has added."""
        changed = CIMultiDict((key, value) for key, value in sent.items() if key.lower() not in headers.BODY)
        changed.update({"Content-Length": str(len(body)), "Accept-Encoding": "identity"})
        upstream = await self._send(request, target, changed, as_chunks(body))
        with suppress(aiohttp.ClientError, OSError):  # the relay meets the error again
            if upstream.status in (400, 422):
                return upstream, await read_up_to(upstream, _LONGEST_REFUSAL)
        return upstream, b""

    async def _send(
        self, request: web.Request, target: Target, sent: CIMultiDict[str], body: AsyncIterator[bytes]
    ) -> aiohttp.ClientResponse:
        tls = target.upstream.tls
        if tls not in self._sessions:
            self._sessions[tls] = relay.new_session(tls)
        return await relay.send(
            self._sessions[tls], request.method, target, sent, body if request.body_exists else None
        )

    def _note_unread(self, target: Target, what: str) -> None:
        if (target.name, what) not in self._warned_of:
            self._warned_of.add((target.name, what))
            log.warning("the proxy for %s cannot count %s; it passes such ones through", target.name, what)


def _read(api: Api, body: bytes) -> tuple[Request, bytes]:
    """Also returns the body to send in its place, if the reply would otherwise have no usage."""
    parsed = parse_request(body, api.history_key)
    try:
        request = read_request(api, parsed)
        return request, chat.asking_for_usage(body, parsed) if api is CHAT and chat.omits_usage(parsed) else b""
    except UnreadableError:
        raise
    except Exception as error:
        raise UnreadableError(f"the gateway failed on it with {describe_safely(error)}") from None


def _json(status: int, body: object, extra: dict[str, str]) -> web.Response:
    return web.Response(status=status, body=orjson.dumps(body), content_type="application/json", headers=extra)
