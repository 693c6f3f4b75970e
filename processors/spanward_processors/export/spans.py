"""The spans that the gateway adds to a run. Their ids derive from the trace's, so a repeat is no new span."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from msgspec.structs import astuple
from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from spanward_processors.breaker.rules import Breach
from spanward_processors.conventions.info import Usage
from spanward_processors.otlp.trace_state import threshold_text
from spanward_processors.otlp.values import Attribute, as_count, as_text, key_values, plain_attributes, span_attributes
from spanward_processors.otlp.wire import Envelope
from spanward_processors.run.records import Finding, Totals
from spanward_processors.run.state import Run
from spanward_processors.run.turns import Turn
from spanward_processors.run.verdict import gravest_first

ABORT, WOULD_ABORT, LIFT, SUMMARY = (
    "spanward.abort",
    "spanward.would_abort",
    "spanward.lift",
    "spanward.summary",
)
CAP_NEAR = "spanward.cap_near"
"""Only alerts are made of it."""
FINDING = "spanward.finding"
"""An event of the summary."""
MODEL_USAGE = "spanward.usage"
"""An event of the summary for each model and step of time, if the run used several models or took over a minute."""

_MOST_MODELS, _MOST_STEPS, _MINUTE = 20, 60, 60 * 10**9
_SCOPE = InstrumentationScope(name="spanward").SerializeToString()
_NO_SERVICE = Resource(attributes=key_values({"service.name": "unknown_service"})).SerializeToString()


def trip_span(run: Run, breach: Breach, people: Mapping[str, str], *, enforced: bool) -> bytes:
    span = _begun(run, ABORT if enforced else WOULD_ABORT, run.breaker.aborts, (breach.at, breach.at))
    _add_uncached(span, {**people, **dict(breach.attributes)})
    if enforced:
        span.status.code, span.status.message = Status.STATUS_CODE_ERROR, breach.message
    return _request(run, span, _of_breach(breach))


def near_span(run: Run, breach: Breach) -> bytes:
    span = _begun(run, CAP_NEAR, breach.message, (breach.at, breach.at))
    _add_uncached(span, dict(breach.attributes))
    return _request(run, span, _of_breach(breach))


def _of_breach(breach: Breach) -> dict[str, Attribute | None]:
    return {
        "spanward.breaker.rule": breach.rule,
        "spanward.breaker.limit": breach.limit,
        "spanward.breaker.observed": breach.observed,
        "spanward.breaker.message": breach.message,
        "spanward.breaker.budget": breach.budget or None,
        "spanward.breaker.by": breach.by or None,
    }


def lift_span(run: Run, at: int, by: str, reason: str) -> bytes:
    span = _begun(run, LIFT, run.breaker.aborts, (at, at))
    return _request(run, span, {"spanward.breaker.by": by, "spanward.breaker.message": reason})


class RunUsage(NamedTuple):
    main_model: str
    events: list[tuple[int, str, Usage]]


def usage_of(run: Run, totals: Totals, *, over_time: bool = True) -> RunUsage:
    """Usage over time takes a pass over the run's turns."""
    by_model = [*run.tally.usage_by_model().items()] if totals.tokens else []
    if len(by_model) > 1:
        by_model.sort(key=lambda item: -item[1].tokens)
    start, end = _times(run)
    end = end if over_time else start
    is_detailed = len(by_model) > 1 or (by_model and end - start > _MINUTE)
    events = _usage_over_time(run, dict(by_model[:_MOST_MODELS]), start, end) if is_detailed else []
    return RunUsage(by_model[0][0] if by_model else "", events)


def _times(run: Run) -> tuple[int, int]:
    start = run.tally.start or round(run.last_received_at * 1e9)
    return start, max(run.tally.end, start)


def summary_span(
    run: Run,
    totals: Totals,
    currency: str,
    people: Mapping[str, str],
    budget: str,
    crossed: tuple[str, ...] = (),
    blind: tuple[str, ...] = (),
    gap: str = "",
    used: RunUsage | None = None,
) -> bytes:
    tally, reasons, trip = run.tally, gravest_first(run.reasons), run.breaker.trip or run.breaker.observed_trip
    used, times = used or usage_of(run, totals), _times(run)
    has_cost = bool(totals.cost or (totals.tokens and not totals.unpriced))
    attributes: dict[str, Attribute | None] = {
        "spanward.reasons": reasons,
        "spanward.findings": tuple(sorted(run.findings.by_name)) if run.findings.by_name else None,
        "spanward.run.name": tally.name,
        "spanward.run.agent": tally.agent or None,
        "spanward.run.spans": len(tally.parents),
        "spanward.run.turns": totals.turns,
        "spanward.run.input_tokens": totals.input_tokens,
        "spanward.run.output_tokens": totals.output_tokens,
        "spanward.run.tool_calls": totals.tool_calls,
        "spanward.run.tool_failures": totals.tool_failures,
        "spanward.run.model": used.main_model or None,
        "spanward.run.currency": currency if has_cost else None,
        "spanward.run.gap": gap or None,
        "spanward.breaker.budget": budget or None,
        "spanward.breaker.rule": trip.rule if trip else None,
        "spanward.breaker.crossed": crossed or None,
        "spanward.breaker.blind": blind or None,
        "spanward.breaker.agent_told": run.breaker.told if run.breaker.aborts else None,
    }
    occasion = reasons, run.has_root, tally.start, totals.tokens
    span = _begun(run, SUMMARY, (*occasion, len(tally.parents)) if tally.proxied_spans else occasion, times)
    # Sizes, costs and ids seldom recur, so they are kept out of the cache that the other attributes go through.
    add = span.attributes.add
    add(key="spanward.run.payload_bytes").value.int_value = run.metering.payload_bytes
    add(key="spanward.run.metadata_bytes").value.int_value = run.metering.metadata_bytes
    if (threshold := run.rate_threshold) is not None:
        add(key="spanward.sampling.threshold").value.string_value = threshold_text(threshold)
    if run.is_thinned_out:
        add(key="spanward.sampling.thinned_out").value.bool_value = True
    if has_cost:
        add(key="spanward.run.min_cost" if totals.unpriced else "spanward.run.cost").value.double_value = totals.cost
    _add_uncached(span, people)
    for at, model, usage in used.events:
        spent: dict[str, Attribute | None] = {
            "model": model,
            "input_tokens": usage.input,
            "output_tokens": usage.output,
            "cost": usage.known_cost,
        }
        described = key_values({f"{MODEL_USAGE}.{key}": value for key, value in spent.items()})
        span.events.add(name=MODEL_USAGE, time_unix_nano=at, attributes=described)
    for _, finding in sorted(run.findings.by_name.items()):
        span.events.add(name=FINDING, time_unix_nano=times[1], attributes=key_values(_described(finding)))
    return _request(run, span, attributes)


def _usage_over_time(run: Run, by_model: dict[str, Usage], start: int, end: int) -> list[tuple[int, str, Usage]]:
    """A step is whole minutes long, and has the time at which its last call ended. What no turn shows comes first."""
    if end - start <= _MINUTE:
        return [(start, model, usage) for model, usage in by_model.items() if usage.tokens > 0]
    by_step, length = (
        defaultdict[tuple[int, str], list[Turn]](list),
        _MINUTE * -(-(end - start) // (_MINUTE * _MOST_STEPS)),
    )
    for turn in run.tally.spending.turns.in_order():
        by_step[(turn.end if turn.end > start else start) // length, turn.consumer[1]].append(turn)
    steps, rest = [], dict(by_model)
    for (_, model), turns in by_step.items():
        if model in rest and (spending := [turn for turn in turns if turn.usage.input or turn.usage.output]):
            usage = Usage(*map(sum, zip(*[astuple(turn.usage) for turn in spending], strict=True)))
            steps.append((max(start, *[turn.end for turn in spending]), model, usage))
            rest[model] -= usage
    return [*((start, model, usage) for model, usage in rest.items() if usage.tokens > 0), *steps]


def findings_in(spans: Iterable[Span]) -> dict[str, dict[str, Any]]:
    """By name: the severity, message and evidence, as the last summary among the spans has them."""
    events = (event for span in spans if span.name == SUMMARY for event in span.events if event.name == FINDING)
    told = [
        {key.removeprefix(f"{FINDING}."): value for key, value in plain_attributes(event.attributes).items()}
        for event in events
    ]
    return {str(said.pop("name", "unknown")): said for said in told}


def cost_in(summary: Mapping[str, Any]) -> float | None:
    """From a summary's attributes. None if it is unknown; a run that called no model has cost nothing."""
    if isinstance(cost := summary.get("spanward.run.cost"), int | float):
        return cost
    signs_of_a_call = ("turns", "input_tokens", "output_tokens", "gap")
    return None if any(summary.get(f"spanward.run.{sign}") for sign in signs_of_a_call) else 0


class ModelUsage(NamedTuple):
    input_tokens: int
    output_tokens: int
    cost: float | None


def usage_in(summary: Span, attributes: Mapping[str, Any]) -> Iterator[tuple[int, str, ModelUsage]]:
    """When, by a summary whose attributes these are, which model was used for how much."""
    events = (event for event in summary.events if event.name == MODEL_USAGE)
    told: list[tuple[int, str, Mapping[str, Any]]] = [
        (event.time_unix_nano, MODEL_USAGE, plain_attributes(event.attributes)) for event in events
    ]
    for at, prefix, said in told or [(summary.start_time_unix_nano, "spanward.run", attributes)]:
        name, cost = as_text(said.get(f"{prefix}.model")), said.get(f"{prefix}.cost")
        read, written = as_count(said.get(f"{prefix}.input_tokens")), as_count(said.get(f"{prefix}.output_tokens"))
        if read or written:
            yield at, name, ModelUsage(read, written, cost if isinstance(cost, int | float) else None)


def models_in(summary: Span, attributes: Mapping[str, Any]) -> dict[str, ModelUsage]:
    """The same, added up for each model."""
    models: dict[str, ModelUsage] = {}
    for _, name, usage in usage_in(summary, attributes):
        if before := models.get(name):
            cost = None if before.cost is None or usage.cost is None else round(before.cost + usage.cost, 9)
            usage = ModelUsage(before[0] + usage[0], before[1] + usage[1], cost)
        models[name] = usage
    return models


def _add_uncached(span: Span, attributes: Mapping[str, str]) -> None:
    for key, value in attributes.items():
        span.attributes.add(key=key).value.string_value = value


def _described(finding: Finding) -> dict[str, Attribute]:
    said = {"name": finding.name, "severity": finding.severity, "message": finding.message}
    whole = {**said, "span_ids": finding.span_ids, **finding.evidence}
    return {f"{FINDING}.{key}": value for key, value in whole.items()}


def _begun(run: Run, name: str, occasion: object, times: tuple[int, int]) -> Span:
    return Span(
        trace_id=run.trace_id,
        span_id=hashlib.sha256(run.trace_id + f"{name} {occasion}".encode()).digest()[:8],
        parent_span_id=run.tally.outermost_id,
        name=name,
        kind=Span.SPAN_KIND_INTERNAL,
        start_time_unix_nano=times[0],
        end_time_unix_nano=times[1],
    )


def _request(run: Run, span: Span, attributes: Mapping[str, Attribute | None]) -> bytes:
    envelope = Envelope(run.tally.resource or _NO_SERVICE, _SCOPE)
    return envelope.wrap([span.SerializeToString() + span_attributes(attributes)])
