"""What several gateways and Kafka workers cost, and what is weaker with them than on one machine.

python -m bench.scaling [cost | checkpoints | handover | pools | membership]...
"""

import contextlib
import math
import random
import secrets
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice, product, takewhile
from pathlib import Path
from typing import Any

import psutil
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from bench import traffic
from bench.rig import SENDERS, Driver, Sink, percentiles
from spanward_collector.cluster.kafka.partitioning import partition_of
from spanward_collector.net.ring import Ring
from spanward_processors.otlp.signals import Signal, spans_in
from tests.support.gateway import Gateway, eventually
from tests.support.kafka import Broker, Workers
from tests.support.otelcol import free_addresses
from tests.support.spans import model, new_trace

ROUNDS, REQUESTS, SPANS_EACH = 3, 60, 150
DESIGN_LOAD, PARTITIONS, POOL = 333, 12, 1_000_000
ROOMY = {"budgets": [{"name": "roomy", "turns": 1_000_000, "tokens": None}]}


class CountingSink(Sink):
    def __init__(self) -> None:
        super().__init__()
        self.received = 0

    def keep(self, signal: Signal, body: bytes) -> None:
        super().keep(signal, body)
        spans = spans_in(ExportTraceServiceRequest.FromString(body))
        self.received += sum(not span.name.startswith("spanward.") for span in spans)


class Site(contextlib.ExitStack):
    """Servers that share three backends."""

    def __init__(self, **policy: Any) -> None:
        super().__init__()
        sinks = {name: self.enter_context(contextlib.closing(CountingSink())) for name in ("hot", "cold", "breaker")}
        workspaces = {name: sink.workspace() for name, sink in sinks.items()}
        self.cold, self.breaker = sinks["cold"], sinks["breaker"]
        self._policy = {"sampling": {"settle_after": "2s"}, "workspaces": workspaces} | policy

    def gateways(self, number: int) -> list[Gateway]:
        peers = {f"gateway-{index}:4317": f"http://{one}" for index, one in enumerate(free_addresses(number))}
        cluster, gateways = {"secret": secrets.token_hex(), "peers": peers}, []
        for name, url in peers.items():
            gateway = Gateway(
                self._folder(), self._policy | ({"cluster": cluster | {"name": name}} if number > 1 else {})
            )
            gateway.http = url
            gateways.append(self.enter_context(gateway))
        return gateways

    def workers(self, number: int) -> Workers:
        self.broker = self.enter_context(Broker(self._folder()))
        workers = Workers(self.broker, self._folder(), self._policy, partitions=PARTITIONS, session_timeout="10s")
        self.enter_context(workers).add_several(number)
        workers.balanced()
        return workers

    def _folder(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory()))


def cost() -> None:
    """CPU time a span. The set-ups take turns, since the machine's speed swings."""
    with Site() as site:
        (alone,), pair, workers = site.gateways(1), site.gateways(2), site.workers(1)
        (worker,), front = workers.running[:], workers.add("--receive-only")
        broker, figures, sent = psutil.Process(site.broker.process.pid), defaultdict(list), 0
        trials = [
            (alone, {"one gateway": [alone]}),
            (pair[0], {"two gateways, half passed on": pair}),
            (worker, {"a worker that also receives": [worker]}),
            (front, {"a worker that only consumes": [worker], "a receiver in front of it": [front]}),
        ]
        for seed, (entry, parts) in enumerate(trials * (ROUNDS + 1)):
            meters = {name: _cpu_meter(servers) for name, servers in parts.items()}
            meters |= {"the broker": lambda: sum(broker.cpu_times()[:2])} if entry is front else {}
            batches = list(islice(traffic.batches(SPANS_EACH, seed), REQUESTS))
            before, driver = {name: meter() for name, meter in meters.items()}, Driver(entry)
            with ThreadPoolExecutor(SENDERS) as senders:
                list(senders.map(driver.send, batches))
            sent += driver.sent
            eventually(lambda sent=sent: len(site.cold.distinct) >= sent, 600)
            time.sleep(1.5)  # for the last pages
            for name, meter in meters.items():
                figures[name].append((meter() - before[name]) / driver.sent)
        for name, seconds in figures.items():  # the first round warms up
            ratios = [own / base for own, base in zip(seconds[1:], figures["one gateway"][1:], strict=True)]
            middle, spread = statistics.median(ratios), f"{min(ratios):.2f} to {max(ratios):.2f}"
            print(f"{name}: {statistics.median(seconds[1:]) * 1e6:.0f} µs a span, {middle:.2f} times ({spread})")
        for name in ("traces", "state"):
            size = sum(file.stat().st_size for file in site.broker.data.glob(f"{workers.topics[name]}-*/*.log"))
            print(f"the {name} topic: {size / worker.metric('spans_accepted_total'):.0f} bytes a span")


def _cpu_meter(servers: list[Gateway]) -> Callable[[], float]:
    return lambda: sum(Driver(server).cpu_seconds() for server in servers)


def checkpoints() -> None:
    """Each hands over a span and reserves a turn. The set-ups take turns."""
    with Site(**ROOMY) as site:
        (alone,), pair, workers = site.gateways(1), site.gateways(2), site.workers(1)
        ring = Ring(f"gateway-{index}:4317" for index in range(2))
        traces = (trace for trace in iter(new_trace, None) if ring.owner_of(trace) == "gateway-1:4317")
        servers = {"one gateway": alone, "passed on between gateways": pair[0], "the owning worker": workers.running[0]}
        servers["passed on to it"], times = workers.add("--receive-only"), defaultdict(list)
        for _ in range(400):
            for name, server in servers.items():
                trace, began = next(traces), time.perf_counter()
                server.checkpoint(trace, "model", model(trace, 2))
                times[name].append(time.perf_counter() - began)
        for name, seconds in times.items():
            print(f"{name}: {percentiles(seconds)}")


class Asker(threading.Thread):
    """Reserves turn after turn in one run, and never ends any."""

    def __init__(self, server: Gateway, trace: bytes) -> None:
        super().__init__(daemon=True)
        self.admitted, self.forgotten, self.longest_wait, self.is_over = 0, 0, 0.0, False
        self._server, self._trace = server, trace

    def run(self) -> None:
        while not self.is_over:
            began, reply = time.monotonic(), None
            while not reply:
                with contextlib.suppress(AssertionError):  # 503
                    reply = self._server.checkpoint(self._trace, "model", call_id=self.admitted)
            self.admitted += 1
            self.longest_wait = max(self.longest_wait, time.monotonic() - began)
            self.forgotten = self.admitted - (ROOMY["budgets"][0]["turns"] - reply["remaining"]["turns"])
            time.sleep(0.1)


def handover() -> None:
    """At the design load, with a run asking in each partition."""
    with Site(**ROOMY) as site:
        workers = site.workers(3)
        driver, is_over = Driver(front := workers.add("--receive-only")), threading.Event()
        batches = takewhile(lambda _: not is_over.is_set(), traffic.batches(30))
        (
            load := threading.Thread(target=driver.send_steadily, args=(batches, DESIGN_LOAD, math.inf), daemon=True)
        ).start()

        def stop(worker: Gateway) -> None:
            worker.stop()
            workers.lose(worker)

        events = {
            "a worker stops": lambda: stop(workers.running[0]),
            "a worker joins": workers.add,
            "a worker is killed": lambda: workers.lose(workers.running[0]),
        }
        for name, event in events.items():
            traces = {partition_of(trace, PARTITIONS): trace for trace in (new_trace() for _ in range(500))}
            askers, repeats = [Asker(front, trace) for trace in traces.values()], _repeats(site.cold)
            for asker in askers:
                asker.start()
            time.sleep(4)
            event()
            workers.balanced()
            time.sleep(6)
            for asker in askers:
                asker.is_over = True
                asker.join()
            print(
                f"{name}: no answer for up to {max(one.longest_wait for one in askers):.1f} s; "
                f"{sum(one.forgotten for one in askers):.0f} of {sum(one.admitted for one in askers):,} reservations "
                f"forgotten; {_repeats(site.cold) - repeats} spans sent twice"
            )
        is_over.set()
        load.join()
        eventually(lambda: len(site.cold.distinct) >= driver.sent, 120)
        print(f"all of {driver.sent:,} spans reached cold")


def _repeats(sink: CountingSink) -> int:
    return sink.received - len(sink.distinct)


def pools() -> None:
    """What agents spend of one pool, in runs of one call that takes 2% of it. Each has one call in flight at most.

    A pool that is exact stops one agent at 1.00 times the limit, and six at 1.10: five more have just begun a call.
    """
    limits = [
        {"conversation": "*", "tokens": POOL},
        {"model": "pooled-*", "tokens_per_minute": POOL, "near": 1},
        {"per": "user.id", "tokens": POOL, "every": "month"},
    ]
    keys = {"conversation": "gen_ai.conversation.id", "tokens_per_minute": "gen_ai.request.model", "cap": "user.id"}
    with Site(pools=limits) as site:
        setups = {"one gateway": site.gateways(1), "three gateways": site.gateways(3)}
        setups["three workers"], numbers = site.workers(3).running, count()
        for (name, servers), (rule, key), agents in product(setups.items(), keys.items(), (1, 6)):
            trials = ({key: f"pooled-{next(numbers)}"} for _ in range(5))
            shares = [_spent(servers, one, agents) / POOL for one in trials]
            print(f"{rule}, {name}, {agents} at once: {min(shares):.2f} to {max(shares):.2f} times the limit")


def _spent(servers: list[Gateway], attributes: dict[str, str], agents: int) -> int:
    """Each agent goes on until a run of its own is stopped, so a member that hears of the total late shows.

    A quota stops the heaviest run, and of equal ones the last to spend. So the calls are equal: otherwise it could stop
    a run whose agent has gone on to the next, and never hears of that.
    """
    tokens = POOL // 50 + 1  # fifty calls are over a conversation's limit, and not just at it

    def until_stopped(number: int) -> int:
        server, calls = servers[number % len(servers)], 1
        while not server.checkpoint(trace := new_trace(), "none", model(trace, 2, tokens - 10, attributes))["abort"]:
            calls += 1
        return calls * tokens

    with ThreadPoolExecutor(agents) as threads:
        return sum(threads.map(until_stopped, range(agents)))


def membership() -> None:
    """The share of traces whose owner changes when a gateway is added."""
    chance = random.Random(1)
    traces = [chance.randbytes(16) for _ in range(100_000)]
    for number in (2, 3, 8):
        before, after = (Ring(f"gateway-{index}:4317" for index in range(size)) for size in (number, number + 1))
        moved = sum(before.owner_of(trace) != after.owner_of(trace) for trace in traces) / len(traces)
        busiest = max(Counter(map(after.owner_of, traces)).values()) / len(traces)
        print(f"{number} to {number + 1} gateways: {moved:.0%} move, and the busiest then has {busiest:.0%}")


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in (cost, checkpoints, handover, pools, membership)}
    for chosen in sys.argv[1:] or measures:
        measures[chosen]()
