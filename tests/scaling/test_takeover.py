"""A worker's real mirror, page store and pipeline on topics in memory, lost with its disk at seeded moments."""

import asyncio
import contextlib
import json
import random
import time
from base64 import b64decode
from collections import defaultdict
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest

from spanward_collector.cluster.kafka import restoring
from spanward_collector.cluster.kafka.clients import Brokers
from spanward_collector.cluster.kafka.gateway import WorkerGateway
from spanward_collector.cluster.kafka.mirror import Mirror, PayloadAddress
from spanward_collector.cluster.kafka.page_cipher import PageCipher
from spanward_collector.cluster.kafka.page_loader import PageLoader
from spanward_collector.cluster.kafka.page_store import PageStore
from spanward_collector.cluster.kafka.pages import Key
from spanward_collector.cluster.kafka.rebuilding import rebuild
from spanward_collector.cluster.kafka.starting import open_worker
from spanward_collector.cluster.starting import open_gateway
from spanward_collector.config.cluster import ClusterSettings
from spanward_collector.config.kafka import KafkaSettings
from spanward_collector.config.policy import GatewayPolicy
from spanward_collector.errors import UserError
from spanward_collector.spool.folder import DataFolder
from spanward_collector.spool.outbox import WAITING_BY_SIGNAL
from spanward_collector.spool.store import open_store
from spanward_processors.export.queues import Priority
from spanward_processors.otlp.signals import REQUEST_TYPES, AcceptResult, RawRequest, Signal, spans_in
from spanward_processors.pipeline import control
from spanward_processors.run.records import Reservation
from spanward_processors.scrubbing.jobs import unchanged
from tests.support.spans import Received, attributes_of, model, new_trace, request, root, tool, turns

POLICY = GatewayPolicy.model_validate({"budgets": [{"name": "research", "when": {"agent": "researcher"}, "turns": 20}]})


def cipher_of(secret, *former):
    kafka = KafkaSettings(brokers="127.0.0.1:1", former_secrets=[one * 32 for one in former])
    return PageCipher(ClusterSettings(secret=secret * 32), kafka)


class Partition:
    """One partition, and whichever worker has it."""

    def __init__(self, folder, cleanup, state=(), spans=()):
        self.spans, self.state, self.resume, self.now = list(spans), list(state), len(spans), time.time()
        self.cipher = cipher_of("first")
        self.got = defaultdict(Received)
        self.hot, self.cold, self.breaker = (self.got[f"{name}/local"] for name in ("hot", "cold", "breaker"))
        self._folders, self._worker = (folder / str(number) for number in count()), contextlib.ExitStack()
        cleanup.callback(self._worker.close)
        self.take_over()

    def take_over(self, restores=True):
        self._worker.close()
        self.store = self._worker.enter_context(open_store(DataFolder(next(self._folders)), None))
        self.page_store = PageStore(self.store.folder.path / "pages.db", self.store.cipher)
        self._worker.callback(self.page_store.close)
        self.mirror = Mirror(self.store.runs, self.page_store, 1)
        self.gateway, self.next = WorkerGateway(POLICY, self.store, None, self.mirror), self.resume
        loader = PageLoader(self.gateway, self.cipher, 0)
        for key, body in self.state:
            loader.load(key, body, "a record")
        loader.check_whole()
        self.state += [self.record(*write) for writes in loader.outdated() for write in writes]
        unfinished = self.mirror.own(0, loader.superseded)
        for trace in unfinished if restores else ():
            self.restore(trace)

    def record(self, key, body):
        return bytes(key), body and self.cipher.encrypt(bytes(key), body)

    def restore(self, trace):
        if self.mirror.needs_restoring(holder := (0, trace)):
            payloads = {
                PayloadAddress(Signal.TRACES, 0, offset): serialized for offset, serialized in enumerate(self.spans)
            }
            rebuild(self.gateway, holder, self.mirror.entries_of(holder), payloads)

    def produce(self, *spans):
        self.spans.append(request(*spans).SerializeToString())

    def read(self):
        for offset in range(self.next, len(self.spans)):
            message = REQUEST_TYPES[Signal.TRACES].FromString(self.spans[offset])
            self.restore(next(spans_in(message)).trace_id)
            with self.mirror.reading(PayloadAddress(Signal.TRACES, 0, offset)):
                arrivals = self.gateway.pipeline.intake.requests.read(RawRequest.of(message))
                self.gateway.take(arrivals, AcceptResult(), self.now)
        self.next = len(self.spans)

    def ask(self, trace, **question):
        self.read()
        self.restore(trace)
        return control.checkpoint(
            self.gateway.pipeline, control.CheckpointRequest(trace, "model", **question), time.time()
        ).abort

    def settle(self):
        self.read()
        self.now += 3
        self.gateway.pipeline.advance(self.now)

    def export(self):
        pipeline = self.gateway.pipeline
        for priority in Priority:
            while jobs := pipeline.exports.start(priority, self.now):
                for pending, chunks in pipeline.exports.finish(jobs, [unchanged(job.scrub) for job in jobs], self.now):
                    self.store.outbox.put(pending.route.destination, WAITING_BY_SIGNAL[Signal.TRACES], chunks, self.now)

    def send(self):
        for destination, queue in self.store.outbox.queues():
            for batch in self.store.outbox.oldest_first(destination, queue):
                self.got[destination].requests += [
                    REQUEST_TYPES[one.signal].FromString(one.data) for one in batch.chunks
                ]
                self.store.outbox.remove(batch)

    def write(self, survives=lambda: True):
        reached = self.next
        for writes in self.mirror.rounds():
            landed = [self.record(*write) for write in writes if survives()]
            self.state += landed
            if len(landed) < len(writes):
                return self.take_over()
        self.resume = reached
        return None

    def expire(self, seconds):
        for key, body in self.mirror.expire(self.now + seconds, POLICY.sampling.remember, 1000):
            self.gateway.pipeline.runs.forget(key.owner)
            self.state.append(self.record(key, body))

    def evict(self, trace):
        if self.mirror.is_cached(trace) and self.mirror.is_retained(trace):
            self.gateway._expire(trace, None, self.now)

    def compact(self):
        latest = {key: index for index, (key, _) in enumerate(self.state)}
        self.state = [record for index, record in enumerate(self.state) if latest[record[0]] == index and record[1]]

    def finish(self):
        for step in (self.settle, self.export, self.send, self.write):
            step()


@pytest.mark.parametrize("seed", range(20))
def test_whenever_a_worker_is_lost_every_run_arrives_whole_with_its_verdict(seed, tmp_path, cleanup):
    chance, partition = random.Random(seed), Partition(tmp_path, cleanup)
    fine, failing, late, runaway = traces = [new_trace() for _ in range(4)]
    scripts = [
        [*turns(fine, 3), root(fine)],
        [model(failing, 2), tool(failing, 3, error="no"), model(failing, 4), root(failing)],
        [root(late), *turns(late, 2), tool(late, 4, error="no")],
        [*turns(runaway, 9), root(runaway)],
    ]
    steps = [partition.read, partition.settle, partition.export, partition.send, partition.write, partition.compact]
    steps += [lambda: partition.write(lambda: chance.random() < 0.9), lambda: partition.evict(chance.choice(traces))]
    while scripts := [script for script in scripts if script]:
        partition.produce(chance.choice(scripts).pop(0))
        if chance.random() < 0.2:
            partition.spans.append(chance.choice(partition.spans))  # an exporter has tried again
        for step in chance.sample(steps, chance.randrange(6)):
            step()
        if chance.random() < 0.05:
            partition.take_over()
    partition.finish()

    hot, cold = partition.hot, partition.cold
    assert [len(set(cold.numbers(trace))) for trace in traces] == [4, 4, 4, 10]
    assert [set(hot.in_full(trace)) for trace in traces] == [set(), {2, 4}, {2, 3}, set(range(2, 11))]
    reasons = [cold.made(trace, "summary")[-1]["spanward.reasons"] for trace in traces[1:]]
    assert reasons == [["error"], ["error"], ["breaker"]]
    aborts = partition.breaker.spans(name="spanward.abort")
    assert {(one.trace_id, one.span_id, attributes_of(one)["spanward.breaker.observed"]) for one in aborts} == {
        (runaway, aborts[0].span_id, 9)
    }

    sent = sum(len(got.requests) for got in partition.got.values())
    partition.take_over()
    partition.finish()
    assert sum(len(got.requests) for got in partition.got.values()) == sent, "what was taken is not sent again"

    partition.expire(601)
    partition.write(lambda: chance.random() < 0.7)
    partition.write()
    partition.compact()
    assert {key for key, _ in partition.state} == {bytes(Key(0, trace, 0)) for trace in (failing, late, runaway)}
    assert partition.page_store.first_offset(0, Signal.TRACES) is None
    partition.expire(8 * 86400)
    partition.compact()
    assert not partition.state


def test_a_run_that_is_let_go_of_leaves_its_budget_and_its_abort(tmp_path, cleanup):
    partition, rootless, stopped = Partition(tmp_path, cleanup), new_trace(), new_trace()
    partition.produce(*turns(rootless, 7))
    partition.produce(*turns(stopped, 9))
    partition.read()
    partition.now += 600
    partition.finish()
    partition.expire(601)
    partition.write()
    partition.spans = [b"", b""]
    partition.take_over()
    assert partition.ask(stopped).rule == "turns"
    assert not partition.ask(rootless) and partition.ask(rootless).observed == 9


def test_a_long_run_takes_several_pages(tmp_path, cleanup):
    partition, trace = Partition(tmp_path, cleanup), new_trace()
    for number in range(4000):
        partition.gateway.pipeline.record(
            partition.gateway.pipeline.runs[trace], Reservation(partition.now, f"{number:0200}")
        )
    partition.write()
    assert len(partition.state) > 2 and max(len(partition.cipher.decrypt(*one)) for one in partition.state) < 300_000
    partition.take_over()
    assert len(partition.gateway.pipeline.runs[trace].tally.spending.reservations) == 4000


class Topic:
    """Stands in for the restorer's Kafka client, and notes the bytes of each read."""

    def __init__(self, records):
        self.consumer, self.records, self.reads = self, records, []

    async def call(self, work, *arguments):
        return work(*arguments)

    def assign(self, places):
        self.offset = places[0].offset - 1
        self.reads.append(0)

    def poll(self, _):
        offset = self.offset = self.offset + 1
        self.reads[-1] += len(self.records[offset])
        return SimpleNamespace(error=lambda: None, offset=lambda: offset, value=lambda: self.records[offset])

    def unassign(self):
        pass


@pytest.mark.parametrize("runs_that_fit", [0, 3])
def test_runs_are_restored_a_few_bytes_at_a_time(runs_that_fit, tmp_path, cleanup, monkeypatch):
    partition, traces = Partition(tmp_path, cleanup), [new_trace() for _ in range(10)]
    for trace in traces:
        partition.produce(*turns(trace, 2))
    partition.finish()
    partition.take_over(restores=False)
    topic, size = Topic(partition.spans), max(map(len, partition.spans))
    monkeypatch.setattr(restoring, "PartitionReader", lambda *_, **__: topic)
    monkeypatch.setattr(restoring, "_BYTES_AT_ONCE", runs_that_fit * size, raising=False)
    restorer = restoring.Restorer(Brokers(KafkaSettings(brokers="127.0.0.1:1")), partition.gateway)

    async def restore():
        async with partition.store.committer.running():
            await restorer.restore((0, trace) for trace in traces)

    asyncio.run(restore())
    assert max(topic.reads) <= (runs_that_fit + 1) * size and not restorer.lost
    assert [len(partition.gateway.pipeline.runs[trace].tally.spending.turns) for trace in traces] == [2] * 10


@pytest.mark.parametrize("takeovers", [0, 1])
def test_pages_of_version_1_are_read_whole_and_encrypted(tmp_path, cleanup, takeovers):
    stored = json.loads((Path(__file__).parents[1] / "data" / "kafka-state-1.json").read_text())
    state = [(key.encode(), b64decode(body)) for key, body in stored["state"].items()]
    partition = Partition(tmp_path, cleanup, state, list(map(b64decode, stored["spans"])))
    assert any(b"turns" in body for _, body in partition.state)
    partition.compact()
    assert len(partition.state) == len(state) and all(partition.cipher.is_current(body) for _, body in partition.state)
    assert not any(b"turns" in body for _, body in partition.state)
    for _ in range(takeovers):
        partition.take_over()
    stopped, fine, going = (bytes([number] * 9 + [0x20] + [number] * 6) for number in (1, 2, 3))
    assert partition.ask(stopped).rule == "turns"
    assert not partition.ask(going) and partition.ask(going).observed == 9
    partition.produce(tool(fine, 3, error="late"))
    partition.finish()
    assert partition.hot.in_full(fine) == [2] and partition.cold.numbers(fine) == [3]


def test_a_new_secret_needs_the_former_one_until_the_pages_are_encrypted_anew(tmp_path, cleanup):
    partition, trace = Partition(tmp_path, cleanup), new_trace()
    for _ in range(8):
        partition.ask(trace)
        partition.write()
    partition.cipher = cipher_of("second")
    with pytest.raises(UserError, match="former_secrets"):
        partition.take_over()
    for partition.cipher in cipher_of("second", "first"), cipher_of("second"):
        partition.take_over()
    assert partition.ask(trace).observed == 9


def test_a_page_that_is_moved_to_another_run_is_passed_over(tmp_path, cleanup):
    partition, stopped, other = Partition(tmp_path, cleanup), new_trace(), new_trace()
    assert [partition.ask(stopped) for _ in range(9)][-1]
    partition.write()
    partition.state.append((bytes(Key(0, other, 0)), partition.state[0][1]))
    partition.take_over()
    assert partition.ask(stopped) and not partition.ask(other)


def test_a_worker_and_a_gateway_keep_out_of_each_others_folders(tmp_path):
    policy = GatewayPolicy.model_validate({"cluster": {"secret": "s" * 32}, "kafka": {"brokers": "127.0.0.1:1"}})
    with open_store(DataFolder(tmp_path), None) as store:
        store.ledger.add("accepted", 1)
        with pytest.raises(UserError, match="has the runs of `spanward serve`"):
            asyncio.run(open_worker(policy, store, url="", consumes=True))
        with pytest.raises(UserError, match="is for `spanward worker`"):
            asyncio.run(open_gateway(policy, store))
        (tmp_path / "worker").touch()
        with pytest.raises(UserError, match="is a worker's"):
            asyncio.run(open_gateway(POLICY, store))


@pytest.mark.parametrize("key", [b"", b"\xff", b"2026/12/25", b"0/ab/0", b"1/abc/0", b"1/ab/-1", b"1/ab/" + b"9" * 20])
def test_a_strangers_key_is_no_page_and_does_not_stop_the_worker(key):
    with pytest.raises(ValueError, match=r"key of a page|fromhex"):
        Key.parse(0, key)


def test_pages_of_a_later_version_stop_the_worker():
    with pytest.raises(UserError, match="newer Spanward"):
        Key.parse(0, b"2/anything")


def test_an_agent_named_at_a_checkpoint_keeps_its_budget_with_the_next_worker(tmp_path, cleanup):
    partition = Partition(tmp_path, cleanup)
    partition.ask(trace := new_trace(), agents=("researcher",))
    partition.produce(*turns(trace, 12))
    partition.read()
    partition.write()
    partition.take_over()
    assert partition.ask(trace) is None


def test_a_worker_whose_clock_is_behind_its_predecessors_delays_no_run(tmp_path, cleanup):
    partition, trace = Partition(tmp_path, cleanup), new_trace()
    partition.now += 3600
    partition.produce(model(trace, 2), root(trace))
    partition.read()
    partition.write()
    partition.take_over()
    partition.now = time.time()
    partition.finish()
    assert partition.cold.numbers(trace) == [1, 2]
