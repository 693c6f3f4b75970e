import io
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from spanward_collector.commands.options import AsJson, PolicyName
from spanward_collector.commands.output import print_json, print_table, printable
from spanward_collector.config.loading import find_policy, load_policy
from spanward_collector.errors import UserError
from spanward_collector.otlp.files import Located, Unreadable, read_requests
from spanward_collector.scrubbing.building import build_scrubber
from spanward_processors.base.wording import counted
from spanward_processors.otlp.signals import RawRequest, Request
from spanward_processors.otlp.splitting import by_trace, joined

File = Annotated[str, typer.Argument(metavar="FILE", help="Recorded OTLP or any text; - is standard input.")]


def scrub(file: File, policy: PolicyName = None, as_json: AsJson = False) -> None:
    """Show what a policy would remove from a file. Prints each value and its rule."""
    settings = load_policy(find_policy(policy)).scrub
    try:
        content = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    except OSError as error:
        raise UserError(f"cannot read {file}: {error.strerror}") from None
    requests, problems = _requests_in(content, file)
    scrubber = build_scrubber(settings, hash_key=b"")  # no token is shown
    findings = Counter(finding for trace in _by_trace(requests) for finding in scrubber.explain(trace))
    if as_json:
        for finding, times in findings.items():
            print_json(finding._asdict() | {"times": times})
    elif findings:
        ordered = sorted(findings.items())
        rows = [(one.type, one.rule, times, one.key, printable(one.value, 60)) for one, times in ordered]
        print_table(["type", "rule", "times", "in", "value"], rows)
        print(f"\n{counted(findings.total(), 'value')} would be removed.")
    else:
        print("Nothing would be removed.")
    if problems:
        raise UserError("\n".join(problems))


def _requests_in(content: bytes, name: str) -> tuple[list[Request], list[str]]:
    """The file's requests and what could not be read. Text that is not OTLP becomes the body of a log."""

    found = list(read_requests(io.BytesIO(content), name))
    if requests := [one.request for one in found if isinstance(one, Located) and one.request.ByteSize()]:
        return requests, [f"{one.where}: {one.why}" for one in found if isinstance(one, Unreadable)]
    try:
        text = content.decode("utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{name} is neither OTLP nor text in UTF-8") from None
    request = ExportLogsServiceRequest()
    request.resource_logs.add().scope_logs.add().log_records.add().body.string_value = text
    return [request], []


def _by_trace(requests: Iterable[Request]) -> Iterable[list[Request]]:
    """A removed value is looked for in its own trace only, as in the gateway."""
    traces: dict[bytes, list[Request]] = defaultdict(list)
    for request in requests:
        for trace_id, items in by_trace(RawRequest.of(request)).items():
            traces[trace_id].append(type(request).FromString(joined(items)))
    return traces.values()
