import asyncio
import csv
import io
import json
import math
from datetime import datetime

import pytest

from spanward_collector.errors import UserError
from spanward_collector.history.periods import parse_period
from tests.recordings import PERSONAL, recordings
from tests.recovery.test_formats import unpack
from tests.support.spans import model, new_trace, request, root, span, tool, turns

ELSEWHERE = {"otlp": {"endpoint": "http://127.0.0.1:1"}}


def agent(name):
    return {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}


def test_totals_are_the_recordings_truth_from_workspaces_and_from_files(new_world, run, record):
    chosen = [one for one in recordings() if one.scenario in ("ok", "model_429", "retry_loop")]
    world, requests = new_world(), [message for one in chosen for message in one.requests()]
    for message in requests:
        world.send(message)
    world.store()
    stored = json.loads(run("report", "--data", world.folder.path, "--json").stdout)
    read = json.loads(run("report", path := record("runs", requests), path, "--json", "--policy", "default").stdout)
    truth = [sum(one.truth[key] for one in chosen) for key in ("model_calls", "input_tokens", "output_tokens")]
    for table in ([stored["total"]], stored["usage"], stored["bursts"]):
        assert [sum(row[key] for row in table) for key in ("turns", "input_tokens", "output_tokens")] == truth
    assert (stored["total"]["runs"], stored["complete"]) == (len(chosen), True)
    assert [stored[name] for name in ("usage", "failures")] == [read[name] for name in ("usage", "failures")]
    assert stored["pruning"][0]["saved_bytes"] > 0


def test_cost_goes_to_the_subagent_and_late_spans_count(new_world, run, tmp_path):
    prices = {"big-model": {"input": 1000, "output": 0}, "small": {"input": 10, "output": 0}}
    world, trace = new_world(prices=prices), new_trace()
    small = model(trace, 4, 300, {"gen_ai.request.model": "small"}, parent=3)
    world.send(model(trace, 2), span(trace, 3, agent("scout")), small, root(trace, agent("lead")))
    world.store()
    assert json.loads(run("report", world.folder.path, "--json").stdout)["total"]["cost"] == 0.103
    world.send(model(trace, 5))
    world.store()
    (policy := tmp_path / "policy.yaml").write_text(json.dumps({"prices": prices}))
    usage = json.loads(run("report", world.folder.path, "--json", "--by", "agent", "--policy", policy).stdout)["usage"]
    assert [(row["agent"], row["turns"], row["cost"]) for row in usage] == [("lead", 2, 0.2), ("scout", 1, 0.003)]
    for narrowed, runs in {"--agent=sc*": 1, "--agent=other": 0, "--service=shop": 1, "--until=1h": 0}.items():
        assert json.loads(run("report", world.folder.path, "--json", narrowed).stdout)["total"]["runs"] == runs


def test_runs_and_agents_are_those_of_the_metrics(new_world, run):
    world, trace, health_check = new_world(), new_trace(), new_trace()
    world.send(model(trace, 2), model(trace, 3, 7, {"gen_ai.agent.name": "scout"}), root(trace, agent("lead")))
    world.send(root(health_check, name="GET /healthz"))
    world.store()
    report, tables = json.loads(run("report", world.folder.path, "--json").stdout), world.pipeline.meter.tables
    assert report["total"]["runs"] == sum(series.count for series in tables.runs.values()) == 1
    metered = {key[1]: series.input_tokens for key, series in tables.models.items()}
    assert {row["agent"]: row["input_tokens"] for row in report["usage"]} == metered == {"lead": 100, "scout": 7}


def test_what_replay_and_report_print_of_a_file_is_scrubbed(run, record):
    trace, left = new_trace(), {"spanward.branch.outcome": "abandoned", "spanward.branch.left": 1}
    path = record("runs", [request(
        tool(trace, 2, result=json.dumps({"password": "unguessable"})),
        span(trace, 3, left | {"spanward.branch.name": "ann@example.com unguessable"}, name="spanward.branch"),
        model(trace, 4),
        root(trace, agent("for ann@example.com"), name="GET /ann@example.com", error="failed"),
    )])  # fmt: skip
    replayed = run("replay", path, "--json").stdout
    assert json.loads(replayed)["evidence"]["branch_without_cleanup"]["span_ids"] == [f"{3:016x}"]
    for printed in (replayed, run("replay", path).stdout, run("report", path, "--json").stdout):
        assert ("<EMAIL_ADDRESS>" in printed, "ann@" in printed, "unguessable" in printed) == (True, False, False)


def test_without_cold_the_report_says_that_it_is_partial(new_world, run):
    world, good, bad = new_world(workspaces={"cold": ELSEWHERE}), new_trace(), new_trace()
    failure = tool(bad, 2, error="private words", attributes={"error.type": "Timeout"})
    world.send(*turns(good, 2), root(good), failure, root(bad, error="passed up"))
    world.store()
    done = run("report", "--data", world.folder.path)
    assert "too low" in done.stderr and "private words" not in done.stdout
    (line,) = [line for line in done.stdout.splitlines() if bad.hex() in line]
    assert line.split()[:5] == ["shop", "tool", "search", "Timeout", "1"]


def test_a_folder_of_format_1_is_read_and_left_as_it_is(run, tmp_path):
    unpack(1, tmp_path)
    before = (tmp_path / "cold.db").read_bytes()
    report = json.loads(run("report", "--data", tmp_path, "--json").stdout)
    assert report["total"]["turns"] == 19 and "no size on record" in str(report["notes"])
    assert (tmp_path / "cold.db").read_bytes() == before


def test_csv_keeps_text_as_text_and_numbers_as_numbers(run, record, tmp_path):
    names = {"=1+1": "'=1+1", "\t@x": "' @x", "a;-b": "a;'-b", 'caf\u00e9, "b"\nc': 'caf\u00e9, "b" c'}
    path = record("runs", [request(model(new_trace(), 2, 12345), service=name) for name in names])
    (policy := tmp_path / "policy.yaml").write_text("prices: {big-model: {input: 0.001, output: 0}}")
    run("report", path, "--policy", policy, "--out", out := tmp_path / "out.csv")
    assert out.read_bytes().startswith(b"\xef\xbb\xbfservice,") and out.read_bytes().count(b"\r\n") == 5
    rows = csv.DictReader(io.StringIO(out.read_text("utf-8-sig")))
    assert {(row["service"], row["input_tokens"], row["cost"]) for row in rows} == {
        (name, "12345", "0.000012345") for name in names.values()
    }


def test_periods_are_read_as_people_type_them():
    now = datetime(2026, 3, 15, 12)
    for text, bounds in {
        "2026-03-01..2026-03-07": [(3, 1), (3, 8)],
        "2026-02": [(2, 1), (3, 1)],
        "Yesterday": [(3, 14), (3, 15)],
        "2h..90m": [(3, 15, 10), (3, 15, 10, 30)],
    }.items():
        assert list(parse_period(text, now)) == [int(datetime(2026, *one).timestamp()) * 10**9 for one in bounds]
    assert parse_period("1w", now) == parse_period("7d..", now)
    for text in ("01/02/2026", "2026-13", "7d..14d", "9" * 30 + "d"):
        with pytest.raises(UserError):
            parse_period(text, now)


def test_golden_has_the_scrubbed_prompt_of_each_convention(run, record, tmp_path):
    chosen = [one for one in recordings() if one.scenario == "ok"]
    requests = []
    for one in chosen:
        for message in one.requests():
            for group in getattr(message, "resource_spans", ()):
                (service,) = [pair for pair in group.resource.attributes if pair.key == "service.name"]
                service.value.string_value = one.framework
            requests.append(message)
    (policy := tmp_path / "policy.yaml").write_text("sampling: {keep_successes: 100%}")
    printed = run("golden", record("runs", requests), "--policy", policy).stdout
    prompt = "Please move my order to Friday. Mail me at <EMAIL_ADDRESS> or call <PHONE_NUMBER>."
    cases = {case["service"]: case["prompt"] for case in map(json.loads, printed.splitlines())}
    assert cases == {one.framework: prompt for one in chosen}
    assert not [value for value in PERSONAL if value in printed]


def test_golden_takes_only_runs_in_the_bucket(new_world, run):
    world, inside, failed = new_world(), new_trace(sampled=True), new_trace()
    world.send(
        span(failed, 2, {"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": "no"}, error="x"), root(failed)
    )
    world.store()
    with pytest.raises(UserError, match="no sampled run with its prompts"):
        run("golden", "--data", world.folder.path)
    world.send(model(inside, 2), root(inside))
    world.store()
    assert json.loads(run("golden", "--data", world.folder.path).stdout)["trace_id"] == inside.hex()


def test_an_escalation_does_not_hide_the_spans_that_came_with_it_once_payloads_expire(new_world, run):
    world, trace = new_world(), new_trace()
    world.send(model(trace, 2), tool(trace, 3, error="no"), span(trace, 4, name="spanward.escalation"), root(trace))
    world.store()
    asyncio.run(world.local["hot"].expire(math.inf))
    asyncio.run(world.local["cold"].expire_payloads(math.inf, world.pipeline.intake.prune))
    report = json.loads(run("report", world.folder.path, "--json").stdout)
    assert [(row["service"], row["model"], row["turns"]) for row in report["usage"]] == [("shop", "big-model", 1)]
    assert {row["kind"] for row in report["failures"]} == {"escalation", "tool"}


def test_a_failed_run_that_a_rate_left_out_counts_and_shows_as_pruned(new_world, run):
    world, traces = new_world(sampling={"rates": [{"errors_per_minute": 1}]}), [new_trace() for _ in range(40)]
    for trace in traces:
        world.send(model(trace, 2), root(trace, error="no database"))
    world.store()
    shown = [run("show", trace.hex(), "--data", world.folder.path).stdout for trace in traces]
    left_out = [text for text in shown if "Kept because" not in text]
    assert all("a rate kept only its metadata" in text for text in left_out)
    (row,) = json.loads(run("report", world.folder.path, "--json").stdout)["pruning"]
    assert row["pruned_runs"] == len(left_out) > 10
