import json
import random

import pytest

from spanward_collector.errors import UserError
from spanward_processors.otlp.values import key_values
from spanward_processors.reports.gate import Rules, compare, overall
from spanward_processors.reports.outcomes import Outcome
from spanward_processors.reports.scores import Result
from tests.support.spans import logs, model, new_trace, request, root


def said(name, value, label=None):
    return {
        "gen_ai.evaluation.name": name,
        "gen_ai.evaluation.score.value": value,
        "gen_ai.evaluation.score.label": label,
    }


def played(version, *results, sampled=False, error=None):
    trace = new_trace(sampled=sampled)
    events = [{"name": "gen_ai.evaluation.result", "attributes": key_values(one)} for one in results]
    return trace, request(
        model(trace, 2, 100, {"gen_ai.response.model": version}), root(trace, events=events, error=error)
    )


def gate(run, *arguments, status):
    answer = json.loads(run("gate", *arguments, "--json", status=status).stdout)
    return answer | {one["measure"]: one for one in answer["measures"]}


def test_files_are_compared_on_each_scores_own_scale_and_direction(run, record):
    chance = random.Random(0)

    def runs(name, worse, count=40):
        scores = (
            [said("ToolSelection", chance.randint(4, 5) - worse), said("toxicity", worse / 2)] for _ in range(count)
        )
        return record(name, [played("v1", *results)[1] for results in scores])

    good, bad = runs("good", 0), runs("bad", 1)
    answer = gate(run, good, bad, status=1)
    low, high = answer["tool_selection"]["interval"]
    assert low < -25 < high < 0 and answer["toxicity"]["verdict"] == "regression"
    assert "Regression in tool_selection, toxicity" in run("gate", good, bad, status=1).stdout
    run("gate", bad, good)
    run("gate", good, bad, "--threshold", "tool selection=40%", "--ignore", "toxicity")
    assert "Too few runs" in run("gate", good, runs("few", 0, 5), status=3).stdout
    assert (
        "judge tool_selection"
        in run("gate", good, record("bare", [played("v1")[1] for _ in range(40)]), status=3).stdout
    )
    with pytest.raises(UserError, match="no measure relevnce"):
        run("gate", good, good, "--threshold", "relevnce=1%")
    for other, status in ((bad, 1), (runs("few", 0, 5), 3)):
        said_so = run("gate", good, other, "--threshold", "relevnce=1%", "--threshold", "tuns=1", status=status).stderr
        assert "no measure relevnce or tuns" in said_so


@pytest.mark.parametrize(
    ("name", "on_a_rise", "on_a_fall"),
    [
        ("error_rate", "regression", "pass"),
        ("answer_relevancy", "pass", "regression"),
        ("wobble", "unknown_direction", "regression"),
        ("relevance_gap", "unknown_direction", "regression"),
        ("toxicity_avoidance", "regression", "unknown_direction"),
    ],
)
def test_a_large_change_in_a_guessed_direction_is_no_pass(name, on_a_rise, on_a_fall, run, record):
    low, near, high = (
        record(f"at{value}", [played("v1", said(name, value))[1] for _ in range(30)]) for value in (0.095, 0.1, 0.343)
    )
    for sides, verdict in (((low, high), on_a_rise), ((high, low), on_a_fall), ((low, near), "pass")):
        answer = gate(run, *sides, status=int(verdict != "pass"))
        assert answer["verdict"] == answer[name]["verdict"] == verdict
        if verdict == "unknown_direction":
            assert f"--lower-is-better {name}" in run("gate", *sides, status=1).stderr
    run("gate", low, high, "--higher-is-better", name)
    assert gate(run, low, high, "--lower-is-better", name, status=1)["verdict"] == "regression"


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("hallucination", [(None, "no")], [(None, "yes")]),
        ("hallucination", [(0, "false")], [(0, "false"), (1, "true")]),
        ("hallucination_free", [(1,)], [(0.5,)]),
        ("similarity", [(1.0000001,)], [(0.85,)]),
        ("relevance", [(0.9,)] * 29 + [(90,)], [(0.75,)]),
    ],
)
def test_a_scale_or_a_direction_is_not_misread(name, before, after, run, record):
    good, bad = (
        record(side, [played("v1", said(name, *one))[1] for one in scores * (30 // len(scores))])
        for side, scores in (("good", before), ("bad", after))
    )
    answer = gate(run, good, bad, status=1)
    assert (answer[name]["verdict"], answer["failures"]["baseline"]) == ("regression", 0)


def test_scores_that_are_all_too_rare_to_judge_are_no_pass():
    runs = [Outcome(False, 1, 100, [Result("relevance", 1, None)] * (number < 10)) for number in range(200)]
    assert overall(compare(runs, runs, Rules()), Rules()) == "too_few"


def test_steady_measures_leave_their_share_of_false_alarms_to_the_others():
    def verdict(spread):
        before, after = (
            [
                Outcome(False, 1, 100, [Result("goal", number < passed, None), *others(number % 2 * spread)])
                for number in range(200)
            ]
            for passed in (180, 165)
        )
        return overall(compare(before, after, Rules()), Rules())

    def others(value):
        return [Result(name, value, None) for name in "abc"]

    assert (verdict(0.1), verdict(1)) == ("regression", "pass")


@pytest.mark.parametrize("cold", [{}, {"otlp": {"endpoint": "http://127.0.0.1:1"}}], ids=["cold", "no cold"])
def test_what_is_kept_for_failing_does_not_tilt_the_gate(cold, new_world, run):
    world = new_world(workspaces={"cold": cold})
    for version in ("v1", "v2"):
        for number in range(20):
            fails = number % 5 == 0
            trace, spans = played(
                version, said("on_span", 1 - fails), sampled=number < 10, error="no" if fails else None
            )
            world.send(spans)
            world.send(logs(trace, "", said("in_log", 1 - fails), event_name="gen_ai.evaluation.result"))
    world.store()
    answer = gate(run, "v1", "model:V2", "--data", world.folder.path, "--min-runs", 10, status=0)
    found = [(answer[name]["candidate"], answer[name]["candidate_runs"]) for name in ("on_span", "in_log", "failures")]
    assert found == [(80, 10 if cold else 20), (80, 10), (20, 10 if cold else 20)]
    assert "Too few runs to be sure of in_log" in str(answer["notes"])
    answer = gate(run, "2h..1h", "1h", "--data", world.folder.path, status=3)
    assert (answer["baseline"]["runs"], answer["candidate"]["runs"]) == (0, 20 if cold else 40)
    assert "v1, v2" in run("gate", "v1", "v3", "--data", world.folder.path, status=3).stderr


def test_runs_are_paired_by_prompt_and_scores_found_by_response_id(run, record):
    def runs(name, drop):
        for number in range(30):
            asked = json.dumps([{"role": "user", "content": f"question {number}"}])
            answer = {"gen_ai.response.id": f"{name}-{number}"}
            yield request(model(new_trace(), 2, 100, answer | {"gen_ai.input.messages": asked}))
            yield logs(b"", "", answer | said("relevance", 0.1 + number / 34 - drop))

    relevance = gate(run, record("a", runs("a", 0)), record("b", runs("b", 0.1)), status=1)["relevance"]
    assert relevance["is_paired"] and relevance["change"] == pytest.approx(-10)
