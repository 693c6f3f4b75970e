import gzip
import json

from spanward_collector.otlp.codec import encode_json
from tests.recordings import PERSONAL, recordings
from tests.support.spans import new_trace, request, root, span, turns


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
