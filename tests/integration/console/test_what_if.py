"""Trying other limits on the stored runs."""

import json

import yaml
from playwright.sync_api import expect

from tests.recordings import recordings
from tests.support.commands import spanward_here
from tests.support.console import Console
from tests.support.gateway import eventually
from tests.support.pages import region, sign_in
from tests.support.spans import new_trace, request, root, turns


def test_it_stops_the_runs_that_a_gateway_with_its_yaml_would(page, serve, tmp_path):
    own, played = serve(), [one for one in recordings() if one.framework == "autogen"]
    for one in (sent for recording in played for sent in recording.requests()):
        own.send(one)
    console = Console(own)
    eventually(lambda: (tried := console.get("what-if"))["examined"] == len(played) and tried)
    sign_in(page, own)
    page.goto(f"{own.admin}/policy")
    page.get_by_role("button", name="Try it").click()
    tripped = sum(trip["runs"] for trip in console.get("overview", since="2000-01-01")["trips"])
    expect(page.locator(".answer")).to_contain_text(f"{tripped} of 9 stored runs")

    page.get_by_label("Turns").fill("5")
    page.get_by_label("Tokens").fill("20k")
    page.keyboard.press("Enter")
    expect(page.locator(".lines pre")).to_contain_text("tokens: 20000")
    (policy := tmp_path / "tried.yaml").write_text(page.locator(".lines pre").inner_text())
    (file := tmp_path / "runs.jsonl").write_bytes(b"\n".join(line for one in played for line in one.lines))
    replayed = map(json.loads, spanward_here("replay", file, "--policy", policy, "--json").stdout.splitlines())
    stopped = {f"/runs/{run['trace_id']}" for run in replayed if run.get("trip")}
    expect(page.locator(".answer")).to_contain_text("4 of 9 stored runs")
    assert set(page.locator(".run-link").evaluate_all("all => all.map((link) => link.pathname)")) == stopped


def test_its_form_starts_from_the_services_budget_and_its_yaml_keeps_the_others(
    page, gateway, console, visit, tmp_path
):
    trace, service = new_trace(), "roomy-${HOME} [x]"
    gateway.send(request(root(trace), *turns(trace, 12), service=service))
    console.settled(trace)
    visit("/policy")
    expect(page.get_by_label("Turns")).to_have_value("8")
    page.get_by_label("Service").select_option(service)
    expect(page.get_by_label("Turns")).to_have_value("40")
    expect(page.get_by_label("Duration")).to_have_value("3h")
    expect(page.get_by_label("Tokens")).to_have_value("")

    page.get_by_label("Tokens").fill("lots")
    page.keyboard.press("Enter")
    expect(region(page, "What if").get_by_role("alert")).to_contain_text("expected a number such as 20000 or 20k")
    page.get_by_label("Tokens").fill("1e3")
    page.keyboard.press("Enter")
    expect(page.locator("tbody").first).to_contain_text("1,320 tokens are over the limit of 1,000.")
    (policy := tmp_path / "tried.yaml").write_text(page.locator(".lines pre").inner_text())
    assert spanward_here("check", policy).returncode == 0
    budgets = [
        (one["turns"], one["tokens"], one.get("duration")) for one in yaml.safe_load(policy.read_text())["budgets"]
    ]
    assert budgets == [(40, 1000, "3h"), (40, None, "3h"), (8, 50_000, None)]
