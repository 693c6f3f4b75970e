"""What the HTTP and gRPC receivers share: authentication, limits, decoding, and passing a request to the gateway."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable
from functools import partial

from google.protobuf.message import Message

from spanward_collector.errors import BusyError, describe_safely
from spanward_collector.net.access import is_admitted
from spanward_collector.otlp.codec import Decoder, decode_aside
from spanward_collector.otlp.errors import MalformedError
from spanward_collector.otlp.protocol import export_response
from spanward_collector.service.dispatcher import Dispatcher
from spanward_collector.service.gateway import Gateway
from spanward_processors.conventions.events import spans_of_events
from spanward_processors.otlp.shortening import MARKER
from spanward_processors.otlp.signals import Signal
from spanward_processors.scrubbing.rules import TOO_LARGE

log = logging.getLogger(__name__)

UPLOAD_SECONDS = 60
_REPLACED = f"the largest values of an item or a resource that is too large were replaced by {MARKER}"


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

    def check_room(self, signal: Signal) -> None:
        if reason := self.dispatcher.push_back(signal):
            raise BusyError(reason)

    def check_size(self, size: int) -> None:
        if size > (largest := self.gateway.policy.limits.request_size):
            raise TooLargeError(f"the request is larger than {largest:,} bytes (limits.request_size)")

    async def export(self, signal: Signal, decode: Decoder, reading: Awaitable[bytes]) -> Message:
        """The body is read here, so that nothing holds on to it once it is in slices."""
        decoded = await decode_aside(decode, signal, await reading, self.gateway.policy)
        for logs in decoded.slices if signal is Signal.LOGS else ():
            making = partial(spans_of_events, self.gateway.pipeline.intake.reader, logs)
            spans = await self.gateway.read(making)
            await asyncio.sleep(0)
            # The spans go first. If they were refused after the logs were taken, a retry could duplicate the logs.
            if spans:
                await self.dispatcher.accept(spans)
        rejected = (await self.dispatcher.accept(decoded.slices)).rejected + decoded.rejected
        self.requests[signal, "accepted"] += 1
        self.refused_items[signal] += rejected.total()
        if decoded.replaced:
            self.gateway.removals[TOO_LARGE.type, TOO_LARGE.name] += decoded.replaced
        return export_response(signal, rejected.total(), "; ".join([*rejected, *[_REPLACED] * bool(decoded.replaced)]))

    def refusal(self, what: str, error: Exception) -> Exception:
        """Counts the error, and returns it as one of `REFUSALS`, whose messages are fit for the sender."""
        if type(error) not in REFUSALS:
            log.error("a request failed: %s", describe_safely(error))
            error = InternalError("the gateway failed on this request; its log says where")
        self.requests[what, REFUSALS[type(error)]] += 1
        return error
