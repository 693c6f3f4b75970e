"""Exports to an OTLP backend, and reads its answer by the specification's rules."""

import asyncio
import gzip
import re
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import urlsplit

import aiohttp
import grpc
from google.protobuf.message import DecodeError
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from spanward_collector.exporters.backends.otlp.settings import OtlpSettings
from spanward_collector.exporters.base import Accepted, Outcome, Rejected, Retry, TooLarge, explained
from spanward_collector.net.http import GENERAL_REFUSALS, new_session, post
from spanward_collector.net.tls import ClientTls, pem
from spanward_collector.otlp.protocol import GRPC_SERVICES, PROTOBUF, STATUS_DETAILS, read_partial_success
from spanward_processors.export.chunks import Chunk
from spanward_processors.otlp.signals import Signal

_RETRYABLE_HTTP = {429, 502, 503, 504}
_RETRYABLE_GRPC = {
    grpc.StatusCode.CANCELLED, grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.ABORTED,
    grpc.StatusCode.OUT_OF_RANGE, grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DATA_LOSS,
}  # fmt: skip
_GENERAL_GRPC = {grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.UNIMPLEMENTED}
_TOO_LARGE = re.compile(
    r"(message|body|request|payload|entity)( (size|length|is|was|of|[\d.]+|bytes|after decompression))*"
    r" (too (large|big)|larger than|exceeds (the )?max)",
    re.I,
)
"""Servers differ in the code that they give for it: Rust's gRPC has OUT_OF_RANGE, and the Collector has HTTP 400."""


class _OtlpExporter:
    def __init__(self, settings: OtlpSettings) -> None:
        self._settings = settings
        self._headers = {name: value.get_secret_value() for name, value in settings.headers.items()}

    def _quoted(self, what: str, said: str) -> str:
        """Some backends repeat the credentials that they refuse."""
        words = {word for value in self._headers.values() for word in value.split()}
        for secret in sorted(words, key=len, reverse=True):
            said = said.replace(secret, "***")
        return explained(what, said)

    def _accepted(self, signal: Signal, reply: bytes) -> Outcome:
        rejected, why = read_partial_success(signal, reply)
        return Rejected(self._quoted(f"{rejected} of the batch", why), rejected) if rejected > 0 else Accepted()


class HttpExporter(_OtlpExporter):
    def __init__(self, settings: OtlpSettings) -> None:
        super().__init__(settings)
        encoding = {"content-encoding": "gzip"} if settings.compression == "gzip" else {}
        self._session = new_session(settings.tls, self._headers | {"content-type": PROTOBUF} | encoding)

    async def export(self, signal: Signal, chunks: Sequence[Chunk]) -> Outcome:
        body, url = b"".join(chunk.data for chunk in chunks), f"{self._settings.endpoint}/v1/{signal}"
        if self._settings.compression == "gzip":
            body = await asyncio.to_thread(gzip.compress, body, 1)
        try:
            reply = await post(self._session, url, body)
        except (aiohttp.ClientError, OSError) as error:
            return Retry(self._quoted(type(error).__name__, str(error)))
        if reply.status // 100 == 2:
            return self._accepted(signal, reply.body)
        said = _status(reply.body).message if reply.content_type == PROTOBUF else reply.body.decode(errors="replace")
        why = self._quoted(f"HTTP {reply.status}", said)
        if reply.status in _RETRYABLE_HTTP:
            return Retry(why, reply.retry_after, timed_out=reply.status == 504)
        if reply.status == 413 or _TOO_LARGE.search(why):
            return TooLarge(why)
        return Rejected(why, is_general=reply.status in GENERAL_REFUSALS)

    async def close(self) -> None:
        await self._session.close()


class GrpcExporter(_OtlpExporter):
    def __init__(self, settings: OtlpSettings) -> None:
        super().__init__(settings)
        url, tls = urlsplit(settings.endpoint), settings.tls or ClientTls()
        options = [("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 5000)]
        compression = grpc.Compression.Gzip if settings.compression == "gzip" else None
        if url.scheme == "https":
            credentials = grpc.ssl_channel_credentials(pem(tls.ca_file), pem(tls.key_file), pem(tls.cert_file))
            self._channel = grpc.aio.secure_channel(url.netloc, credentials, options, compression)
        else:
            self._channel = grpc.aio.insecure_channel(url.netloc, options, compression)

    async def export(self, signal: Signal, chunks: Sequence[Chunk]) -> Outcome:
        call: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(
            f"/{GRPC_SERVICES[signal]}/Export"
        )
        body = b"".join(chunk.data for chunk in chunks)
        try:
            reply = await call(body, metadata=tuple(self._headers.items()))
        except grpc.aio.AioRpcError as error:
            code, delay = error.code(), _retry_delay(error)
            why = self._quoted(f"gRPC {code.name}", error.details() or "")
            if delay is None and _TOO_LARGE.search(why):
                return TooLarge(why)
            if code in _RETRYABLE_GRPC or (code is grpc.StatusCode.RESOURCE_EXHAUSTED and delay is not None):
                return Retry(why, delay or 0, timed_out=code is grpc.StatusCode.DEADLINE_EXCEEDED)
            return Rejected(why, is_general=code in _GENERAL_GRPC)
        return self._accepted(signal, reply)

    async def close(self) -> None:
        await self._channel.close(None)


def _status(serialized: bytes) -> Status:
    try:
        return Status.FromString(serialized)
    except DecodeError:
        return Status()


def _retry_delay(error: grpc.aio.AioRpcError) -> float | None:
    details = (error.trailing_metadata() or grpc.aio.Metadata()).get(STATUS_DETAILS)
    for detail in _status(details).details if isinstance(details, bytes) else ():
        with suppress(DecodeError):
            if detail.Unpack(info := RetryInfo()):
                return float(info.retry_delay.ToNanoseconds() / 1e9)
    return None
