import gzip
import json
import os
import random
import tracemalloc

import pytest

from spanward_collector.history.dry_run import DryRun
from spanward_collector.otlp.codec import encode_json
from spanward_processors.policy import Policy
from tests.recordings import PERSONAL, recordings
from tests.support.spans import PAYLOAD, model, new_trace, request, root, span, tool, turns


def reports(spanward, *arguments):
    done = spanward("replay", *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_replay_reports_each_run_and_writes_each_workspace_scrubbed(spanward, tmp_path):
    runs = [one for one in recordings() if one.framework == "semantic_kernel"]
    (path := tmp_path / "runs.gz").write_bytes(gzip.compress(b"\n".join(line for run in runs for line in run.lines)))
    found = reports(spanward, path, "--out", tmp_path / "out")
    assert sorted((one["turns"], str(one["trip"])) for one in found) == sorted(
        (run.truth["model_calls"], str(run.truth["trip"])) for run in runs
    )
    written = {name: (tmp_path / "out" / f"{name}.jsonl").read_text() for name in ("hot", "cold", "breaker")}
    assert [text.count('"spanward.abort"') for text in written.values()] == [3, 3, 3]
    assert not [value for value in PERSONAL if value in str(written)]


def test_replay_names_a_bad_line_and_still_reports_the_rest(spanward):
    trace = new_trace()
    good = encode_json(request(span(trace, 2, {"gen_ai.operation.name": "chat"}))).decode()
    done = spanward("replay", "-", given=f"{good}\n{{broken\n")
    assert (done.returncode, "standard input:2" in done.stderr) == (1, True)
    assert trace.hex() in done.stdout and "The rule tokens is blind in 1 run" in done.stdout
    assert "cannot read nowhere.json" in spanward("replay", "nowhere.json").stderr


def test_replay_reads_a_folder_as_report_does(spanward, tmp_path):
    for name in ("a.json", "b.json", ".hidden"):
        (tmp_path / name).write_bytes(encode_json(request(*turns(new_trace(), 1))))
    assert len(reports(spanward, tmp_path)) == 2


def test_a_suggested_policy_spares_the_successes_and_stops_the_runaway(spanward, tmp_path):
    lines = []
    for service, lengths in {"chat [eu]": range(5, 13), "batch": [2, 3]}.items():
        lines += [request(*turns(trace := new_trace(), count), root(trace), service=service) for count in lengths]
    lines.append(request(*turns(trace := new_trace(), 40), root(trace, error="gave up"), service="chat [eu]"))
    (runs := tmp_path / "runs.jsonl").write_bytes(b"\n".join(map(encode_json, lines)))
    (policy := tmp_path / "policy.yaml").write_text(suggested := spanward("suggest", runs).stdout)
    assert "0 of 8 successful runs (0.0%) and 1 of 1 failed run (100.0%)" in suggested
    assert [(one["trace_id"], one["trip"]) for one in reports(spanward, runs, "--policy", policy) if one["trip"]] == [
        (trace.hex(), "turns")
    ]


def recording(folder, spans):
    """One span a line, in no order."""
    random.Random(1).shuffle(spans := list(spans))
    (path := folder / "runs.jsonl").write_bytes(b"\n".join(encode_json(request(one)) for one in spans))
    return path


def test_payloads_are_neither_kept_in_memory_nor_readable_on_disk(tmp_path, monkeypatch):
    traces = [new_trace() for _ in range(10)]
    spans = [tool(trace, number, {}, PAYLOAD + os.urandom(50_000).hex()) for trace in traces for number in range(2, 12)]
    path = recording(tmp_path, spans)
    with (tmp_path / "scratch").open("w+b", buffering=0) as scratch:
        monkeypatch.setattr("tempfile.TemporaryFile", lambda **_: scratch)
        dry_run = DryRun(Policy())
        tracemalloc.start()
        dry_run.read([str(path)])
        runs, (_, peak) = list(dry_run.settled_runs()), tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert [len(run.tally.parents) for run in runs] == [10] * 10
        assert peak < path.stat().st_size / 4
        assert PAYLOAD.encode() in dry_run.requests(traces[0])[0][1]
    assert PAYLOAD.encode() not in (stored := (tmp_path / "scratch").read_bytes()) and len(stored) > 1_000_000


@pytest.mark.parametrize(("mode", "reason"), [("enforce", "breaker"), ("observe", "would_abort")])
def test_pools_go_by_the_clock_of_the_spans(spanward, tmp_path, mode, reason):
    def run(tokens, seconds, attributes=None):
        trace = new_trace()
        spans = [model(trace, 2 + n, tokens, attributes, at=at * 1000) for n, at in enumerate(seconds)]
        return trace.hex(), [*spans, root(trace, at=seconds[-1] * 1000)]

    chat = {"gen_ai.conversation.id": "chat-7"}
    runs = {
        "steady": run(5000, [0, 70, 140, 210]),
        "burst": run(3000, [400, 410, 420]),
        "bystander": run(100, [405, 425]),
        "first": run(2000, [600], chat),
        "second": run(2000, [700], chat),
        "weeks later": run(2000, [2_000_000], chat),
    }
    pools = [{"model": "big-*", "tokens_per_minute": 10_000}, {"conversation": "*", "tokens": 3000}]
    (policy := tmp_path / "policy.yaml").write_text(json.dumps({"pools": [one | {"mode": mode} for one in pools]}))
    path = recording(tmp_path, [one for _, spans in runs.values() for one in spans])
    found = {one["trace_id"]: one for one in reports(spanward, path, "--policy", policy, "--out", tmp_path / "out")}
    trips = {name: found[trace]["trip"] for name, (trace, _) in runs.items() if found[trace]["trip"]}
    assert trips == {"burst": "tokens_per_minute", "second": "conversation_tokens"}
    assert found[runs["burst"][0]]["reasons"] == [reason]
    assert "9,140 of 10,000 tokens a minute" in (tmp_path / "out" / "hot.jsonl").read_text()


def run_with(outcomes):
    """A turn and the same tool call for each result, where None is an error. The root succeeds."""
    spans = [root(trace := new_trace())]
    for step, result in enumerate(outcomes, 1):
        error = "locked" if result is None else None
        spans += [model(trace, 2 * step), tool(trace, 2 * step + 1, {"order": 7}, result, error=error)]
    return spans


@pytest.mark.parametrize(
    ("outcomes", "has_failed"),
    [
        (["same"] * 9, True),
        (["found", *[None] * 8], True),
        (["a", "b"] * 5, True),
        (["same"] * 30 + ["done"], True),
        (["pending"] * 5 + ["done"], False),
        ([None] * 3 + ["done"], False),
    ],
)
def test_suggest_takes_a_loop_for_a_failure_and_a_recovery_for_a_success(spanward, tmp_path, outcomes, has_failed):
    spans = [one for run in [*[["a", "b", "c", "d"]] * 4, outcomes] for one in run_with(run)]
    suggested = spanward("suggest", recording(tmp_path, spans)).stdout
    if has_failed:
        assert "0 of 4 successful runs (0.0%) and 1 of 1 failed run" in suggested and "turns: 5\n" in suggested
    else:
        assert "0 of 5 successful runs" in suggested


def test_suggest_spares_an_agent_that_always_waits_by_polling(spanward, tmp_path):
    spans = [one for _ in range(3) for one in run_with(["pending"] * 12 + ["done"])]
    assert "0 of 3 successful runs" in spanward("suggest", recording(tmp_path, spans)).stdout


def test_replay_prints_cost_and_applies_caps_by_the_days_of_the_spans(spanward, tmp_path):
    calls = []
    for hour, name in ((1, "gpt-4o"), (2, "gpt-4o"), (25, "gpt-4o"), (26, "our-own")):
        calls.append(call := model(new_trace(), 1, 40_000, {"user.id": "ada", "gen_ai.request.model": name}))
        call.start_time_unix_nano = call.end_time_unix_nano = (20_000 * 24 + hour) * 3600 * 10**9
    (file := tmp_path / "runs.json").write_bytes(encode_json(request(*calls)))
    (policy := tmp_path / "policy.yaml").write_text("pools: {per: user, cost: 0.15, every: day}")
    runs = map(json.loads, spanward("replay", file, "--policy", policy, "--json").stdout.splitlines())
    assert [(one["cost"], one["trip"], one["blind"]) for one in runs] == [
        (0.1001, None, []), (0.1001, "spend", []), (0.1001, None, []), (None, None, ["spend"]),
    ]  # fmt: skip
    table = spanward("replay", file, "--policy", policy).stdout
    assert ("0.1001 USD" in table, " ? " in table, "The rule spend is blind in 1 run" in table) == (True, True, True)
