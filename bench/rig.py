"""A real gateway between a load and three backends that count what they get.

The gateway takes OTLP/gRPC and syncs to disk. Its CPU time and resident memory cover both its processes, and the load
and the backends run on the same cores.
"""

import contextlib
import statistics
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import grpc
import psutil
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from bench.otelcol import Collector
from bench.shipped import ShippedGateway
from bench.traffic import Batch
from spanward_collector.otlp.protocol import GRPC_SERVICES
from spanward_processors.otlp.signals import Signal, spans_in
from tests.support.backend import Backend
from tests.support.gateway import Gateway, eventually

MEGABYTE = 1e6
SENDERS = 4


class Sink(Backend):
    def __init__(self) -> None:
        super().__init__()
        self.distinct: set[int] = set()
        self.abort_times: dict[bytes, float] = {}

    def keep(self, signal: Signal, body: bytes) -> None:
        for span in spans_in(ExportTraceServiceRequest.FromString(body)):
            if span.name == "spanward.abort":
                self.abort_times.setdefault(span.trace_id, time.monotonic())
            elif not span.name.startswith("spanward."):
                self.distinct.add(hash((span.trace_id, span.span_id)))


class Driver:
    """Loads a server, and watches its processes."""

    def __init__(self, server: Gateway | Collector) -> None:
        self.server = server
        self.sent = self.pushed_back = 0
        self.memory: list[float] = []
        """Resident megabytes of all its processes, four times a second."""
        self._lock, self._stop = threading.Lock(), threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._watch_memory, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()

    def send(self, batch: Batch) -> None:
        export = self.server.channel.unary_unary(f"/{GRPC_SERVICES[Signal.TRACES]}/Export")
        while True:
            try:
                export(batch.body, timeout=60)
                break
            except grpc.RpcError as refusal:
                if refusal.code() is not grpc.StatusCode.UNAVAILABLE:
                    raise
                self.pushed_back += 1
                time.sleep(1)
        with self._lock:
            self.sent += batch.spans

    def send_steadily(self, batches: Iterable[Batch], rate: float, seconds: float) -> float:
        """Returns the rate that was held."""
        began, spans, in_flight = time.monotonic(), 0, deque[Future[None]]()
        with ThreadPoolExecutor(SENDERS) as senders:
            for batch in batches:
                time.sleep(max(began + spans / rate - time.monotonic(), 0))
                if time.monotonic() - began >= seconds:
                    break
                in_flight.append(senders.submit(self.send, batch))
                spans += batch.spans
                if len(in_flight) > SENDERS:
                    in_flight.popleft().result()
        for sending in in_flight:
            sending.result()
        return spans / (time.monotonic() - began)

    def cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self._processes())

    def _watch_memory(self) -> None:
        while not self._stop.wait(0.25):
            with contextlib.suppress(psutil.Error):
                self.memory.append(sum(process.memory_info().rss for process in self._processes()) / MEGABYTE)

    def _processes(self) -> list[psutil.Process]:
        return [main := psutil.Process(self.server.process.pid), *main.children()]


class Rig(Driver):
    def __init__(self, gateway: Gateway, sinks: dict[str, Sink]) -> None:
        super().__init__(gateway)
        self.gateway = gateway
        self.hot, self.cold, self.breaker = sinks.values()

    def await_delivery(self) -> None:
        """Fails unless every span that was acknowledged reaches cold."""
        eventually(lambda: len(self.cold.distinct) >= self.sent, 900)
        while self.gateway.metric("spans_waiting"):
            time.sleep(0.5)


@contextlib.contextmanager
def rig(kind: type[Gateway] = ShippedGateway, **policy: Any) -> Iterator[Rig]:
    """With the default policy, apart from the backends and what is given."""
    with contextlib.ExitStack() as stack:
        sinks = {name: stack.enter_context(contextlib.closing(Sink())) for name in ("hot", "cold", "breaker")}
        usual = {
            "sampling": {"settle_after": "2s"},
            "workspaces": {name: sink.workspace() for name, sink in sinks.items()},
        }
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        yield stack.enter_context(Rig(stack.enter_context(kind(folder, usual | policy)), sinks))


def percentiles(seconds: list[float]) -> str:
    cuts = statistics.quantiles(seconds, n=100, method="inclusive")
    return f"median {cuts[49] * 1000:.1f} ms, 99th percentile {cuts[98] * 1000:.1f} ms, of {len(seconds):,}"
