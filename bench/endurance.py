"""Long runs and large shapes. Each fails if an acknowledged span does not arrive.

python -m bench.endurance [NAME...]
"""

import os
import statistics
import sys
import time
from collections.abc import Iterable
from functools import partial
from itertools import zip_longest

from opentelemetry.proto.trace.v1.trace_pb2 import Span

from bench.rig import MEGABYTE, Rig, rig
from bench.traffic import Batch, batches, runs
from spanward_processors.otlp.wire import Item, unwrap, wrap_all
from tests.support.gateway import eventually
from tests.support.spans import model, new_trace, request, root, span, tool

DESIGN_LOAD = 333
NO_LIMITS = [{"turns": None, "tokens": None}]


def send_in_lots(running: Rig, spans: Iterable[Span], lot: int = 500) -> None:
    waiting = []
    for one in spans:
        waiting.append(one)
        if len(waiting) == lot:
            running.send(Batch(request(*waiting).SerializeToString(), lot))
            waiting.clear()
    running.send(Batch(request(*waiting).SerializeToString(), len(waiting)))


def steady(rate: int) -> str:
    with rig() as running:
        before = running.cpu_seconds()
        held = running.send_steadily(batches(spans_each=rate // 10), rate, 600)
        spooled, cores = running.gateway.metric("spool_bytes") / MEGABYTE, (running.cpu_seconds() - before) / 600
        running.await_delivery()
        fifth = len(running.memory) // 5
        means = [statistics.mean(running.memory[at : at + fifth]) for at in range(0, 5 * fifth, fifth)]
        return (
            f"{held:,.0f} spans/s for ten minutes on {cores:.2f} cores, {running.pushed_back} pushed back; "
            f"memory by fifths {', '.join(f'{mean:.0f}' for mean in means)} MB, peak {max(running.memory):.0f}; "
            f"spool {spooled:,.0f} MB; all {running.sent:,} arrived"
        )


def long_trace() -> str:
    with rig(budgets=NO_LIMITS) as running:
        trace, before = new_trace(), running.cpu_seconds()
        steps = (tool(trace, n, {"page": n}, f"page {n}") if n % 2 else model(trace, n) for n in range(2, 100_001))
        send_in_lots(running, steps)
        send_in_lots(running, [root(trace, error="failed at the very end")])
        running.await_delivery()
        used = running.cpu_seconds() - before
        return f"{len(running.hot.distinct):,} spans in hot after {used:.0f} CPU s, peak {max(running.memory):.0f} MB"


def open_traces() -> str:
    with rig() as running:
        traces = [new_trace() for _ in range(100_000)]
        send_in_lots(running, (model(trace, 2) for trace in traces))
        count = running.gateway.metric("open_traces")
        send_in_lots(running, map(root, traces))
        running.await_delivery()
        return f"{count:,.0f} open at once, peak {max(running.memory):.0f} MB; all {running.sent:,} spans arrived"


def open_runs() -> str:
    """The CPU time of a span while 1,000 or 100,000 recorded runs are open, each of which gets one span in turn.

    The first case plays 20,000 runs and the second 100,000, and of each run the first five spans and the root. Settling
    and export count too.
    """
    figures = []
    for count, rounds in (1000, 20), (100_000, 1):
        with rig() as running:
            fresh, before = runs(), running.cpu_seconds()
            for _ in range(rounds):
                spans = [_first_spans_and_root(next(fresh)) for _ in range(count)]
                for place in zip_longest(*spans):
                    for start in range(0, count, 100):
                        if items := [*filter(None, place[start : start + 100])]:
                            running.send(Batch(wrap_all(items), len(items)))
            running.await_delivery()
            each = (running.cpu_seconds() - before) / running.sent * 1e6
            figures.append(f"{count:,} open: {each:.0f} µs a span, peak {max(running.memory):.0f} MB")
    return "; ".join(figures)


def _first_spans_and_root(run: Batch) -> list[Item]:
    spans = [(Span.FromString(item[1]), item) for item in unwrap(run.body)]
    spans.sort(key=lambda pair: (not pair[0].parent_span_id, pair[0].end_time_unix_nano))
    return [item for _, item in [*spans[:-1][:5], spans[-1]]]


def outage() -> str:
    with rig() as running:
        running.cold.go_down()
        running.send_steadily(batches(spans_each=30), DESIGN_LOAD, 300)
        backlog, began = running.gateway.metric("backlog_bytes") / MEGABYTE, time.monotonic()
        running.cold.come_back()
        running.await_delivery()
        return (
            f"cold down for five minutes, backlog {backlog:.0f} MB, peak {max(running.memory):.0f} MB; "
            f"all {running.sent:,} spans arrived {time.monotonic() - began:.0f} s after its return"
        )


def restart() -> str:
    with rig() as running:
        traces = []
        while running.gateway.metric("spool_bytes") < 1e9:
            traces += (fresh := [new_trace() for _ in range(500)])
            unzippable = (span(one, n, {"input.value": os.urandom(5000).hex()}) for n in (2, 3, 4, 5) for one in fresh)
            send_in_lots(running, unzippable, lot=100)
        spooled = running.gateway.metric("spool_bytes") / MEGABYTE
        running.gateway.kill()
        began = time.monotonic()
        running.gateway.start()
        eventually(lambda: running.gateway.fetch(f"{running.gateway.admin}/readyz")[0] == 200)
        ready = time.monotonic() - began
        send_in_lots(running, map(root, traces))
        running.await_delivery()
        return f"{spooled:,.0f} MB in {len(traces):,} open traces, ready {ready:.1f} s after SIGKILL; all spans arrived"


SCENARIOS = {
    "design_load": partial(steady, DESIGN_LOAD),
    "tenfold_load": partial(steady, 10 * DESIGN_LOAD),
    **{scenario.__name__: scenario for scenario in (long_trace, open_traces, open_runs, outage, restart)},
}

if __name__ == "__main__":
    for name in sys.argv[1:] or SCENARIOS:
        print(f"{name}: {SCENARIOS[name]()}", flush=True)
