"""What the guard adds to an agent's steps: a checkpoint, a read and a write.

Run as `python -m bench.guard [JOURNAL_URL]`. The default journal is SQLite in a temporary folder. Checkpoints go to a
real gateway, first idle and then while another process sends it 333 spans a second that it must scrub.
"""

import multiprocessing
import statistics
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path

from opentelemetry.sdk.trace import TracerProvider

from spanward_guard import Guard
from tests.support import spans
from tests.support.gateway import Gateway

RUNS, STEPS = 125, 8
SPANS_A_SECOND = 333
PROMPT = "Ann (ann@example.org, +44 20 7946 0123) asks when order {} arrives. " * 30


def timed(step: Callable[[], object]) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def report(name: str, seconds: list[float]) -> None:
    median, worst = statistics.median(seconds), statistics.quantiles(seconds, n=100)[-1]
    print(f"{name:34}{median * 1000:8.2f}{worst * 1000:8.2f}{len(seconds):8}")


def measure_tools(journal: str) -> None:
    guard = Guard(journal=journal)
    guard.instrument(TracerProvider())
    read = guard.tool(lambda order: {"order": order}, name="read", effect="read")
    write = guard.tool(lambda order: {"order": order}, name="write", undo=lambda call: None)
    times: dict[str, list[float]] = {"read": [], "write": [], "undo": [], "commit": []}
    for _ in range(RUNS):
        run = guard.run("bench").__enter__()
        for _ in range(STEPS):
            times["read"].append(timed(lambda: read("A-7")))
            times["write"].append(timed(lambda: write("A-7")))
        times["undo"].append(timed(run.rollback) / STEPS)
        times["commit"].append(timed(lambda run=run: run.__exit__(None, None, None)))
    for name, seconds in times.items():
        report(name, seconds)


def checkpoints(url: str) -> Iterator[float]:
    """Each but a run's first carries the span of the model call before it."""
    guard, provider = Guard(url, on_unavailable="abort", timeout_seconds=30), TracerProvider()
    guard.instrument(provider)
    call = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 500, "gen_ai.input.messages": PROMPT}
    for _ in range(RUNS):
        with guard.run("bench"):
            for _ in range(STEPS):
                yield timed(lambda: guard.checkpoint("model"))
                with provider.get_tracer("bench").start_as_current_span("chat", attributes=call):
                    time.sleep(0.005)
    provider.shutdown()


def send_failing_runs(url: str) -> None:
    """Each has an error, so that every span is kept in full and scrubbed."""
    opener, due = urllib.request.build_opener(urllib.request.ProxyHandler({})), time.monotonic()
    while True:
        trace = spans.new_trace()
        prompts = ({"gen_ai.input.messages": PROMPT.replace("{}", f"{trace.hex()}-{turn}")} for turn in range(STEPS))
        run = [spans.model(trace, turn, attributes=prompt) for turn, prompt in enumerate(prompts, 2)]
        body = spans.request(*run, spans.root(trace, error="failed")).SerializeToString()
        opener.open(
            urllib.request.Request(f"{url}/v1/traces", body, {"Content-Type": "application/x-protobuf"})
        ).close()
        due += (STEPS + 1) / SPANS_A_SECOND
        time.sleep(max(due - time.monotonic(), 0))


def main() -> None:
    print(f"{'milliseconds':34}{'median':>8}{'99%':>8}{'count':>8}")
    with tempfile.TemporaryDirectory() as folder:
        measure_tools(sys.argv[1] if sys.argv[1:] else f"sqlite:///{folder}/journal.db")
        with Gateway(Path(folder)) as gateway:
            report("checkpoint, idle gateway", list(checkpoints(gateway.http)))
            load = multiprocessing.get_context("spawn").Process(
                target=send_failing_runs, args=[gateway.http], daemon=True
            )
            load.start()
            time.sleep(3)
            report(f"checkpoint, {SPANS_A_SECOND} spans a second", list(checkpoints(gateway.http)))
            assert load.is_alive(), "the load stopped early"
            load.kill()


if __name__ == "__main__":
    main()
