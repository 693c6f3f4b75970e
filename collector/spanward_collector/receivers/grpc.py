"""OTLP/gRPC.

The library copies a message whole, twice. Its asyncio server does that in the event loop, while checkpoints wait, so
this is its threaded server: each call's thread reads the message, and then has the loop take it.
"""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Coroutine, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial

import grpc
from google.protobuf.duration_pb2 import Duration
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from spanward_collector.errors import BusyError
from spanward_collector.net.tls import ServerTls, pem
from spanward_collector.otlp.codec import decode_protobuf
from spanward_collector.otlp.errors import MalformedError
from spanward_collector.otlp.protocol import GRPC_SERVICES, RETRY_SECONDS, STATUS_DETAILS
from spanward_collector.receivers.ingress import (
    UPLOAD_SECONDS,
    Ingress,
    InternalError,
    TooLargeError,
    UnauthenticatedError,
)
from spanward_processors.otlp.signals import Signal

_CODES: dict[type[Exception], grpc.StatusCode] = {
    MalformedError: grpc.StatusCode.INVALID_ARGUMENT,
    UnauthenticatedError: grpc.StatusCode.UNAUTHENTICATED,
    TooLargeError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    InternalError: grpc.StatusCode.INTERNAL,
    BusyError: grpc.StatusCode.UNAVAILABLE,
}
_CALLS_AT_ONCE, _UPLOADS_AT_ONCE = 64, 16


@asynccontextmanager
async def grpc_receiver(ingress: Ingress, address: str, tls: ServerTls | None, grace: float) -> AsyncIterator[int]:
    """Yields the port, for an address that leaves its choice to the system."""
    largest = min(ingress.gateway.policy.limits.request_size, 2**31 - 1)
    threads, calls = ThreadPoolExecutor(_CALLS_AT_ONCE, "grpc"), _Calls(ingress)
    server = grpc.server(threads, options=[("grpc.max_receive_message_length", largest), ("grpc.so_reuseport", 0)])
    for signal, service in GRPC_SERVICES.items():
        # On the wire a stream of one is a unary call, and it can be refused before its message is read.
        handler: grpc.RpcMethodHandler[bytes, bytes] = grpc.stream_unary_rpc_method_handler(
            partial(calls.export, signal)
        )
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, {"Export": handler})])
    if tls:
        chain = [(tls.key_file.read_bytes(), tls.cert_file.read_bytes())]
        credentials = grpc.ssl_server_credentials(chain, pem(tls.client_ca_file), bool(tls.client_ca_file))
        port = server.add_secure_port(address, credentials)
    else:
        port = server.add_insecure_port(address)
    server.start()
    watching = asyncio.create_task(calls.cancel_slow_uploads())
    try:
        yield port
    finally:
        watching.cancel()
        await asyncio.to_thread(server.stop(grace).wait)
        await asyncio.to_thread(threads.shutdown, cancel_futures=True)


class _Calls:
    def __init__(self, ingress: Ingress) -> None:
        self._ingress, self._loop = ingress, asyncio.get_running_loop()
        self._room = threading.Semaphore(_UPLOADS_AT_ONCE)
        self._uploads: dict[grpc.ServicerContext, float] = {}
        """Each with its deadline."""

    def export(self, signal: Signal, messages: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
        try:
            self._ingress.authenticate(str(dict(context.invocation_metadata()).get("authorization", "")))
            self._ingress.check_room(signal)
            return self._in_loop(self._take(signal, [self._read(messages, context)]), context)
        except CancelledError:
            refusal: Exception = BusyError("the call was cancelled")
        except Exception as error:
            refusal = asyncio.run_coroutine_threadsafe(self._refusal(signal, error), self._loop).result()
        if isinstance(refusal, BusyError):
            context.set_trailing_metadata(((STATUS_DETAILS, _retry_status(str(refusal))),))
        return context.abort(_CODES[type(refusal)], str(refusal))

    async def cancel_slow_uploads(self) -> None:
        """OTLP has a sender try such a call again."""
        while True:
            await asyncio.sleep(UPLOAD_SECONDS / 10)
            for context, deadline in self._uploads.copy().items():
                if deadline < time.monotonic():
                    context.cancel()

    def _read(self, messages: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
        self._uploads[context] = deadline = time.monotonic() + UPLOAD_SECONDS
        try:
            with self._room, suppress(StopIteration, grpc.RpcError):
                return next(messages)
        finally:
            del self._uploads[context]
        if deadline < time.monotonic():
            raise BusyError("the request did not arrive in time")
        raise MalformedError("the call has no whole message, or one larger than limits.request_size")

    def _in_loop(self, work: Coroutine[None, None, bytes], context: grpc.ServicerContext) -> bytes:
        """The work is cancelled with the call, so that a hung disk cannot keep the thread."""

        def cancel() -> None:
            future.cancel()

        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        if not context.add_callback(cancel):
            cancel()
        return future.result()

    async def _take(self, signal: Signal, message: list[bytes]) -> bytes:
        """The message is taken off its list, so that nothing holds on to it once it is in slices."""

        async def held() -> bytes:
            self._ingress.check_size(len(message[0]))
            hold(len(message[0]))
            return message.pop()

        with self._ingress.gateway.capacity.receiving() as hold:
            return (await self._ingress.export(signal, decode_protobuf, held())).SerializeToString()

    async def _refusal(self, signal: Signal, error: Exception) -> Exception:
        return self._ingress.refusal(signal, error)


def _retry_status(message: str) -> bytes:
    status = Status(code=grpc.StatusCode.UNAVAILABLE.value[0], message=message)
    status.details.add().Pack(RetryInfo(retry_delay=Duration(seconds=RETRY_SECONDS)))
    return status.SerializeToString()
