import pytest

from spanward_processors.otlp.signals import RawRequest
from spanward_processors.pipeline import control
from spanward_processors.pipeline.steps import finish
from tests.support.spans import model, new_trace, request, root, tool, turns
from tests.support.world import World


def test_turns_and_reservations_add_up_across_a_restart(world, trace):
    world.send(*turns(trace, 5))
    assert [world.ask(trace, "model") for _ in range(2)] == [None, None]
    world.restart()
    assert world.ask(trace, "model") is None
    assert world.answer.remaining == {"turns": 0, "tokens": 50_000 - 550}
    assert world.ask(trace, "model") == world.trip(trace) == "turns"


def test_a_failed_call_closes_its_reservation_and_costs_no_turn(world, trace):
    world.ask(trace, "model")
    world.send(model(trace, 2, 0, {"gen_ai.usage.output_tokens": 0}, error="429"))
    world.ask(trace, "none")
    assert world.answer.remaining["turns"] == 8


def test_a_call_id_reserves_once_and_can_be_given_back(world, trace):
    left = []
    for step, call_id in [("model", "a"), ("model", "a"), ("model", "b"), ("none", "a"), ("none", "a"), ("none", "c")]:
        world.ask(trace, step, call_id=call_id)
        left.append(world.answer.remaining["turns"])
    assert left == [7, 7, 6, 7, 7, 7]


def test_a_checkpoint_decides_what_was_waiting_for_more_spans(world, trace):
    for number in range(2, 6):
        assert world.ask(trace, "tool") is None
        world.send(tool(trace, number, {"page": 1}, "empty"))
    assert (world.trip(trace), world.ask(trace, "model")) == (None, "no_progress")


def test_a_checkpoint_keeps_the_time_and_the_count_of_tool_calls():
    world, slow, busy = World(budgets=[{"duration": "1m", "tool_calls": 1}]), new_trace(), new_trace()
    world.ask(slow, "model")
    world.send(tool(busy, 2))
    assert world.ask(busy, "tool") == "tool_calls"
    world.wait(61)
    assert world.ask(slow, "none") == "duration"


def test_an_abort_outlives_the_runs_records(world, trace):
    world.send(*turns(trace, 9), root(trace))
    for _ in range(3):
        world.wait(86_400)
    world.restart()
    assert len(world.spool.records[trace]) == 1
    assert world.ask(trace, "tool") == "turns"
    world.settle()
    assert len(world.breaker.made(trace, "abort")) == len(world.cold.made(trace, "summary")) == 1


def test_a_long_pause_does_not_refill_the_budget(world, trace):
    world.send(*turns(trace, 5))
    for _ in range(3):
        world.wait(3600)
    world.send(*turns(trace, 4, first=7))
    assert world.trip(trace) == "turns"


@pytest.mark.parametrize("asked", [True, False])
def test_the_summary_says_whether_the_agent_was_told(world, trace, asked):
    world.send(*turns(trace, 9), root(trace))
    if asked:
        world.ask(trace, "tool")
    world.settle()
    assert world.summary(trace)["agent_told"] is asked


def test_a_lift_gives_a_fresh_allowance_and_keeps_the_totals(world, trace):
    world.send(*turns(trace, 9))
    control.lift(world.pipeline, trace, "ada", "a known long job", world.now)
    world.restart()
    world.send(*turns(trace, 8, first=11))
    assert (world.ask(trace, "tool"), world.ask(trace, "model")) == (None, "turns")
    world.send(root(trace))
    world.settle()
    assert len({abort.span_id for abort in world.breaker.spans(trace, "spanward.abort")}) == 2
    assert world.breaker.made(trace, "lift") == [
        {"spanward.breaker.by": "ada", "spanward.breaker.message": "a known long job"}
    ]
    assert world.summary(trace)["turns"] == 17


def test_a_quota_stops_the_run_that_uses_most_and_spares_the_others():
    world = World(pools=[{"model": "big-model", "tokens_per_minute": 10_000}])
    rogue, neighbour, elsewhere = new_trace(), new_trace(), new_trace()
    world.send(model(rogue, 2, 7000), model(elsewhere, 2, 20_000, {"gen_ai.request.model": "other-model"}))
    world.restart()
    for number in range(2, 5):
        world.send(model(neighbour, number, 600))
    assert [world.ask(one, "model") for one in (rogue, neighbour, elsewhere)] == ["tokens_per_minute", None, None]


def test_a_quota_forgets_after_a_minute_and_ignores_a_backlog():
    world, first, late = World(pools=[{"service": "*", "tokens_per_minute": 10_000}]), new_trace(), new_trace()
    world.send(model(first, 2, 7000))
    world.wait(62)
    world.send(model(first, 3, 7000, at=62_000), model(late, 2, 40_000))
    assert (world.trip(first), world.trip(late)) == (None, None)


def test_a_conversation_has_one_total_for_all_its_runs():
    world = World(pools=[{"conversation": "*", "tokens": 1000}])
    first, second, third, other = (new_trace() for _ in range(4))
    world.send(model(first, 2, 600))
    world.send(root(first, {"session.id": "talk"}))
    world.wait(3600)
    world.restart()
    for one, name in ((second, "talk"), (other, "chat")):
        world.send(model(one, 2, 600, {"gen_ai.conversation.id": name}))
    assert [world.trip(one) for one in (first, second, other)] == [None, "conversation_tokens", None]
    assert world.ask(third, "model", conversation="talk") == "conversation_tokens"
    control.lift(world.pipeline, third, "ada", "paid for more", world.now)
    assert world.ask(third, "model") is None


def test_a_conversations_total_is_forgotten_without_a_restart():
    world = World(pools=[{"conversation": "*", "tokens": 1000}], sampling={"remember": "1h"})
    trips = []
    for pause in (3601, 3599, 0):
        world.send(model(trace := new_trace(), 2, 600, {"session.id": "talk"}), root(trace))
        trips.append(world.trip(trace))
        world.wait(pause)
    assert trips == [None, None, "conversation_tokens"]


def test_a_long_pause_does_not_change_the_budget(trace):
    world = World(budgets=[{"name": "long", "when": {"service": "shop"}, "turns": 100}])
    world.send(*turns(trace, 20))
    for _ in range(3):
        world.wait(3600)
    assert (world.ask(trace, "model"), world.answer.remaining["turns"]) == (None, 79)


@pytest.mark.parametrize("answered", [True, False])
def test_giving_back_a_call_frees_one_turn_whichever_span_came_first(world, trace, answered):
    world.ask(trace, "model", call_id="given back")
    world.ask(trace, "model", call_id="other")
    world.send(model(trace, 2) if answered else model(trace, 2, 0, {"gen_ai.usage.output_tokens": 0}, error="429"))
    world.ask(trace, "none", call_id="given back")
    assert world.answer.remaining["turns"] == 7


def test_a_finished_run_does_not_shield_a_runaway_nor_an_observed_pool_a_budget():
    world, done, rogue = World(pools=[{"model": "*", "tokens_per_minute": 10_000}]), new_trace(), new_trace()
    world.send(model(done, 2, 7000), root(done))
    world.send(model(rogue, 2, 2600))
    assert (world.trip(done), world.trip(rogue)) == (None, "tokens_per_minute")
    world.restart(pools=[{"model": "*", "tokens_per_minute": 10_000, "mode": "observe"}])
    world.send(model(large := new_trace(), 2, 60_000))
    assert world.trip(large) == "tokens"


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("pool", [{"conversation": "*", "tokens": 1000}, {"model": "*", "tokens_per_minute": 1200}])
def test_a_pool_is_charged_once_for_spans_that_are_counted_before_they_are_stored(trace, pool, restarts):
    def count_only(number):
        finish(world.pipeline.counting_only(RawRequest.of(request(spans[number])), trace, lambda: world.now))
        return world.ask(trace, "none")

    world, spans = World(pools=pool), [model(trace, number, 590, {"session.id": "talk"}) for number in (2, 3)]
    assert count_only(0) is None
    if restarts:
        world.restart()
    world.send(spans[0])
    assert world.ask(trace, "none") is None
    assert count_only(1) in ("conversation_tokens", "tokens_per_minute")


BY_AGENT = [{"name": "research", "when": {"agent": "research*"}, "turns": 20}]


def test_an_agent_named_at_a_checkpoint_chooses_the_budget_across_a_restart_and_a_new_policy(trace):
    world = World(budgets=BY_AGENT)
    world.ask(trace, "none", conversation="chat-7", agents=("triage", "researcher"))
    world.restart(budgets=[BY_AGENT[0] | {"when": {"agent": ["writer", "researcher"]}}])
    world.send(*turns(trace, 12))
    assert world.ask(trace, "model") is None
    assert (world.answer.remaining["turns"], world.pipeline.runs[trace].tally.conversation) == (7, "chat-7")


def test_only_a_name_that_changes_something_is_stored(trace):
    world = World(budgets=BY_AGENT)
    for _ in range(3):
        world.ask(trace, "none", agents=("triage", "researcher", "research-2"))
    assert [record.agents for _, record in world.spool.read(trace)] == [("researcher",)]


def test_another_agent_gets_the_default_budget(trace):
    world = World(budgets=BY_AGENT)
    world.send(*turns(trace, 8))
    assert world.ask(trace, "model", agents=("triage",)) == "turns"


def test_a_subagent_that_ends_first_does_not_rule_out_the_budget_of_the_agent_above(trace):
    world = World(budgets=BY_AGENT)
    world.send(*(model(trace, number, attributes={"gen_ai.agent.name": "helper"}) for number in range(2, 12)))
    world.send(root(trace, {"gen_ai.agent.name": "researcher"}))
    world.settle()
    assert world.ask(trace, "none") is None


def test_a_checkpoint_names_the_service_and_attributes_before_any_span(trace):
    world = World(budgets=[{"name": "free", "when": {"service": "shop", "attributes": {"plan": "free"}}, "turns": 1}])
    named = (("service.name", "shop"), ("plan", "free"), ("user.id", "u-1"), ("unasked", "x"))
    assert world.ask(trace, "model", attributes=named) is None
    world.restart()
    assert world.ask(trace, "model") == "turns"
    tally = world.pipeline.runs[trace].tally
    assert (tally.service, tally.user, "unasked" in tally.attributes) == ("shop", "u-1", False)
