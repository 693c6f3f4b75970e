"""A run's spans: all of them in brief, for the waterfall, and one of them in full."""

import re
from collections.abc import Iterator

from spanward_collector.console.parameters import PageOfSpans
from spanward_collector.console.refusal import RefusalError
from spanward_collector.console.views.messages import LONGEST_TEXT, described_exchange, error_of, tool_content
from spanward_collector.console.views.sources import Live, Sources
from spanward_collector.console.views.stored import LoadedRun, Step, load_run
from spanward_collector.console.views.values import Json, shortened, timestamp
from spanward_collector.history.span_tree import depth_first
from spanward_processors.conventions.info import COUNTED_IN, Agent, Origin, SpanInfo
from spanward_processors.otlp.values import plain, plain_attributes

_NO_INFO = SpanInfo(Origin())
_LONGEST_LINE = 300


def waterfall(sources: Sources, trace_id: bytes, live: Live | None, page: PageOfSpans) -> Json:
    run = load_run(sources, trace_id, live)
    ordered, end = list(steps_depth_first(run)), page.after + page.limit
    began = min((step.span.start_time_unix_nano for step, _ in ordered if step.span.start_time_unix_nano), default=0)
    rows = [
        _brief(run, step, _LONGEST_LINE)
        | {"depth": depth, "offset": max(step.span.start_time_unix_nano - began, 0) / 1e9}
        for step, depth in ordered[page.after : end]
    ]
    return {"spans": rows, "next": end if end < len(ordered) else None}


def describe_span(sources: Sources, trace_id: bytes, live: Live | None, span_id: str) -> Json:
    run = load_run(sources, trace_id, live)
    step = next((one for one in (*run.decisions, *run.spans.steps.values()) if one.span.span_id.hex() == span_id), None)
    if step is None:
        raise RefusalError(404, "the run has no such span")
    brief = _brief(run, step, LONGEST_TEXT)
    info, turn = run.spans.info.get(step.span.span_id), run.spans.turn_of.get(step.span.span_id)
    call = run.spans.recounted.tally.spending.tool_calls.by_span.get(step.span.span_id) or (info and info.tool_call)
    exchange = run.spans.exchange_of(turn) if turn else step.exchange
    return brief | {
        "started": timestamp(step.span.start_time_unix_nano),
        "is_pruned": not (step.is_full or step.is_ours),
        "tool": tool_content(run.spans, call, LONGEST_TEXT) if call else None,
        "messages": [] if call else described_exchange(exchange),
        "attributes": _texts(step.attributes),
        "events": [
            {"name": one.name, "attributes": _texts(plain_attributes(one.attributes))} for one in step.span.events
        ],
        "logs": [
            {"body": shortened(plain(one.body), LONGEST_TEXT), "attributes": _texts(plain_attributes(one.attributes))}
            for one in step.logs
        ],
    }


def steps_depth_first(run: LoadedRun) -> Iterator[tuple[Step, int]]:
    """Yields each step with its depth. A trip comes after the call that has the same start time."""
    steps = {step.span.span_id: step for step in (*run.spans.steps.values(), *run.decisions)}
    return ((steps[span.span_id], depth) for span, depth, _ in depth_first(step.span for step in steps.values()))


def _brief(run: LoadedRun, step: Step, longest: int) -> Json:
    span = step.span
    info = _NO_INFO if step.is_ours else run.spans.info[span.span_id]
    turn = run.spans.turn_of.get(span.span_id)
    is_repeat = turn is not None and len(turn.calls) > 1 and run.spans.main_span(turn) != span.span_id
    kind, subject = ("other", None) if is_repeat else _kind(step, info)
    return {
        "span_id": span.span_id.hex(),
        "parent_id": span.parent_span_id.hex() or None,
        "name": shortened(span.name, longest),
        "service": step.service,
        "kind": kind,
        "subject": shortened(subject, longest),
        "seconds": max(span.end_time_unix_nano - span.start_time_unix_nano, 0) / 1e9,
        "tokens": turn.usage.tokens if turn and not is_repeat else None,
        "counted_in": counted_in(step),
        "is_guardrail_hit": info.guardrail,
        "error": error_of(step, info, longest),
    }


def counted_in(step: Step) -> str | None:
    """The run in which the proxy has counted this span's call."""
    trace = step.attributes.get(COUNTED_IN)
    return trace if isinstance(trace, str) and re.fullmatch("[0-9a-f]{32}", trace) else None


def _kind(step: Step, info: SpanInfo) -> tuple[str, object]:
    """Returns the kind of the span, and the model, tool, agent or rule that it is about."""
    if step.is_ours:
        return "breaker", step.own("breaker.rule")
    if info.model_call:
        return "model", info.model_call.model
    if info.tool_call:
        return "tool", info.tool_call.name
    if isinstance(info.role, Agent):
        return "agent", info.role.name
    if step.span.name.startswith("spanward."):
        return "guard", step.own("effect.name") or step.own("branch.name") or step.own("content.goal")
    return "other", None


def _texts(attributes: Json) -> dict[str, str]:
    return {key: shortened(value, LONGEST_TEXT) for key, value in attributes.items()}
