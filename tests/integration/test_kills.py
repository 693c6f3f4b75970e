import random
import threading
import time

import grpc

from spanward_collector.otlp.protocol import GRPC_SERVICES
from tests.support.gateway import Gateway, eventually
from tests.support.spans import model, new_trace, request, root

KILLS, SENDERS = 50, 3


def play_runs(address, seed, stop, runs):
    """Sends a span at a time, and never again one that was not acknowledged: so a retry cannot hide a loss."""
    chance = random.Random(seed)
    with grpc.insecure_channel(
        address, [("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 100)]
    ) as channel:
        export = channel.unary_unary(f"/{GRPC_SERVICES['traces']}/Export")
        while not stop.is_set():
            trace, error = new_trace(), chance.choice([None, None, "no"])
            runs[trace] = acknowledged = []
            for span in [
                *(model(trace, number) for number in range(2, chance.randrange(3, 13))),
                root(trace, error=error),
            ]:
                try:
                    export(request(span).SerializeToString(), timeout=30, wait_for_ready=True)
                    acknowledged.append(span)
                except grpc.RpcError:
                    time.sleep(0.05)
                time.sleep(0.01)


def test_fifty_kills_under_load_lose_nothing(serve, new_backend):
    backends = {name: new_backend() for name in ("hot", "cold", "breaker")}
    policy = {"workspaces": {name: backend.workspace() for name, backend in backends.items()}}
    gateway, chance, stop, runs = serve(policy, Gateway), random.Random(50), threading.Event(), {}
    address = gateway.grpc.removeprefix("http://")
    senders = [
        threading.Thread(target=play_runs, args=(address, seed, stop, runs), daemon=True) for seed in range(SENDERS)
    ]
    for sender in senders:
        sender.start()
    for kill in range(KILLS):
        gateway.kill()
        if kill % 2:
            gateway.start()
        else:  # also while it recovers, and before its scrubber is up
            gateway.launch()
        time.sleep(chance.uniform(0.05, 0.6 if kill % 2 else 1.5))
    stop.set()
    gateway.set_policy(policy | {"sampling": {"idle_timeout": "1s"}})
    gateway.restart()
    for sender in senders:
        sender.join()
    eventually(lambda: not any(gateway.metric(name) for name in ("spans_waiting", "open_traces", "backlog_bytes")), 120)

    def ids(spans):
        return {(one.trace_id, one.span_id) for one in spans}

    hot, cold, breaker = backends.values()
    over_budget = {trace for trace, spans in runs.items() if sum(one.name == "chat" for one in spans) > 8}
    failing = over_budget | {trace for trace, spans in runs.items() if any(one.status.code for one in spans)}
    assert len(over_budget) > 10
    assert ids(one for spans in runs.values() for one in spans) <= ids(cold.spans())
    assert ids(one for trace in failing for one in runs[trace]) <= ids(hot.spans())
    aborted = [trace for trace, _ in ids(breaker.spans(name="spanward.abort"))]
    assert over_budget <= set(aborted) and len(aborted) == len(set(aborted))
    assert gateway.metric("spans_delivered_total", destination="cold/otlp") == len(ids(cold.spans()))
    assert "Traceback" not in gateway.log
