"""Posting over HTTP, for any exporter that does."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

import aiohttp
from aiohttp.typedefs import StrOrURL

from spanward_collector.net.tls import ClientTls

_LONGEST_REPLY = 1 << 16
GENERAL_REFUSALS = frozenset({301, 302, 303, 307, 308, 401, 403, 404, 405, 407, 410, 415, 501})
"""Statuses that say nothing of what was sent."""


@dataclass(frozen=True)
class Reply:
    status: int
    content_type: str
    body: bytes
    """Or the start of a long one."""
    retry_after: float


def new_session(tls: ClientTls | None, headers: dict[str, str]) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=tls.context() if tls else True),
        headers={"user-agent": "spanward"} | headers,
        timeout=aiohttp.ClientTimeout(),  # the sender has the limit
    )


async def post(
    session: aiohttp.ClientSession,
    url: StrOrURL,
    body: bytes,
    headers: Mapping[str, str] | None = None,
    most: int = _LONGEST_REPLY,
) -> Reply:
    """Reads up to `most` bytes of the reply. Raises `aiohttp.ClientError` or `OSError` if there is none."""
    # A redirect would take the data, and the credentials, where the user did not say.
    async with session.post(url, data=aiohttp.BytesPayload(body), headers=headers, allow_redirects=False) as response:
        said = await read_up_to(response, most)
    return Reply(response.status, response.content_type, said, _seconds(response.headers.get("Retry-After", "")))


async def read_up_to(response: aiohttp.ClientResponse, most: int) -> bytes:
    try:
        return await response.content.readexactly(most)
    except asyncio.IncompleteReadError as shorter:
        return shorter.partial


def _seconds(retry_after: str) -> float:
    with suppress(ValueError):
        return max(0, float(retry_after))
    with suppress(ValueError):
        return max(0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return 0
