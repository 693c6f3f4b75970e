"""Spanward and the real OpenTelemetry Collector, in turn, on the same traffic.

python -m bench.versus [flat_out | long_runs | many_long_runs]...
"""

import contextlib
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path

from bench import traffic
from bench.audit import PLANTED, PROMPT, Manifest, Recorder
from bench.otelcol import Collector
from bench.rig import SENDERS, Driver
from bench.shipped import ShippedGateway

ROUNDS = 3
REQUESTS, SPANS_EACH = 600, 150
RUN_SECONDS, KILL_AT_SECONDS = 60, 75
SETTLE_SECONDS, QUIET_SECONDS = 2, 6
SPANWARD, SAME_JOB, SAMPLER_ALONE = "Spanward", "Collector, same job", "Collector, tail sampling alone"
CONFIGURATIONS = {SAME_JOB: ["tail-sampling.yaml", "same-job.yaml"], SAMPLER_ALONE: ["tail-sampling.yaml"]}

Figures = dict[str, float]


@contextlib.contextmanager
def running(name: str) -> Iterator[tuple[Driver, Recorder, Recorder]]:
    with contextlib.ExitStack() as stack:
        hot, cold, breaker = (stack.enter_context(contextlib.closing(Recorder())) for _ in range(3))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if name == SPANWARD:
            workspaces = {"hot": hot.workspace(), "cold": cold.workspace(), "breaker": breaker.workspace()}
            usual = {"sampling": {"settle_after": f"{SETTLE_SECONDS}s"}, "workspaces": workspaces}
            server = ShippedGateway(folder, usual)
        else:
            server = Collector(folder, CONFIGURATIONS[name], hot.endpoint, cold.endpoint)
        yield stack.enter_context(Driver(stack.enter_context(server))), hot, cold


def last_arrival(*backends: Recorder) -> float:
    """Waits until the backends have been quiet for a while."""
    began = time.monotonic()
    while True:
        last = max(at for backend in backends for at, _ in [(began, b""), *backend.bodies[-1:]])
        if time.monotonic() - last > QUIET_SECONDS:
            return last
        time.sleep(0.2)


@cache
def whole_runs() -> tuple[list[traffic.Batch], Manifest]:
    manifest = Manifest()
    return list(map(manifest.add, islice(traffic.batches(SPANS_EACH), REQUESTS))), manifest


@lru_cache(maxsize=1)
def runs_of_a_minute(rate: int) -> tuple[list[traffic.Batch], Manifest]:
    """Made beforehand, or the sender's own work would count as the server's falling behind."""
    manifest = Manifest()
    return list(map(manifest.add, traffic.long_runs(rate, KILL_AT_SECONDS, RUN_SECONDS))), manifest


def flat_out(name: str) -> Figures:
    """Whole runs, as fast as they are taken. It fails unless the output is what the job asks for.

    Four senders send 600 requests of about 150 spans. The rate counts the time until everything is delivered, less the
    two seconds' wait after a root span.
    """
    load, manifest = whole_runs()
    with running(name) as (driver, hot, cold), ThreadPoolExecutor(SENDERS) as senders:
        before, began = driver.cpu_seconds(), time.monotonic()
        list(senders.map(driver.send, load))
        sent_at = time.monotonic()
        seconds = max(last_arrival(hot, cold) - SETTLE_SECONDS, sent_at) - began
        cpu_seconds = driver.cpu_seconds() - before
    in_hot = hot.arrivals()
    faults = {
        "failed runs are not whole in hot": manifest.missing(in_hot, of_failed_runs=True),
        "hot has far from 5% of the other runs": not 0.03 < manifest.share_of_others(in_hot) < 0.09,
        "hot has no prompts": not hot.holds(PROMPT),
        "cold lacks spans": name != SAMPLER_ALONE and manifest.missing(cold.arrivals()),
    }
    if found := [fault for fault, is_found in faults.items() if is_found]:
        raise RuntimeError(f"{name}: {'; '.join(found)}")
    return {
        "CPU microseconds a span": cpu_seconds / driver.sent * 1e6,
        "spans a second": driver.sent / seconds,
        f"kinds of personal data let through, of {len(PLANTED)}": sum(
            hot.holds(value) or cold.holds(value) for value in PLANTED.values()
        ),
    }


def long_runs(name: str, rate: int = 1000) -> Figures:
    """Runs of a minute at a steady rate, then SIGKILL and a restart, then the rest of the runs that were open.

    Spans go in ten requests a second, the kill comes after 75 seconds, and CPU time is that of the last 15 before it.
    """
    (batches, manifest), sent_at = runs_of_a_minute(rate), list[float]()
    load = iter(batches)
    with running(name) as (driver, hot, cold):
        began, used = time.monotonic(), list[tuple[float, int]]()
        for tick, batch in enumerate(islice(load, round(KILL_AT_SECONDS / traffic.TICK_SECONDS))):
            time.sleep(max(began + tick * traffic.TICK_SECONDS - time.monotonic(), 0))
            sent_at.append(time.monotonic())
            driver.send(batch)
            used.append((driver.cpu_seconds(), driver.sent))
        peak, killed_at = max(driver.memory), time.monotonic()
        driver.server.kill()
        driver.server.start()
        for batch in load:
            driver.send(batch)
        last_arrival(hot, cold)
    in_hot = hot.arrivals()
    errors = manifest.errors.values()
    delays = [in_hot[span] - sent_at[batch] for span, batch in errors if in_hot.get(span, killed_at) < killed_at]
    (cpu_before, spans_before), (cpu, spans) = used[round(RUN_SECONDS / traffic.TICK_SECONDS)], used[-1]
    figures = {
        "CPU microseconds a span, once runs are ending": (cpu - cpu_before) / (spans - spans_before) * 1e6,
        "seconds behind the load at the kill": killed_at - began - KILL_AT_SECONDS + traffic.TICK_SECONDS,
        "peak megabytes": peak,
        "milliseconds from error to hot, median": statistics.median(delays) * 1000,
        "spans of failed runs lost to hot": manifest.missing(in_hot, of_failed_runs=True),
        "spans of failed runs sent": manifest.missing({}, of_failed_runs=True),
    }
    return figures if name == SAMPLER_ALONE else figures | {"spans lost to cold": manifest.missing(cold.arrivals())}


def many_long_runs(name: str) -> Figures:
    """Ten times the design load, with about 12,500 runs open."""
    return long_runs(name, rate=3330)


def compare(measure: Callable[[str], Figures]) -> None:
    results: defaultdict[str, defaultdict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(ROUNDS):
        for name in (SPANWARD, *CONFIGURATIONS):
            print(f"{measure.__name__}: {name}", found := measure(name), file=sys.stderr, flush=True)
            for what, figure in found.items():
                results[what][name].append(figure)
    for what, by_name in results.items():
        print(what)
        for name, figures in by_name.items():
            print(f"  {name:32}{statistics.median(figures):8,.0f}  ({min(figures):,.0f} to {max(figures):,.0f})")


COMPARISONS = {measure.__name__: measure for measure in (flat_out, long_runs, many_long_runs)}

if __name__ == "__main__":
    for chosen in sys.argv[1:] or COMPARISONS:
        compare(COMPARISONS[chosen])
