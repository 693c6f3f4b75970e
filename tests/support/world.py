"""The pipeline with a spool in memory, a clock that the test moves, and no scrubber unless one is given."""

import time
from collections import defaultdict
from itertools import count

import pytest

from spanward_collector.config.policy import GatewayPolicy
from spanward_processors.export.queues import Priority
from spanward_processors.otlp.signals import REQUEST_TYPES, RawRequest
from spanward_processors.pipeline import control
from spanward_processors.pipeline.pipeline import Pipeline
from spanward_processors.scrubbing import jobs
from tests.support.spans import Received, attributes_of, request


class MemorySpool:
    def __init__(self):
        self.records = {}
        self.retained = {}
        self._positions = count(1)

    def append(self, trace_id, record):
        self.retained.pop(trace_id, None)
        self.records.setdefault(trace_id, []).append((position := next(self._positions), record))
        return position

    def read(self, trace_id, after=0, *, payloads=True):
        return (entry for entry in self.records.get(trace_id, ()) if entry[0] > after)

    def retain(self, trace_id, retention):
        self.retained[trace_id] = retention

    def replace(self, key, record, retention):
        self.records[key], self.retained[key] = [(next(self._positions), record)], retention

    def ids(self, prefix):
        return iter([one for one in self.records if one.startswith(prefix)])

    def release(self, trace_id):
        self.records.pop(trace_id, None)
        self.retained.pop(trace_id, None)


class World:
    def __init__(self, scrubber=None, **policy):
        self.now = time.time()
        self.spool = MemorySpool()
        self.got, self.chunks = defaultdict(Received), defaultdict(list)
        self.hot, self.cold, self.breaker = (self.got[f"{name}/local"] for name in ("hot", "cold", "breaker"))
        self._scrubber, self._policy = scrubber, policy
        self.restart()

    def restart(self, **policy):
        """Forgets all but the spool."""
        self._policy |= policy
        loaded = GatewayPolicy.model_validate(self._policy)
        self.pipeline = Pipeline(
            loaded, [one.route for one in loaded.workspaces.destinations()], self.spool, hash_key=b"key"
        )
        self.pipeline.recover(self.spool.records.keys() - self.spool.retained.keys())

    def send(self, *items, **options):
        message = items[0] if type(items[0]).__name__.startswith("Export") else request(*items, **options)
        result = self.pipeline.accept(RawRequest.of(message), self.now)
        self.wait(0)
        return result

    def ask(self, trace, step, **question):
        """The rule of the abort, or None."""
        self.answer = control.checkpoint(self.pipeline, control.CheckpointRequest(trace, step, **question), self.now)
        self.wait(0)
        return self.answer.abort and self.answer.abort.rule

    def wait(self, seconds):
        self.now += seconds
        self.pipeline.advance(self.now)
        for priority in Priority:
            while started := self.pipeline.exports.start(priority, self.now):
                results = self._scrub([job.scrub for job in started])
                for pending, chunks in self.pipeline.exports.finish(started, results, self.now):
                    self._deliver(pending.route.destination, chunks)
        for trace, retention in list(self.spool.retained.items()):
            if retention.until <= self.now:
                self.pipeline.release(trace, retention.decision, self.now)

    def settle(self):
        self.wait(3)

    def summary(self, trace):
        """The last one in cold, with the prefixes taken off its keys."""
        return {key.rpartition(".")[2]: value for key, value in self.cold.made(trace, "summary")[-1].items()}

    def findings(self, trace):
        """The findings of the last summary in cold, by name, with the prefix taken off their keys."""
        events = [
            one for one in self.cold.spans(trace, "spanward.summary")[-1].events if one.name == "spanward.finding"
        ]
        found = [{key.rpartition(".")[2]: value for key, value in attributes_of(one).items()} for one in events]
        return {one["name"]: one for one in found}

    def trip(self, trace):
        aborts = self.breaker.made(trace, "abort")
        return aborts[-1]["spanward.breaker.rule"] if aborts else None

    def _scrub(self, batch):
        if self._scrubber:
            return jobs.scrub_all(self._scrubber, batch, pytest.fail)
        return [jobs.unchanged(job) for job in batch]

    def _deliver(self, destination, chunks):
        self.chunks[destination] += chunks
        self.got[destination].requests += [REQUEST_TYPES[chunk.signal].FromString(chunk.data) for chunk in chunks]


def summary_of(*items, **policy):
    """Of a run that is made of these spans and requests, sent one at a time, and then left to settle."""
    world = World(**policy)
    for item in items:
        world.send(item)
    world.wait(601)
    return world.summary(world.cold.spans()[0].trace_id)
