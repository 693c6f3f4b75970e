import asyncio
import random
import time
from contextlib import closing

import apsw

from spanward_collector.exporters.local.index import MINUTE
from spanward_collector.exporters.local.reading import spenders
from spanward_collector.exporters.local.search import Query, find_runs
from spanward_processors.otlp.signals import RawRequest
from tests.recordings import recordings
from tests.support.spans import model, new_trace, root, span, tool, turns
from tests.support.stored import cold_over_time

ALWAYS = 0, 2**62


def found(world, **having):
    return [one.entry.trace_id for one in find_runs(world.folder, Query(having), 1000)]


def rows_in(path):
    with closing(apsw.Connection(str(path))) as database:
        return [database.execute(f"SELECT count(*) FROM {table}").get for table in ("runs", "tags", "minutes")]


def test_runs_are_found_by_any_mix_of_tags_a_page_at_a_time(new_world):
    world, chance, runs = new_world(), random.Random(1), []
    for _ in range(40):
        trace, service, name = new_trace(), chance.choice(["shop", "a,b"]), chance.choice(["pay", 'é"' * 70])
        error, count = chance.choice([None, "no"]), chance.choice([1, 9])
        world.send(*turns(trace, count), tool(trace, 20, tool_name=name), root(trace, error=error), service=service)
        tags = {"service": service, "tool": name, "reason": error and "error", "rule": count > 8 and "turns"}
        runs.insert(0, (trace, {kind: value for kind, value in tags.items() if value}))
    world.store()
    for _, tags in runs:
        having = dict(chance.sample(sorted(tags.items()), chance.randint(0, len(tags))))
        listed = []
        while page := find_runs(world.folder, Query(having), 7, listed[-1].place if listed else None):
            listed += page
        assert [one.entry.trace_id for one in listed] == [one for one, its in runs if having.items() <= its.items()]
    starts = [one.entry.started for one in find_runs(world.folder, Query(), 40)]
    between = find_runs(world.folder, Query(since=starts[9], until=starts[4]), 40)
    assert [one.entry.started for one in between] == starts[5:10]


def test_a_run_is_listed_while_it_is_open_and_summed_up_once(new_world):
    world, trace = new_world(prices={"big-model": {"input": 1000, "output": 0}}), new_trace()
    world.send(tool(trace, 3, error="no"))
    world.store_now()
    (listed,) = find_runs(world.folder, Query({"tool": "search"}), 5)
    assert (listed.entry.reasons, listed.workspaces) == (None, ["hot"])
    world.send(model(trace, 2), root(trace, {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "clerk"}))
    world.store()
    world.send(span(trace, 4, {"guardrail.blocked": True}))
    world.store()
    (listed,) = find_runs(world.folder, Query({"tool": "search", "reason": "guardrail"}), 5)
    assert (listed.entry.name, listed.entry.agent, listed.workspaces) == ("run", "clerk", ["hot", "cold"])
    (total,) = cold_over_time(world.folder, *ALWAYS)
    assert (total.runs, total.reasons, total.input_tokens, total.cost) == (1, "guardrail,error", 100, 0.1)
    assert total.payload_bytes > total.metadata_bytes > 0
    assert cold_over_time(world.folder, *ALWAYS, service="other") == []


def test_a_straggler_does_not_wipe_out_its_runs_totals(new_world):
    world, trace = new_world(), new_trace()
    world.send(*turns(trace, 3), root(trace))
    world.store()
    world.wait(601)
    world.send(span(trace, 9, error="late"))
    world.wait(601)
    world.store()
    (listed,) = find_runs(world.folder, Query(), 5)
    assert (listed.entry.name, listed.entry.turns, listed.entry.reasons) == ("run", 3, "error")


def test_the_tools_of_every_convention_are_tagged(new_world):
    world = new_world()
    for recording in [one for one in recordings() if one.scenario == "ok"]:
        for message in recording.requests():
            world.pipeline.accept(RawRequest.of(message), world.now)
    old = new_trace()
    world.send(span(old, 2, {"traceloop.span.kind": "tool", "traceloop.entity.name": "pay"}), root(old))
    called = {
        trace: {call.name for call in world.pipeline.runs[trace].tally.spending.tool_calls.in_order}
        for trace in world.pipeline.deadlines
    }
    world.store()
    assert {one.entry.trace_id: set(one.entry.tools) for one in find_runs(world.folder, Query(), 100)} == called
    assert found(world, tool="pay") == [old]


def test_erasure_and_retention_leave_nothing_in_the_index(new_world):
    world, kept, erased = new_world(), new_trace(), new_trace()
    world.send(model(kept, 2), root(kept))
    world.send(tool(erased, 2, tool_name="telltale"), root(erased), service="only-theirs")
    world.store()
    cold, path = world.local["cold"], world.folder.workspace("cold")
    asyncio.run(cold.erase([erased]))
    assert (found(world), rows_in(path)) == ([kept], [1, 2, 1])
    stored = b"".join(one.read_bytes() for one in path.parent.glob("cold.db*"))
    assert not [word for word in (erased, b"telltale", b"only-theirs") if word in stored]
    asyncio.run(cold.expire(time.time() + 1))
    assert rows_in(path) == [0, 0, 0]


def test_a_long_runs_spend_belongs_to_the_minutes_of_its_calls(new_world):
    world, trace = new_world(prices={"big-model": {"input": 1000, "output": 0}}), new_trace()
    calls = [model(trace, 2, 100, at=-67 * 60_000), model(trace, 3, 2000, at=-25 * 60_000), model(trace, 4, 300)]
    world.send(*calls, root(trace, at=-68 * 60_000))
    world.store()
    hour = Query(since=calls[2].start_time_unix_nano - 60 * MINUTE, overlapping=True)
    assert [one.entry.trace_id for one in find_runs(world.folder, hour, 5)] == [trace]
    slices = cold_over_time(world.folder, hour.since, hour.until)
    assert [(one.runs, one.input_tokens, one.cost) for one in slices] == [(0, 2000, 2), (0, 300, 0.3)]
    assert sum(one.input_tokens for one in cold_over_time(world.folder, *ALWAYS)) == 2400
    for by, name in (("service", "shop"), ("model", "big-model")):
        ((spender,), _) = spenders(world.folder, by, hour, 5, None)
        assert spender[:5] == (name, 1, 2300, 20, 2.3)
    asyncio.run(world.local["cold"].erase([trace]))
    assert cold_over_time(world.folder, *ALWAYS) == []
