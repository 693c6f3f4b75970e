"""The causes of a run's failure, named only by values that pruning keeps."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from spanward_processors.conventions.table import LONGEST_NAME, TABLE
from spanward_processors.export import spans as own_spans
from spanward_processors.otlp.values import as_text, plain
from spanward_processors.reports.past import PastRun
from spanward_processors.run.verdict import ERROR, ESCALATION, GUARDRAIL


class Cause(NamedTuple):
    kind: str
    name: str = ""
    error_type: str = ""


def causes(past: PastRun) -> set[Cause]:
    found = {Cause("abort", rule) for rule in past.rules} | {Cause("finding", name) for name in past.findings}
    found |= {Cause(reason) for reason in past.reasons & {GUARDRAIL, ESCALATION}}
    if ERROR in past.reasons:
        found |= set(_errors(past)) or {Cause(ERROR)}
    return found


def _errors(past: PastRun) -> Iterator[Cause]:
    """Where each error began: the spans that it passed through on its way up are left out."""
    tally, spans = past.run.tally, {span.span_id: span for span in past.spans}
    calls = {one.span_id: ("tool", one.name) for one in tally.spending.tool_calls.in_order if one.error is not None}
    for turn in tally.spending.turns.in_order():
        calls |= {call.span_id: ("model", turn.consumer[1]) for call in turn.calls if not call.answered}
    failed = [
        one for one in spans.values() if one.status.code == Status.STATUS_CODE_ERROR and one.name != own_spans.ABORT
    ]
    origins = {one.span_id: (ERROR, one.name[:LONGEST_NAME]) for one in failed} | calls
    above: set[bytes] = set()
    for span_id in origins:
        while (span_id := tally.parents.get(span_id, b"")) and span_id not in above:
            above.add(span_id)
    for span_id, (kind, name) in origins.items():
        if span_id not in above or kind == "tool":
            yield Cause(kind, name, _error_type(spans[span_id]))


def _error_type(span: Span) -> str:
    pairs = chain(span.attributes, *(event.attributes for event in span.events))
    return next(
        (as_text(plain(pair.value))[:LONGEST_NAME] for pair in pairs if pair.key in TABLE.keys["error_type"]), ""
    )
