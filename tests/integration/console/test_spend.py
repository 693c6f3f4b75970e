"""Who is spending: the overview, and the lists that it leads to."""

import json
import re

from playwright.sync_api import expect

from tests.support.pages import region, sign_in
from tests.support.spans import model, new_trace, request, root, turns

MINUTES_AGO = -60_000


def agent(name, user):
    return {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name, "user.id": user}


def test_the_last_hour_has_what_long_and_open_runs_spent_in_it(page, gateway, console, visit):
    long, still_open = new_trace(), new_trace()
    calls = model(long, 2, 499_990, at=66 * MINUTES_AGO), model(long, 3, 1_999_990, at=25 * MINUTES_AGO)
    gateway.send(request(*calls, root(long, at=67 * MINUTES_AGO), service="roomy-long"))
    gateway.send(request(model(still_open, 2, 2_999_990), service="roomy-open"))
    console.settled(long)
    visit("/?since=1h")
    rows = region(page, "Services").get_by_role("link")
    expect(rows.filter(has_text="roomy-open")).to_contain_text("3M$6.00")
    expect(rows.filter(has_text="roomy-long")).to_contain_text("2M$4.00")
    by_command = json.loads(gateway.command("traces", "--by=service", "--since=1h", "--json").stdout.split("\n")[0])
    assert (by_command["service"], by_command["input_tokens"]) == ("roomy-long", 1_999_990)
    rows.filter(has_text="roomy-long").click()
    expect(region(page, "Runs").locator(".run-link")).to_have_attribute("href", f"/runs/{long.hex()}")

    visit("/?since=1h")
    page.get_by_role("combobox", name="Service").select_option("roomy-open")
    expect(page.locator(".figures")).to_contain_text("Tokens3M")
    expect(region(page, "Open runs").locator(".run-link b")).to_have_text(["A run of roomy-open"])
    page.get_by_role("link", name="Runs", exact=True).click()
    expect(page.get_by_role("heading", name="Runs", exact=True, level=1)).to_be_visible()
    expect(page.get_by_label("Service")).to_have_value("roomy-open")


def test_rankings_lead_to_their_runs_and_lists_sort(page, gateway, console, visit):
    dear, wordy, chatty, slow = traces = [new_trace() for _ in range(4)]
    small = {"gen_ai.request.model": "small-model"}
    spans = [
        *(root(dear, agent("buyer", "ann"), name="dear"), model(dear, 2, 9000)),
        *(root(wordy, agent("clerk", "bob"), name="wordy"), model(wordy, 2, 40_000, small)),
        *(root(chatty, agent("buyer", "ann"), name="chatty"), *turns(chatty, 5)),
        *(root(slow, agent("buyer", "cho"), name="slow", at=-30_000), model(slow, 2)),
    ]  # fmt: skip
    gateway.send(request(*spans, service="market"))
    for trace in traces:
        console.settled(trace)
    visit("/?service=market")

    def ranked(name):
        return expect(region(page, name).locator("li a > :first-child"))

    ranked("Agents").to_have_text(["buyer", "clerk"])
    ranked("Models").to_have_text(["big-model", "small-model"])
    ranked("Users").to_have_text(["ann", "bob", "cho"])
    page.get_by_role("link", name="By tokens").click()
    ranked("Users").to_have_text(["bob", "ann", "cho"])
    region(page, "Users").get_by_role("link", name="ann").click()
    expect(page.locator(".run-link b")).to_have_text(["dear", "chatty"])

    visit("/runs?service=market")
    for heading, first in (("Cost", "dear"), ("Tokens", "wordy"), ("Turns", "chatty"), ("Took", "slow")):
        page.get_by_role("link", name=heading, exact=True).click()
        expect(page.locator(".run-link b").first).to_have_text(first)
    page.get_by_label("User").fill("bob")
    page.keyboard.press("Enter")
    expect(page.locator(".run-link b")).to_have_text(["wordy"])
    assert [run["name"] for run in console.every("runs", service="market", sort="tokens", limit=3)][2:] == [
        "chatty",
        "slow",
    ]


def test_the_breakers_card_counts_an_open_run_and_a_cap_shows_how_full_it_is(page, gateway, visit):
    looping, spending = new_trace(), new_trace()
    gateway.send(request(*turns(looping, 12), service="breaking"))
    gateway.send(request(model(spending, 2, 840, {"user.id": "capped-1"}), service="breaking"))
    visit("/?service=breaking")
    breaker = region(page, "The breaker")
    expect(breaker.get_by_role("listitem")).to_have_text(["turns1"])
    expect(breaker.locator(".badge").first).to_have_text("Tripped")
    assert gateway.checkpoint(looping, "model")["abort"]
    expect(region(page, "Caps")).to_contain_text("85% 850 of 1K tokens this month")
    region(page, "Caps").get_by_role("link").click()
    expect(region(page, "Runs").locator(".run-link")).to_have_attribute("href", f"/runs/{spending.hex()}")
    visit("/runs?service=breaking")
    page.get_by_label("Reason").select_option(label="Stopped, tripped or lifted")
    expect(page.locator("tbody .badge")).to_have_text(["Stopped", "Open"])


def test_a_period_with_no_runs_costs_nothing_and_points_to_the_latest(page, gateway, console, visit):
    trace, long_ago = new_trace(), 40 * 24 * 60 * MINUTES_AGO
    gateway.send(request(root(trace, at=long_ago), model(trace, 2, 990, at=long_ago), service="recorded"))
    console.settled(trace)
    visit("/?service=recorded")
    expect(page.locator(".figures")).to_contain_text("Cost$0.00no model was called")
    page.get_by_role("link", name="Show that day").click()
    expect(page.locator(".figures")).to_contain_text("Tokens1K")


def test_any_of_very_many_services_can_be_chosen(page, serve):
    own = serve()
    for number in range(210):
        own.send(request(root(new_trace()), service=f"service-{number:03}"))
    sign_in(page, own)
    page.goto(f"{own.admin}/runs")
    expect(page.locator("datalist option")).to_have_count(210)
    page.get_by_label("Service").fill("service-209")
    page.keyboard.press("Enter")
    expect(page.locator(".run-link")).to_have_text([re.compile("service-209")])
