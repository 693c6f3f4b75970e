"""Many runs in one request go through the pipeline together, and must fare as they would alone."""

import itertools
import json
import random

import pytest

from spanward_processors.export import spans as own_spans
from spanward_processors.export.queues import Priority
from spanward_processors.otlp.lazy import lazy_span
from spanward_processors.otlp.signals import RawRequest
from spanward_processors.otlp.wire import unwrap
from spanward_processors.pipeline.pipeline import Pipeline
from tests.recordings import recordings
from tests.support.spans import logs, model, new_trace, request, root, span, tool, turns
from tests.support.world import World


def outcome(world):
    return [sorted(one.SerializeToString() for one in got.requests) for got in (world.hot, world.cold, world.breaker)]


@pytest.mark.parametrize("memory", ["64MiB", "500kB", "50kB", 1000])
def test_runs_that_share_requests_fare_as_if_each_came_alone(memory):
    chance, traces = random.Random(1), [new_trace(sampled=number % 9 == 0) for number in range(70)]
    starts = [
        [*turns(one, chance.choice([1, 2, 9])), tool(one, 20, error=chance.choice([None, "no"]))] for one in traces
    ]
    alone, together = World(), World(limits={"memory": memory})
    together.now = alone.now
    for half in (starts, [[root(one)] for one in traces]):
        for own in half:
            alone.send(*own)
        together.send(*(one for own in half for one in own))
    for world in (alone, together):
        world.settle()
    assert outcome(together) == outcome(alone)
    assert together.breaker.requests
    assert bool(together.pipeline.runs.rebuilt) == (memory not in ("64MiB", "500kB"))


def test_a_run_that_cannot_be_summed_up_costs_its_neighbours_nothing(monkeypatch):
    world, faults, (before, faulty, after) = World(), [], (new_trace() for _ in range(3))
    policy, routes, summary_span = world.pipeline.policy, world.pipeline.routes, own_spans.summary_span
    world.pipeline = Pipeline(policy, routes, world.spool, lambda trace, _: faults.append(trace))
    monkeypatch.setattr(
        own_spans, "summary_span", lambda run, *more: 1 / 0 if run.trace_id == faulty else summary_span(run, *more)
    )
    world.send(root(before), root(faulty), root(after))
    world.settle()
    assert faults == [faulty]
    assert [len(world.cold.made(trace, "summary")) for trace in (before, faulty, after)] == [1, 0, 1]
    assert len(world.cold.spans()) == 3


def test_a_repeated_trace_leaves_its_room_to_the_next():
    world, settled, new, excess = World(limits={"open_traces": 1}), new_trace(), new_trace(), new_trace()
    world.send(first := root(settled))
    world.settle()
    assert world.send(request(first, model(new, 2), model(excess, 2))).deferred
    assert list(world.pipeline.deadlines) == [new]


def test_a_request_is_taken_in_its_order_whichever_of_its_runs_are_open():
    world, first, second = World(pools=[{"conversation": "*", "tokens": 1000}]), new_trace(), new_trace()
    talk = {"session.id": "talk"}
    world.send(model(second, 2, 100, talk))
    world.send(model(first, 2, 600, talk), model(second, 3, 600, talk))
    assert (world.trip(first), world.trip(second)) == (None, "conversation_tokens")


@pytest.mark.parametrize("restarts", [False, True])
def test_a_rebuilt_run_is_tallied_as_it_was_when_it_came(trace, restarts):
    """The model gives every call one id, and only its messages have the arguments. The first five are a loop."""
    world = World(budgets=[{"turns": None}])
    for turn in range(20):
        page = max(turn, 4)
        asked = json.dumps([{"parts": [{"id": "call_0", "arguments": {"page": page}}]}])
        call = tool(trace, 3 + 2 * turn, None, f"page {page}", attributes={"gen_ai.tool.call.id": "call_0"})
        world.send(model(trace, 2 + 2 * turn, attributes={"gen_ai.output.messages": asked}), call)
    if restarts:
        world.restart()
    world.send(root(trace))
    world.settle()
    assert world.trip(trace) == "no_progress"


def test_on_a_full_disk_an_open_run_is_not_copied_until_it_settles(world, trace):
    world.pipeline.accept(RawRequest.of(request(span(trace, 2, error="no"))), world.now)
    world.pipeline.advance(world.now)
    assert not world.pipeline.exports.start(Priority.BULK, world.now, only_settled=True)
    world.pipeline.advance(world.now + 601)
    assert world.pipeline.exports.start(Priority.BULK, world.now + 601, only_settled=True)


def test_logs_of_no_trace_are_charged_a_copy_of_their_resource_for_each_person():
    world, message = World(limits={"request_size": 100_000}), logs(b"", "signed in")
    (group,) = message.resource_logs
    group.resource.attributes.add(key="large").value.string_value = "x" * 30_000
    for number in range(10):
        group.scope_logs[0].log_records.add().attributes.add(key="user.id").value.string_value = str(number)
    ((why, count),) = world.pipeline.accept(RawRequest.of(message), world.now).rejected.items()
    assert ("limits.request_size" in why, count) == (True, 9)


def test_a_late_span_does_not_have_a_large_run_read_from_the_spool_again(world, trace):
    world.send(*(model(trace, number, attributes={"notes": "x" * 300_000}) for number in range(2, 6)), root(trace))
    world.settle()
    world.spool.read = None
    world.send(model(trace, 6))
    assert world.ask(trace, "none") is None and world.answer.remaining["turns"] == 3


def test_recorded_runs_that_are_packed_between_their_spans_fare_as_if_they_were_not():
    requests = (one for recording in recordings() for one in recording.requests() if type(one) is type(request()))
    by_trace = {}
    for envelope, data in (item for one in requests for item in unwrap(one.SerializeToString())):
        by_trace.setdefault(lazy_span(data).trace_id, []).append(envelope.wrap([data]))
    roomy, tight = World(), World(limits={"memory": "1200kB"})
    tight.now = roomy.now
    for world in (roomy, tight):
        for same_place in itertools.zip_longest(*by_trace.values()):
            world.send(type(request()).FromString(b"".join(filter(None, same_place))))
        assert bool(world.pipeline.runs._snapshots) == (world is tight)
        world.wait(700)
    assert not tight.pipeline.runs.rebuilt
    assert outcome(tight) == outcome(roomy)
