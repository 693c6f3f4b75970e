"""The console at a million stored runs, and what using it does to a checkpoint. `python -m bench.console [RUNS]`

The million are rows of the run index, which is all that a list reads. The long runs go through the gateway.
"""

import http.client
import itertools
import json
import os
import random
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from bench.index import entries
from bench.rig import percentiles
from spanward_collector.database import open_for_writing
from spanward_collector.exporters.local.index import Entry
from spanward_collector.exporters.local.workspace import SCHEMA
from spanward_collector.otlp.protocol import PROTOBUF
from tests.support.chromium import chromium
from tests.support.console import Console
from tests.support.gateway import Gateway, eventually
from tests.support.spans import model, new_trace, request, root, tool

SPANS, LONG_RUNS, OPEN_RUNS = 10_000, 4, 1000
ROUNDS, SECONDS = 8, 2.5
POLICY = {"retention": {"hot": "forever"}}
LISTS = ["runs", "runs?service=shop&reason=error&tool=shop-2", "runs?finding=rare", "runs?service=shop&tool=desk-0"]
ONE_DAY = "since=1970-01-02&until=1970-01-03"
SPEND = [f"spend?by=user&{ONE_DAY}", f"runs?sort=cost&{ONE_DAY}", "spend?by=user", "runs?sort=cost"]
THIRTY_DAYS = "since=1970-01-01&until=1970-01-31"


def fill(data: Path, count: int) -> None:
    """Cold gets every run, and hot the tenth that failed."""
    data.mkdir()
    marks = ", ".join("?" * len(Entry.__struct_fields__))
    with closing(open_for_writing(data / "cold.db", SCHEMA)) as cold, cold:
        cold.pragma("cache_size", -400_000)
        cold.executemany(f"INSERT INTO runs VALUES ({marks})", entries(count))
        with closing(open_for_writing(data / "hot.db", SCHEMA)) as hot, hot:
            hot.executemany(f"INSERT INTO runs VALUES ({marks})", cold.execute("SELECT * FROM runs WHERE reasons > ''"))


def send_long_run(gateway: Gateway) -> str:
    """Every other span is a model call with a message of 1 kB."""
    trace = new_trace()
    prompt = json.dumps([{"role": "user", "parts": [{"type": "text", "content": "look for the parcel " * 50}]}])
    for first in range(2, SPANS + 1, 100):
        gateway.send(
            *(
                tool(trace, number, {"page": number}, f"found {number}")
                if number % 2
                else model(trace, number, attributes={"gen_ai.input.messages": prompt})
                for number in range(first, min(first + 100, SPANS + 1))
            )
        )
    gateway.send(root(trace))
    return trace.hex()


def ask(gateway: Gateway, path: str) -> None:
    status, body, _ = gateway.fetch(f"{gateway.admin}/api/v1/{path}", headers=Console(gateway).headers)
    if status != 200:
        raise RuntimeError(f"{path}: {status} {body!r}")


def report(name: str, tries: list[Callable[[], object]]) -> None:
    took = []
    for attempt in tries:
        began = time.monotonic()
        attempt()
        took.append((time.monotonic() - began) * 1000)
    print(f"{name:62} median {statistics.median(took):5.0f} ms, worst {max(took):5.0f} ms", flush=True)


def show(page: Any, url: str, selector: str) -> None:
    """From the address to the first frame that has the element."""
    page.goto(url, wait_until="commit")
    page.wait_for_function("selector => document.querySelector(selector)", arg=selector)


def checkpoints(gateway: Gateway) -> list[float]:
    """Each hands over a span and reserves a turn, so each waits for the disk."""
    connection = http.client.HTTPConnection(gateway.http.removeprefix("http://"))
    took, chance, end = [], random.Random(1), time.monotonic() + SECONDS
    while time.monotonic() < end:
        trace = new_trace()
        for number in range(2, 8):
            body, began = request(model(trace, number)).SerializeToString(), time.monotonic()
            path = f"/v1/checkpoint?trace_id={trace.hex()}&next=model"
            connection.request("POST", path, body, {"Content-Type": PROTOBUF})
            if b'"abort":null' not in (reply := connection.getresponse().read()):
                raise RuntimeError(f"a checkpoint was refused: {reply!r}")
            took.append(time.monotonic() - began)
            time.sleep(chance.expovariate(30))
    return took


def checkpoints_beside_readers(gateway: Gateway, questions: list[Iterator[str]]) -> tuple[list[float], int]:
    """A client for each series of questions asks without a pause. Also returns how many were answered."""
    done = threading.Event()

    def keep_asking(paths: Iterator[str]) -> int:
        answered = 0
        while not done.is_set():
            ask(gateway, next(paths))
            answered += 1
        return answered

    with ThreadPoolExecutor(len(questions)) as clients:
        answers = clients.map(keep_asking, questions)
        try:
            took = checkpoints(gateway)
        finally:
            done.set()
        return took, sum(answers)


def compare_checkpoints(gateway: Gateway, traces: list[str]) -> None:
    """The two cases take turns, so that whatever else the machine is doing weighs on both."""
    heaviest = [
        [*LISTS, f"overview?{THIRTY_DAYS}"],
        [f"runs/{trace}{view}" for trace in traces for view in ("", "/spans?limit=5000", "/conversation")],
        ["what-if?turns=3", "gaps"],
        ["open-runs?limit=50", "health", "policy"],
    ]
    gateway.send(*(model(new_trace(), 2) for _ in range(OPEN_RUNS)))
    questions, alone, beside, answered = list(map(itertools.cycle, heaviest)), [], [], 0
    for _ in range(ROUNDS):
        alone += checkpoints(gateway)
        took, count = checkpoints_beside_readers(gateway, questions)
        beside, answered = beside + took, answered + count
    print(f"checkpoint, console unused: {percentiles(alone)}")
    print(f"checkpoint, beside {answered} console requests: {percentiles(beside)}")


def main(count: int) -> None:
    with tempfile.TemporaryDirectory() as path:
        fill(Path(path) / "data", count)
        with Gateway(Path(path), POLICY) as gateway:
            traces = [send_long_run(gateway) for _ in range(LONG_RUNS)]
            eventually(lambda: not gateway.metric("spans_waiting"), 300)
            print(f"{count:,} stored runs; the load average is {os.getloadavg()[0]:.1f}")
            with chromium() as browser:
                page = browser.new_page(extra_http_headers=Console(gateway).headers)
                runs = [partial(show, page, f"{gateway.admin}/runs/{trace}", ".waterfall .row") for trace in traces]
                report(f"Chromium: a run of {SPANS:,} spans, starting the reader", runs[:1])
                report(f"Chromium: other runs of {SPANS:,} spans", runs[1:])
                talks = [partial(show, page, f"{gateway.admin}/runs/{one}?after=4000", ".transcript") for one in traces]
                report("Chromium: turn 4,000 of their conversations", talks)
                report("Chromium: the overview", [partial(show, page, gateway.admin, ".spend")] * 5)
                report("Chromium: the list", [partial(show, page, f"{gateway.admin}/runs", ".run-link")] * 9)
            for asked in (*LISTS, f"overview?{THIRTY_DAYS}", *SPEND, "what-if?turns=3"):
                report(f"API: {asked}", [partial(ask, gateway, asked)] * 5)
            compare_checkpoints(gateway, traces)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
