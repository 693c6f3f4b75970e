"""What the console makes of real frameworks' recordings and of odd runs, without a gateway."""

import orjson
import pytest
import yaml

from spanward_collector.console.parameters import PageOfEntries, PageOfSpans, WhatIf, parse
from spanward_collector.console.views.conversation import of_run
from spanward_collector.console.views.listing import row
from spanward_collector.console.views.run import describe_run
from spanward_collector.console.views.sources import Sources
from spanward_collector.console.views.spans import describe_span, waterfall
from spanward_collector.console.views.what_if import what_if
from spanward_collector.exporters.local.index import Entry
from spanward_collector.exporters.local.search import Listed
from spanward_processors.export.pending import Workspace
from spanward_processors.otlp.signals import spans_in
from tests.recordings import recordings
from tests.support.spans import model, new_trace, root, span, tool
from tests.support.stored import StoredWorld
from tests.support.world import World


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    stored = StoredWorld(tmp_path_factory.mktemp("views"))
    yield stored
    stored.close()


def play(world):
    for recording in recordings():
        for request in recording.requests():
            world.send(request)


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    play(stored := StoredWorld(tmp_path_factory.mktemp("played")))
    stored.store()
    yield stored
    stored.close()


def shown(world, *items):
    """The run, and each of its spans in full."""
    for item in items:
        world.send(item)
    last = next(one for one in reversed(items) if not hasattr(one, "resource_logs"))
    trace = last.trace_id if hasattr(last, "trace_id") else next(spans_in(last)).trace_id
    world.store()
    sources = Sources(world.folder, tuple(Workspace), world.pipeline.policy)
    asked = sources, trace, None
    spans = [describe_span(*asked, one["span_id"]) for one in waterfall(*asked, PageOfSpans())["spans"]]
    return orjson.loads(orjson.dumps([describe_run(*asked), spans]))


@pytest.mark.parametrize("recording", [one for one in recordings() if one.scenario == "retry_loop"], ids=str)
def test_a_frameworks_loop_is_readable(world, recording):
    run, spans = shown(world, *recording.requests())
    assert len(run["by_turn"]) == run["turns"] == recording.truth["model_calls"]
    assert run["repeats"]["is_cause"]
    assert all(call["arguments"] and call["error"] for call in run["repeats"]["calls"])
    said = {(one["role"], part["kind"]) for step in spans for one in step["messages"] for part in one["parts"]}
    assert {("user", "text"), ("assistant", "tool_call")} <= said


EVERY_FRAMEWORK = [*recordings(), *recordings("more_recordings")]


@pytest.mark.parametrize("recording", [one for one in EVERY_FRAMEWORK if one.scenario == "one_tool_error"], ids=str)
def test_a_frameworks_run_reads_as_one_conversation(world, recording):
    run, spans = shown(world, *recording.requests())
    sources = Sources(world.folder, tuple(Workspace), world.pipeline.policy)
    entries = of_run(sources, bytes.fromhex(run["trace_id"]), None, PageOfEntries())["entries"]
    turns = [one for one in entries if one["kind"] == "turn"]
    calls = [call for one in entries for call in one.get("calls", ())]
    assert len(turns) == run["turns"] == sum(one["tokens"] is not None for one in spans)
    assert len(calls) == run["tool_calls"]
    assert [len(one["calls"]) for one in turns] == [1, 1, 1, 0]
    assert all(call["arguments"] and (call["result"] or call["error"]) for call in calls)
    assert all(one["tool"]["arguments"] for one in spans if one["tool"])
    if recording.framework != "mastra":  # whose model calls have no prompt
        assert [one.get("role") for one in entries] == ["system", "user", *[None] * 4]


def test_a_cycle_is_shown_twice_round(world):
    trace = new_trace()
    calls = [tool(trace, n, {}, "same", tool_name=["open", "close"][n % 2]) for n in range(2, 8)]
    run, _ = shown(world, *calls, root(trace))
    assert [call["tool"] for call in run["repeats"]["calls"]] == ["open", "close"] * 2


def test_the_sentence_names_the_failed_call_and_not_what_is_round_or_inside_it(world):
    trace = new_trace()
    inside = span(trace, 3, parent=2, name="POST", error="502")
    run, _ = shown(world, inside, tool(trace, 2, error="no courier\nat line 3"), root(trace, error="gave up"))
    assert run["why"][0]["sentence"] == "Kept because the tool search failed: no courier"


def test_each_write_has_the_fate_of_its_last_span(world):
    trace = new_trace()

    def guarded(number, name, action, state, effect="write"):
        said = {"run": "r", "number": action, "name": f"tool-{action}", "state": state, "effect": effect}
        return span(
            trace, number, {f"spanward.effect.{key}": one for key, one in said.items()}, name=f"spanward.{name}"
        )

    steps = [
        *(guarded(action + 1, "attempt", action, "done") for action in (1, 2, 3)),
        guarded(5, "attempt", 4, "done", "read"),
        guarded(6, "attempt", 5, "unknown"),
        guarded(7, "undo", 2, "undone"),
        guarded(8, "undo", 1, "undoing"),
        guarded(9, "escalation", 1, "stranded"),
    ]
    run, _ = shown(world, *steps, root(trace))
    assert [one["fate"] for one in run["side_effects"]["effects"]] == ["stranded", "in_doubt", "stands", "undone"]
    assert run["why"][0]["sentence"].startswith("A person is needed for tool-1")


def test_a_run_that_only_the_breaker_workspace_has_is_not_listed_as_open():
    unsummed = Entry(new_trace(), rule="turns")
    assert row(Listed(unsummed, [Workspace.BREAKER]))["is_settled"] is None
    assert row(Listed(unsummed, [Workspace.HOT, Workspace.BREAKER]))["is_settled"] is False


def test_spans_in_a_loop_with_odd_times_and_messages_are_all_shown(world):
    trace = new_trace()
    odd = {
        "gen_ai.input.messages": '[1, null, [], {"role": {}, "parts": [{"text": 2}, ' + "[" * 400 + "]" * 400 + "]}]"
    }
    steps = [span(trace, 2, parent=3, error=""), model(trace, 3, attributes=odd, parent=2), root(trace)]
    steps[0].start_time_unix_nano, steps[1].end_time_unix_nano = 0, 2**64 - 1
    assert len(shown(world, *steps)[1]) == 3


@pytest.mark.parametrize("limits", [{}, {"turns": "5", "tokens": "20k"}, {"repeated_failures": "3", "tool_calls": "4"}])
def test_a_what_if_stops_what_a_gateway_with_its_budgets_stops(played, limits):
    sources = Sources(played.folder, tuple(Workspace), played.pipeline.policy)
    answer = what_if(sources, parse(WhatIf, limits | {"limit": "500"}))
    gateway = World(**yaml.safe_load(answer["yaml"]))
    play(gateway)
    gateway.settle()
    aborted = {one.trace_id.hex() for one in gateway.breaker.spans(name="spanward.abort")}
    assert {run["trace_id"] for run in answer["runs"]} == aborted != set()


def test_an_escalation_that_has_healed_needs_nobody(world):
    trace, effect = (
        new_trace(),
        {"spanward.effect.run": "r", "spanward.effect.number": 1, "spanward.effect.name": "pay"},
    )
    steps = [
        span(trace, 2, effect | {"spanward.effect.state": "unknown"}, name="spanward.escalation"),
        span(trace, 3, effect | {"spanward.effect.state": "undone"}, name="spanward.undo"),
    ]
    run, _ = shown(world, *steps, root(trace))
    assert run["why"][0]["sentence"] == "The guard had called a person for pay. That is closed."


@pytest.mark.parametrize(
    ("typed", "written"), [("3h", "3h"), ("90", "90s"), ("1500ms", "1.5s"), ("1234567", "1234567s")]
)
def test_a_what_if_writes_a_duration_as_a_person_would(played, typed, written):
    sources = Sources(played.folder, (), played.pipeline.policy)
    answer = what_if(sources, parse(WhatIf, {"duration": typed}))
    assert yaml.safe_load(answer["yaml"])["budgets"][-1]["duration"] == written
