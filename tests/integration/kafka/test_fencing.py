"""The brokers, and no clock, keep a worker that has lost a partition from deciding anything in it."""

import json
import secrets
import signal
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import Producer

from tests.integration.kafka.test_workers import refusal_of, rule
from tests.support.gateway import eventually
from tests.support.kafka import QUIET
from tests.support.spans import model, new_trace, root, turns


def ask(worker, trace, **query):
    """The answer to a checkpoint before a model call, or None for a 503."""
    query = "".join(f"&{name}={value}" for name, value in query.items())
    status, reply, _ = worker.post(f"/v1/checkpoint?trace_id={trace.hex()}&next=model{query}")
    assert status in (200, 503), reply
    return json.loads(reply) if status == 200 else None


def turns_left(worker, trace):
    return worker.checkpoint(trace, "none")["remaining"]["turns"]


def test_a_frozen_worker_is_replaced_and_thawed_and_no_decision_is_lost(new_workers, backends):
    def keep_asking(trace):
        """Returns how many turns it was granted."""
        granted = 0
        while not is_over:
            granted += bool(ask(frozen, trace, call_id=granted))
        return granted + bool(eventually(lambda: ask(frozen, trace, call_id=granted)))

    budgets = [{"name": "busy", "when": {"agent": "busy"}, "turns": 100_000}]
    workers, is_over = new_workers({"budgets": budgets}, partitions=2), False
    frozen = workers.add()
    workers.balanced()
    busy, (stopped, lifted, spent) = [new_trace() for _ in range(6)], (new_trace() for _ in range(3))
    for trace in busy:
        frozen.checkpoint(trace, "none", agent="busy")
    frozen.checkpoint(stopped, "none", model(stopped, 2))
    assert rule(frozen.checkpoint(lifted, "model", *turns(lifted, 8)))
    frozen.checkpoint(spent, "none", *turns(spent, 5))

    with ThreadPoolExecutor(9) as threads:
        asking = [threads.submit(keep_asking, trace) for trace in busy]  # so that it freezes as it writes
        try:
            eventually(lambda: turns_left(frozen, busy[0]) < 99_990)
            frozen.process.send_signal(signal.SIGSTOP)
            heir = workers.add()
            eventually(lambda: heir.partitions == 2, 90)
            heir.command_as_process("abort", stopped.hex(), "--reason", "Enough.")
            heir.command_as_process("lift", lifted.hex())
            for trace in [*busy, *[spent] * 3]:
                assert not rule(heir.checkpoint(trace, "model"))
            waiting = [threads.submit(ask, frozen, trace) for trace in (stopped, spent)]
        finally:
            is_over = True
            frozen.process.send_signal(signal.SIGCONT)
        assert all(reply is None or rule(reply) for reply in (one.result() for one in waiting))
        granted = [one.result() for one in asking]

    def check(worker):
        assert [turns_left(worker, trace) for trace in busy] == [100_000 - 1 - count for count in granted]
        assert worker.checkpoint(stopped, "tool")["abort"]["message"] == "Enough."
        assert turns_left(worker, lifted) == 8
        assert rule(worker.checkpoint(spent, "model")) == "turns"

    for worker in workers.balanced():
        check(worker)
    for worker in frozen, heir:
        workers.lose(worker)
    workers.add()
    check(*workers.balanced())
    assert len({one.span_id for one in backends["breaker"].spans(spent, "spanward.abort")}) == 1


def test_a_worker_that_is_fenced_while_still_a_member_reads_its_partition_afresh(new_workers, broker):
    workers, trace = new_workers(partitions=1), new_trace()
    worker = workers.add()
    for _ in range(3):
        worker.checkpoint(trace, "model")
    stale = Producer({"bootstrap.servers": broker.address, "transactional.id": f"{workers.topics['state']}-0"} | QUIET)
    stale.init_transactions(30)
    stale.begin_transaction()
    stale.produce(workers.topics["state"], None, f"1/{trace.hex()}/0", 0)
    stale.flush(30)
    assert eventually(lambda: ask(worker, trace, call_id="fourth"))["remaining"]["turns"] == 4
    assert "is read afresh" in worker.log


def test_the_state_topic_is_encrypted_and_outlives_a_change_of_the_secret(new_workers, broker, backends):
    workers, trace, removed = new_workers(partitions=1), new_trace(), secrets.token_urlsafe()
    worker = workers.add()
    worker.send(*turns(trace, 9), root(trace, {"input.value": json.dumps({"password": removed}), "user.id": "jane"}))
    eventually(lambda: backends["hot"].made(trace, "summary"))
    worker.checkpoint(trace, "none")
    state = b"".join(record.value() or b"" for record in broker.records(workers.topics["state"]))
    assert len(state) > 500 and not any(plain in state for plain in (removed.encode(), b"jane", b"turns"))

    workers.lose(worker)
    former, workers.policy["cluster"] = workers.policy["cluster"]["secret"], {"secret": secrets.token_hex()}
    assert "kafka.former_secrets" in refusal_of(workers.new())
    for workers.kafka["former_secrets"] in [former], []:
        worker = workers.add()
        workers.balanced()
        assert rule(worker.checkpoint(trace, "tool")) == "turns"
        workers.lose(worker)
