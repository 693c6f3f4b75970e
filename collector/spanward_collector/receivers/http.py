"""OTLP/HTTP, in protobuf and JSON, and `/v1/checkpoint` and `/v1/screen` beside it."""

import asyncio
import io
import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import cast, get_args

import orjson
from aiohttp import web
from google.protobuf.message import Message
from google.rpc.code_pb2 import Code
from google.rpc.status_pb2 import Status

from spanward_collector.errors import BusyError
from spanward_collector.net.compression import ENCODINGS, CompressionError, Decompressor
from spanward_collector.otlp.codec import Decoded, Decoder, decode_aside, decode_json, decode_protobuf, encode_json
from spanward_collector.otlp.errors import MalformedError
from spanward_collector.otlp.protocol import JSON, PROTOBUF, RETRY_SECONDS
from spanward_collector.receivers import screening, vendors
from spanward_collector.receivers.ingress import (
    UPLOAD_SECONDS,
    Ingress,
    InternalError,
    TooLargeError,
    UnauthenticatedError,
    UnsupportedError,
)
from spanward_processors.base.matching import USER
from spanward_processors.breaker.rules import Step
from spanward_processors.otlp.signals import Signal
from spanward_processors.pipeline.control import CheckpointRequest

_DECODERS = {PROTOBUF: decode_protobuf, "application/protobuf": decode_protobuf, JSON: decode_json}
_STATUSES: dict[type[Exception], tuple[int, int, dict[str, str]]] = {
    MalformedError: (400, Code.INVALID_ARGUMENT, {}),
    UnauthenticatedError: (401, Code.UNAUTHENTICATED, {"WWW-Authenticate": "Bearer"}),
    TooLargeError: (413, Code.RESOURCE_EXHAUSTED, {}),
    UnsupportedError: (415, Code.INVALID_ARGUMENT, {}),
    InternalError: (500, Code.INTERNAL, {}),
    BusyError: (503, Code.UNAVAILABLE, {"Retry-After": str(RETRY_SECONDS)}),
}
_LONGEST_ID = 200

Handler = Callable[[web.Request], Awaitable[web.Response]]


def http_receiver(ingress: Ingress) -> web.Application:
    app = web.Application()
    for signal in Signal:
        app.router.add_post(f"/v1/{signal}", _guarded(ingress, signal, partial(_export, ingress, signal)))
    app.router.add_post("/v1/checkpoint", _guarded(ingress, "checkpoint", partial(_checkpoint, ingress)))
    app.router.add_post("/v1/screen", _guarded(ingress, "screen", partial(_screen, ingress)))
    for path, key_of in vendors.TRACES_PATHS.items():
        app.router.add_post(path, _guarded(ingress, Signal.TRACES, partial(_export, ingress, Signal.TRACES), key_of))
    app.router.add_get(vendors.PROJECTS_PATH, _guarded(ingress, "projects", _projects, vendors.langfuse_key))
    return app


def _guarded(
    ingress: Ingress, what: str, handler: Handler, key_of: Callable[[web.Request], str] | None = None
) -> Handler:
    async def guarded(request: web.Request) -> web.Response:
        try:
            key = key_of and key_of(request)
            ingress.authenticate(f"Bearer {key}" if key else request.headers.get("Authorization", ""))
            return await handler(request)
        except Exception as error:
            refusal = ingress.refusal(what, error)
            status, code, headers = _STATUSES[type(refusal)]
            in_json = not isinstance(what, Signal) or _DECODERS.get(request.content_type) is not decode_protobuf
            return _reply(Status(code=code, message=str(refusal)), in_json, status, headers)

    return guarded


async def _export(ingress: Ingress, signal: Signal, request: web.Request) -> web.Response:
    decode = _decoder(request)
    ingress.check_room(signal)
    with ingress.gateway.capacity.receiving() as hold:
        response = await ingress.export(signal, decode, _read_body(ingress, request, hold))
    return _reply(response, decode is decode_json)


async def _checkpoint(ingress: Ingress, request: web.Request) -> web.Response:
    question = _question(request)
    with ingress.gateway.capacity.receiving(is_checkpoint=True) as hold:
        body = await _read_body(ingress, request, hold)
        policy = ingress.gateway.policy
        ended = await decode_aside(_decoder(request), Signal.TRACES, body, policy) if body else Decoded(Signal.TRACES)
        del body  # the slices have all of it
        answer, stored = await ingress.dispatcher.checkpoint(question, ended.slices)
    stored &= not ended.rejected
    ingress.requests["checkpoint", "accepted"] += 1
    trip = answer.abort
    abort = trip and {"rule": trip.rule, "limit": trip.limit, "observed": trip.observed, "message": trip.message}
    reply: dict[str, object] = {"abort": abort, "remaining": answer.remaining, "spans_stored": stored}
    if question.tally_id or not stored:
        reply["tally_id"] = answer.tally_id
    return web.Response(body=orjson.dumps(reply), content_type=JSON)


async def _screen(ingress: Ingress, request: web.Request) -> web.Response:
    if request.content_type != JSON:
        raise UnsupportedError(f"Content-Type must be {JSON}")
    with ingress.gateway.capacity.receiving() as hold:
        body = await _read_body(ingress, request, hold, partial(screening.check_size, ingress.gateway))
        answer = await screening.screen(ingress.gateway, body)
    ingress.requests["screen", "accepted"] += 1
    return web.Response(body=answer, content_type=JSON)


async def _projects(_: web.Request) -> web.Response:
    return web.json_response(vendors.PROJECTS)


def _question(request: web.Request) -> CheckpointRequest:
    trace_id, step = request.query.get("trace_id", ""), request.query.get("next", "").lower()
    call_id, conversation = request.query.get("call_id", ""), request.query.get("conversation_id", "")
    if not re.fullmatch("[0-9a-fA-F]{32}", trace_id) or not int(trace_id, 16):
        raise MalformedError("trace_id must be 32 hex digits, not all zero")
    if step not in get_args(Step):
        raise MalformedError("next must be model, tool or none")
    if len(call_id) > _LONGEST_ID:
        raise MalformedError(f"call_id may be at most {_LONGEST_ID} characters")
    tally_id = request.query.get("tally_id", "")
    agents = tuple(name[:_LONGEST_ID] for name in request.query.getall("agent", ()) if name)
    attributes = {USER: user} if (user := request.query.get("user_id")) else {}
    for attribute in request.query.getall("attribute", ()):
        key, equals, value = attribute.partition("=")
        if not (key and equals):
            raise MalformedError("attribute must be KEY=VALUE")
        attributes.setdefault(key, value)
    return CheckpointRequest(
        bytes.fromhex(trace_id), cast(Step, step), call_id, conversation[:_LONGEST_ID], tally_id, agents,
        tuple(attributes.items()),
    )  # fmt: skip


def _decoder(request: web.Request) -> Decoder:
    if request.content_type not in _DECODERS:
        raise UnsupportedError(f"Content-Type must be {PROTOBUF} or {JSON}")
    return _DECODERS[request.content_type]


async def _read_body(
    ingress: Ingress,
    request: web.Request,
    hold: Callable[[int], None],
    own_limit: Callable[[int], None] = lambda _: None,
) -> bytes:
    """Refuses a request as soon as it passes a limit, and not after unzipping all of it."""
    decompressor = Decompressor(request.headers.get("Content-Encoding", ""))
    if decompressor.encoding not in ENCODINGS:
        raise UnsupportedError("Content-Encoding must be gzip, deflate or zstd, or left out")
    ingress.check_size(request.content_length or 0)
    body, size = io.BytesIO(), 0
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            async for received in request.content.iter_any():
                for chunk in decompressor.feed(received):
                    ingress.check_size(size := size + len(chunk))
                    own_limit(size)
                    hold(len(chunk))
                    body.write(chunk)
                    if len(chunk) > len(received):  # one packet can unzip to a great deal
                        await asyncio.sleep(0)
    except CompressionError:
        raise MalformedError(f"the body is not valid {decompressor.encoding}") from None
    except TimeoutError:
        raise BusyError("the request did not arrive in time") from None
    except (OSError, web.RequestPayloadError):
        raise MalformedError("the body did not arrive whole") from None
    if decompressor.is_cut_short:
        raise MalformedError(f"the body's {decompressor.encoding} is cut short")
    return body.getvalue()


def _reply(message: Message, in_json: bool, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    body, kind = (encode_json(message), JSON) if in_json else (message.SerializeToString(), PROTOBUF)
    return web.Response(body=body, status=status, content_type=kind, headers=headers)
