"""OTLP/gRPC."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable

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
_UPLOADS_AT_ONCE = 16

Context = grpc.aio.ServicerContext[bytes, bytes]


async def start_grpc_receiver(ingress: Ingress, address: str, tls: ServerTls | None) -> tuple[grpc.aio.Server, int]:
    """Returns the port too, for an address that leaves its choice to the system."""
    largest = min(ingress.gateway.policy.limits.request_size, 2**31 - 1)
    server = grpc.aio.server(options=[("grpc.max_receive_message_length", largest), ("grpc.so_reuseport", 0)])
    uploads = asyncio.Semaphore(_UPLOADS_AT_ONCE)
    for signal, service in GRPC_SERVICES.items():
        # On the wire a stream of one is a unary call, and it can be refused before its message is read.
        handler: grpc.RpcMethodHandler[bytes, bytes] = grpc.stream_unary_rpc_method_handler(
            _exporter(ingress, signal, uploads)
        )
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, {"Export": handler})])
    if tls:
        chain = [(tls.key_file.read_bytes(), tls.cert_file.read_bytes())]
        credentials = grpc.ssl_server_credentials(chain, pem(tls.client_ca_file), bool(tls.client_ca_file))
        port = server.add_secure_port(address, credentials)
    else:
        port = server.add_insecure_port(address)
    await server.start()
    return server, port


def _exporter(
    ingress: Ingress, signal: Signal, uploads: asyncio.Semaphore
) -> Callable[[AsyncIterator[bytes], Context], Awaitable[bytes]]:
    async def export(_: AsyncIterator[bytes], context: Context) -> bytes:
        try:
            ingress.authenticate(
                next((str(value) for key, value in context.invocation_metadata() or () if key == "authorization"), "")
            )
            ingress.check_room(signal)
            with ingress.gateway.capacity.receiving() as hold:
                reading = _read_message(ingress, context, uploads, hold)
                return (await ingress.export(signal, decode_protobuf, reading)).SerializeToString()
        except Exception as error:
            refusal = ingress.refusal(signal, error)
        details = ((STATUS_DETAILS, _retry_status(str(refusal))),) if isinstance(refusal, BusyError) else ()
        return await context.abort(_CODES[type(refusal)], str(refusal), details)

    return export


async def _read_message(
    ingress: Ingress, context: Context, uploads: asyncio.Semaphore, hold: Callable[[int], None]
) -> bytes:
    try:
        async with asyncio.timeout(UPLOAD_SECONDS), uploads:
            message = await context.read()
    except TimeoutError:
        raise BusyError("the request did not arrive in time") from None
    if not isinstance(message, bytes):
        raise MalformedError("the call has no message, or one larger than limits.request_size")
    ingress.check_size(len(message))
    hold(len(message))
    return message


def _retry_status(message: str) -> bytes:
    status = Status(code=grpc.StatusCode.UNAVAILABLE.value[0], message=message)
    status.details.add().Pack(RetryInfo(retry_delay=Duration(seconds=RETRY_SECONDS)))
    return status.SerializeToString()
