import json

import pytest

from tests.support.spans import model, new_trace, root, span, tool, turns
from tests.support.world import World, summary_of

FOLDER = "/srv/storefront/packages/web/src/components/checkout"


def rule(*spans, **budget):
    return summary_of(*spans, budgets=[budget]).get("rule")


def failures(trace, *arguments, error="the address is not valid"):
    return [tool(trace, number, one, error=error) for number, one in enumerate(arguments, 2)]


def test_limits_are_exact(trace):
    assert [rule(*turns(trace, count)) for count in (8, 9)] == [None, "turns"]
    assert [rule(model(trace, 2, tokens)) for tokens in (49_990, 49_991)] == [None, "tokens"]
    assert [rule(tool(trace, 2), tool(trace, 3), tool_calls=limit) for limit in (2, 1)] == [None, "tool_calls"]
    assert [rule(root(trace), duration=limit) for limit in ("1s", "999ms")] == [None, "duration"]
    assert rule(*turns(trace, 20), turns=None) is None


def test_the_abort_leaves_before_the_run_ends_and_only_once(world, trace):
    world.send(*turns(trace, 9))
    (abort,) = world.breaker.spans(trace, "spanward.abort")
    said = world.breaker.made(trace, "abort")[0]
    assert (abort.status.code, abort.parent_span_id) == (2, root(trace).span_id)
    assert [said[f"spanward.breaker.{key}"] for key in ("rule", "limit", "observed")] == ["turns", 8, 9]
    world.send(model(trace, 11, 90_000), root(trace))
    world.settle()
    assert [len(place.made(trace, "abort")) for place in (world.hot, world.cold, world.breaker)] == [1, 1, 1]
    assert world.breaker.spans() == []
    assert world.summary(trace)["crossed"] == ["turns", "tokens"]


def test_the_rule_crossed_first_stands_and_the_table_breaks_a_tie(world):
    early, tied = new_trace(), new_trace()
    world.send(*turns(early, 9, first=10), *failures(early, {"a": 1}, {"a": 1}))
    world.send(*turns(tied, 8), model(tied, 10, 60_000))
    assert (world.trip(early), world.trip(tied)) == ("repeated_failures", "turns")


def test_a_total_waits_for_the_model_spans_that_may_overturn_it(world, trace):
    world.send(root(trace, {"gen_ai.operation.name": "invoke_agent", "gen_ai.usage.input_tokens": 90_000}))
    world.send(model(trace, 2))
    world.settle()
    assert world.trip(trace) is None


def test_calls_in_a_row_wait_for_the_ones_between_them(world, trace):
    world.send(*(tool(trace, number, {"page": 1}, "empty") for number in (2, 4, 6, 8)))
    world.send(*(tool(trace, number, {"page": number}, "rows") for number in (3, 5, 7)), root(trace))
    world.settle()
    assert world.trip(trace) is None


@pytest.mark.parametrize(
    ("first", "second", "is_repeat"),
    [
        ({"city": "Leeds", "note": "Leave it at the door"}, {"note": "leave it at the door!", "city": "Leeds"}, True),
        ({"city": "Leeds", "requestId": "a1"}, {"city": "Leeds", "requestId": "b2"}, True),
        ({"street": "12 Long Acre Lane", "zip": "94105"}, {"street": "12 Long Acre Lane", "zip": "94106"}, False),
        ({"to": "12 Long Acre Lane, Springfield 94105"}, {"to": "12 Long Acre Lane, Springfield 94106"}, False),
        ({"text": "long and shared " * 20, "mode": "air"}, {"text": "long and shared " * 20, "mode": "sea"}, False),
        ({"city": "Leeds"}, {"city": "Leeds", "country": "UK"}, False),
        ({"text": "x" * 9000 + "a"}, {"text": "x" * 9000 + "a"}, True),
    ],
)
def test_a_correction_is_not_a_repeat(trace, first, second, is_repeat):
    assert rule(*failures(trace, first, second)) == ("repeated_failures" if is_repeat else None)


def test_errors_are_compared_without_their_ids(trace):
    def after(*errors):
        return rule(*(tool(trace, number, {"a": 1}, error=error) for number, error in enumerate(errors, 2)))

    assert after("timed out after 3012 ms (req-8f3a1)", "timed out after 2998 ms (req-77c0d)") == "repeated_failures"
    assert after("timed out", "permission denied") is None


def test_failures_without_arguments_need_more_evidence(trace):
    assert rule(*failures(trace, None, None)) is None
    assert rule(*failures(trace, None, None, None)) == "repeated_failures"
    assert rule(*failures(trace, None, None, None, error="")) is None
    assert rule(*failures(trace, None, None), tool(trace, 4), tool(trace, 5, error="the address is not valid")) is None


def test_arguments_can_come_later_from_the_models_message(world, trace):
    for number in (3, 5):
        world.send(tool(trace, number, error="no", attributes={"gen_ai.tool.call.id": f"call-{number}"}))
    for number in (2, 4):
        asked = [{"parts": [{"type": "tool_call", "id": f"call-{number + 1}", "arguments": {"a": 1}}]}]
        world.send(model(trace, number, attributes={"gen_ai.output.messages": json.dumps(asked)}))
    assert world.trip(trace) == "repeated_failures"


def test_loop_settings_spare_good_runs(trace):
    first, again = tool(trace, 3, {"a": 1}, error="no"), tool(trace, 5, {"a": 1}, error="no")
    assert rule(model(trace, 2), first, again, loops={"separate_turns": True}) is None
    assert rule(model(trace, 2), first, model(trace, 4), again, loops={"separate_turns": True}) == "repeated_failures"
    assert rule(first, tool(trace, 4, tool_name="other"), again) == "repeated_failures"
    assert rule(first, tool(trace, 4, tool_name="other"), again, loops={"forget_after_success": True}) is None
    assert rule(*failures(trace, {"a": 1, "at": 5}, {"a": 1, "at": 6}), loops={"ignore_arguments": "at"})


@pytest.mark.parametrize(
    ("steps", "stands_still"),
    [
        ("aaa", False),
        ("aaaa", True),
        ("ababa", False),
        ("ababab", True),
        ("abcde" * 3, True),
        ("abcdef" * 3, False),
        ("aaabaaa", False),
    ],
)
def test_no_progress(trace, steps, stands_still):
    calls = [tool(trace, number, {"step": step}, "the same") for number, step in enumerate(steps, 2)]
    assert rule(*reversed(calls)) == ("no_progress" if stands_still else None)


def test_polling_tools_get_more_room(trace):
    polls = [tool(trace, number, {"job": 7}, "running", tool_name="job_status") for number in range(2, 12)]
    loops = {"polling_tools": "*_status", "polls": 10}
    assert [rule(*polls[:count], loops=loops) for count in (9, 10)] == [None, "no_progress"]


def test_cost_prices_cached_input_apart(trace):
    prices = {"big-*": {"input": 10, "cached_input": 1, "output": 100}}
    call = model(trace, 2, 40_000, {"gen_ai.usage.cache_read.input_tokens": 30_000})
    under, over = (summary_of(call, prices=prices, budgets=[{"cost": limit}]) for limit in (0.131, 0.13))
    assert (under["cost"], under.get("rule"), over["rule"]) == (0.131, None, "cost")


def test_the_summary_names_rules_that_are_blind(trace):
    assert summary_of(span(trace, 2, {"gen_ai.operation.name": "chat"}), tool(trace, 3))["blind"] == [
        "tokens",
        "no_progress",
    ]
    assert "blind" not in summary_of(model(trace, 2), tool(trace, 3, {}, "fine"))


def test_the_first_budget_that_matches_applies():
    world = World(budgets=[{"name": "batch", "when": {"service": "batch-*"}, "turns": 2}])
    batch, other = new_trace(), new_trace()
    world.send(*turns(batch, 3), service="batch-eu")
    world.send(*turns(other, 8))
    assert (world.trip(batch), world.trip(other)) == ("turns", None)
    world.send(model(other, 10))
    assert world.trip(other) == "turns"


@pytest.mark.parametrize(
    ("when", "said"), [({"agent": "coder"}, "gen_ai.agent.name"), ({"attributes": {"plan": "coder"}}, "plan")]
)
def test_a_budget_can_be_chosen_by_a_root_that_comes_last(when, said):
    world, coder, helper = World(budgets=[{"name": "long", "when": when, "turns": 50}]), new_trace(), new_trace()
    world.send(*turns(coder, 20), *turns(helper, 20))
    world.send(root(coder, {said: "coder"}), root(helper, {said: "helper"}))
    assert (world.trip(coder), world.trip(helper)) == (None, "turns")


def test_an_observed_trip_stops_nothing_and_is_not_inherited(trace):
    world = World(budgets=[{"mode": "observe"}])
    world.send(*turns(trace, 9))
    assert world.ask(trace, "model") is None
    assert world.hot.spans(trace, "spanward.would_abort")[0].status.code == 0
    world.restart(budgets=[{"mode": "enforce"}])
    assert world.ask(trace, "tool") is None
    world.send(root(trace))
    world.settle()
    assert (world.summary(trace)["reasons"], world.breaker.requests, world.cold.in_full(trace)) == (
        ["would_abort"],
        [],
        [],
    )
    assert world.ask(trace, "model") == "turns"


def test_a_trip_stands_under_a_more_generous_policy(world, trace):
    world.send(*turns(trace, 9))
    world.restart(budgets=[{"turns": 100}])
    assert world.ask(trace, "model") == "turns"


def agent(trace, number, name, *, at, until, parent=1):
    one = span(
        trace, number, {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}, at=at, parent=parent
    )
    one.end_time_unix_nano = span(trace, number, at=until).end_time_unix_nano
    return one


@pytest.mark.parametrize("error", [None, "the file is missing"])
@pytest.mark.parametrize(
    ("names", "side_by_side", "is_loop"),
    [("abcd", True, False), ("aaaa", True, False), ("abcd", False, False), ("aaaa", False, True)],
)
def test_calls_repeat_only_within_one_agent(trace, names, side_by_side, is_loop, error):
    times = [{"at": 1, "until": 50} if side_by_side else {"at": 10 * n, "until": 10 * n + 9} for n in range(1, 5)]
    agents = [agent(trace, number, name, **own) for number, name, own in zip(range(2, 6), names, times, strict=True)]
    reads = [tool(trace, 10 * n + 5, {"path": "README"}, "Hello", parent=n + 1, error=error) for n in range(1, 5)]
    assert (rule(*reads, *agents) is not None) == is_loop


def test_subagents_that_one_tool_starts_in_turn_are_not_one_agent(trace):
    spans = []
    for number in (10, 20, 30, 40):
        task = tool(trace, number, {"task": number}, "done", tool_name="task")
        helper = agent(trace, number + 1, "helper", at=number + 1, until=number + 3, parent=number)
        spans += [tool(trace, number + 2, {"path": "README"}, error="it is missing", parent=number + 1), helper, task]
    assert rule(*spans) is None


def test_a_loop_is_seen_at_a_checkpoint_once_the_steps_round_its_calls_have_come(world, trace):
    world.send(
        tool(trace, 3, {}, error="it broke", parent=2), span(trace, 2), tool(trace, 5, {}, error="it broke", parent=4)
    )
    assert world.ask(trace, "tool") is None
    world.send(span(trace, 4))
    assert world.ask(trace, "model") == "repeated_failures"


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (f"{FOLDER}/Basket.tsx", f"{FOLDER}/Button.tsx"),
        (f"cat {FOLDER}/a.txt", f"cat {FOLDER}/b.txt"),
        ("Find all the deliveries of the customer called Jo", "Find all the deliveries of the customer called Al"),
    ],
)
def test_arguments_that_name_different_things_differ(trace, one, other):
    assert rule(*failures(trace, {"what": one}, {"what": other})) is None


@pytest.mark.parametrize(
    ("result", "is_loop"),
    [
        (
            lambda n: json.dumps(
                {"done": 0, "durationMs": 7**n, "request_id": f"r{n}x", "at": f"2026-01-01T00:00:0{n}Z"}
            ),
            True,
        ),
        (lambda n: "E  no tests ran\n" * 90 + f"1 failed in {7**n}.5s", True),
        (lambda n: f"Chunk ID: {n}f\nWall time: {7**n} seconds\n" + "nothing new\n" * 90, True),
        (lambda n: json.dumps({"done": n, "durationMs": 7}), False),
        (lambda n: "a line\n" * 90 + f"{n}" + "a line\n" * 90, False),
        (lambda n: f"2026-01-01T00:00:0{n}", False),
    ],
)
def test_a_time_or_a_request_id_is_no_progress(trace, result, is_loop):
    assert (rule(*(tool(trace, number, {}, result(number)) for number in range(2, 6))) == "no_progress") == is_loop


def test_a_bare_type_of_error_is_no_evidence(trace):
    summary = summary_of(*(tool(trace, number, attributes={"error.type": "tool_error"}) for number in range(2, 8)))
    assert (summary.get("rule"), "repeated_failures" in summary["blind"]) == (None, True)


def test_a_span_that_is_no_call_trips_a_duration_as_it_arrives():
    world, trace = World(budgets={"duration": "30s"}), new_trace()
    world.send(first := model(trace, 2))
    late = span(trace, 3)
    late.start_time_unix_nano = late.end_time_unix_nano = first.end_time_unix_nano + 60 * 10**9
    assert world.trip(trace) is None
    world.send(late)
    assert world.trip(trace) == "duration"
