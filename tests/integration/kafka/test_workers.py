"""Workers on a real broker, fed through their own receivers or by hand."""

import json
import random
import secrets
import time

import pytest
from confluent_kafka.admin import NewTopic

from spanward_collector.cluster.kafka.partitioning import partition_of
from spanward_collector.otlp.codec import encode_json
from spanward_collector.otlp.protocol import read_partial_success
from spanward_processors.otlp.signals import Signal
from tests.support.gateway import eventually
from tests.support.spans import logs, model, new_trace, request, root, tool, turns

EMAIL = "jane.doe@example.com"


def one_in_each(partitions=6):
    return list({partition_of(trace, partitions): trace for trace in (new_trace() for _ in range(200))}.values())


def rule(reply):
    return reply["abort"] and reply["abort"]["rule"]


def refusal_of(worker):
    worker.launch()
    assert worker.process.wait(60) == 1 and "Traceback" not in worker.log
    return worker.log


def test_checkpoints_aborts_lifts_and_late_spans_outlive_every_worker(new_workers, backends):
    pools = [{"conversation": "chat-*", "tokens": 1000}]
    workers, (hot, cold, breaker) = new_workers({"pools": pools}), backends.values()
    (first, second), front = workers.add_several(2), workers.add("--receive-only")
    workers.balanced()
    reserving, stopped, lifted, fine = one_in_each(), one_in_each(), new_trace(), new_trace()
    for trace in reserving:  # three turns that have ended and four that are in flight, asked of any worker
        assert not rule(first.checkpoint(trace, "none", *turns(trace, 3)))
        for server in (first, second, front, second):
            assert server.checkpoint(trace, "model")["spans_stored"]
    for trace in (*stopped[:2], lifted):
        front.checkpoint(trace, "tool", model(trace, 2))
        first.command_as_process("abort", trace.hex(), "--reason", "Enough.")
    second.command_as_process("lift", lifted.hex())
    assert "knows no run" in second.command_as_process("abort", new_trace().hex(), check=False).stderr
    earlier, later = one_in_each()[0], new_trace()
    front.checkpoint(earlier, "none", model(earlier, 2, tokens=900), conversation_id="chat-1")
    front.send(logs(fine, f"wrote to {EMAIL}"))
    front.send(*turns(fine, 2), root(fine))
    eventually(lambda: cold.made(fine, "summary") and len(breaker.spans(name="spanward.abort")) == 3)
    assert not front.partitions and not hot.spans(fine)
    front.checkpoint(fine, "none")  # it returns when Kafka knows that cold has the run

    assert second.stop() == 0
    workers.lose(second)
    workers.balanced()
    workers.lose(first)
    third = workers.add()
    workers.balanced()

    for trace in reserving:
        assert front.checkpoint(trace, "model")["remaining"]["turns"] == 0
        assert rule(third.checkpoint(trace, "model")) == "turns"
    assert [front.checkpoint(trace, "tool")["abort"]["message"] for trace in stopped[:2]] == ["Enough."] * 2
    assert front.checkpoint(lifted, "none")["remaining"]["turns"] == 8
    assert rule(front.checkpoint(later, "none", model(later, 2), conversation_id="chat-1")) == "conversation_tokens"
    front.send(tool(fine, 9, error="late"))
    eventually(lambda: hot.in_full(fine) == [2, 3] and "wrote to <EMAIL_ADDRESS>" in hot)
    eventually(lambda: cold.numbers(fine) == [1, 2, 3, 9])
    assert all(len(breaker.made(trace, "abort")) == 1 for trace in stopped[:2])


def test_offsets_trail_what_is_needed_and_the_state_is_let_go_of(new_workers, broker, backends):
    workers = new_workers({"sampling": {"late_window": "2s"}}, partitions=1)
    worker, (hot, cold, _) = workers.add(), backends.values()
    done, still_open, runaway, erased, last = (new_trace() for _ in range(5))

    def marks():
        committed = broker.committed(workers.group, workers.topics["traces"], 0)
        return committed.offset, committed.metadata

    def pages():
        latest = {record.key().decode(): record.value() for record in broker.records(workers.topics["state"])}
        return {key for key, value in latest.items() if value}

    worker.send(root(done))
    worker.send(*turns(still_open, 2))
    worker.send(*turns(runaway, 9), root(runaway))
    worker.send(model(erased, 2, attributes={"user.id": "jane"}))
    eventually(lambda: marks() == (1, "resume=4") and hot.made(runaway, "summary"))
    assert "Erased 1 run from the spool" in worker.command_as_process("erase", "--subject", "jane").stdout

    cold.go_down()
    worker.send(root(still_open))
    worker.send(root(last))
    eventually(lambda: marks() == (1, "resume=6") and pages() >= {f"1/{last.hex()}/0"})
    eventually(lambda: f"1/{runaway.hex()}/1" not in pages() and len(cold.headers) > 5)
    assert marks()[0] == 1, "cold has not taken the run, and this disk may be lost"
    cold.come_back()
    eventually(lambda: marks() == (6, "resume=6") and pages() == {f"1/{runaway.hex()}/0"})

    worker.restart()
    workers.balanced()
    assert rule(worker.checkpoint(runaway, "model")) == "turns"
    assert cold.numbers(done) == [1] and cold.numbers(still_open) == [1, 2, 3] and not cold.spans(erased)


def test_records_of_any_kind_are_taken_passed_on_or_set_aside(new_workers, broker, backends):
    workers = new_workers({"limits": {"open_traces": 20}}, max_record_size="20kB")
    worker, (hot, cold, breaker), topic = workers.add(), backends.values(), workers.topics["traces"]
    mixed, in_json, long = one_in_each(), new_trace(), new_trace()
    unreadable = [b"\xff\xff not protobuf", b"{ not JSON", b"\x10\x01", request(root(bytes(3))).SerializeToString()]
    for value in unreadable:
        broker.produce(topic, value)
    broker.produce(topic, None)
    broker.produce(workers.topics["state"], b"nothing of ours", b"a stranger's key")
    for partition in range(3):  # with no key, so a trace is strewn over the partitions
        spans = [span for trace in mixed for span in turns(trace, 3, first=2 + 3 * partition)]
        broker.produce(topic, request(*spans).SerializeToString(), partition=partition)
    broker.produce(topic, encode_json(request(root(in_json))))
    eventually(lambda: all(breaker.made(trace, "abort") for trace in mixed) and cold.numbers(in_json) == [1])
    set_aside = eventually(lambda: len(found := broker.records(workers.topics["set_aside"])) == 4 and found)
    assert [record.value() for record in set_aside] == unreadable
    assert dict(set_aside[0].headers())["source"] == f"{topic}/0/0".encode()

    steps = [tool(long, number, result="word " * 1000 + str(number)) for number in range(2, 30)]
    reply = worker.send(*steps, tool(long, 30, result="word " * 5000), root(long))
    assert read_partial_success(Signal.TRACES, reply) == (1, "it is larger than 20,000 bytes (kafka.max_record_size)")
    eventually(lambda: cold.numbers(long) == list(range(1, 30)))
    assert max(len(record.value() or b"") for record in broker.records(topic)) <= 20_000

    crowd = [new_trace() for _ in range(60)]  # more than may be open
    worker.send(*map(root, crowd))
    worker.send(logs(b"", f"no trace, but {EMAIL}"))
    metrics = {"resourceMetrics": [{"scopeMetrics": [{"metrics": [{"name": "queue.depth", "gauge": {}}]}]}]}
    assert worker.post("/v1/metrics", json.dumps(metrics).encode(), {"Content-Type": "application/json"})[0] == 200
    eventually(lambda: all(map(cold.spans, crowd)) and "no trace, but <EMAIL" in cold and "queue.depth" in cold)
    assert EMAIL not in cold and EMAIL not in hot and EMAIL not in worker.log


def test_a_full_backlog_pauses_reading_and_cuts_no_run_in_two(new_workers, backends):
    cold, long, crowd = backends["cold"], new_trace(), [[new_trace() for _ in range(100)] for _ in range(8)]
    workspaces = {name: backend.workspace() for name, backend in backends.items()}
    workspaces["cold"] |= {"max_backlog": 1, "on_full": "push_back"}
    workers = new_workers({"workspaces": workspaces, "sampling": {"idle_timeout": "2s"}}, partitions=1)
    worker = workers.add()
    cold.go_down()
    worker.send(root(new_trace()))
    eventually(lambda: worker.metric("backlog_bytes", destination="cold/otlp"))
    eventually(lambda: worker.metric("kafka_lag_seconds") > 1)

    for number, traces in enumerate(crowd, 2):  # longer than idle_timeout in all, and more than is read at once
        worker.send(*map(root, traces), tool(long, number, {"page": number}))
        time.sleep(0.28)
    worker.send(root(long))
    assert worker.metric("kafka_records_total") == 1 and worker.partitions == 1
    assert not worker.checkpoint(new_trace(), "none")["abort"]

    cold.come_back()
    eventually(lambda: cold.numbers(long) == list(range(1, 10)) and len(cold.spans(name="spanward.summary")) >= 802)
    assert len(cold.made(long, "summary")) == 1


def test_logs_that_a_backend_will_not_take_stop_no_traces(new_workers, backends):
    cold = backends["cold"]
    workspaces = {name: backend.workspace() for name, backend in backends.items()}
    workspaces["cold"] |= {"max_backlog": "50kB", "on_full": "push_back"}
    worker, traces = new_workers({"workspaces": workspaces}, partitions=1).add(), [new_trace() for _ in range(3)]
    cold.answer = lambda body: 503 if b"line" in body else None
    worker.send(root(new_trace()))
    for number in range(30):
        worker.send(logs(b"", f"line {number}: {' '.join(map(str, random.choices(range(1000), k=3000)))}"))
        time.sleep(0.1)
    eventually(lambda: worker.metric("kafka_lag_seconds") > 1)
    worker.send(logs(b"", "the last line"))
    for trace in traces:
        worker.send(model(trace, 2), root(trace))
        eventually(lambda trace=trace: cold.made(trace, "summary"))
    assert worker.metric("kafka_records_total") < 35
    cold.come_back()
    eventually(lambda: "the last line" in cold)
    assert all(f"line {number}:" in cold for number in range(30))


def test_sasl_over_tls(new_workers, broker, authority, backends):
    def through(password, **tls):
        sasl = {"mechanism": "PLAIN", "username": broker.user, "password": password}
        return new_workers(brokers=broker.secure, tls=tls, sasl=sasl, partitions=1)

    wrong, trace = secrets.token_hex(), new_trace()
    refusal = refusal_of(through(wrong, ca_file=str(authority[0])).new())
    assert "Invalid username or password" in refusal and wrong not in refusal
    assert "certificate verify failed" in refusal_of(through(broker.password).new())
    worker = through(broker.password, ca_file=str(authority[0])).add()
    worker.send(*turns(trace, 9))
    eventually(lambda: backends["breaker"].made(trace, "abort"))
    assert broker.password not in worker.log


@pytest.mark.parametrize(("counts", "complaint"), [({"traces": 2, "logs": 3}, "as many"), ({"state": 2}, "compact")])
def test_topics_that_would_lose_budgets_are_refused(new_workers, broker, counts, complaint):
    workers, admin = new_workers(), broker.admin()
    for creation in admin.create_topics([NewTopic(workers.topics[name], counts[name]) for name in counts]).values():
        creation.result()
    assert complaint in refusal_of(workers.new())
