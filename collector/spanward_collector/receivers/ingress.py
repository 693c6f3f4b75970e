"""What the receivers share: who may come in, and what becomes of a request's bytes."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Iterable

from google.protobuf.message import Message

from spanward_collector.config.access import is_admitted
from spanward_collector.dispatcher import Dispatcher
from spanward_collector.errors import BusyError, describe_safely
from spanward_collector.gateway import Gateway
from spanward_collector.otlp.codec import Decoded, MalformedError, decode_protobuf
from spanward_collector.protocol import export_response
from spanward_processors.signals import Signal, Wire
from spanward_processors.wire import slices

log = logging.getLogger(__name__)

UPLOAD_SECONDS = 60
_SLICE_BYTES = 1 << 20
"""About as much as the event loop takes in at once, since checkpoints wait meanwhile."""

Decoder = Callable[[Signal, bytes], Decoded]


class UnauthenticatedError(Exception):
    pass


class TooLargeError(Exception):
    pass


class UnsupportedError(Exception):
    pass


class InternalError(Exception):
    pass


REFUSALS: dict[type[Exception], str] = {
    MalformedError: "malformed",
    UnauthenticatedError: "unauthenticated",
    TooLargeError: "too_large",
    UnsupportedError: "unsupported",
    BusyError: "pushed_back",
    InternalError: "internal_error",
}


class Ingress:
    def __init__(self, gateway: Gateway, dispatcher: Dispatcher | None = None) -> None:
        self.gateway = gateway
        self.dispatcher = dispatcher or Dispatcher(gateway)
        self.requests = Counter[tuple[str, str]]()
        """By signal, or `checkpoint`, and outcome."""
        self.refused_items = Counter[str]()

    def authenticate(self, authorization: str) -> None:
        if not is_admitted(self.gateway.policy.access.send_tokens, authorization):
            raise UnauthenticatedError("a valid bearer token for sending is needed")

    def check_room(self) -> None:
        if reason := self.dispatcher.push_back():
            raise BusyError(reason)

    def check_size(self, size: int) -> None:
        if size > (largest := self.gateway.policy.limits.request_size):
            raise TooLargeError(f"the request is larger than {largest:,} bytes (limits.request_size)")

    async def read(self, signal: Signal, decode: Decoder, body: bytes) -> tuple[Wire, Counter[str]]:
        """The items that can be read, and how many cannot, by cause."""

        def valid_part() -> tuple[Wire, Counter[str]]:
            decoded = decode(signal, body)
            as_it_came = body if decode is decode_protobuf and not decoded.why else b""
            return Wire.of(decoded.request, as_it_came), Counter({decoded.why: decoded.rejected})

        is_slow = len(body) > (_SLICE_BYTES if decode is decode_protobuf else _SLICE_BYTES // 10)
        return await asyncio.to_thread(valid_part) if is_slow else valid_part()

    async def export(self, signal: Signal, decode: Decoder, body: bytes) -> Message:
        wire, unreadable = await self.read(signal, decode, body)
        parts: Iterable[Wire] = [wire]
        if len(wire.data) > 2 * _SLICE_BYTES:
            parts = (Wire(signal, part) for part in slices(wire.data, _SLICE_BYTES))
        rejected = (await self.dispatcher.accept(parts)).rejected + unreadable
        self.requests[signal, "accepted"] += 1
        self.refused_items[signal] += rejected.total()
        return export_response(signal, rejected.total(), "; ".join(rejected))

    def refusal(self, what: str, error: Exception) -> Exception:
        """Counts the error, and returns it as one of `REFUSALS`, whose messages are fit for the sender."""
        if type(error) not in REFUSALS:
            log.error("a request failed: %s", describe_safely(error))
            error = InternalError("the gateway failed on this request; its log says where")
        self.requests[what, REFUSALS[type(error)]] += 1
        return error
