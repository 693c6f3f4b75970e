"""The console's API and its guards, on one real gateway."""

import json
import re
import secrets
import signal
from pathlib import Path

import psutil
import pytest

from spanward_collector.exporters.webhook.advice import advice_for
from spanward_collector.exporters.webhook.alert import Group, Kind
from tests.support.console import Console
from tests.support.gateway import ForkedGateway, eventually
from tests.support.spans import PAYLOAD, model, new_trace, request, root, span, tool, turns

TOKEN, PRIVATE = secrets.token_hex(12), secrets.token_hex(12)
ADDRESS = "robin.hale@example.org"
POLICY = {
    "access": {"admin_tokens": [TOKEN]},
    "alerts": {"console_url": "https://spanward.example.com"},
    "scrub": {"patterns": [{"type": "CLIENT", "words": [PRIVATE]}]},
}
SIGNED = {"by": "Ada", "reason": "It is sound."}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with ForkedGateway(tmp_path_factory.mktemp("console"), POLICY) as running:
        yield running


@pytest.fixture
def console(gateway):
    return Console(gateway, TOKEN)


def ids(runs):
    return {bytes.fromhex(run["trace_id"]) for run in runs}


def test_a_run_that_has_just_tripped_says_why_at_once(gateway, console):
    trace = new_trace()
    gateway.checkpoint(trace, "model", *turns(trace, 8))
    run = console.run(trace)
    assert run["why"][0]["sentence"] == "Stopped because turn 9 is over the limit of 8 turns."
    assert (run["is_open"], run["is_stopped"], run["agent_told"], run["turns"]) == (True, True, True, 8)


def test_aborting_and_lifting_reach_the_agent_and_are_recorded(gateway, console):
    trace = new_trace()
    gateway.checkpoint(trace, "model", model(trace, 2))
    path = f"runs/{trace.hex()}"
    assert console.ask(f"{path}/lift", SIGNED)[0] == 409
    assert console.ask(f"{path}/abort", {"by": " ", "reason": "x"})[0] == 400
    assert console.ask(f"{path}/abort", SIGNED | {"reason": f"It wrote to {ADDRESS}."}) == (200, {})
    run = console.run(trace)
    assert (run["why"][0]["sentence"], run["agent_told"]) == ("Aborted by Ada: It wrote to <EMAIL_ADDRESS>.", False)
    assert gateway.checkpoint(trace, "model")["abort"]["rule"] == "manual"
    assert console.ask(f"{path}/lift", SIGNED) == (200, {})
    assert gateway.checkpoint(trace, "model")["abort"] is None
    assert [(one["kind"], one["by"]) for one in console.run(trace)["decisions"]] == [("abort", "Ada"), ("lift", "Ada")]


def test_an_open_run_shows_its_budget_and_nothing_unscrubbed(gateway, console):
    trace = new_trace()
    calls = [model(trace, number, name=ADDRESS, attributes={"gen_ai.agent.name": ADDRESS}) for number in (2, 3)]
    gateway.send(request(*calls, service=f"desk of {ADDRESS}"))
    (listed,) = eventually(lambda: [one for one in console.every("open-runs", limit=1) if ids([one]) == {trace}])
    assert listed["service"] == "desk of <EMAIL_ADDRESS>"
    assert listed["allowance"] == [
        {"rule": "turns", "used": 2, "limit": 8},
        {"rule": "tokens", "used": 220, "limit": 50_000},
    ]
    assert ADDRESS not in json.dumps([listed, console.run(trace), console.get(f"runs/{trace.hex()}/spans")])


def test_a_loop_shows_its_calls_and_its_spans_are_paged(gateway, console):
    trace = new_trace()
    refunds = [tool(trace, n, {"to": ADDRESS, "attempt": n}, tool_name="refund", error="declined") for n in (4, 5)]
    gateway.send(root(trace), model(trace, 2), tool(trace, 3, {"q": 1}, error="down"), *refunds)
    repeats = console.settled(trace)["repeats"]
    assert (repeats["is_cause"], [call["number"] for call in repeats["calls"]]) == (True, [2, 3])
    assert json.loads(repeats["calls"][1]["arguments"]) == {"to": "<EMAIL_ADDRESS>", "attempt": 5}
    spans = console.every(f"runs/{trace.hex()[:12].upper()}/spans", "spans", limit=2)
    assert [one["kind"] for one in spans] == ["other", "model", "tool", "tool", "tool", "breaker"]
    (message,) = console.get(f"runs/{trace.hex()}/spans/{spans[1]['span_id']}")["messages"]
    assert message["parts"][0]["text"] == PAYLOAD


def test_a_pruned_run_says_why_and_an_agent_cannot_forge_a_verdict(gateway, console):
    trace, forged = new_trace(), {"spanward.reasons": ("breaker",), "spanward.run.spans": 99}
    gateway.send(root(trace), span(trace, 2, forged, name="spanward.summary"), span(trace, 3, name="spanward.abort"))
    run = console.settled(trace)
    assert (run["reasons"], run["decisions"], run["spans"]) == ([], [], 3)
    assert "outside the sample" in run["why_no_payloads"]


def test_runs_are_filtered_paged_and_counted(gateway, console):
    good, failed, stopped = [new_trace() for _ in range(3)], new_trace(), new_trace()
    spans = [*map(root, [*good, failed, stopped]), tool(failed, 2, tool_name="ship", error="no"), *turns(stopped, 9)]
    gateway.send(request(*spans, service="depot"))
    for trace in (*good, failed, stopped):
        console.settled(trace)
    listed = console.every("runs", service="depot", limit=2)
    assert (len(listed), ids(listed)) == (5, {*good, failed, stopped})
    for query, expected in [
        ({"reason": "error"}, {failed}),
        ({"tool": "ship", "since": "1h"}, {failed}),
        ({"rule": "turns"}, {stopped}),
        ({"until": "2020-01-01T00:00:00Z"}, set()),
        ({"finding": "' OR 1=1 --"}, set()),
    ]:
        assert ids(console.get("runs", service="depot", **query)["runs"]) == expected
    overview = console.get("overview", service="depot")
    assert overview["totals"]["verdicts"] == {"metadata": 3, "full": 1, "violation": 1}
    assert overview["trips"] == [{"rule": "turns", "enforced": True, "runs": 1}]
    assert "ship" in console.get("filters")["tool"]


def test_a_what_if_names_the_runs_that_it_stops_and_those_it_cannot_judge(gateway, console):
    short, long, blind, refused = traces = [new_trace() for _ in range(4)]
    no_usage = {"gen_ai.usage.input_tokens": None, "gen_ai.usage.output_tokens": None}
    spans = [*turns(short, 3), *turns(long, 4), model(blind, 2, attributes=no_usage), *turns(refused, 8)]
    gateway.send(request(*spans, service="trial"))
    gateway.checkpoint(refused, "model")
    gateway.send(request(*map(root, traces), service="trial"))
    eventually(lambda: console.get("what-if", service="trial", turns=1)["examined"] == 4)

    def causes(**query):
        runs = console.every("what-if", service="trial", limit=1, **query)
        return {bytes.fromhex(run["trace_id"]): run["what_if"]["cause"] for run in runs}

    assert causes(turns=3) == {long: "turns", refused: "turns"}
    assert causes(tokens=440, turns="off") == {refused: "tokens"}
    assert causes(turns=8) == {refused: "turns"}  # no span shows the turn that it was refused
    assert causes(turns=9, tokens=9000, show="unknown") == {refused: "cut_short", blind: "no_usage"}


def test_setup_says_where_to_send_and_what_the_spans_lack(gateway, console):
    assert console.get("setup")["endpoints"] == {"http": gateway.http, "grpc": gateway.grpc}
    trace = new_trace()
    bare = dict.fromkeys(["gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens", "gen_ai.input.messages"])
    gateway.send(root(trace, trace_state="ot=th:8"), model(trace, 2, attributes=bare, parent=77))
    console.settled(trace)
    lacking = {gap["name"] for gap in console.get("gaps")["gaps"] if gap["example"] == trace.hex()}
    assert lacking == {"no_usage", "no_content", "sampled_upstream", "missing_spans"}


def test_the_policy_is_shown_without_its_secrets(console):
    policy = console.get("policy")
    values = {one["key"]: one["value"] for section in policy["sections"] for one in section["settings"]}
    assert (values["budgets[0].turns"], values["retention.hot"], values["access.admin_tokens"]) == ("8", "7d", "hidden")
    assert TOKEN not in json.dumps(policy) and PRIVATE not in json.dumps(policy)


@pytest.mark.parametrize(
    ("path", "query", "status", "words"),
    [
        ("runs", {"limit": 10**6}, 400, "limit"),
        ("runs", {"after": f"{10**19 - 1}-{'0' * 32}"}, 400, "after"),
        ("runs", {"since": "yesterday"}, 400, "since"),
        ("runs", {"since": 1766000000}, 400, "since"),
        ("runs", {"servce": "shop"}, 400, "servce"),
        ("overview", {"since": "1h", "until": "2h"}, 400, "before"),
        ("what-if", {"tokens": "many"}, 400, "tokens"),
        ("what-if", {"turns": "2.5"}, 400, "turns"),
        ("what-if", {"budget": 7}, 400, "budget"),
        ("runs", {"sort": "cost", "after": f"1-{'0' * 32}"}, 400, "after"),
        ("conversation", {"id": "none"}, 404, "conversation"),
        ("what-if", {"turns": 0}, 400, "turns"),
        ("runs/nonsense", {}, 400, "trace id"),
        (f"runs/{'ab' * 16}", {}, 404, "no such run"),
        ("nothing", {}, 404, "not found"),
    ],
)
def test_a_bad_request_is_told_what_is_wrong(console, path, query, status, words):
    answer = console.ask(path, **query)
    assert (answer[0], words in answer[1]["error"]) == (status, True)


def test_everything_needs_the_token_or_a_session(gateway):
    page = (Path(__file__).parents[2] / "docs" / "guide" / "console.md").read_text()
    paths = [re.sub(r"\{\w+\}", "ab" * 16, one) for one in re.findall(r"`GET (/[^`]+)`", page)]
    assert len(paths) > 10
    for path in [*(f"/api/v1{one}" for one in paths), "/", "/runs/abcdef"]:
        assert gateway.fetch(gateway.admin + path)[0] == 401, path
    stranger = Console(gateway, "wrong")
    assert stranger.ask(f"runs/{'ab' * 16}/abort", SIGNED)[0] == stranger.ask("session", {"token": "wrong"})[0] == 401
    body, as_json = json.dumps({"token": TOKEN}).encode(), {"Content-Type": "application/json"}
    cookie = gateway.fetch(f"{gateway.admin}/api/v1/session", body, as_json)[2]["Set-Cookie"]
    assert "HttpOnly" in cookie and TOKEN not in cookie
    assert stranger.ask("health", headers={"Cookie": cookie.partition(";")[0]})[0] == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "other.example"}, 403),
        ({"Host": "127.0.0.1.other.example"}, 403),
        ({"Host": "other.example@localhost"}, 403),
        ({"Host": "localhost:port"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Host": "localhost:8080", "Origin": "http://localhost:8080"}, 409),
        ({"Host": "Spanward.example.com"}, 409),
        ({"Origin": "https://spanward.example.com"}, 409),
    ],
)
def test_only_the_consoles_own_site_may_act(console, headers, status):
    assert console.ask(f"runs/{'ab' * 16}/lift", SIGNED, headers)[0] == status  # 409: let in, and no such run


def test_probes_take_any_host_and_pages_do_not(gateway, console):
    headers = console.headers | {"Host": "pod.cluster.example"}
    paths = ("/healthz", "/readyz", "/metrics", "/", "/static/1/main.js")
    assert [gateway.fetch(gateway.admin + path, None, headers)[0] for path in paths] == [200, 200, 200, 403, 403]
    policy = gateway.fetch(gateway.admin, None, console.headers)[2]["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy


@pytest.mark.parametrize("kind", Kind)
def test_the_advice_that_an_alert_links_to_is_served_to_anyone(gateway, kind):
    topic, anchor = advice_for(Group(kind, "failed_rollback", "high", "shop")).page.split("#")
    assert f' id="{anchor}">' in gateway.fetch(f"{gateway.admin}/docs/{topic}")[1].decode()


def test_the_manual_is_served_by_name_with_its_links_between_pages(gateway):
    paths = list((Path(__file__).parents[2] / "docs").rglob("*.md"))
    served = {path.stem: gateway.fetch(f"{gateway.admin}/docs/{path.stem}")[1].decode() for path in paths}
    assert len(served) == len(paths)
    for path in paths:
        for page, anchor in re.findall(r"\]\((?!https:)(?:[^)]*/)?([a-z-]+)\.md(#[^)]+)?\)", path.read_text()):
            assert f'href="{page}{anchor}"' in served[path.stem]
            assert f' id="{anchor[1:]}' in served[page]


def test_open_runs_that_are_packed_are_ranked_and_counted(serve):
    own, traces = serve({"limits": {"memory": "1MiB"}}), [new_trace() for _ in range(400)]
    own.send(*(model(trace, 2, 40_000 if trace == traces[7] else 90) for trace in traces))
    console = Console(own)
    page = eventually(lambda: (page := console.get("open-runs"))["count"] == 400 and page)
    assert (page["runs"][0]["trace_id"], page["uncounted"]) == (traces[7].hex(), 0)
    assert console.get("spend")["rows"][0]["input_tokens"] == 40_000 + 399 * 90


def test_a_run_that_is_opened_again_counts_once(gateway, console):
    trace = new_trace()
    gateway.send(request(root(trace), *turns(trace, 9), service="twice"))
    console.settled(trace)
    gateway.send(request(model(trace, 20), service="twice"))
    totals, (spender,) = (
        console.get("overview", service="twice")["totals"],
        console.get("spend", service="twice")["rows"],
    )
    assert totals["runs"] == spender["runs"] == 1
    assert {totals["input_tokens"], spender["input_tokens"]} <= {900, 1000}


def test_a_view_process_that_dies_is_replaced(gateway, console):
    console.get("filters")
    for child in psutil.Process(gateway.process.pid).children():
        if "console" in child.cmdline():
            child.kill()
    eventually(lambda: console.ask("filters")[0] == 200)


def test_with_no_local_workspace_a_trip_still_shows_and_can_be_lifted(gateway, console, new_backend):
    backend, trace = new_backend(), new_trace()
    otlp = {"endpoint": f"{backend.endpoint}/{PRIVATE}", "headers": {"x-key": PRIVATE}}
    gateway.set_policy(POLICY | {"workspaces": {name: {"otlp": otlp} for name in ("hot", "cold", "breaker")}})
    gateway.process.send_signal(signal.SIGHUP)
    try:
        eventually(lambda: console.get("overview")["counted_in"] is None)
        gateway.send(root(trace), *turns(trace, 9))
        run = eventually(lambda: not (run := console.run(trace))["is_open"] and run)
        assert (run["workspaces"], run["turns"], run["agent_told"]) == ([], 9, False)
        assert "turn 9" in run["why"][0]["sentence"] and "your backend" in run["why_no_payloads"]
        assert console.ask(f"runs/{trace.hex()}/lift", SIGNED)[0] == 200
        assert PRIVATE not in json.dumps([console.get("policy"), console.get("health")])
    finally:
        gateway.set_policy(POLICY)
        gateway.process.send_signal(signal.SIGHUP)
        eventually(lambda: console.get("overview")["counted_in"])
