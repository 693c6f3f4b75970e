"""The spans that the proxy makes, in OpenTelemetry's conventions for generative AI."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import orjson
from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from spanward_processors.base.matching import SERVICE, USER
from spanward_processors.conventions import tools
from spanward_processors.conventions.convention import Field
from spanward_processors.conventions.info import PROXY_SCOPE
from spanward_processors.conventions.messages import Message, Part
from spanward_processors.conventions.table import LONGEST_NAME
from spanward_processors.otlp.signals import RawRequest, Signal
from spanward_processors.otlp.values import Attribute, as_text, decoded, key_values
from spanward_processors.otlp.wire import Envelope
from spanward_processors.proxy.api import Failure, Reply
from spanward_processors.proxy.linking import Names, Parent
from spanward_processors.proxy.requests import abridged
from spanward_processors.run.records import Link

MOST_BYTES = 8 << 20
"""The content of the spans in one checkpoint. Other checkpoints wait while they are taken."""

_SCOPE = InstrumentationScope(name=PROXY_SCOPE).SerializeToString()
_TOKENS: dict[Field, str] = {
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "total_tokens": "gen_ai.usage.total_tokens",
    "cached_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_creation.input_tokens",
    "reasoning_tokens": "gen_ai.usage.reasoning.output_tokens",
}
_CHARACTERS_A_TOKEN = 4
_MOST_TOOL_SPANS, _LONGEST_MESSAGE = 256, 2000
_TOO_LARGE = "<TOO_LARGE>"


class Exchange(NamedTuple):
    """One call of a model."""

    provider: str
    host: str
    model: str
    instructions: list[Message]
    history: list[Message]
    reply: Reply
    status: int
    """Zero if the upstream did not answer."""
    is_cut_short: bool


class SpanMaker:
    def __init__(self, link: Link, names: Names, parent: Parent | None, largest: int) -> None:
        """`link` is that of the call in hand. No span's content takes more than `largest` bytes."""
        self._link, self._names, self._parent, self._largest = link, names, parent, min(largest, MOST_BYTES)

    def request_of(self, spans: list[Span]) -> RawRequest:
        resource = Resource(attributes=key_values({SERVICE: self._names.service})).SerializeToString()
        return RawRequest(Signal.TRACES, Envelope(resource, _SCOPE).wrap([span.SerializeToString() for span in spans]))

    def tool_spans(self, parts: list[Part], answered: Link) -> Iterator[Span]:
        """One for each result among the parts. A retry of the request gives the same ids, so it adds no calls."""
        calls, ids = [part for part in parts if part.kind == "tool_call"], set[str]()
        results = [part for part in parts if part.kind == "tool_result"][:_MOST_TOOL_SPANS]
        for number, result in enumerate(results):
            room = MOST_BYTES // (2 * len(results))
            call = next((call for call in calls if call.call_id == result.call_id), None)
            if call:
                calls.remove(call)
            name = (call.name if call else answered.tools.get(result.call_id, result.name))[:LONGEST_NAME] or "unknown"
            value = _text_or_blocks(result.value)
            attributes = {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": name,
                # Parallel calls that share an id would be taken for one.
                "gen_ai.tool.call.id": result.call_id[:LONGEST_NAME] if result.call_id not in ids else None,
                "gen_ai.tool.call.arguments": self._bounded(call.value, room) if call else None,
                "gen_ai.tool.call.result": self._bounded(value, room),
            }
            ids.add(result.call_id)
            value = abridged(value) if isinstance(value, str) else value
            has_failed = result.is_error or tools.reads_as_error(value)
            failure = Failure("tool_error", tools.error_in(decoded(value))) if has_failed else None
            span = self._span(answered, f"execute_tool {name}", answered.at, self._link.at, attributes, failure)
            span.span_id = hashlib.sha256(answered.span_id + number.to_bytes(2)).digest()[:8]
            yield span

    def model_span(self, exchange: Exchange, now: float) -> Span:
        link, reply, model = self._link, exchange.reply, exchange.model[:LONGEST_NAME]
        # Some servers say "stop" with a call, and the Responses API has no finish reasons.
        reason = "tool_calls" if reply.calls and reply.finish_reason in ("", "stop") else reply.finish_reason
        tokens = _estimated(exchange) if exchange.is_cut_short else reply.tokens
        instructions = [_part(part) for message in exchange.instructions for part in message.parts]
        output = [_message(Message("assistant", reply.parts)) | {"finish_reason": reason}] if reply.parts else None
        history, left_out = self._newest(exchange.history)
        attributes: dict[str, Attribute | None] = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": exchange.provider,
            "gen_ai.request.model": model or None,
            "gen_ai.response.model": reply.model[:LONGEST_NAME] or None,
            "gen_ai.response.id": reply.id[:LONGEST_NAME] or None,
            "gen_ai.response.finish_reasons": (reason[:LONGEST_NAME],) if reason else None,
            **{key: tokens.get(field) for field, key in _TOKENS.items()},
            "gen_ai.usage.cost": reply.cost,
            "server.address": exchange.host,
            "http.response.status_code": exchange.status or None,
            "spanward.proxy.usage_estimated": exchange.is_cut_short or None,
            "spanward.proxy.messages_left_out": left_out or None,
            "gen_ai.system_instructions": self._bounded(instructions or None),
            "gen_ai.input.messages": history,
            "gen_ai.output.messages": self._bounded(output),
        }
        span = self._span(link, f"chat {model}".strip(), link.at, now, attributes, reply.failure)
        span.span_id, span.kind = link.span_id, Span.SPAN_KIND_CLIENT
        if self._parent and self._parent.trace_id == link.trace_id:
            span.parent_span_id = self._parent.span_id
        elif self._parent:
            span.links.add(trace_id=self._parent.trace_id, span_id=self._parent.span_id)
        return span

    def agent_span(self, now: float, failure: Failure | None = None) -> Span:
        """It holds the run's calls, and is the root unless the run began under a `traceparent`."""
        link, name = self._link, f"invoke_agent {self._names.agent or self._names.service}"
        span = self._span(link, name, link.run_started_at, now, {"gen_ai.operation.name": "invoke_agent"}, failure)
        span.span_id, span.parent_span_id = link.agent_span_id, link.parent_id
        return span

    def _span(
        self,
        link: Link,
        name: str,
        start: float,
        end: float,
        attributes: Mapping[str, Attribute | None],
        failure: Failure | None,
    ) -> Span:
        common = {
            "gen_ai.conversation.id": link.conversation or None,
            "gen_ai.agent.name": self._names.agent or None,
            USER: self._names.user or None,
            "error.type": failure.kind[:LONGEST_NAME] if failure else None,
        }
        return Span(
            trace_id=link.trace_id,
            parent_span_id=link.agent_span_id,
            name=name,
            kind=Span.SPAN_KIND_INTERNAL,
            start_time_unix_nano=round(min(start, end) * 1e9),
            end_time_unix_nano=round(end * 1e9),
            attributes=key_values({**dict(self._names.attributes), **attributes, **common}),
            status=Status(code=Status.STATUS_CODE_ERROR, message=failure.message[:_LONGEST_MESSAGE])
            if failure
            else None,
        )

    def _bounded(self, value: Any, room: int = MOST_BYTES) -> str | None:
        if value is None:
            return None
        data = value.encode() if isinstance(value, str) else _dumped(value)
        return data.decode() if len(data) <= min(room, self._largest // 5) else _TOO_LARGE

    def _newest(self, history: list[Message]) -> tuple[str, int]:
        """As many messages as fit, and how many do not. Earlier spans have had the old ones."""
        kept, room = list[bytes](), self._largest // 2
        for message in reversed(history):
            if len(data := _dumped(_message(message))) < room:
                kept.append(data)
                room -= len(data) + 1
        return (b"[%b]" % b",".join(reversed(kept))).decode(), len(history) - len(kept)


def _estimated(exchange: Exchange) -> dict[Field, int]:
    """The provider charges for a stream that was cut short, and never says how much."""
    sent = [part for message in exchange.instructions + exchange.history for part in message.parts]
    read, written = (
        sum(len(part.value) for part in parts if isinstance(part.value, str)) // _CHARACTERS_A_TOKEN + 1
        for parts in (sent, exchange.reply.parts)
    )
    tokens = exchange.reply.tokens
    return tokens | {
        "input_tokens": tokens.get("input_tokens", read),
        "output_tokens": max(tokens.get("output_tokens", 0), written),
    }


def _text_or_blocks(result: Any) -> Any:
    if isinstance(result, list) and all(isinstance(one, dict) and isinstance(one.get("text"), str) for one in result):
        return "\n".join(block["text"] for block in result)
    return result


def _message(message: Message) -> dict[str, Any]:
    return {"role": message.role, "parts": [_part(part) for part in message.parts]}


def _part(part: Part) -> Any:
    match part.kind:
        case "text" | "reasoning":
            return {"type": part.kind, "content": as_text(part.value)}
        case "tool_call":
            return {"type": "tool_call", "id": part.call_id, "name": part.name, "arguments": decoded(part.value)}
        case "tool_result":
            failed = {"is_error": True} if part.is_error else {}
            return {"type": "tool_call_response", "id": part.call_id, "response": part.value} | failed
    return part.value


def _dumped(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:  # orjson reads deeper nesting than it writes
        return orjson.dumps(_TOO_LARGE)
