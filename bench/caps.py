"""A gateway's memory, disk and CPU time as ever more users spend of a monthly cap.

python -m bench.caps [USERS]
"""

import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.support.gateway import Gateway, eventually
from tests.support.spans import model, new_trace, request

RUNS_A_REQUEST = 250
POLICY = {
    "pools": [{"per": "user.id", "cost": 5, "every": "month"}],
    "sampling": {"keep_successes": 0, "late_window": "1s"},
}


def main(users: int) -> None:
    with tempfile.TemporaryDirectory() as folder, Gateway(Path(folder), POLICY) as gateway:
        process = psutil.Process(gateway.process.pid)
        for first in range(0, users, RUNS_A_REQUEST):
            spans = []
            for user in range(first, first + RUNS_A_REQUEST):
                attributes = {
                    "user.id": f"user-{user}",
                    "gen_ai.request.model": "gpt-4o",
                    "gen_ai.input.messages": None,
                }
                spans.append(call := model(new_trace(), 1, 1000, attributes))
                call.end_time_unix_nano = time.time_ns()
            gateway.send(request(*spans))
            eventually(lambda: gateway.metric("open_traces") < 2000, 600)
            if (done := first + RUNS_A_REQUEST) % max(users // 10, RUNS_A_REQUEST) == 0:
                print(
                    f"{done:,} users: {process.memory_info().rss / 1e6:.0f} MB of memory, "
                    f"{gateway.metric('spool_bytes') / 1e6:.0f} MB of spool, "
                    f"{sum(process.cpu_times()[:2]) / done * 1e6:.0f} µs a run",
                    flush=True,
                )
        for arguments in (["user-7"], []):
            began = time.monotonic()
            gateway.command("caps", *arguments)
            print(f"spanward caps {' '.join(arguments)}: {time.monotonic() - began:.2f} s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
