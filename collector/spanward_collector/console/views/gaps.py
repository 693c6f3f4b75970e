"""What is missing from the spans that arrive, by the newest stored runs."""

import re
from collections.abc import Iterator
from contextlib import suppress

from spanward_collector.console.refusal import RefusalError
from spanward_collector.console.views.messages import messages_of
from spanward_collector.console.views.sources import Sources
from spanward_collector.console.views.stored import LoadedRun, load_run
from spanward_collector.console.views.values import Json, names
from spanward_collector.exporters.local.index import Entry
from spanward_collector.exporters.local.search import Query, find_runs
from spanward_processors.conventions.reader import EVENT_PREFIX
from spanward_processors.metering.gaps import GAPS
from spanward_processors.otlp.trace_state import threshold_text
from spanward_processors.otlp.values import as_text
from spanward_processors.run.verdict import SAMPLED

_RUNS, _MOST_SPANS = 50, 2000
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
    found, examined = {name: list[str]() for name in _GAPS}, 0
    for entry in (one.entry for one in find_runs(sources.folder, Query(), _RUNS)):
        if entry.spans and entry.spans <= _MOST_SPANS:
            with suppress(RefusalError):  # it has expired since
                for name in _gaps_in(entry, load_run(sources, entry.trace_id, None), sources):
                    found[name].append(entry.trace_id.hex())
                examined += 1
    return {
        "examined": examined,
        "gaps": [
            {"name": name, "title": title, "advice": advice, "runs": len(ids), "example": next(iter(ids), None)}
            for (name, (title, advice)), ids in zip(_GAPS.items(), found.values(), strict=True)
        ],
    }


def _gaps_in(entry: Entry, run: LoadedRun, sources: Sources) -> Iterator[str]:
    steps = run.spans.steps
    if (gap := as_text(run.own("run.gap"))) in GAPS:
        yield gap
    elif not run.spans.recounted.tally.spending.turns and not entry.turns:
        yield "no_model_calls"
    if entry.turns and not (entry.input_tokens or entry.output_tokens):
        yield "no_usage"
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
        return not any(messages_of(step) for step in run.spans.steps.values())
    # Of a pruned run, only the sizes tell: pruning took away too little to have been messages.
    pruned = (entry.payload_bytes or 0) - (entry.metadata_bytes or 0)
    return bool(entry.payload_bytes) and pruned < _SMALLEST_MESSAGE_BYTES * len(calls)
