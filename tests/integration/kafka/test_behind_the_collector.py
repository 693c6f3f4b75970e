"""Workers on a real broker, with the real Collector producing."""

import itertools
import threading
import time

import grpc

from spanward_collector.cluster.kafka.partitioning import partition_of
from spanward_processors.otlp.signals import REQUEST_TYPES, Signal, signal_of, spans_in
from tests.integration.test_collector import send_grpc
from tests.recordings import PERSONAL, recordings
from tests.support.gateway import eventually
from tests.support.spans import attributes_of, model, new_trace, request, root, turns

# Which run first shows a model or a burst depends on the runs that a gateway has seen before it.
OF_EACH_RUN_ALONE = {"findings": {"disabled": ["model_changed", "rate_limit_burst"]}}


def send_until_acknowledged(target, message):
    def is_acknowledged():
        try:
            send_grpc(target, message)
        except grpc.RpcError:
            return time.sleep(0.2)
        return True

    eventually(is_acknowledged, 120)


def verdicts(backends):
    """By trace: the summary, the abort, and the very spans that each workspace has."""
    found = {}
    for name, backend in backends.items():
        for span in backend.spans() + backend.spans(name="spanward.abort"):
            found.setdefault(span.trace_id, {}).setdefault(name, {})[span.span_id] = attributes_of(span)
    for span in backends["cold"].spans(name="spanward.summary"):
        said = attributes_of(span)
        found[span.trace_id]["summary"] = {key: said[key] for key in said if not key.endswith("_bytes")}
    return found


def test_three_workers_give_the_verdicts_of_one_gateway(
    new_workers, collector_for, broker, backends, serve, new_backend
):
    policy = {"sampling": {"settle_after": "2s"}} | OF_EACH_RUN_ALONE
    workers, alone = new_workers(policy), {name: new_backend() for name in backends}
    workers.add_several(3)
    workspaces = {name: backend.workspace() for name, backend in alone.items()}
    gateway = serve(policy | {"workspaces": workspaces, "cluster": workers.policy["cluster"]})  # for the same hashes
    collector, _ = collector_for(workers), workers.balanced()
    traces = set()
    for recording in recordings():
        for signal in (Signal.LOGS, Signal.TRACES):
            whole = REQUEST_TYPES[signal]()
            for message in recording.requests():
                if signal_of(message) is signal:
                    whole.MergeFrom(message)
            send_grpc(collector, whole)
            gateway.send(whole)
        traces |= {span.trace_id for span in spans_in(whole)}

    for cold, servers in ((alone["cold"], [gateway]), (backends["cold"], workers.running)):
        eventually(lambda cold=cold: {span.trace_id for span in cold.spans(name="spanward.summary")} == traces, 60)
        eventually(lambda servers=servers: not any(server.metric("spans_waiting") for server in servers))
    expected, got = verdicts(alone), verdicts(backends)
    assert len(expected) >= 90 and sum("breaker" in verdict for verdict in expected.values()) >= 20
    for trace in traces:
        assert got[trace]["summary"] == expected[trace]["summary"]
        assert {name: set(spans) for name, spans in got[trace].items()} == {
            name: set(spans) for name, spans in expected[trace].items()
        }
        if "breaker" not in expected[trace]:
            assert got[trace]["cold"] == expected[trace]["cold"]
    assert not any(value in backend for value in PERSONAL for backend in backends.values())
    assert all(worker.metric("spans_accepted_total") for worker in workers.running)

    records = broker.records(workers.topics["traces"])
    assert {record.partition() for record in records} == set(range(6))
    assert all(record.partition() == partition_of(bytes.fromhex(record.key().decode()), 6) for record in records)
    assert not any(worker.metric("kafka_records_total", outcome="passed_on") for worker in workers.running)


class Load(threading.Thread):
    """Short runs, each in two requests with others between. Every tenth fails."""

    def __init__(self, target):
        super().__init__(daemon=True)
        self.acknowledged, self.failed, self.is_over, self._target = set(), set(), False, target

    def run(self):
        before = []
        for number in itertools.count():
            fresh = [] if self.is_over else [new_trace() for _ in range(3)]
            spans = [span for trace in fresh for span in turns(trace, 3)]
            spans += [root(trace, error="no" if number % 10 == 0 else None) for trace in before]
            send_until_acknowledged(self._target, request(*spans))
            self.acknowledged |= {(span.trace_id, span.span_id) for span in spans}
            self.failed |= set(before) if number % 10 == 0 else set()
            if not (before := fresh):
                return
            time.sleep(0.05)

    def go_on_for(self, spans):
        enough = len(self.acknowledged) + spans
        eventually(lambda: len(self.acknowledged) >= enough, 120)


def test_a_lost_worker_a_new_one_and_a_restart_of_the_broker(new_workers, collector_for, broker, backends):
    workers = new_workers({"sampling": {"settle_after": "500ms"}})
    workers.add_several(3)
    hot, cold, breaker = backends.values()
    collector, (doomed, *_) = collector_for(workers), workers.balanced()
    # One in each partition, so that the lost worker has some.
    runaways = list({partition_of(trace, 6): trace for trace in (new_trace() for _ in range(200))}.values())
    for trace in runaways:
        send_grpc(collector, request(*turns(trace, 5)))
    (load := Load(collector)).start()
    load.go_on_for(300)

    cold.go_down()  # so that the wiped disk holds an outbox
    load.go_on_for(400)
    assert doomed.metric("backlog_bytes") and doomed.metric("open_traces") >= 2
    workers.lose(doomed)
    cold.come_back()
    load.go_on_for(200)
    workers.add()
    load.go_on_for(200)
    broker.kill()
    broker.start()
    load.go_on_for(200)
    workers.balanced()
    assert not breaker.spans(name="spanward.abort")
    for trace in runaways:
        for number in range(7, 11):
            send_until_acknowledged(collector, request(model(trace, number)))
        send_until_acknowledged(collector, request(root(trace)))
    load.is_over = True
    load.join(120)

    eventually(lambda: load.acknowledged <= {(span.trace_id, span.span_id) for span in cold.spans()}, 90)
    eventually(lambda: all(set(hot.in_full(trace)) == {2, 3, 4} for trace in load.failed))
    for trace in runaways:
        eventually(lambda trace=trace: cold.made(trace, "summary") and set(hot.in_full(trace)) == set(range(2, 11)))
        aborts = [span for backend in backends.values() for span in backend.spans(trace, "spanward.abort")]
        assert len(aborts) >= 3 and len({span.span_id for span in aborts}) == 1
        assert {attributes_of(span)["spanward.breaker.observed"] for span in aborts} == {9}
        assert all(worker.checkpoint(trace, "model")["abort"]["rule"] == "turns" for worker in workers.running)
    summaries = [span for span in cold.spans(name="spanward.summary") if span.trace_id not in runaways]
    assert {attributes_of(span)["spanward.run.spans"] for span in summaries} == {4}, "half a run was summed up"
    eventually(lambda: not any(worker.metric("spans_waiting") for worker in workers.running))
