"""What the most awkward requests within the limits cost: the longest wait of a checkpoint, and the memory."""

import gzip
import json
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from spanward_collector.otlp.protocol import JSON, PROTOBUF
from spanward_processors.otlp.wire import Envelope, field
from tests.support.gateway import Gateway
from tests.support.spans import new_trace, request, root, span, tool

_SETTLING_SECONDS = 3


def _spans(*spans: bytes) -> bytes:
    return Envelope().wrap(spans)


def _valid() -> bytes:
    return root(new_trace()).SerializeToString()


def _json(*spans: str) -> bytes:
    return f'{{"resourceSpans":[{{"scopeSpans":[{{"spans":[{",".join(spans)}]}}]}}]}}'.encode()


def _attributes(count: int) -> bytes:
    return b"".join(field(9, field(1, os.urandom(5).hex().encode())) for _ in range(count))


REQUESTS: dict[str, tuple[str, Callable[[], bytes]]] = {
    "2,000,000 empty spans": (PROTOBUF, lambda: field(1, field(2, field(2, b"") * 2_000_000))),
    "2,000,000 empty scopes": (PROTOBUF, lambda: field(1, field(2, b"") * 2_000_000)),
    "a span of 2,000,000 events": (PROTOBUF, lambda: _spans(_valid() + field(11, b"") * 2_000_000)),
    "20 spans of 39,000 events": (PROTOBUF, lambda: _spans(*(_valid() + field(11, b"") * 39_000 for _ in range(20)))),
    "20 spans of 20,000 new keys": (PROTOBUF, lambda: _spans(*(_valid() + _attributes(20_000) for _ in range(20)))),
    "20,000 runs of one span": (PROTOBUF, lambda: _spans(*(_valid() for _ in range(20_000)))),
    "a tool result of 5,000,000 arrays": (
        PROTOBUF,
        lambda: request(tool(new_trace(), 2, {}, f"[{'[],' * 5_000_000}0]")).SerializeToString(),
    ),
    "a span of 60 MB": (
        PROTOBUF,
        lambda: request(span(new_trace(), 1, {key: os.urandom(7_500_000).hex() for key in "abcd"})).SerializeToString(),
    ),
    "JSON: a span of 1,000,000 attributes": (
        JSON,
        lambda: _json(json.dumps({"attributes": [{"key": "k", "value": {"intValue": 1}}] * 1_000_000})),
    ),
    "JSON: 500,000 empty spans": (JSON, lambda: _json(*["{}"] * 500_000)),
}


def _peak_megabytes(gateway: Gateway) -> int:
    lines = Path(f"/proc/{gateway.process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) >> 10 for line in lines if line.startswith("VmHWM"))


def main() -> None:
    print("| Request | Size, MB | Longest wait, ms | More memory, MB |\n|---|---|---|---|")
    for name, (kind, make) in REQUESTS.items():
        body, headers = make(), {"Content-Type": kind, "Content-Encoding": "gzip"}
        with tempfile.TemporaryDirectory() as folder, Gateway(Path(folder)) as gateway, ThreadPoolExecutor(1) as pool:
            before, longest, quiet_at = _peak_megabytes(gateway), 0.0, None
            reply = pool.submit(gateway.post, "/v1/traces", gzip.compress(body, 1), headers)
            while time.monotonic() < (quiet_at or float("inf")):
                began = time.monotonic()
                gateway.checkpoint(new_trace(), "none")
                longest = max(longest, time.monotonic() - began)
                quiet_at = quiet_at or (reply.done() and time.monotonic() + _SETTLING_SECONDS)
                time.sleep(0.02)
            assert reply.result()[0] == 200, reply.result()
            print(f"| {name} | {len(body) / 1e6:.0f} | {longest * 1000:.0f} | {_peak_megabytes(gateway) - before} |")


if __name__ == "__main__":
    main()
