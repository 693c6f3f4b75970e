"""The totals of all the traffic."""

from collections import Counter

import pytest

from spanward_processors.pipeline import control
from spanward_processors.run.records import AbortUnreported
from tests.recordings import recordings
from tests.support.gateway import eventually
from tests.support.spans import model, new_trace, root, span, tool, turns
from tests.support.world import World


def column(table, name):
    return {key[1:]: value for key, series in table.items() if (value := getattr(series, name))}


def agent(name, **more):
    return {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name} | more


@pytest.mark.parametrize("settling", ["at the end", "after each request, the last first"])
def test_the_totals_are_the_truth_of_the_recordings(settling):
    world, truth = World(), Counter()
    for recording in recordings():
        if recording.scenario in ("one_tool_error", "model_429"):
            truth.update({name: value for name, value in recording.truth.items() if type(value) is int} | {"runs": 1})
            for request in recording.requests()[:: 1 if settling == "at the end" else -1]:
                world.send(request)
                world.wait(0 if settling == "at the end" else 3)
    world.settle()
    runs, models, tools = world.pipeline.meter.tables
    sources = {
        "runs": (runs, "count"), "model_calls": (models, "turns"), "input_tokens": (models, "input_tokens"),
        "output_tokens": (models, "output_tokens"), "tool_calls": (tools, "count"),
        "tool_failures": (tools, "failures"),
    }  # fmt: skip
    assert {
        name: sum(getattr(one, field) for one in table.values()) for name, (table, field) in sources.items()
    } == truth


def test_a_subagent_pays_for_its_own_calls(trace):
    world = World(prices={"big-*": {"input": 1e6, "output": 0}})
    inner = span(trace, 3, agent("researcher")), model(trace, 4, 7, parent=3), tool(trace, 5, parent=3, error="no")
    world.send(model(trace, 2, 100), *inner, root(trace, agent("planner")))
    world.settle()
    runs, models, tools = world.pipeline.meter.tables
    assert column(models, "cost") == {("planner", "big-model"): 100, ("researcher", "big-model"): 7}
    assert (column(runs, "failures"), column(tools, "failures")) == ({("planner",): 1}, {("researcher", "search"): 1})
    assert (runs["shop", "planner"].buckets.index(1), world.summary(trace)["agent"]) == (4, "planner")


def test_a_late_span_adds_only_itself_even_after_a_restart(world, trace):
    world.send(root(trace, agent("clerk", **{"gen_ai.usage.input_tokens": 300})))
    world.settle()
    assert column(world.pipeline.meter.tables.models, "input_tokens") == {("clerk", ""): 300}
    world.restart()
    for number in (2, 3, 4, 5):
        world.send(model(trace, number))
        world.settle()
    runs, models, _ = world.pipeline.meter.tables
    assert (column(runs, "count"), column(models, "turns")) == ({}, {("clerk", "big-model"): 4})
    assert column(models, "input_tokens") == {("clerk", "big-model"): 100}


def test_calls_before_a_lift_are_counted(world, trace):
    world.send(*turns(trace, 9))
    control.lift(world.pipeline, trace, "ops", "go on", world.now)
    world.send(model(trace, 20), root(trace))
    world.settle()
    assert column(world.pipeline.meter.tables.models, "input_tokens") == {("", "big-model"): 1000}


@pytest.mark.parametrize("bound", [{"max_values": 3}, {"max_series": 3}])
def test_labels_are_bounded_and_the_total_stays_exact(trace, bound):
    world = World(metrics=bound)
    world.send(*(tool(trace, number, tool_name=f"tool-{number}") for number in range(2, 52)), root(trace))
    world.settle()
    calls = column(world.pipeline.meter.tables.tools, "count")
    assert [count for (_, name), count in calls.items() if name == "<other>"] == [47]
    assert sum(calls.values()) == 50


def test_an_abort_is_unheard_once_if_the_run_ends_or_goes_on_untold(world):
    told, ended, running = traces = new_trace(), new_trace(), new_trace()
    for trace in traces:
        world.send(*turns(trace, 9))
    world.ask(told, "model")
    world.send(root(told), root(ended))
    for number in (20, 21):
        world.wait(61)
        world.restart()
        world.send(*(model(trace, number) for trace in traces))
    assert [sum(isinstance(one, AbortUnreported) for _, one in world.spool.read(trace)) for trace in traces] == [
        0,
        1,
        1,
    ]
    assert world.pipeline.runs[running].is_open


def test_a_gateway_shows_findings_and_scrubbed_metrics_everywhere(serve, new_backend):
    cold = new_backend()
    gateway = serve({"metrics": {"export_every": "1s"}, "workspaces": {"cold": cold.workspace()}})
    text = gateway.fetch(f"{gateway.admin}/metrics")[1].decode()
    assert 'spanward_findings_total{name="stranded_action",severity="high"} 0.0' in text
    assert 'spanward_trips_total{mode="enforce",rule="turns"} 0.0' in text
    assert "\nrollback_failure_rate 0.0" in text

    heavy, trace, refused = new_trace(), new_trace(), {"gen_ai.usage.output_tokens": 0, "error.type": "RateLimitError"}
    gateway.send(model(heavy, 2, 500), root(heavy, agent("for ann@example.com")))
    calls = [model(trace, number, 0, refused) for number in range(2, 7)]
    gateway.send(*calls, span(trace, 9, name="spanward.escalation"), root(trace, agent("for bob@example.com")))
    eventually(lambda: gateway.metric("agent_runs_total", agent="for <EMAIL_ADDRESS>") == 2)
    assert (gateway.metric("tokens_total", type="input"), gateway.metric("model_failures_total")) == (500, 5)
    assert (gateway.metric("findings_total", name="rate_limit_burst"), gateway.metric("escalations_total")) == (1, 1)
    assert b"example.com" not in gateway.fetch(f"{gateway.admin}/metrics")[1]

    def exported():
        groups = [group for one in list(cold.requests) for group in getattr(one, "resource_metrics", [])]
        points = [
            point
            for group in groups
            for metric in group.scope_metrics[0].metrics
            if metric.name == "spanward_model_duration_seconds"
            for point in metric.histogram.data_points
        ]
        return any((point.count, sum(point.bucket_counts)) == (6, 6) for point in points)

    eventually(exported)
    assert "example.com" not in cold
    shown = gateway.command("show", trace.hex()).stdout
    assert f"the run {heavy.hex()} had used most" in shown
    assert "failed  rate_limit_burst" in shown
