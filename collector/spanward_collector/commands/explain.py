import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from spanward_collector.commands.options import DEFAULT_DATA, AsJson, Data, PolicyName, hex_id
from spanward_collector.commands.output import blind_rule_notes, gap_notes, print_json, print_notes, printable
from spanward_collector.config.loading import find_policy, load_policy
from spanward_collector.errors import UserError
from spanward_collector.exporters.local.reading import find_trace, read_run
from spanward_collector.history.dry_run import DryRun
from spanward_collector.history.span_tree import depth_first
from spanward_collector.spool.folder import DataFolder
from spanward_processors.base.wording import counted
from spanward_processors.otlp.signals import RawRequest, Signal, spans_in
from spanward_processors.reports.explaining import explain_spans

_KINDS = {
    "model": "a model call", "tool": "a tool call", "tool_part": "part of a tool call", "agent": "an agent",
    "guardrail": "a guardrail", "lookup": "a lookup, which is no turn", "poll": "a poll, which is no turn",
    "other": "no call",
}  # fmt: skip
_DEEPEST_INDENT = 20


def explain(
    what: Annotated[str, typer.Argument(metavar="FILE|TRACE_ID", help="Recorded OTLP, or the id of a stored run.")],
    policy: PolicyName = None,
    as_json: AsJson = False,
    data: Data = DEFAULT_DATA,
) -> None:
    """Show what each span was taken for, and by which keys."""
    dry_run = DryRun(load_policy(find_policy(policy)))
    if re.fullmatch(r"(0x)?[0-9a-fA-F-]{4,36}", what) and not Path(what).exists():
        folder = DataFolder(data)
        for request in read_run(folder, find_trace(folder, hex_id(what, shortest=4))).requests:
            dry_run.take(RawRequest.of(request))
    else:
        dry_run.read([what])
    pipeline, blind, is_empty = dry_run.pipeline, list[str](), True
    for run in (run for run in dry_run.settled_runs() if run.tally.parents):
        requests = (data for signal, data in dry_run.requests(run.trace_id) if signal is Signal.TRACES)
        tree = list(
            depth_first([span for one in requests for span in spans_in(ExportTraceServiceRequest.FromString(one))])
        )
        totals, is_empty = run.tally.totals(), False
        blind += pipeline.blind_rules(run)
        if not as_json:
            spent = (
                counted(totals.turns, "turn"),
                counted(totals.tokens, "token"),
                counted(totals.tool_calls, "tool call"),
            )
            print(f"{run.trace_id.hex()}  counted: {', '.join(spent)}")
        explained = explain_spans(pipeline.intake.reader, run.tally, (span for span, _, _ in tree))
        for (_, depth, _), one in zip(tree, explained, strict=True):
            if as_json:
                print_json({"trace_id": run.trace_id.hex(), **one})
            else:
                indent = "  " * (min(depth, _DEEPEST_INDENT) + 1)
                print(*(indent + printable(line, 1000) for line in _lines(one)), sep="\n")
    if is_empty:
        raise UserError("the input has no spans")
    print_notes([*gap_notes(pipeline.meter), *blind_rule_notes(blind)])
    if dry_run.problems:
        raise typer.Exit(1)


def _lines(span: dict[str, Any]) -> Iterator[str]:
    by = f", by {span['decided_by']}" if span["decided_by"] else "" if span["kind"] == "other" else ", by its fields"
    remarks: list[Any] = [
        span["input_tokens"] is not None and f"{span['input_tokens']:,} tokens in, {span['output_tokens']:,} out",
        span["same_call_as"] and f"the same call as {span['same_call_as']}",
        span["is_wrapper"] and "no turn, as it shows no usage and no answer",
        span["tool_calls_in_messages"] and f"its messages tell of calls of {', '.join(span['tool_calls_in_messages'])}",
        span["failed"] and "failed",
        span["guardrail"] and "a guardrail hit",
    ]
    yield "; ".join([f"{span['span_id']} {span['name'][:80]}: {_KINDS[span['kind']]}{by}", *filter(None, remarks)])
    if span["fields"]:
        yield "· " + ", ".join(f"{field} from {key}" for field, key in span["fields"].items())
    if span["unknown_keys"] and (span["kind"] == "other" or span["input_tokens"] is None):
        yield "· not known: " + ", ".join(span["unknown_keys"])
