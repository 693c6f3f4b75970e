"""Builds OTLP requests. Span 1 is a trace's root, and the others are its children in the order of their numbers."""

import json
import os
import time

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from spanward_processors.otlp.signals import spans_in
from spanward_processors.otlp.values import key_values, plain_attributes

PAYLOAD = "words that only a full copy has"
STEP = 1_000_000
_began = {}


def new_trace(*, sampled=False):
    """An id inside or outside the default sample."""
    return os.urandom(9) + (b"\xfe" if sampled else b"\x20") + os.urandom(6)


def span(trace, number, attributes=None, *, error=None, parent=1, name="step", at=None, **fields):
    start = _began.setdefault(trace, time.time_ns() - 10**9) + (number if at is None else at) * STEP
    return Span(
        trace_id=trace,
        span_id=number.to_bytes(8),
        parent_span_id=b"" if number == 1 else parent.to_bytes(8),
        name=name,
        start_time_unix_nano=start,
        end_time_unix_nano=start + (1000 * STEP if number == 1 else STEP // 2),
        attributes=key_values(attributes or {}),
        status=None if error is None else Status(code=Status.STATUS_CODE_ERROR, message=error),
        **fields,
    )


def root(trace, attributes=None, **more):
    return span(trace, 1, attributes, **{"name": "run"} | more)


def model(trace, number, tokens=100, attributes=None, **more):
    """A call with `tokens` in and ten out."""
    usual = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "big-model",
        "gen_ai.response.id": f"answer-{number}",
        "gen_ai.usage.input_tokens": tokens,
        "gen_ai.usage.output_tokens": 10,
        "gen_ai.input.messages": json.dumps([{"role": "user", "parts": [{"type": "text", "content": PAYLOAD}]}]),
    }
    return span(trace, number, usual | (attributes or {}), **{"name": "chat"} | more)


def turns(trace, count, first=2):
    return [model(trace, number) for number in range(first, first + count)]


def tool(trace, number, arguments=None, result=None, *, tool_name="search", attributes=None, **more):
    usual = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": tool_name,
        "gen_ai.tool.call.arguments": None if arguments is None else json.dumps(arguments),
        "gen_ai.tool.call.result": result,
    }
    return span(trace, number, usual | (attributes or {}), **{"name": f"execute_tool {tool_name}"} | more)


def request(*spans, service="shop", scope="tests", resource=None):
    message = ExportTraceServiceRequest()
    group = message.resource_spans.add(resource=_resource(service, resource))
    group.scope_spans.add(scope={"name": scope}, spans=spans)
    return message


def logs(trace, body, attributes=None, **fields):
    message = ExportLogsServiceRequest()
    records = message.resource_logs.add(resource=_resource("shop", None)).scope_logs.add().log_records
    usual = {"time_unix_nano": time.time_ns(), "attributes": key_values(attributes or {})}
    records.add(trace_id=trace, body={"string_value": body}, **usual | fields)
    return message


def _resource(service, attributes):
    return Resource(attributes=key_values({"service.name": service} | (attributes or {})))


def attributes_of(item):
    return plain_attributes(item.attributes)


class Received:
    """Requests that some destination got, and the questions that tests ask of them."""

    def __init__(self):
        self.requests = []

    def spans(self, trace=None, name=None):
        """The agent's own spans, or those of one name."""
        traces = [one for one in list(self.requests) if isinstance(one, ExportTraceServiceRequest)]
        return [
            one
            for message in traces
            for one in spans_in(message)
            if trace in (None, one.trace_id) and (one.name == name if name else not one.name.startswith("spanward."))
        ]

    def numbers(self, trace):
        """With repeats."""
        return sorted(int.from_bytes(one.span_id) for one in self.spans(trace))

    def in_full(self, trace):
        return sorted(int.from_bytes(one.span_id) for one in self.spans(trace) if self._has(one, PAYLOAD))

    def made(self, trace, kind):
        """The attributes of each `spanward.<kind>` span."""
        return [attributes_of(one) for one in self.spans(trace, f"spanward.{kind}")]

    def __contains__(self, text):
        return any(self._has(one, text) for one in list(self.requests))

    @staticmethod
    def _has(message, text):
        return text.encode() in message.SerializeToString()
