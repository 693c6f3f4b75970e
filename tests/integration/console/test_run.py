"""What the page of one run says, and that it is so."""

import os
import re
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from playwright.sync_api import expect

from tests.support.console import Console
from tests.support.gateway import eventually
from tests.support.pages import region, sign_in
from tests.support.provider import Provider, Turn
from tests.support.proxied import Agent
from tests.support.spans import STEP, model, new_trace, request, root, span, tool, turns

GUARDED_AGENT = """
import os
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from spanward_guard import Guard, Refused

guard = Guard(journal="sqlite:///journal.db")
guard.instrument(TracerProvider(resource=Resource.create({"service.name": "escalating"})))

def release(call):
    if call.tool not in os.environ["MENDED"]:
        raise Refused("the desk is closed")

@guard.tool(undo=release)
def book_room(): ...

@guard.tool(undo=release)
def book_car(): ...

@guard.tool(undo=release)
def book_table(): ...

if __name__ == "__main__":
    with guard.run("plan the trip", id="trip"):
        book_room(), book_car(), book_table()
        raise Refused("the trip is off")
"""

AGENT_IN_DOUBT = """
from contextlib import suppress
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from spanward_guard import Guard

guard = Guard()
guard.instrument(TracerProvider(resource=Resource.create({"service.name": "in-doubt"})))

def pay():
    raise TimeoutError

with guard.run("pay the bills", id="pay"):
    for name in ("pay_rent", "pay_tax"):
        with suppress(Exception):
            guard.tool(pay, name=name)()
"""


def test_only_an_agent_that_was_told_is_called_stopped(page, gateway, console, visit):
    ran_on, by_hand = new_trace(), new_trace()
    gateway.send(request(root(ran_on), *turns(ran_on, 10), service="unguarded"))
    console.settled(ran_on)
    visit("/runs?service=unguarded")
    expect(page.locator("tbody .badge")).to_have_text(["Tripped"])
    page.locator(".run-link").click()
    expect(page.locator(".sentence")).to_have_text(
        "The breaker tripped because turn 9 is over the limit of 8 turns. Nothing stopped the agent."
    )
    expect(region(page, "Cause")).to_contain_text("under the budget “default”")

    signed = {"by": "Ada", "reason": "Enough."}
    gateway.send(model(by_hand, 2))
    assert console.ask(f"runs/{by_hand.hex()}/abort", signed)[0] == 200
    assert gateway.checkpoint(by_hand, "model")["abort"]
    visit(by_hand)
    expect(page.locator(".sentence")).to_have_text("Stopped by Ada: Enough.")
    expect(region(page, "Cause")).not_to_contain_text("budget")

    assert console.ask(f"runs/{ran_on.hex()}/lift", signed)[0] == 200
    visit(ran_on)
    expect(page.locator(".sentence")).to_have_text("Lifted by Ada: Enough.")
    expect(page.locator("#action")).to_have_count(0)
    assert console.ask(f"runs/{ran_on.hex()}/abort", signed)[0] == 409


def test_a_proxied_run_that_looks_ended_can_be_aborted(page, serve):
    with closing(Provider()) as provider:
        provider.script = lambda number, _: Turn(text=f"Answer {number}.")
        gateway, trace = serve({"proxy": {"p": {"upstream": provider.url}}}), new_trace()
        agent = Agent(f"{gateway.http}/proxy/p", headers={"traceparent": f"00-{trace.hex()}-{'1' * 16}-01"})
        assert agent.run() == 1
        assert Console(gateway).settled(trace)["has_ended"]
        sign_in(page, gateway)
        page.goto(f"{gateway.admin}/runs/{trace.hex()}")
        expect(page.get_by_role("button", name="Abort…")).to_be_visible()
        assert Console(gateway).ask(f"runs/{trace.hex()}/abort", {"by": "Ada", "reason": "Enough."})[0] == 200
        assert (agent.say("And then?").run(), agent.refusal["message"]) == (0, "Enough.")


def test_a_tiny_cost_is_not_shown_as_zero(page, gateway, visit):
    gateway.send(root(trace := new_trace()), model(trace, 2, 10))
    visit(trace)
    expect(page.locator(".figures")).to_contain_text("20 tokens · <$0.0001")


def test_an_escalation_names_what_is_stranded_until_it_is_closed(page, gateway, console, visit, tmp_path):
    (tmp_path / "trip.py").write_text(GUARDED_AGENT)

    def run(*command, mended):
        environment = os.environ | {"OTEL_EXPORTER_OTLP_ENDPOINT": gateway.http, "MENDED": mended}
        subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, check=False)

    def decide(decision, source, mended):
        run(Path(sys.executable).with_name("spanward-guard"), decision, "trip", source, "--by=Ada", mended=mended)
        page.reload()

    run(sys.executable, "trip.py", mended="book_table")
    (listed,) = eventually(lambda: console.get("runs", service="escalating")["runs"])
    visit(f"/runs/{listed['trace_id']}")
    cause, effects = region(page, "Cause"), region(page, "Side effects").locator("tbody tr")
    expect(page.locator("h1")).to_have_text("plan the trip")
    for name in ("book_room", "book_car"):
        expect(cause).to_contain_text(f"A person is needed for {name}: it could not be undone.")
    expect(effects).to_have_text([re.compile("Not undone"), re.compile("Not undone"), re.compile("book_table.*Undone")])
    expect(page.locator("#action")).to_have_count(0)
    expect(region(page, "Findings")).not_to_contain_text("resolved")

    decide("retry", "--app=trip:guard", mended="book_room")
    expect(cause).not_to_contain_text("A person is needed for book_room")
    expect(page.locator(".sentence")).to_contain_text("A person is needed for book_car")

    decide("accept", "--journal=sqlite:///journal.db", mended="")
    expect(cause).to_contain_text("Escalation closed")
    expect(page.locator("main")).not_to_contain_text("Needs a person")
    expect(effects.first).to_contain_text(re.compile("book_car.*Accepted"))
    expect(region(page, "Findings").get_by_role("listitem").filter(has_text="orphaned")).to_contain_text("resolved")


def test_a_call_that_did_not_land_is_closed_with_no_app_and_changed_nothing(page, gateway, console, visit, tmp_path):
    def run(*command):
        environment = os.environ | {"OTEL_EXPORTER_OTLP_ENDPOINT": gateway.http}
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)

    def not_landed(call):
        done = run(Path(sys.executable).with_name("spanward-guard"), "not-landed", "pay", "--by=Ada", f"--call={call}")
        page.reload()
        return done.returncode

    run(sys.executable, "-c", AGENT_IN_DOUBT)
    (listed,) = eventually(lambda: console.get("runs", service="in-doubt")["runs"])
    visit(f"/runs/{listed['trace_id']}")
    cause = region(page, "Cause")
    expect(cause).to_contain_text("A person is needed for pay_rent")
    assert not_landed(1) == 3
    expect(cause).to_contain_text("A person is needed for pay_tax")
    expect(cause).not_to_contain_text("A person is needed for pay_rent")
    assert not_landed(2) == 0
    expect(cause).to_contain_text("Escalation closed")
    expect(page.locator("main")).not_to_contain_text("Needs a person")
    shown = console.get(f"runs/{listed['trace_id']}")
    assert [effect["fate"] for effect in shown["side_effects"]["effects"]] == ["no_change", "no_change"]
    assert {one["service"] for one in console.get(f"runs/{listed['trace_id']}/spans")["spans"]} == {"in-doubt"}


def test_a_decision_hours_later_trips_no_limit_on_duration(page, gateway, console, visit):
    trace, hour = new_trace(), 3600 * 10**9 // STEP
    gateway.send(request(root(trace, at=-4 * hour), model(trace, 2, at=-4 * hour), service="roomy-late"))
    console.settled(trace)
    effect = {"spanward.effect.run": "late"}
    decided = (
        span(trace, 3, effect, name="spanward.decision", parent=4),
        span(trace, 4, effect, name="spanward.recovery"),
    )
    gateway.send(request(*decided, service="roomy-late"))
    eventually(lambda: not console.run(trace)["is_open"])
    visit(trace)
    expect(page.locator(".sentence")).to_have_text("Nothing went wrong in this run.")


def test_a_loop_shows_long_arguments_and_errors_whole_and_leads_to_the_failing_call(page, gateway, console, visit):
    trace, arguments = new_trace(), {"text": "a long letter " * 400 + "with its last words"}
    error = f"Traceback (most recent call last):\n{'  File ' + 'somewhere ' * 150}\nValueError: the seal is broken"
    gateway.send(root(trace), *(tool(trace, number, arguments, tool_name="post", error=error) for number in (2, 3)))
    console.settled(trace)
    visit(trace)
    for words in ("with its last words", "ValueError: the seal is broken"):
        expect(region(page, "The calls that tripped the breaker").locator("article").last).to_contain_text(words)
    expect(region(page, "Exception tree").locator(".error").last).to_have_text("ValueError: the seal is broken")
    page.get_by_role("link", name="Show the span").click()
    expect(page.get_by_role("treeitem", selected=True)).to_have_id(f"span-{3:016x}")
    expect(region(page, "Span")).to_contain_text("Traceback (most recent call last)")


def test_why_a_run_has_no_payloads_comes_from_its_own_record(page, gateway, console, visit):
    success, storm = new_trace(), [new_trace() for _ in range(30)]
    gateway.send(request(root(success, name="spanward.run"), model(success, 2), service="pruning"))
    gateway.send(request(*(root(trace, error="the same again") for trace in storm), service="storm"))
    thinned = next(trace for trace in reversed(storm) if "hot" not in console.settled(trace)["workspaces"])
    console.settled(success)
    visit(success)
    expect(page.locator("h1")).to_have_text("A run of pruning")
    expect(page.locator(".note")).to_contain_text("It was a success outside the sample, so")
    visit(thinned)
    expect(page.locator(".sentence")).to_contain_text("Not kept in full, although")
    expect(page.locator(".note")).to_contain_text(re.compile(r"a rate kept only [\d.]+% of them"))


def test_a_call_that_the_proxy_counted_links_to_that_run(page, gateway, console, visit):
    own, proxied = new_trace(), new_trace()
    gateway.send(root(proxied, name="at the proxy"), root(own), span(own, 2, {"spanward.counted_in": proxied.hex()}))
    console.settled(own)
    visit(own)
    page.get_by_role("link", name=f"run {proxied.hex()[:8]}").click()
    expect(page.locator("h1")).to_have_text("at the proxy")


def test_a_run_of_ten_thousand_spans_draws_only_what_is_in_sight(page, gateway, console, visit):
    trace = new_trace()
    gateway.send(root(trace), *(span(trace, number, name=f"step {number}") for number in range(2, 10_001)))
    eventually(lambda: console.settled(trace)["spans"] == 10_000, 60)
    visit(trace)
    page.get_by_role("tree").press("End")
    expect(region(page, "Span")).to_contain_text("step 10000")
    assert page.locator("main *").count() < 1000
