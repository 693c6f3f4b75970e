"""What is missing from the spans that arrive, by the newest stored runs."""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import takewhile

from spanward_collector.console.refusal import RefusalError
from spanward_collector.console.views.listing import choices
from spanward_collector.console.views.sources import Sources
from spanward_collector.console.views.stored import LoadedRun, load_run
from spanward_collector.console.views.values import Json, names
from spanward_collector.exporters.local.index import Entry
from spanward_collector.exporters.local.search import Query, find_runs
from spanward_processors.conventions.reader import EVENT_PREFIX
from spanward_processors.metering.gaps import GAPS
from spanward_processors.otlp.trace_state import threshold_text
from spanward_processors.otlp.values import as_text
from spanward_processors.pools.settings import SPEND_RULE
from spanward_processors.run.verdict import SAMPLED

_RUNS, _MOST_SPANS, _LONGEST_SECONDS = 10, 2000, 10
_COUNTED: dict[str, Callable[[Entry], object]] = {
    "turns": lambda entry: entry.turns,
    "tokens": lambda entry: entry.tokens,
    "cost": lambda entry: entry.tokens and entry.cost is not None,
    "tool_calls": lambda entry: entry.tool_calls,
    "user": lambda entry: entry.user,
    "conversation": lambda entry: entry.conversation,
}
_SMALLEST_MESSAGE_BYTES = 40
_THRESHOLD = re.compile(r"(?:^|,)\s*ot=(?:[^,]*;)?th:([0-9a-f]*[1-9a-f])")

_GAPS: dict[str, tuple[str, str]] = {
    **GAPS,
    "no_model_calls": (
        "No model calls",
        "No span is recognised as a call of a model, so no turn is counted. If this is an agent, instrument the "
        "model's client.",
    ),
    "no_usage": (
        "No token usage",
        "Model calls report no tokens, so token and cost limits cannot trip. A streamed call often reports them "
        "only if asked, as with OpenAI's stream_options.include_usage.",
    ),
    "no_price": (
        "No price",
        "A model has no known price, so the cost is unknown and cost limits miss its calls. Name the model under "
        "`prices` in the policy.",
    ),
    "no_cap_value": (
        "A cap does not apply",
        "These runs have no value for a cap's key. Set that attribute, such as `user.id`, on a span or a checkpoint.",
    ),
    "no_content": (
        "No content",
        "Messages or tool arguments are not recorded, so loops are harder to see and a kept run has little to read. "
        "Many instrumentations take OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=true.",
    ),
    "sampled_upstream": (
        "Sampled upstream",
        "Something has sampled these runs before they came here, so others never arrive, failures among them. "
        "Set OTEL_TRACES_SAMPLER=always_on, and sample in no Collector in front.",
    ),
    "missing_spans": (
        "Missing spans",
        "Some spans name a parent that never came. A service may export elsewhere, sample, or exit before it flushes.",
    ),
}


def gaps(sources: Sources) -> Json:
    """For each service, those with the latest runs first, and then for them all."""
    newest = {name: find_runs(sources.folder, Query({"service": name}), _RUNS) for name in choices(sources, "service")}
    ordered = sorted(filter(newest.get, newest), key=lambda name: -newest[name][0].entry.started)
    services, found, deadline = [], list[tuple[str, str]](), time.monotonic() + _LONGEST_SECONDS
    for name in takewhile(lambda _: time.monotonic() < deadline, ordered):
        if runs := list(_loaded(sources, (one.entry for one in newest[name]))):
            own = [(gap, entry.trace_id.hex()) for entry, run in runs for gap in _gaps_in(entry, run, sources)]
            services.append({"service": name, **_coverage(runs), "gaps": _described(own, only_found=True)})
            found += own
    return {
        "examined": sum(one["examined"] for one in services),
        "is_partial": time.monotonic() > deadline,
        "services": services,
        "gaps": _described(found, only_found=False),
    }


def _loaded(sources: Sources, entries: Iterable[Entry]) -> Iterator[tuple[Entry, LoadedRun]]:
    for entry in entries:
        if entry.spans and entry.spans <= _MOST_SPANS:
            with suppress(RefusalError):  # it has expired since
                yield entry, load_run(sources, entry.trace_id, None)


def _coverage(runs: list[tuple[Entry, LoadedRun]]) -> Json:
    """In how many of the runs each thing is counted, and each rule is blind."""
    return {
        "examined": len(runs),
        "counted": {name: sum(bool(is_in(entry)) for entry, _ in runs) for name, is_in in _COUNTED.items()},
        "blind": Counter(rule for _, run in runs for rule in names(run.own("breaker.blind"))),
    }


def _described(found: list[tuple[str, str]], *, only_found: bool) -> list[Json]:
    ids = {name: [trace for gap, trace in found if gap == name] for name in _GAPS}
    return [
        {"name": name, "title": title, "advice": advice, "runs": len(ids[name]), "example": next(iter(ids[name]), None)}
        for name, (title, advice) in _GAPS.items()
        if ids[name] or not only_found
    ]


def _gaps_in(entry: Entry, run: LoadedRun, sources: Sources) -> Iterator[str]:
    steps, spending = run.spans.steps, run.spans.recounted.tally.spending
    if (gap := as_text(run.own("run.gap"))) in GAPS:
        yield gap
    elif not (entry.turns or spending.turns or spending.is_counted_elsewhere):
        yield "no_model_calls"
    if entry.turns and not (entry.input_tokens or entry.output_tokens):
        yield "no_usage"
    if entry.tokens and entry.cost is None:
        yield "no_price"
    elif entry.tokens and SPEND_RULE in names(run.own("breaker.blind")):
        yield "no_cap_value"
    if _lacks_content(entry, run):
        yield "no_content"
    # The gateway writes its own threshold on the runs that it keeps as a sample.
    fixed = threshold_text(sources.policy.sampling.threshold) if entry.reasons == SAMPLED else None
    ours = run.own("sampling.threshold") or fixed
    thresholds = (_THRESHOLD.search(step.span.trace_state) for step in steps.values())
    if any(found and found[1] != ours for found in thresholds):
        yield "sampled_upstream"
    own = [step.span for step in steps.values() if not step.span.name.startswith(EVENT_PREFIX)]
    if any(any(span.parent_span_id) and span.parent_span_id not in steps for span in own):
        yield "missing_spans"


def _lacks_content(entry: Entry, run: LoadedRun) -> bool:
    if "no_progress" in names(run.own("breaker.blind")):
        return True
    calls = [step for key, step in run.spans.steps.items() if run.spans.info[key].model_call]
    if any(step.is_full for step in calls):
        return not any(any(step.exchange) for step in run.spans.steps.values())
    # Of a pruned run, only the sizes tell: pruning took away too little to have been messages.
    pruned = (entry.payload_bytes or 0) - (entry.metadata_bytes or 0)
    return bool(entry.payload_bytes) and pruned < _SMALLEST_MESSAGE_BYTES * len(calls)
