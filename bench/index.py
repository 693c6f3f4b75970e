"""How long the run index takes to answer at a million stored runs, and a search at a million spans.

python -m bench.index [COUNT]
"""

import asyncio
import random
import re
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from timeit import repeat

import orjson
from msgspec.structs import astuple

from bench import traffic
from spanward_collector.database import open_for_reading, open_for_writing
from spanward_collector.exporters.local.index import Entry, tag
from spanward_collector.exporters.local.reading import spenders
from spanward_collector.exporters.local.search import Query, find_runs, over_time
from spanward_collector.exporters.local.workspace import SCHEMA, LocalWorkspace
from spanward_collector.spool.folder import DataFolder
from spanward_processors.export.chunks import Chunk, Content
from spanward_processors.export.pending import Workspace
from spanward_processors.otlp.lazy import lazy_span
from spanward_processors.otlp.signals import Signal
from spanward_processors.otlp.wire import unwrap

DAY = 86400 * 10**9
QUERIES = {
    "all": Query(),
    "a day, long ago": Query(since=DAY, until=2 * DAY),
    "service": Query({"service": "shop"}),
    "a rare finding": Query({"finding": "rare"}),
    "service, reason and tool": Query({"service": "shop", "reason": "error", "tool": "shop-2"}),
    "a user": Query({"user": ["user-7", "an earlier hash"]}),
    "two common tags that never meet": Query({"service": "shop", "tool": "desk-0"}),
}


def entries(count):
    """Thirty days of two services, whose runs call three tools. A tenth fail."""
    chance = random.Random(0)
    for number in range(count):
        service, reasons = chance.choice(["shop", "desk"]), "error" * (chance.random() < 0.1)
        findings = "rare" * (number % 100_000 == 0)
        tags = [tag("service", service), *(tag("tool", f"{service}-{one}") for one in range(3))]
        tags += [tag(kind, value) for kind, value in (("reason", reasons), ("finding", findings)) if value]
        user = f"user-{chance.randrange(10_000)}"
        tags += [tag("user", user), tag("model", "gpt-4o")]
        started = 30 * DAY * number // count
        entry = Entry(chance.randbytes(16), number, started, started, service, "run", reasons, None, 9, 4, 900, 90)
        entry.findings, entry.tags = findings, orjson.dumps(tags).decode()
        entry.user_hash, entry.user, entry.models = user, user, '{"gpt-4o": [900, 90, 0.00315]}'
        entry.cost, entry.min_cost, entry.currency = 0.00315, 0.00315, "USD"
        yield astuple(entry)


def search(spans):
    """Recorded runs, all kept in full."""
    with tempfile.TemporaryDirectory() as path, closing(LocalWorkspace(Path(path, "hot.db"))) as workspace:
        folder, stored, seconds = DataFolder(Path(path)), 0, 0.0
        fresh = traffic.runs()
        while stored < spans:
            some = list(islice(fresh, 20))
            ids = [lazy_span(next(unwrap(run.body))[1]).trace_id for run in some]
            chunks = [Chunk(one, 1, Signal.TRACES, Content.FULL, run.body) for one, run in zip(ids, some, strict=True)]
            began = time.process_time()
            asyncio.run(workspace.export(Signal.TRACES, chunks))
            stored, seconds = stored + sum(run.spans for run in some), seconds + time.process_time() - began
        print(
            f"{stored:,} full spans take {workspace.size / stored:.0f} bytes and {seconds / stored * 1e6:.0f} µs each"
        )
        rare = re.search(rb"chatcmpl-(\w+)", b"".join(run.body for run in some))[1].decode()
        for words in (rare, "order", "the order status", "no such word"):
            took = min(repeat(partial(find_runs, folder, Query(words=words), 50), number=1, repeat=3))
            print(f"searching for {'a rare word' if words == rare else repr(words)}: {took * 1000:.0f} ms")


def main(count):
    with tempfile.TemporaryDirectory() as path:
        folder, began = DataFolder(Path(path)), time.process_time()
        with closing(open_for_writing(folder.workspace("cold"), SCHEMA)) as database, database:
            database.pragma("cache_size", -200_000)
            marks = ", ".join("?" * len(Entry.__struct_fields__))
            database.executemany(f"INSERT INTO runs VALUES ({marks})", entries(count))
        folder.spool.touch()
        size = folder.workspace("cold").stat().st_size
        print(f"{count:,} runs: {size / count:.0f} bytes each, made in {time.process_time() - began:.0f} s")
        cold = open_for_reading(folder.workspace(Workspace.COLD), SCHEMA)
        asked = {name: partial(find_runs, folder, query, 50) for name, query in QUERIES.items()}
        asked["a day by the minute"] = partial(over_time, cold, 0, DAY)
        asked["thirty days by the day"] = partial(over_time, cold, 0, 30 * DAY, 1440)
        for by, days in (("user", 1), ("model", 1), ("user", 30)):
            asked[f"spend by {by}, {days} of the days"] = partial(
                spenders, folder, by, Query(until=days * DAY), 50, None
            )
        for name, ask in asked.items():
            print(f"{name:35}{sorted(repeat(ask, number=1, repeat=5))[2] * 1000:7.1f} ms")


if __name__ == "__main__":
    for measure in (main, search):
        measure(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
