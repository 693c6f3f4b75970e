"""Each real framework under the default budget, with the calls counted at the model server."""

import pytest

from tests.integration.frameworks import scripts
from tests.integration.frameworks.environments import FRAMEWORKS
from tests.integration.frameworks.model_server import ANSWER, Reply
from tests.support.gateway import eventually

SHAPES = {
    "agent_framework": ["subagent", "handoff", "retrying", "unprotected_subagent", "later_middleware"],
    "autogen": ["subagent", "handoff", "round_robin", "unprotected_subagent", "society", "filtered", "custom"],
    "langgraph": [
        "subagent",
        "retrying",
        "hand_built",
        "synchronous",
        "own_callbacks",
        "configured_chain",
        "events",
        "subgraph",
    ],
    "openai_agents": [
        "subagent",
        "handoff",
        "retrying",
        "unprotected_subagent",
        "later_hooks",
        "cloned",
        "resumed_after_handoff",
    ],
    "pydantic_ai": ["subagent", "retrying", "options_of_the_call", "overridden", "wrapped", "fallback"],
    "semantic_kernel": [
        "subagent",
        "handoff",
        "prompt_function",
        "unprotected_subagent",
        "kernel_of_the_call",
        "later_service",
    ],
    "vercel": ["subagent", "retrying"],
}
"""Functions in agents/. The Vercel example has no way to run outside `guard.run`, and ignores `in_run`."""
OPENINGS = {
    "subagent": [scripts.turn_to("specialist")],
    "handoff": [scripts.turn_to("specialist")],
    "unprotected_subagent": [scripts.turn_to("specialist")],
    "retrying": [scripts.outage()],
    "fallback": [scripts.outage()],
}

each_shape = pytest.mark.parametrize(
    ("framework", "shape"), [(framework, shape) for framework, shapes in SHAPES.items() for shape in shapes]
)
with_and_without_run = pytest.mark.parametrize(
    ("framework", "in_run"),
    [pytest.param(name, True, id=name) for name in SHAPES]
    + [pytest.param(name, False, id=f"{name}-without_run") for name in FRAMEWORKS],
)


@pytest.fixture(params=[False, True], ids=["plain", "streaming"])
def stream(request):
    return request.param


@pytest.fixture
def play(agents, models, framework, stream):
    """Runs the agent against a script, and returns the model and the outcome."""

    def play(script, **job):
        model = models.playing(script)
        outcome = agents(framework).run(model, stream=stream, **job)
        assert outcome.error is None, outcome.error
        return model, outcome

    return play


@with_and_without_run
def test_a_looping_agent_makes_exactly_eight_calls(play, in_run, stream):
    model, outcome = play(scripts.searches(), in_run=in_run)
    assert (outcome.aborted, model.calls, outcome.tool_runs) == ("turns", 8, 8)
    assert model.streamed == {stream}


@pytest.mark.parametrize(("framework", "shape"), [*((name, "agent") for name in SHAPES), ("langgraph", "hand_built")])
def test_an_agent_gets_the_budget_for_its_name(play, shape):
    model, outcome = play(scripts.searches(), shape=shape, name="researcher")
    assert (outcome.aborted, model.calls) == ("turns", 10)


@with_and_without_run
def test_a_failing_tool_is_run_exactly_twice(play, in_run):
    model, outcome = play(scripts.failing_updates(), in_run=in_run)
    assert (outcome.aborted, model.calls, outcome.tool_runs) == ("repeated_failures", 2, 2)


@with_and_without_run
def test_no_model_or_tool_call_follows_the_one_that_crosses_50000_tokens(play, in_run):
    model, outcome = play(scripts.searches(tokens=20_000, at_once=2), in_run=in_run)
    assert (outcome.aborted, model.tokens, outcome.tool_runs) == ("tokens", 60_000, 4)


@pytest.mark.parametrize("framework", SHAPES)
def test_a_healthy_run_that_uses_its_whole_budget_is_untouched_and_counted_exactly(play, cold):
    model, outcome = play([*scripts.searches(7, tokens=6_250), Reply(tokens=6_250)])
    assert (outcome.answer, model.calls, model.tokens, outcome.tool_runs) == (ANSWER, 8, 50_000, 7)

    (summary,) = eventually(lambda: cold.made(bytes.fromhex(outcome.trace_id), "summary"))
    counted = {name.removeprefix("spanward.run."): value for name, value in summary.items()}
    assert counted["input_tokens"] + counted["output_tokens"] == 50_000
    assert (counted["turns"], counted["tool_calls"], counted["tool_failures"]) == (8, 7, 0)
    assert "spanward.breaker.rule" not in summary


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_protecting_an_agent_twice_costs_it_no_turn(play):
    model, outcome = play(scripts.searches(), shape="protected_twice")
    assert (outcome.aborted, model.calls) == ("turns", 8)


@each_shape
def test_a_refused_model_call_reaches_the_caller_of_any_shape_of_agent(play, shape):
    model, outcome = play([*OPENINGS.get(shape, ()), *scripts.searches()], shape=shape, in_run=False)
    assert (outcome.aborted, model.calls) == ("turns", 8)


@each_shape
def test_a_refused_tool_call_reaches_the_caller_of_any_shape_of_agent(play, shape):
    model, outcome = play([*OPENINGS.get(shape, ()), *scripts.searches(tokens=30_000)], shape=shape, in_run=False)
    assert (outcome.aborted, model.tokens // 30_000, outcome.tool_runs) == ("tokens", 2, 1)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_what_cannot_be_guarded_is_refused(agents, models, framework):
    outcome = agents(framework).run(models.playing([]), shape="unguardable")
    assert "TypeError: Spanward cannot guard" in outcome.error


@pytest.mark.parametrize("framework", ["autogen"])
def test_an_agent_whose_parts_are_not_where_they_were_tested_is_refused(agents, models, framework):
    outcome = agents(framework).run(models.playing([]), shape="with_parts_elsewhere")
    assert "cannot guard this AssistantAgent: it has no _model_client" in outcome.error


@pytest.mark.parametrize("framework", ["agent_framework"])
def test_each_attempt_of_a_middleware_that_came_with_the_call_meets_a_checkpoint(play):
    model, outcome = play(scripts.searches(), shape="middleware_of_the_call")
    assert (outcome.aborted, model.calls) == ("turns", 8)
    model, outcome = play(scripts.searches(tokens=60_000), shape="middleware_of_the_call")
    assert (outcome.aborted, model.calls) == ("tokens", 1)


@pytest.mark.parametrize("framework", ["autogen"])
@pytest.mark.parametrize(("tokens", "rule", "runs"), [(500, None, 1), (60_000, "tokens", 0)])
def test_running_code_is_a_tool_call(play, tokens, rule, runs):
    _, outcome = play([Reply(tokens=tokens)], shape="writing_code")
    assert (outcome.aborted, outcome.tool_runs) == (rule, runs)


@pytest.mark.parametrize("framework", ["autogen"])
def test_a_refused_tool_does_not_pass_for_the_answer(play):
    model, outcome = play(scripts.searches(tokens=60_000), shape="one_step_with_workbench", in_run=False)
    assert (outcome.aborted, model.calls, outcome.tool_runs) == ("tokens", 1, 0)


@pytest.mark.parametrize("framework", ["langgraph"])
def test_each_attempt_of_a_retried_tool_meets_a_checkpoint(play):
    model, outcome = play(scripts.failing_updates(), shape="retrying", in_run=False)
    assert (outcome.aborted, model.calls, outcome.tool_runs) == ("repeated_failures", 1, 2)


@pytest.mark.parametrize("framework", ["openai_agents"])
def test_an_agent_keeps_its_own_hooks(play):
    _, outcome = play(scripts.searches(1), shape="with_hooks")
    assert outcome.answer == "model tool model"
