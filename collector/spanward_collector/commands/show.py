from collections.abc import Iterator
from typing import Annotated, Any

import typer
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span
from rich.text import Text

from spanward_collector.commands.options import DEFAULT_DATA, Data, hex_id
from spanward_collector.commands.output import clock_time, console, duration, money, printable, write_out
from spanward_collector.exporters.local.reading import StoredRun, find_trace, read_run
from spanward_collector.history.span_tree import depth_first
from spanward_collector.otlp.codec import encode_json
from spanward_collector.spool.folder import DataFolder
from spanward_processors.base.wording import counted
from spanward_processors.conventions.reader import describe
from spanward_processors.export import spans as own_spans
from spanward_processors.export.people import people_in
from spanward_processors.findings.catalogue import SEVERITIES
from spanward_processors.metering.gaps import GAPS
from spanward_processors.otlp.signals import spans_in
from spanward_processors.otlp.values import as_text, plain_attributes

_DEEPEST_INDENT = 40
_WHY = {
    "breaker": "the breaker tripped",
    "escalation": "its rollback needs a person",
    "guardrail": "a guardrail or an evaluation went against it",
    "error": "it had an error",
    "would_abort": "the breaker would have tripped",
    "sampled": "its id is in the sample",
} | {str(name): f"it has the finding {name}" for name in SEVERITIES}


def show(
    trace_id: Annotated[str, typer.Argument(metavar="TRACE_ID", help="The run's id, or its first 4 digits or more.")],
    attributes: Annotated[bool, typer.Option("--attributes", help="Show each span's attributes and events.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the run as OTLP/JSON, a request a line.")] = False,
    data: Data = DEFAULT_DATA,
) -> None:
    """Show one run as a tree, and why it was kept."""
    folder = DataFolder(data)
    found = find_trace(folder, hex_id(trace_id, shortest=4))
    run = read_run(folder, found)
    if as_json:
        write_out(b"".join(encode_json(request) + b"\n" for request in run.requests), None)
    else:
        _print_run(found, run, with_attributes=attributes)


def _print_run(trace_id: bytes, run: StoredRun, *, with_attributes: bool) -> None:
    spans = [span for one in run.requests if isinstance(one, ExportTraceServiceRequest) for span in spans_in(one)]
    summaries = [plain_attributes(span.attributes) for span in spans if span.name == own_spans.SUMMARY]
    summaries = [one for one in summaries if "spanward.run.turns" in one]  # not a pruned or a foreign one
    steps = [span for span in spans if span.name != own_spans.SUMMARY]
    began = min((span.start_time_unix_nano for span in steps), default=0)
    out = console()
    out.print(f"{trace_id.hex()}  {clock_time(began / 1e9)}  in {', '.join(run.workspaces)}", style="bold")
    print(*map(printable, _verdict(summaries[-1] if summaries else None, run)), sep="\n")
    findings = own_spans.findings_in(spans)
    for name, attrs in findings.items():
        out.print(printable(f"{name} ({attrs.get('severity')}): {attrs.get('message')}", 500), style="magenta")
    print()
    for span, lead, below in _drawn(steps):
        details = list(_details(span)) if with_attributes else []
        line = Text.assemble((f"{'+' + duration(span.start_time_unix_nano - began):>10}  {lead}", "dim"))
        marks = [f"  {name}" for name, attrs in findings.items() if span.span_id.hex() in str(attrs.get("span_ids"))]
        out.print(line + _label(span) + Text(printable("".join(marks)), "magenta"))
        for detail in details:
            out.print(f"{'':12}{below}  {printable(detail, 2000)}", style="dim")


def _verdict(summary: dict[str, Any] | None, run: StoredRun) -> Iterator[str]:
    if summary is None:
        yield "No summary here yet: the run has not settled, or only its abort is stored."
        return
    totals = {key.removeprefix("spanward.run."): value for key, value in summary.items()}
    blind, read, written = summary.get("spanward.breaker.blind", ()), totals["input_tokens"], totals["output_tokens"]
    turns = "Turns unknown" if "turns" in blind else counted(totals["turns"], "turn")
    tokens = "tokens unknown" if "tokens" in blind else f"{read:,} tokens in, {written:,} out"
    yield f"{turns}, {tokens}, {counted(totals['tool_calls'], 'tool call')} ({totals['tool_failures']} failed)"
    cost, at_least = own_spans.cost_in(summary), totals.get("min_cost", 0)
    if cost is None:
        known = f", and at least {money(at_least, currency=totals.get('currency', ''))}" if at_least else ""
        yield f"The cost is unknown{known}: a call had no price or no token counts."
    elif totals["turns"] or read or written:
        yield f"It cost {money(cost, currency=totals.get('currency', ''))}."
    people = people_in(summary)
    if named := [
        f"{what} {one}" for what, one in (("user", people.user), ("conversation", people.conversation)) if one
    ]:
        yield f"It belongs to {' and '.join(named)}."
    if gap := GAPS.get(totals.get("gap", "")):
        yield f"{gap.title}. {gap.advice}"
    reasons = summary["spanward.reasons"]
    if summary.get("spanward.sampling.thinned_out") and not run.has_payloads:
        yield "It had an error, but so many runs had the same one that a rate kept only its metadata."
    elif reasons:
        yield f"Kept because {' and '.join(_WHY.get(one, f'the rule {one} matched') for one in reasons)}."
        if not run.has_payloads:
            yield "Its payloads are not here: they went to a backend, or their retention is over."
    else:
        yield "A plain success outside the sample, so only its metadata was kept."
    if summary.get("spanward.payload_lost"):
        yield "Some payloads had been given up for room before the run turned out to need them."
    if (told := summary.get("spanward.breaker.agent_told")) is not None:
        yield (
            "The agent was told of the abort."
            if told
            else "The agent had not heard of the abort: it made no checkpoint."
        )


def _drawn(spans: list[Span]) -> Iterator[tuple[Span, str, str]]:
    """Each span with the lines to draw before it, and those to draw under it."""
    under: dict[int, str] = {}
    for span, depth, is_last in depth_first(spans):
        lead = below = under.get(depth - 1, "")
        if depth:
            lead, below = lead + ("└─ " if is_last else "├─ "), below + ("   " if is_last else "│  ")
        under[depth] = below[: 3 * _DEEPEST_INDENT]
        yield span, lead, below


def _label(span: Span) -> Text:
    if span.name in (own_spans.ABORT, own_spans.WOULD_ABORT, own_spans.LIFT):
        attrs = {
            key.removeprefix("spanward.breaker."): value for key, value in plain_attributes(span.attributes).items()
        }
        words = [
            attrs.get("rule", "") + ":" * ("rule" in attrs),
            attrs.get("message", ""),
            f"({attrs['by']})" if "by" in attrs else "",
        ]
        return Text(
            printable(f"{span.name}  {' '.join(filter(None, words))}"),
            "bold red" if span.status.code else "bold yellow",
        )
    label = Text(f"{printable(span.name, 80)}  {duration(span.end_time_unix_nano - span.start_time_unix_nano)}")
    message = span.status.message
    info = describe(span)
    if info.model_call and (usage := info.model_call.usage).tokens:
        label.append(f"  {usage.input:,} in, {usage.output:,} out", "cyan")
    if info.guardrail:
        label.append("  guardrail hit", "yellow")
    if info.failed:
        error = (info.tool_call and info.tool_call.error) or message
        label.append(f"  failed{': ' + printable(error, 100) if error else ''}", "red")
    return label


def _details(span: Span) -> Iterator[str]:
    yield from (f"{key} = {as_text(value)}" for key, value in plain_attributes(span.attributes).items())
    yield from (f"event {event.name} {as_text(plain_attributes(event.attributes))}" for event in span.events)
