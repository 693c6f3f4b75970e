"""Drop rules, and rates for successes and for errors."""

import random
import re

import pytest
from pydantic import ValidationError

from tests.support.gateway import eventually
from tests.support.spans import logs, model, new_trace, root, span, tool
from tests.support.world import World

HEALTH = {"drop": [{"name": "health", "when": {"attributes": {"http.route": "/healthz"}}}], "keep_successes": 1}
PROBE = {"http.route": "/healthz"}


def weight_of(one):
    found = re.search("th:([0-9a-f]+)", one.trace_state)
    return 1 / (1 - int(found[1].ljust(14, "0"), 16) / 2**56) if found else 1


def play(world, minutes, *sources):
    """Each source is a number of runs a minute, and what sends one. Returns each source's roots in hot, by minute."""
    chance, sent = random.Random(1), [[[] for _ in range(minutes)] for _ in sources]
    for second in range(60 * minutes):
        for (rate, send), traces in zip(sources, sent, strict=True):
            for _ in range((second + 1) * rate // 60 - second * rate // 60):
                traces[second // 60].append(trace := chance.randbytes(16))
                send(trace)
        world.wait(1)
    world.settle()
    kept = {one.trace_id: one for one in world.hot.spans(name="run")}
    return [[[kept[trace] for trace in minute if trace in kept] for minute in traces] for traces in sent]


def test_a_dropped_run_reaches_no_workspace_and_is_counted_once():
    world = World(sampling=HEALTH)
    world.send(logs(probe := new_trace(), "fine"))
    world.send(root(probe, PROBE), root(other := new_trace()))
    world.settle()
    world.restart()
    world.send(span(probe, 2))
    world.send(root(new_trace(), PROBE))
    world.wait(700)
    assert {chunk.trace_id for chunks in world.chunks.values() for chunk in chunks} == {other}
    assert world.pipeline.meter.dropped == {"health": 1}


@pytest.mark.parametrize("is_late", [False, True])
def test_any_other_reason_overrules_a_drop_rule(is_late):
    world = World(sampling=HEALTH)
    world.send(root(trace := new_trace(), PROBE))
    world.wait(3 * is_late)
    world.send(span(trace, 2, error="no database"))
    world.settle()
    assert world.hot.numbers(trace) == world.cold.numbers(trace) == [1, 2]
    assert "error" in world.cold.made(trace, "summary")[-1]["spanward.reasons"]


def test_the_accounts_of_dropped_and_restored_spans_add_up(serve):
    gateway, (fine, failed) = serve({"sampling": HEALTH}), (new_trace(), new_trace())
    gateway.send(root(fine, PROBE), root(failed, PROBE))
    eventually(lambda: gateway.metric("dropped_runs_total", rule="health") == 2)
    gateway.send(span(failed, 2, error="no database"))
    eventually(lambda: gateway.metric("spans_delivered_total") == 2 and not gateway.metric("spans_waiting"))
    assert gateway.metric("spans_pruned_total", destination="cold/local") == 2


@pytest.mark.parametrize("per", ["service", "agent", "model", "user", "team"])
def test_a_quiet_key_is_kept_whole_beside_a_busy_one_and_weights_give_the_count_back(per):
    world = World(sampling={"rates": [{"per": per, "successes_per_minute": 30}]})

    def sender(name):
        said = {"gen_ai.agent.name": name, "gen_ai.request.model": name, "user.id": name, "team": name}
        return lambda trace: world.send(model(trace, 2, 100, said), root(trace), service=name)

    busy, quiet = play(world, 3, (300, sender("busy")), (6, sender("quiet")))
    assert [len(minute) for minute in quiet] == [6] * 3 and not quiet[0][0].trace_state
    assert len(busy[0]) < 70 and all(18 < len(minute) < 45 for minute in busy[1:])
    assert sum(weight_of(one) for minute in busy for one in minute) == pytest.approx(900, rel=0.2)


@pytest.mark.parametrize("rate", [0.1, 1, 3])
def test_a_key_at_half_of_a_low_rate_has_all_its_runs_kept(rate):
    world, traces = World(sampling={"rates": [{"successes_per_minute": rate}]}), []
    for number in range(1, 6):
        traces.append(bytes([number]) + bytes(15))  # in no sample but the whole
        world.send(root(traces[-1]))
        world.settle()
        world.wait(120 / rate)
    assert [one.trace_id for one in world.hot.spans(name="run")] == traces


def test_a_sudden_burst_keeps_no_more_than_twice_the_rate():
    world, chance = World(sampling={"rates": [{"successes_per_minute": 50}]}), random.Random(2)
    world.send(*[root(chance.randbytes(16)) for _ in range(3000)])
    world.settle()
    assert 50 < len(world.hot.spans(name="run")) <= 100


def test_a_run_that_no_rate_is_for_has_the_fixed_share_and_a_drawn_run_keeps_its_threshold():
    world = World(sampling={"keep_successes": 0.5, "rates": [{"when": {"service": "a"}, "successes_per_minute": 1}]})
    world.send(root(new_trace()), root(new_trace()), service="a")
    first, second = b"\xff" * 16, b"\xfe" * 16
    world.send(root(first), service="a")
    world.send(root(second), service="b")
    world.settle()
    world.restart()
    world.send(span(first, 2), service="a")
    world.settle()
    assert [one.trace_state for one in world.hot.spans(first)] == ["ot=th:f8"] * 2
    assert [one.trace_state for one in world.hot.spans(second)] == ["ot=th:8"]


def test_a_storm_of_one_error_is_thinned_out_and_a_rare_error_in_it_is_not():
    world = World(sampling={"rates": [{"errors_per_minute": 20}]})

    def failing(*errors):
        def send(trace):
            for number, error in enumerate(errors, 2):
                world.send(tool(trace, number, {"step": number}, error=error.format(trace.hex())))
            world.send(root(trace))

        return send

    storm = "HTTP 503 for request {}"
    common, other, both = play(
        world, 3, (300, failing(storm)), (3, failing("HTTP 404 for request {}")), (3, failing(storm, "disk full"))
    )
    assert all(len(minute) < 45 for minute in common) and [len(minute) for minute in other + both] == [3] * 6
    assert sum(weight_of(one) for minute in common for one in minute) == pytest.approx(900, rel=0.25)
    assert {weight_of(one) for minute in other + both for one in minute} == {1}
    summaries = world.cold.made(None, "summary")
    assert len(summaries) == 918 and all("error" in one["spanward.reasons"] for one in summaries)
    thinned = sum("spanward.sampling.thinned_out" in one for one in summaries)
    assert thinned == world.pipeline.meter.thinned_out == 900 - sum(map(len, common))


def test_a_run_that_was_thinned_out_stays_so_across_a_restart_until_it_has_another_reason():
    world = World(sampling={"rates": [{"errors_per_minute": 1}]})
    world.send(span(first := new_trace(), 2, error="down"), span(new_trace(), 2, error="down"))
    assert world.hot.numbers(first) == [2]
    world.send(model(trace := b"\x01" * 9 + bytes(7), 2, error="down", name="step"))
    world.restart()
    world.send(root(trace))
    world.settle()
    assert (world.hot.numbers(trace), world.cold.numbers(trace)) == ([], [1, 2])
    world.send(model(trace, 3, 60_000))
    assert world.hot.in_full(trace) == [2, 3] and not world.hot.spans(trace)[0].trace_state


@pytest.mark.parametrize(
    ("sampling", "words"),
    [
        ({"drop": [{"name": "all", "when": {}}]}, "needs a when"),
        ({"rates": [{"per": "service"}]}, "needs successes_per_minute"),
        ({"rates": [{"errors_per_minute": 0}]}, "greater than 0"),
    ],
)
def test_a_rule_that_says_nothing_is_refused(sampling, words):
    with pytest.raises(ValidationError, match=words):
        World(sampling=sampling)
