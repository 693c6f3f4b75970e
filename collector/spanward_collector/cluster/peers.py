"""What one gateway asks of another, on its OTLP/HTTP port. The one that is asked never passes it on.

The tags of the requests are sent to peers, and are the `kind` of `spanward_forwarded_total`.
"""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, TypeVar

import aiohttp
import msgspec
from aiohttp import web
from msgspec import Struct
from pydantic import SecretStr

from spanward_collector.config.cluster import ClusterSettings
from spanward_collector.errors import BusyError, UserError
from spanward_collector.net.access import is_admitted
from spanward_collector.net.http import post
from spanward_collector.otlp.errors import MalformedError
from spanward_processors.otlp.signals import Signal
from spanward_processors.pipeline.control import CheckpointRequest
from spanward_processors.pools.sharing import Report
from spanward_processors.proxy.links import Claim, Put

Reply = TypeVar("Reply")

_PATH = "/v1/peer"
_LONGEST_WAIT_SECONDS = 8
"""Less than the ten after which OTLP exporters give up."""
_LISTING_SECONDS = 120
"""The caps of a million users take a minute."""
_LONGEST_REPLY = 128 << 20
"""An abort comes with its span, and so with the run's resource, however large that is."""

_ROOM_BESIDE_SPANS = 1 << 20
"""In a request that passes on as much as `limits.request_size` lets a sender send."""


class NotHereError(Exception):
    """Nothing was done, since the trace's owner was not reached. It is safe to ask again."""


class Export(Struct, tag="Export"):
    signal: Signal
    data: bytes = msgspec.field(name="wire")


class Checkpoint(Struct, tag="Checkpoint"):
    question: CheckpointRequest
    ended: bytes
    """Spans of that trace alone."""


class ControlRequest(Struct, tag="Steer"):
    """An abort or a lift."""

    operation: str
    trace: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{32}\Z")]
    by: str
    reason: str


class PoolReports(Struct, tag="Pools"):
    member: str
    reports: list[Report]


class ListCaps(Struct, tag="Caps"):
    """Those that the one who is asked owns."""

    value: str | None
    per: str | None
    limit: int


PeerRequest = Export | Checkpoint | ControlRequest | PoolReports | ListCaps | Claim | Put

_STATUSES: dict[type[Exception], int] = {UserError: 409, NotHereError: 421, BusyError: 503}
_ERRORS = {status: kind for kind, status in _STATUSES.items()}
_MISMATCHES = {401: "its cluster.secret differs", 413: "its limits.request_size is smaller"}
_decode: Callable[[bytes], PeerRequest] = msgspec.msgpack.Decoder(PeerRequest).decode


class Peers:
    def __init__(self, settings: ClusterSettings) -> None:
        self._token = SecretStr(settings.key_for("peer").hex())
        self._session, self._slow_session = (
            self._new_session(settings, seconds) for seconds in (_LONGEST_WAIT_SECONDS, _LISTING_SECONDS)
        )

    def _new_session(self, settings: ClusterSettings, seconds: float) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            # With a limit on connections, those that wait for a silent peer would hold up the others.
            connector=aiohttp.TCPConnector(ssl=settings.tls.context() if settings.tls else True, limit=0),
            headers={"authorization": f"Bearer {self._token.get_secret_value()}"},
            timeout=aiohttp.ClientTimeout(total=seconds, sock_connect=_LONGEST_WAIT_SECONDS),
        )

    async def ask(self, url: str, asked: PeerRequest, kind: type[Reply]) -> Reply:
        try:
            reply = await post(
                self._slow_session if isinstance(asked, ListCaps) else self._session,
                url + _PATH,
                msgspec.msgpack.encode(asked),
                most=_LONGEST_REPLY,
            )
            if reply.status == 200:
                return msgspec.msgpack.decode(reply.body, type=kind)
        except aiohttp.ClientConnectorError as error:
            raise NotHereError(f"{url} is the owner, and cannot be reached: {error.os_error}") from None
        except (aiohttp.ClientError, OSError, msgspec.DecodeError):
            raise BusyError(f"{url} is the owner, and did not answer") from None
        if reply.status in _ERRORS:
            raise _ERRORS[reply.status](reply.body.decode(errors="replace"))
        cause = _MISMATCHES.get(reply.status, f"it answered {reply.status}")
        raise BusyError(f"{url} is the owner, and {cause}")

    def route(
        self, carry_out: Callable[[PeerRequest], Awaitable[Any]], request_size: Callable[[], int]
    ) -> web.RouteDef:
        async def handle(request: web.Request) -> web.Response:
            if not is_admitted((self._token,), request.headers.get("Authorization", "")):
                raise web.HTTPUnauthorized(text="this is for the gateways of one cluster\n")
            body = await request.clone(client_max_size=request_size() + _ROOM_BESIDE_SPANS).read()
            try:
                return web.Response(body=msgspec.msgpack.encode(await carry_out(_decode(body))))
            except (msgspec.DecodeError, MalformedError):
                raise web.HTTPBadRequest(text="this is no request of a gateway\n") from None
            except (UserError, NotHereError, BusyError) as error:
                return web.Response(status=_STATUSES.get(type(error), 409), text=str(error))

        return web.post(_PATH, handle)

    async def close(self) -> None:
        await self._session.close()
        await self._slow_session.close()
