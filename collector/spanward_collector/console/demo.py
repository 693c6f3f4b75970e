"""Scripted runs for an empty console. They take the path of any agent's spans and checkpoints, and call no model."""

import secrets
import time
from collections.abc import Mapping
from typing import Any

import orjson
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from spanward_collector.service.dispatcher import Dispatcher
from spanward_processors.otlp.signals import RawRequest
from spanward_processors.otlp.values import Attribute, key_values
from spanward_processors.pipeline.control import CheckpointRequest

_ADDRESS = "robin.hale@example.org"
_TURN, _CALL, _LONGEST_RUN = 900_000_000, 200_000_000, 15 * 10**9
_IN_ANY_SAMPLE = b"\xff" * 7
"""The end of a trace id decides whether a success is kept in full."""


class _Run:
    def __init__(self, dispatcher: Dispatcher, agent: str, user: str, model: str, after: "_Run | None" = None) -> None:
        self.trace_id = secrets.token_bytes(9) + _IN_ANY_SAMPLE
        self.conversation: str = after.conversation if after else f"demo-{secrets.token_hex(3)}"
        self.history: list[dict[str, Any]] = [*after.history] if after else []
        self.clock: int = after.clock + _TURN if after else time.time_ns() - _LONGEST_RUN
        self._dispatcher, self._agent, self._user, self._model = dispatcher, agent, user, model
        self._began, self._root_id, self._unsent = self.clock, secrets.token_bytes(8), list[Span]()

    def hear(self, text: str) -> None:
        self.history.append({"role": "user", "parts": [{"type": "text", "content": text}]})

    def say(self, text: str, finish_reason: str = "stop") -> None:
        self._turn({"type": "text", "content": text}, finish_reason)

    async def call(self, tool: str, arguments: Mapping[str, Any], result: Any = None, error: str = "") -> bool:
        """The model asks for a tool, which runs. False if the breaker refuses that turn."""
        reply, _ = await self._dispatcher.checkpoint(CheckpointRequest(self.trace_id, "model"), self._requests())
        if reply.abort:
            return False
        call_id = f"call_{secrets.token_hex(6)}"
        self._turn({"type": "tool_call", "id": call_id, "name": tool, "arguments": arguments}, "tool_calls")
        attributes = {
            "operation.name": "execute_tool",
            "tool.name": tool,
            "tool.call.id": call_id,
            "tool.call.arguments": _json(arguments),
            "tool.call.result": None if error else _json(result),
        }
        self._span(f"execute_tool {tool}", _CALL, attributes, error)
        answer = {"type": "tool_call_response", "id": call_id, "response": error or result}
        self.history.append({"role": "tool", "parts": [answer]})
        return True

    async def end(self, name: str) -> str:
        length, self.clock = self.clock - self._began, self._began
        root = self._span(name, length, {"operation.name": "invoke_agent", "agent.name": self._agent})
        root.span_id, root.parent_span_id = self._root_id, b""
        await self._dispatcher.accept(self._requests())
        return self.trace_id.hex()

    def _turn(self, part: Mapping[str, Any], finish_reason: str) -> None:
        answer = {"role": "assistant", "parts": [part]}
        attributes: dict[str, Attribute] = {
            "operation.name": "chat",
            "request.model": self._model,
            "response.id": secrets.token_hex(8),
            "response.finish_reasons": (finish_reason,),
            "usage.input_tokens": 700 + 190 * len(self.history),
            "usage.output_tokens": 20 + len(_json(part)) // 4,
            "input.messages": _json(self.history),
            "output.messages": _json([answer]),
        }
        self._span(f"chat {self._model}", _TURN, attributes)
        self.history.append(answer)

    def _span(self, name: str, length: int, attributes: Mapping[str, Attribute | None], error: str = "") -> Span:
        people = {"user.id": self._user, "gen_ai.conversation.id": self.conversation}
        span = Span(
            trace_id=self.trace_id,
            span_id=secrets.token_bytes(8),
            parent_span_id=self._root_id,
            name=name,
            start_time_unix_nano=self.clock,
            end_time_unix_nano=self.clock + length,
            attributes=key_values({f"gen_ai.{key}": value for key, value in attributes.items()} | people),
            status=Status(code=Status.STATUS_CODE_ERROR, message=error) if error else None,
        )
        self.clock += length
        self._unsent.append(span)
        return span

    def _requests(self) -> list[RawRequest]:
        spans, self._unsent, request = self._unsent, [], ExportTraceServiceRequest()
        resource = Resource(attributes=key_values({"service.name": f"demo-{self._agent}"}))
        request.resource_spans.add(resource=resource).scope_spans.add(spans=spans)
        return [RawRequest.of(request)] if spans else []


async def play_demo(dispatcher: Dispatcher) -> list[str]:
    """Returns the runs' trace ids."""
    parcel = _Run(dispatcher, "support", "demo-user-1", "gpt-4o-mini")
    parcel.hear(f"Where is my parcel? I am {_ADDRESS}.")
    await parcel.call("find_order", {"email": _ADDRESS}, {"order": "A-17", "arrives": "tomorrow"})
    parcel.say("Order A-17 arrives tomorrow.")
    traces = [await parcel.end("find a parcel")]

    refund = _Run(dispatcher, "support", "demo-user-1", "gpt-4o-mini", after=parcel)
    refund.hear("That is too late. Please refund it.")
    await refund.call("refund", {"order": "A-17"}, error=f"the card of {_ADDRESS} has expired")
    refund.say("The refund failed, because your card has expired. Do you have another?")
    traces.append(await refund.end("refund an order"))

    payment = _Run(dispatcher, "travel", "demo-user-2", "gpt-4o")
    payment.hear("Book three nights in Lisbon.")
    await payment.call("book_hotel", {"hotel": "Casa do Rio", "nights": 3}, {"booking": "H-204"})
    for attempt in range(1, 6):
        if not await payment.call("charge_card", {"amount": 840, "attempt": attempt}, error="the card was declined"):
            break
    traces.append(await payment.end("book a trip"))

    search = _Run(dispatcher, "research", "demo-user-3", "gpt-4o")
    search.hear("Find the cheapest courier.")
    for page in range(1, 13):
        if not await search.call("search", {"query": "couriers", "page": page}, {"results": [f"courier {page}"]}):
            break
    return [*traces, await search.end("compare couriers")]


def _json(value: Any) -> str:
    return orjson.dumps(value).decode()
