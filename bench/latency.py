"""How long a checkpoint takes, and an abort to reach its backend, while the gateway carries the design load."""

import http.client
import os
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from bench.rig import Rig, percentiles, rig
from bench.traffic import Batch, batches
from spanward_collector.otlp.protocol import PROTOBUF
from tests.support.gateway import eventually
from tests.support.spans import model, new_trace, request, turns

RATE, SECONDS = 333, 60


def checkpoints(running: Rig) -> list[float]:
    """Each hands over a span and reserves a turn, so each waits for the disk."""
    connection = http.client.HTTPConnection(running.gateway.http.removeprefix("http://"))
    took, chance, end = [], random.Random(1), time.monotonic() + SECONDS
    while time.monotonic() < end:
        trace = new_trace()
        for number in range(2, 8):
            body, began = request(model(trace, number)).SerializeToString(), time.monotonic()
            connection.request(
                "POST", f"/v1/checkpoint?trace_id={trace.hex()}&next=model", body, {"Content-Type": PROTOBUF}
            )
            if b'"abort":null' not in (reply := connection.getresponse().read()):
                raise RuntimeError(f"a checkpoint was refused: {reply!r}")
            took.append(time.monotonic() - began)
            time.sleep(chance.expovariate(30))
    return took


def aborts(running: Rig) -> list[float]:
    """From just before the ninth turn is sent, until the breaker's backend has the abort."""
    sent, chance, end = {}, random.Random(2), time.monotonic() + SECONDS
    while time.monotonic() < end:
        body = request(*turns(trace := new_trace(), 9)).SerializeToString()
        sent[trace] = time.monotonic()
        running.send(Batch(body, 9))
        time.sleep(chance.expovariate(8))
    eventually(lambda: sent.keys() <= running.breaker.abort_times.keys())
    return [running.breaker.abort_times[trace] - began for trace, began in sent.items()]


def disk_syncs() -> list[float]:
    """The least that a checkpoint must wait for: one page written over and synced, after a like pause."""
    took, chance = [], random.Random(3)
    with tempfile.TemporaryFile(buffering=0) as file:
        for _ in range(300):
            time.sleep(chance.expovariate(30))
            began = time.monotonic()
            os.pwrite(file.fileno(), chance.randbytes(4096), 0)
            os.fdatasync(file.fileno())
            took.append(time.monotonic() - began)
    return took


def main() -> None:
    print(f"the disk's own sync: {percentiles(disk_syncs())}", flush=True)
    for name, measure in (("checkpoint", checkpoints), ("abort to the breaker workspace", aborts)):
        with rig() as running, ThreadPoolExecutor(1) as background:
            load = batches(spans_each=30)
            running.send(next(load))
            held = background.submit(running.send_steadily, load, RATE, SECONDS)
            print(f"{name}: {percentiles(measure(running))}, beside {held.result():.0f} spans/s", flush=True)


if __name__ == "__main__":
    main()
