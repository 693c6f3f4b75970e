"""Long runs and large shapes. Each fails if an acknowledged span does not arrive.

python -m bench.endurance [NAME...]
"""

import os
import statistics
import sys
import time
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice, zip_longest

from opentelemetry.proto.trace.v1.trace_pb2 import Span

from bench.rig import MEGABYTE, Rig, rig
from bench.traffic import Batch, batches, runs
from spanward_processors.otlp.wire import Item, unwrap, wrap_all
from tests.support.gateway import eventually
from tests.support.spans import model, new_trace, request, root, span, tool

DESIGN_LOAD = 333
FEW_RUNS, MANY_RUNS = 1000, 100_000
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

    Each case plays the first five spans and the root of 100,000 runs. Settling and export count too. The two gateways
    take turns, a request each, so that a change in the machine's speed affects both alike.
    """
    with rig() as few, rig() as many:
        cases = {FEW_RUNS: few, MANY_RUNS: many}
        before = {count: running.cpu_seconds() for count, running in cases.items()}
        played = [_first_spans_and_root(run) for run in islice(runs(), MANY_RUNS)]
        for requests in zip(*(_in_turn(played, count) for count in cases), strict=True):
            for running, batch in zip(cases.values(), requests, strict=True):
                running.send(batch)
        figures = []
        for count, running in cases.items():
            running.await_delivery()
            each = (running.cpu_seconds() - before[count]) / running.sent * 1e6
            figures.append(f"{count:,} open: {each:.0f} µs a span, peak {max(running.memory):.0f} MB")
    return "; ".join(figures)


def _in_turn(played: list[list[Item]], open_at_once: int) -> Iterator[Batch]:
    for first in range(0, len(played), open_at_once):
        for place in zip_longest(*played[first : first + open_at_once]):
            for start in range(0, open_at_once, 100):
                items = [*filter(None, place[start : start + 100])]
                yield Batch(wrap_all(items), len(items))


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
