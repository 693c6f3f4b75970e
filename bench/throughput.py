"""Spans per CPU second and peak memory, with four senders going flat out."""

import statistics
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from bench.rig import rig
from bench.traffic import Batch, batches

REQUESTS, SPANS_EACH, ROUNDS = 300, 150, 3


def one_round(load: list[Batch]) -> tuple[float, float]:
    with rig() as running, ThreadPoolExecutor(4) as senders:
        before = running.cpu_seconds()
        list(senders.map(running.send, load))
        running.await_delivery()
        return running.sent / (running.cpu_seconds() - before), max(running.memory)


def main() -> None:
    load = list(islice(batches(SPANS_EACH), REQUESTS))
    spans = sum(batch.spans for batch in load)
    print(f"{spans:,} spans of {sum(len(batch.body) for batch in load) // spans:,} bytes, {ROUNDS} times")
    rates, peaks = zip(*(one_round(load) for _ in range(ROUNDS)), strict=True)
    print(f"{statistics.median(rates):,.0f} spans per CPU second ({min(rates):,.0f} to {max(rates):,.0f})")
    print(f"{max(peaks):.0f} MB at the peak, for both processes")


if __name__ == "__main__":
    main()
