import json
import random

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanward_collector.scrubbing.building import build_scrubber
from spanward_processors.export.queues import Priority
from spanward_processors.otlp.signals import RawRequest
from spanward_processors.otlp.trace_state import with_threshold
from spanward_processors.otlp.values import key_values
from spanward_processors.pipeline.pipeline import Pipeline
from spanward_processors.sampling.settings import SamplingSettings
from spanward_processors.scrubbing.jobs import unchanged
from spanward_processors.scrubbing.settings import ScrubSettings
from tests.support.spans import PAYLOAD, attributes_of, logs, model, new_trace, request, root, span, tool, turns
from tests.support.world import World, summary_of

FILTERED = {"gen_ai.response.finish_reasons": ("content_filter",)}
ONE_BACKEND = {name: {"otlp": {"endpoint": "http://127.0.0.1:1"}} for name in ("hot", "cold", "breaker")}


@pytest.mark.parametrize(
    ("sampled", "last", "in_hot", "in_full_in_cold"),
    [
        (False, {}, False, False),
        (True, {}, True, False),
        (False, {"error": "no"}, True, False),
        (False, {"attributes": FILTERED}, True, True),
    ],
)
def test_the_table_of_tiers(world, sampled, last, in_hot, in_full_in_cold):
    trace = new_trace(sampled=sampled)
    world.send(logs(trace, "a line of the log"))
    world.send(model(trace, 2), root(trace, **last))
    world.settle()
    assert (world.hot.numbers(trace), world.cold.numbers(trace)) == ([1, 2] * in_hot, [1, 2])
    assert (PAYLOAD in world.hot, "a line of the log" in world.hot) == (in_hot, in_hot)
    assert (PAYLOAD in world.cold, "a line of the log" in world.cold) == (in_full_in_cold, in_full_in_cold)
    assert [len(place.made(trace, "summary")) for place in (world.hot, world.cold, world.breaker)] == [in_hot, 1, 0]


def test_metadata_is_an_allow_list(trace):
    world, secret = World(metadata={"keys": "app.tier"}), key_values({"note": PAYLOAD})
    kept = {"gen_ai.tool.name": "search", "error.type": "Timeout", "rows": 3, "cached": True, "app.tier": "gold"}
    dropped = {"app.note": PAYLOAD, "output.value": 42, "user.id": 7, "tags": (PAYLOAD,)}
    event, link = Span.Event(name="exception", attributes=secret), Span.Link(trace_id=trace, attributes=secret)
    world.send(
        root(trace, kept | dropped, error=PAYLOAD, events=[event], links=[link]), resource={"host.note": PAYLOAD}
    )
    world.settle()
    (pruned,) = world.cold.spans(trace)
    assert PAYLOAD not in world.cold
    assert (attributes_of(pruned), pruned.status.code, pruned.events[0].name, len(pruned.links)) == (
        kept,
        2,
        "exception",
        1,
    )


def test_hot_gets_a_failure_at_once_and_cold_when_it_settles(world, trace):
    world.send(model(trace, 2), span(trace, 3, error="no"))
    world.wait(599)
    assert (world.hot.numbers(trace), world.cold.numbers(trace)) == ([2, 3], [])
    world.wait(2)
    assert (world.hot.numbers(trace), world.cold.numbers(trace)) == ([2, 3], [2, 3])


def test_a_late_span_shares_the_fate_of_its_trace(world, trace):
    world.send(root(trace))
    world.settle()
    world.send(span(trace, 2), root(trace))
    world.settle()
    assert (world.cold.numbers(trace), world.hot.requests, len(world.cold.made(trace, "summary"))) == ([1, 2], [], 1)


def test_a_late_hit_restores_payloads_and_marks_what_is_sent_again(world, trace):
    world.send(model(trace, 2), root(trace))
    world.settle()
    world.wait(500)
    world.send(span(trace, 3, FILTERED))
    world.settle()
    restored = [
        int.from_bytes(one.span_id) for one in world.cold.spans(trace) if attributes_of(one).get("spanward.restored")
    ]
    assert (world.hot.numbers(trace), world.hot.in_full(trace), "spanward.restored" in world.hot) == (
        [1, 2, 3],
        [2],
        False,
    )
    assert (world.cold.numbers(trace), sorted(restored)) == ([1, 1, 2, 2, 3], [1, 2])
    assert [one["spanward.reasons"] for one in world.cold.made(trace, "summary")] == [[], ["guardrail"]]


def test_after_the_late_window_a_success_is_gone_and_a_failure_is_remembered(world):
    success, failure = new_trace(), new_trace()
    world.send(root(success), root(failure, error="no"))
    world.settle()
    world.wait(601)
    assert list(world.spool.records) == [failure]
    world.send(model(failure, 2))
    assert world.hot.in_full(failure) == [2]


def test_one_backend_gets_each_span_once_and_no_weight():
    world, stopped, sampled, plain = World(workspaces=ONE_BACKEND), new_trace(), new_trace(sampled=True), new_trace()
    world.send(*turns(stopped, 9), *(root(one) for one in (stopped, sampled, plain)))
    world.settle()
    backend = world.got["hot/otlp"]
    assert [len(backend.numbers(one)) for one in (stopped, sampled, plain)] == [10, 1, 1]
    assert len(backend.made(stopped, "abort")) == len(backend.made(stopped, "summary")) == 1
    assert "th:" not in backend


def test_logs_of_no_trace_go_to_cold_unless_it_takes_only_traces():
    world, limited = World(), World(workspaces={"cold": {"signals": "traces"}})
    for one in (world, limited):
        one.send(logs(b"", "the disk is fine"))
    assert ("the disk is fine" in world.cold, world.hot.requests, limited.cold.requests) == (True, [], [])
    assert not world.spool.records


def test_a_retried_export_of_logs_is_taken_once(world, trace):
    for _ in range(2):
        world.send(logs(trace, "said once", time_unix_nano=1))
    world.send(root(trace, error="no"))
    assert sum(b"said once" in one.SerializeToString() for one in world.hot.requests) == 1


@pytest.mark.parametrize("workspaces", [{}, ONE_BACKEND])
def test_an_escalation_reaches_the_breaker_workspace_at_once(trace, workspaces):
    world = World(workspaces=workspaces)
    world.send(model(trace, 2), span(trace, 3, name="spanward.escalation"))
    assert len((world.got["hot/otlp"] if workspaces else world.breaker).made(trace, "escalation")) == 1
    assert world.breaker.spans() == []


@pytest.mark.parametrize(
    ("rule", "is_kept"),
    [
        ({"when": {"service": "sh*"}}, True),
        ({"when": {"service": "shop", "span": "checkout"}}, False),
        ({"when": {"span": ["checkout", "chat"]}}, True),
        ({"when": {"attributes": {"vip": True}}}, True),
        ({"when": {"attributes": {"vip": False}}}, False),
        ({"slower_than": "900ms"}, True),
        ({"slower_than": "900ms", "tokens_above": 110}, False),
        ({"tokens_above": 109}, True),
    ],
)
def test_keep_rules(trace, rule, is_kept):
    summary = summary_of(model(trace, 2), root(trace, {"vip": True}), sampling={"keep": [rule | {"name": "mine"}]})
    assert summary["reasons"] == ["mine"] * is_kept


@pytest.mark.parametrize(("share", "threshold"), [("5%", "f333"), (0.25, "c"), ("100%", "0"), (0.001, "ffbe7")])
def test_thresholds_are_opentelemetrys(share, threshold):
    assert with_threshold("", SamplingSettings(keep_successes=share).threshold) == f"ot=th:{threshold}"


def test_the_bucket_ends_exactly_at_its_threshold():
    ids = [bytes(9) + ((0xF333 << 40) + step).to_bytes(7) for step in (-1, 0)] + [b"\xff" * 16]
    assert [SamplingSettings().in_bucket(one, None) for one in ids] == [False, True, True]
    assert not SamplingSettings(keep_successes=0).in_bucket(ids[-1], None)


def test_ids_that_are_not_random_can_be_hashed():
    assert (
        400
        < sum(SamplingSettings(hash_ids=True).in_bucket(number.to_bytes(16), None) for number in range(10_000))
        < 600
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("other=1,ot=rv:ffffffffffffff", "ot=th:f333;rv:ffffffffffffff,other=1"),
        ("ot=th:8;rv:ffffffffffffff", "ot=th:f333;rv:ffffffffffffff"),
        ("ot=th:ff;rv:ffffffffffffff", "ot=th:ff;rv:ffffffffffffff"),
    ],
)
def test_only_hot_gets_a_weight_and_never_a_lower_one(world, trace, before, after):
    world.send(root(trace, trace_state=before))
    world.settle()
    assert (world.hot.spans(trace)[0].trace_state, world.cold.spans(trace)[0].trace_state) == (after, before)


def test_a_value_removed_at_the_end_of_a_long_run_is_gone_from_its_start(trace):
    world = World(build_scrubber(ScrubSettings(paths=[{"path": "$..patient"}]), b"key"))
    world.send(span(trace, 2, {"input.value": "Ask Wilhelmina Quist"}))
    for number in range(3, 9):
        world.send(span(trace, number, {"input.value": "filler " * 100_000}))
    world.send(tool(trace, 9, {}, json.dumps({"patient": "Wilhelmina Quist"}), error="no"))
    world.restart()
    world.send(span(trace, 10, {"input.value": "Wilhelmina Quist again"}), root(trace))
    world.settle()
    assert (world.hot.numbers(trace), "Wilhelmina" in world.hot) == (list(range(1, 11)), False)
    (summary,) = world.hot.made(trace, "summary")
    assert sum(count for key, count in summary.items() if key.startswith("spanward.removed.")) == 3


def test_what_is_past_a_limit_is_refused_by_name(trace):
    world = World(limits={"spans_per_trace": 2, "attribute_size": 1000, "open_traces": 1})
    crowded = span(trace, 9, {f"key{number}": 1 for number in range(20_001)})
    result = world.send(
        span(trace, 8, {"a": "x" * 1001}), crowded, span(trace, 0), span(bytes(16), 2), *turns(trace, 3)
    )
    causes = ["attribute_size", "20,000 attributes", "span id", "trace id", "spans_per_trace"]
    assert [sum(count for why, count in result.rejected.items() if cause in why) for cause in causes] == [1] * 5
    assert world.send(root(new_trace())).deferred


@pytest.mark.parametrize("seed", range(20))
def test_restarts_and_a_tiny_memory_change_nothing(seed):
    chance, traces = random.Random(seed), [new_trace(sampled=number == 0) for number in range(6)]
    spans = [
        model(one, n, error="no" if chance.random() < 0.05 else None)
        for one in traces
        for n in range(2, chance.randrange(3, 14))
    ]
    spans += map(root, traces)
    chance.shuffle(spans)
    calm, shaken = World(), World(limits={"memory": 1000})
    for one in spans:
        pause = chance.choice([0, 0, 3])
        for world in (calm, shaken):
            world.send(request(one))
            world.wait(pause)
        if chance.random() < 0.2:
            shaken.restart()
    for world in (calm, shaken):
        world.settle()
    for name, received in calm.got.items():
        assert sorted(map(str, received.requests)) == sorted(map(str, shaken.got[name].requests))


def test_a_removed_value_is_still_known_after_the_late_window(trace):
    world = World(build_scrubber(ScrubSettings(paths=[{"path": "$..patient"}]), b"key"))
    world.send(tool(trace, 2, {"patient": "Wilhelmina Quist"}, error="no"), root(trace))
    world.settle()
    world.wait(601)
    world.send(span(trace, 3, {"input.value": "Ask Wilhelmina Quist"}))
    assert (world.hot.numbers(trace), "Wilhelmina" in world.hot) == ([1, 2, 3], False)


def test_a_large_resource_is_not_copied_without_end():
    world = World(limits={"request_size": 100_000})
    result = world.send(*(root(new_trace()) for _ in range(50)), resource={"notes": "x" * 10_000})
    assert (result.rejected.total(), len(world.spool.records)) == (41, 9)


def test_a_run_that_cannot_be_evaluated_is_delivered_all_the_same(trace, monkeypatch):
    world, faults = World(), []
    policy, routes = world.pipeline.policy, world.pipeline.routes
    world.pipeline = Pipeline(policy, routes, world.spool, lambda *fault: faults.append(fault))
    monkeypatch.setattr("spanward_processors.breaker.budget.Budget.breaches", None)
    world.send(root(trace, error="no"))
    world.settle()
    assert (world.hot.numbers(trace), world.cold.numbers(trace), len(faults)) == ([1], [1], 2)


@pytest.mark.parametrize("place", ["span", "attribute", "value", "status"])
def test_an_unknown_field_is_no_metadata(trace, place):
    world, step = World(build_scrubber(ScrubSettings(), b"key")), root(trace, {"gen_ai.agent.name": "shop", "n": 1})
    parts = {"span": step, "attribute": step.attributes[0], "value": step.attributes[1].value, "status": step.status}
    parts[place].MergeFromString(b"\xfa\x07\x06hidden")
    world.send(step, root(new_trace()))
    world.settle()
    assert len(world.cold.spans()) == 2
    assert "hidden" not in world.cold


def test_a_run_that_is_looked_at_during_its_last_export_is_not_left_in_a_queue(world):
    pipeline, trace, later = world.pipeline, new_trace(sampled=False), world.now + 3
    pipeline.accept(RawRequest.of(request(root(trace))), world.now)
    pipeline.advance(later)
    (job,) = pipeline.exports.start(Priority.BULK, later)
    pipeline.settle(pipeline.runs[trace], later)
    assert pipeline.queues.has_work(Priority.BULK)
    pipeline.exports.finish([job], [unchanged(job.scrub)], later)
    assert not pipeline.queues.has_work(Priority.BULK)
