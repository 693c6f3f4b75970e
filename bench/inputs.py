"""What the most awkward requests within the limits cost: the longest wait of a checkpoint, and the memory.

Each goes to a new gateway with the default policy (for long runs, with no limit on turns or tokens), which is asked for
a checkpoint every 20 ms until it has stored the request in its local workspaces. On a busy machine a wait is also for a
core, so the table has the most CPU time that the gateway used during one checkpoint too. Arguments choose the requests
whose names contain them.

A long run is then measured again: it is left open, and is read back from the spool after a restart.
"""

import gzip
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import grpc
import psutil
from google.protobuf.message import Message
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanward_collector.otlp.codec import encode_json
from spanward_collector.otlp.protocol import GRPC_SERVICES, JSON, PROTOBUF, read_partial_success
from spanward_processors.otlp.signals import Signal
from spanward_processors.otlp.wire import Envelope, field
from tests.support.gateway import Gateway
from tests.support.spans import logs, model, new_trace, request, root, span, tool

_QUIET_SECONDS, _IDLE_SHARE = 2, 0.2
_GRPC, _MB = "gRPC", 1_000_000
_EMPTY_PARTS = '[{"role":"assistant","parts":[' + "{}," * 699 + "{}]}]"
_BROKEN_REPR = "[" + "{'a': 1}, " * 16 + "{'role': 'assistant', 'x': [" + "1," * 24_000


def _spans(*spans: bytes) -> bytes:
    return Envelope().wrap(spans)


def _valid() -> bytes:
    return root(new_trace()).SerializeToString()


def _json(*spans: str) -> bytes:
    return f'{{"resourceSpans":[{{"scopeSpans":[{{"spans":[{",".join(spans)}]}}]}}]}}'.encode()


def _attributes(count: int, number: int = 9) -> bytes:
    """With keys that were never seen, in the field of that number."""
    return b"".join(field(number, field(1, os.urandom(5).hex().encode())) for _ in range(count))


def _new_events(count: int) -> bytes:
    return _valid() + b"".join(field(11, _attributes(1, 3)) for _ in range(count))


def _text(size: int) -> str:
    """It compresses to a little over half."""
    return os.urandom(size * 4 // 9).hex(" ", 4)


def _large(values: int, size: int, spans: int = 1, **more: str) -> Message:
    parts = {f"part{number}": _text(size) for number in range(values)}
    return request(*(root(new_trace(), parts, **more) for _ in range(spans)))


def _tool(arguments: object, result: str) -> Message:
    return request(tool(new_trace(), 1, arguments, result))


def _messages(count: int, size: int) -> Message:
    def message(number: int) -> object:
        call = {"type": "tool_call", "id": str(number), "name": "read", "arguments": {"text": _text(size)}}
        return {"role": "assistant", "parts": [call]}

    said = json.dumps([message(number) for number in range(count)])
    return request(model(new_trace(), 1, attributes={"gen_ai.input.messages": said, "gen_ai.output.messages": said}))


def _step(trace: bytes, number: int) -> Span:
    return tool(trace, number, {"page": number}, f"page {number}") if number % 2 else model(trace, number)


def _short_turn(trace: bytes, number: int) -> Span:
    return model(trace, number, attributes={"gen_ai.input.messages": None})


def _failure(trace: bytes, number: int) -> Span:
    """No two are alike, so each is compared with many."""
    return tool(trace, number, {"page": number}, error=f"there is no page {number}")


def _wide_failure(trace: bytes, number: int) -> Span:
    return tool(trace, number, {f"k{key}": "a" for key in range(250)} | {"page": number}, error="no such page")


def _turns(count: int, side: str, messages: str) -> Message:
    trace, attributes = new_trace(), {f"gen_ai.{side}.messages": messages}
    return request(*(model(trace, number, attributes=attributes) for number in range(2, count + 2)))


def _runs(count: int, calls: int, step: Callable[[bytes, int], Span] = _step) -> Message:
    traces = [new_trace() for _ in range(count)]
    return request(*(step(trace, number) for trace in traces for number in range(2, calls + 2)), *map(root, traces))


def _shared_resource(size: int, traces: int) -> Message:
    return request(*(root(new_trace()) for _ in range(traces)), resource={"host.name": _text(size)})


LONG_RUNS = {
    "one run of 199,999 calls": partial(_runs, 1, 199_999),
    "one run of 199,999 turns": partial(_runs, 1, 199_999, _short_turn),
    "one run of 50,000 failed calls": partial(_runs, 1, 50_000, _failure),
    "200 runs of 900 calls": partial(_runs, 200, 900),
}
_NO_LIMITS: dict[str, Any] = {"budgets": [{"turns": None, "tokens": None}]}
"""The breaker stops looking at a run that it has stopped."""

REQUESTS: dict[str, tuple[str, Callable[[], bytes | Message]]] = {
    "2,000,000 empty spans": (PROTOBUF, lambda: field(1, field(2, field(2, b"") * 2_000_000))),
    "2,000,000 empty scopes": (PROTOBUF, lambda: field(1, field(2, b"") * 2_000_000)),
    "a span of 2,000,000 events": (PROTOBUF, lambda: _spans(_valid() + field(11, b"") * 2_000_000)),
    "20 spans of 39,000 events": (PROTOBUF, lambda: _spans(*(_valid() + field(11, b"") * 39_000 for _ in range(20)))),
    "20 spans of 19,000 events with an attribute": (
        PROTOBUF,
        lambda: _spans(*(_valid() + field(11, field(3, field(1, b"key"))) * 19_000 for _ in range(20))),
    ),
    "20 spans of 20,000 new keys": (PROTOBUF, lambda: _spans(*(_valid() + _attributes(20_000) for _ in range(20)))),
    "20 spans of 19,000 events with a new key": (PROTOBUF, lambda: _spans(*(_new_events(19_000) for _ in range(20)))),
    "20 log records of 20,000 new keys": (PROTOBUF, lambda: _spans(*(_attributes(20_000, 6) for _ in range(20)))),
    "390 answers of 700 empty parts": (PROTOBUF, partial(_turns, 390, "output", _EMPTY_PARTS)),
    "20 prompts in Python's notation, cut short": (PROTOBUF, partial(_turns, 20, "input", _BROKEN_REPR)),
    "200 failed calls of 250 arguments": (PROTOBUF, partial(_runs, 1, 200, _wide_failure)),
    "20,000 runs of one span": (PROTOBUF, lambda: _spans(*(_valid() for _ in range(20_000)))),
    **{name: (PROTOBUF, make) for name, make in LONG_RUNS.items()},
    "a resource of 1 MB for 1,000 runs": (PROTOBUF, partial(_shared_resource, _MB, 1000)),
    "a resource of 15 MB for 100 runs": (PROTOBUF, partial(_shared_resource, 15 * _MB, 100)),
    "a tool result of 2,500,000 arrays": (PROTOBUF, lambda: _tool({}, f"[{'[],' * 2_500_000}0]")),
    "tool arguments of 8 MB": (PROTOBUF, lambda: _tool({"text": _text(8 * _MB)}, "done")),
    "two lists of 2,500 messages": (PROTOBUF, partial(_messages, 2500, 1500)),
    "two messages of 4 MB": (PROTOBUF, partial(_messages, 1, 4 * _MB)),
    "a span name of 8 MB": (PROTOBUF, lambda: request(span(new_trace(), 1, name=_text(8 * _MB)))),
    "a log body of 8 MB": (PROTOBUF, lambda: logs(b"", _text(8 * _MB))),
    "a span of 8 MB, kept in full": (PROTOBUF, partial(_large, 8, _MB, error="no")),
    "7 spans of 8 MB, kept in full": (PROTOBUF, partial(_large, 8, _MB, 7, error="no")),
    "60 spans of 1 MB, kept in full": (PROTOBUF, partial(_large, 1, _MB, 60, error="no")),
    "a span of 60 MB, kept in full": (PROTOBUF, partial(_large, 60, _MB, error="no")),
    "gRPC: a span of 60 MB": (_GRPC, partial(_large, 4, 15 * _MB)),
    "JSON: a span of 60 MB": (JSON, lambda: encode_json(_large(4, 15 * _MB))),
    "JSON: a span of 1,000,000 attributes": (
        JSON,
        lambda: _json(json.dumps({"attributes": [{"key": "k", "value": {"intValue": 1}}] * 1_000_000})),
    ),
    "JSON: 500,000 empty spans": (JSON, lambda: _json(*["{}"] * 500_000)),
}


def _peak_megabytes(process: psutil.Process) -> int:
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 // _MB for line in lines if line.startswith("VmHWM"))


def _sender(gateway: Gateway, kind: str, signal: Signal, body: bytes) -> Callable[[], int]:
    """The function sends the body with gzip, and returns how many items were refused."""
    if kind == _GRPC:
        export = gateway.channel.unary_unary(f"/{GRPC_SERVICES[signal]}/Export")
        return lambda: read_partial_success(signal, export(body, compression=grpc.Compression.Gzip))[0]
    zipped = gzip.compress(body, 1)

    def post() -> int:
        with closing(HTTPConnection(gateway.http.partition("//")[2])) as connection:  # with no time-out
            connection.request("POST", f"/v1/{signal}", zipped, {"Content-Type": kind, "Content-Encoding": "gzip"})
            reply = (response := connection.getresponse()).read()
        assert response.status == 200, reply
        if kind == JSON:
            return int(json.loads(reply).get("partialSuccess", {}).get("rejectedSpans", 0))
        return read_partial_success(signal, reply)[0]

    return post


def _measure(gateway: Gateway, send: Callable[[], int]) -> list[int]:
    processes = [own := psutil.Process(gateway.process.pid), *own.children()]
    before, longest, busiest, trace = list(map(_peak_megabytes, processes)), 0.0, 0.0, new_trace()

    def cpu_seconds(*some: psutil.Process) -> float:
        return sum(sum(one.cpu_times()[:2]) for one in some)

    with ThreadPoolExecutor(1) as pool:
        reply, is_quiet = pool.submit(send), False
        while not is_quiet:
            was_done, cpu, until = reply.done(), cpu_seconds(*processes), time.monotonic() + _QUIET_SECONDS
            while (began := time.monotonic()) < until:
                used = cpu_seconds(own)
                gateway.checkpoint(trace, "none")
                longest, busiest = max(longest, time.monotonic() - began), max(busiest, cpu_seconds(own) - used)
                time.sleep(0.02)
            is_quiet = was_done and cpu_seconds(*processes) - cpu < _IDLE_SHARE * _QUIET_SECONDS
    more = [_peak_megabytes(one) - was for one, was in zip(processes, before, strict=True)]
    return [reply.result(), round(longest * 1000), round(busiest * 1000), *more]


def _measure_restart(gateway: Gateway, body: bytes) -> list[int]:
    _sender(gateway, PROTOBUF, Signal.TRACES, body)()
    gateway.restart()
    return _measure(gateway, lambda: 0)


def _print_row(name: str, body: bytes, policy: dict[str, Any], measure: Callable[[Gateway], list[int]]) -> None:
    with tempfile.TemporaryDirectory() as folder, Gateway(Path(folder), policy) as gateway:
        figures = [round(len(body) / _MB), *measure(gateway)]
    print(f"| {name} | {' | '.join(f'{figure:,}' for figure in figures)} |", flush=True)


def _print_rows(name: str, kind: str, body: bytes) -> None:
    signal, policy = Signal.LOGS if "log" in name else Signal.TRACES, _NO_LIMITS if name in LONG_RUNS else {}
    _print_row(name, body, policy, lambda gateway: _measure(gateway, _sender(gateway, kind, signal, body)))
    if name in LONG_RUNS:
        left_open = _NO_LIMITS | {"sampling": {"settle_after": "5m"}}
        _print_row("the same, after a restart", body, left_open, partial(_measure_restart, body=body))


def main() -> None:
    print("| Request | MB | Items refused | Longest wait, ms | CPU time, ms | More memory, MB | In the scrubber, MB |")
    print("|---|---|---|---|---|---|---|")
    for name, (kind, make) in REQUESTS.items():
        if any(word in name for word in sys.argv[1:] or [""]):
            _print_rows(name, kind, made if isinstance(made := make(), bytes) else made.SerializeToString())


if __name__ == "__main__":
    main()
