"""Passes one request to its upstream, and the reply back as it comes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from spanward_collector.net.tls import ClientTls
from spanward_collector.proxy import headers
from spanward_collector.proxy.call import Call
from spanward_collector.proxy.replies import ReplyReader
from spanward_collector.proxy.target import RefusalError, Target
from spanward_processors.proxy.api import Failure

_CONNECT_SECONDS = 10
_CUT_OFF = Failure("upstream_cut_off", "The upstream broke off in the middle of its reply.")


def new_session(tls: ClientTls | None) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=tls.context() if tls else True, limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),  # or one agent would get another's
        auto_decompress=False,
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
    )


async def send(
    session: aiohttp.ClientSession,
    method: str,
    target: Target,
    sent: CIMultiDict[str],
    body: AsyncIterator[bytes] | None,
) -> aiohttp.ClientResponse:
    seconds = target.upstream.timeout
    try:
        async with asyncio.timeout(seconds):  # `sock_read` begins only once the upstream has taken the whole body
            return await session.request(
                method,
                target.url,
                headers=sent,
                data=body,
                # A redirect would take the prompt, and the key, where the policy does not say.
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=seconds),
            )
    except TimeoutError:
        raise RefusalError(504, "upstream_timeout", f"the upstream {target.name} did not answer in time") from None
    except (aiohttp.ClientError, OSError) as error:
        cause = error.os_error.strerror if isinstance(error, aiohttp.ClientConnectorError) else None
        why = f"cannot be reached: {cause}" if cause else "closed the connection, or does not speak HTTP"
        raise RefusalError(502, "upstream_unreachable", f"the upstream {target.name} {why}") from None


async def pass_back(request: web.Request, upstream: aiohttp.ClientResponse) -> web.StreamResponse:
    """For a reply that is not read."""
    client = _Client(request, upstream)
    try:
        await client.write(b"")
        async for chunk in upstream.content.iter_any():
            await client.write(chunk)
            if client.has_left:
                break
    except (aiohttp.ClientError, OSError):
        client.cut_off()
    return await client.finish()


async def read_and_pass_back(
    request: web.Request, upstream: aiohttp.ClientResponse, reader: ReplyReader, call: Call, start: bytes
) -> web.StreamResponse:
    """`start` has been read already. The call is recorded before the agent has its end, and can make the next."""
    client, stream = _Client(request, upstream, changes_body=reader.hides_usage), reader.stream

    async def end(*, is_cut_off: bool = False) -> None:
        if call.has_ended:
            return
        reply = reader.reply()
        is_unfinished = not (stream.is_complete or reader.unreadable) if stream else is_cut_off
        if is_unfinished and not (reply.failure or client.has_left):
            reply.failure = _CUT_OFF
        is_cut_short = is_unfinished and bool(reply.parts or not reply.failure)
        await call.end(reply, upstream.status, headers.credentials_in(request), is_cut_short=is_cut_short)

    try:
        if start or not upstream.content.is_eof():
            await client.write(reader.feed(start))
        async for chunk in upstream.content.iter_any():
            passed = reader.feed(chunk)
            if stream.has_ended if stream else upstream.content.at_eof():
                if not stream:
                    await client.write(passed[:-1])
                    passed = passed[-1:]
                await end()
            elif stream and stream.is_complete and not call.is_linked:
                await call.link(reader.reply())
            await client.write(passed)
            if client.has_left and stream and not stream.is_complete:  # closing tells the provider to stop
                break
        rest = reader.rest()
    except (aiohttp.ClientError, OSError):
        await end(is_cut_off=True)
        client.cut_off()
    else:
        await end()
        await client.write(rest)
    return await client.finish()


class _Client:
    def __init__(self, request: web.Request, upstream: aiohttp.ClientResponse, *, changes_body: bool = False) -> None:
        self.has_left = False
        self._request = request
        passed = headers.passed_on(upstream.headers, headers.BODY if changes_body else ())
        self._response = web.StreamResponse(status=upstream.status, reason=upstream.reason, headers=passed)

    async def write(self, data: bytes) -> None:
        try:
            await self._response.prepare(self._request)
            await self._response.write(data)
        except OSError:
            self.has_left = True

    def cut_off(self) -> None:
        """Ending the reply in the proper way would tell the agent that it is whole."""
        self.has_left = True
        if self._request.transport:
            self._request.transport.close()

    async def finish(self) -> web.StreamResponse:
        if not self.has_left:
            await self.write(b"")
            with suppress(OSError):
                await self._response.write_eof()
        return self._response
