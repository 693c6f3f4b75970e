"""What each span of a run was taken for, and by which keys."""

from collections.abc import Iterable, Iterator
from typing import Any

from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanward_processors.conventions.info import Origin, SpanInfo
from spanward_processors.conventions.reader import Reader
from spanward_processors.otlp.lazy import lazy_span
from spanward_processors.run.tally import Tally


def explain_spans(reader: Reader, tally: Tally, spans: Iterable[Span]) -> Iterator[dict[str, Any]]:
    turns = {call.span_id: turn for turn in tally.spending.turns.in_order() for call in turn.calls}
    tool_calls = tally.spending.tool_calls
    told: dict[bytes, list[str]] = {}
    for one in tool_calls.in_order:
        if one.span_id not in tool_calls.by_span:
            told.setdefault(one.span_id, []).append(one.name)
    for span in spans:
        data = span.SerializeToString()
        layout, attributes = reader.for_name(span.name)[0].take(lazy_span(data).attributes)
        labels, info = reader.labels_of(layout, attributes), reader.read_span(lazy_span(data), Origin())
        turn, call = turns.get(span.span_id), tool_calls.by_span.get(span.span_id)
        counted_in = min(one.span_id for one in turn.calls) if turn else call.span_id if call else span.span_id
        yield {
            "span_id": span.span_id.hex(),
            "name": span.name,
            "kind": labels.kind,
            "decided_by": labels.decided_by or None,
            "fields": {field: layout.names[indexes[0]] for field, indexes in layout.fields.items()},
            "unknown_keys": layout.hints,
            "same_call_as": counted_in.hex() if counted_in != span.span_id else None,
            "is_wrapper": info.model_call is not None and turn is None,
            "tool_calls_in_messages": told.get(span.span_id, []),
            **_outcome(info),
        }


def _outcome(info: SpanInfo) -> dict[str, Any]:
    usage = info.model_call.usage if info.model_call and info.model_call.usage.tokens else None
    return {
        "input_tokens": usage and usage.input,
        "output_tokens": usage and usage.output,
        "failed": info.failed,
        "guardrail": info.guardrail,
    }
