"""Receives the body of a request, so that it can be both read and passed on."""

import asyncio
from collections.abc import AsyncIterator, Callable

from aiohttp import web

from spanward_collector.errors import BusyError
from spanward_collector.net.compression import CompressionError, Decompressor
from spanward_collector.proxy.target import RefusalError
from spanward_processors.proxy.bodies import UnreadableError

_SILENT_SECONDS, _CHUNK_BYTES = 60, 1 << 20


class Body:
    def __init__(self, request: web.Request) -> None:
        self._request = request
        self._received: list[bytes] = []

    async def read(self, largest: int, hold: Callable[[int], None]) -> bytes:
        """Decompressed. After `UnreadableError` the body can still be passed on whole."""
        decompressor, parts, size = Decompressor(self._request.headers.get("Content-Encoding", "")), [], 0
        try:
            while chunk := await self._next():
                self._received.append(chunk)
                for plain in decompressor.feed(chunk):
                    if (size := size + len(plain)) > largest:
                        raise UnreadableError("it is larger than limits.request_size")
                    hold(len(plain))
                    parts.append(plain)
                    if plain is not chunk:  # one packet can unzip to a great deal
                        await asyncio.sleep(0)
        except (CompressionError, BusyError) as error:
            raise UnreadableError(str(error)) from None
        return b"".join(parts)

    async def chunks(self) -> AsyncIterator[bytes]:
        """Lets go of each as it is sent, since a reply may take minutes."""
        received, self._received = self._received[::-1], []
        while received:
            yield received.pop()
        while chunk := await self._next():
            yield chunk

    async def _next(self) -> bytes:
        try:
            async with asyncio.timeout(_SILENT_SECONDS):
                return await self._request.content.readany()
        except (OSError, web.RequestPayloadError):
            raise RefusalError(400, "malformed", "the request did not arrive whole") from None


async def as_chunks(body: bytes) -> AsyncIterator[bytes]:
    """The HTTP client would hold on to plain bytes until the reply has ended, and copy them whole."""
    for start in range(0, len(body), _CHUNK_BYTES):
        yield body[start : start + _CHUNK_BYTES]
