"""From an empty console to a first run, and what the set-up check then says."""

import os
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect

from examples.scripted_model import scripted_model
from tests.support.console import Console
from tests.support.gateway import eventually
from tests.support.pages import region, sign_in
from tests.support.spans import model, new_trace, request, root

PLAIN_AGENT = Path(__file__).parents[3] / "examples" / "plain_agent.py"


def test_each_snippet_of_the_empty_page_works_as_pasted(page, serve, cleanup, tmp_path):
    own = serve(arguments=["--proxy", f"openai={cleanup.enter_context(scripted_model())}"])
    sign_in(page, own)
    page.goto(own.admin)
    expect(page.locator(".lines pre").first).to_have_text(f"export OPENAI_BASE_URL={own.http}/proxy/openai")
    snippets = {
        name: page.get_by_role("group", name=name).locator("pre").text_content()
        for name in ("Base URL", "Exporter", "One span", "Guard")
    }

    def run(*command, **options):
        environment = os.environ | {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, **options)

    run("sh", "-c", f"{snippets['Exporter']}\n{snippets['One span']}", check=True)
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    assert "'turns': 7" in run(sys.executable, "-c", snippets["Guard"], check=True).stdout
    assert "Turn 9" in run("sh", "-c", f"{snippets['Base URL']}\n{sys.executable} {PLAIN_AGENT}").stderr
    page.goto(f"{own.admin}/runs")
    expect(page.locator(".run-link")).to_have_count(3)
    page.get_by_role("row", name="Stopped").get_by_role("link").click()
    speakers = region(page, "Conversation").get_by_role("heading", level=3)
    expect(speakers).to_have_text(["user", *(f"Turn {number}" for number in range(1, 9))])
    expect(region(page, "Conversation").locator("details")).to_contain_text(["Dearer flights"] * 8)


def test_the_demo_button_fills_the_console(page, serve):
    sign_in(page, own := serve())
    page.goto(own.admin)
    expect(page.locator("main")).to_contain_text("--proxy openai=")
    page.get_by_role("button", name="Play the demo runs").press("Enter")
    expect(region(page, "Services").get_by_role("link")).to_contain_text(
        ["demo-research", "demo-travel", "demo-support"]
    )
    expect(region(page, "The breaker").get_by_role("listitem")).to_have_count(2)
    eventually(lambda: not Console(own).get("health")["open_runs"])
    region(page, "The breaker").get_by_role("link", name="book a trip").click()
    expect(page.locator(".sentence")).to_have_text(
        "Stopped because the tool charge_card failed 2 times in the same way."
    )


def test_the_check_says_for_each_service_what_is_counted_what_is_blind_and_the_cure(page, gateway, console, visit):
    sound, silent = new_trace(), new_trace()
    no_usage = dict.fromkeys(["gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"])
    gateway.send(request(root(sound), model(sound, 2), service="sound"))
    gateway.send(request(root(silent), model(silent, 2, attributes=no_usage), service="silent"))
    for trace in (sound, silent):
        console.settled(trace)
    visit("/setup")
    expect(page.get_by_role("listitem", name="sound").locator(".badge.good")).to_have_text(["turns", "tokens", "cost"])
    lacking = page.get_by_role("listitem", name="silent")
    expect(lacking.locator(".badge.good")).to_have_text(["turns"])
    expect(lacking.locator(".badge.warn").first).to_have_text("tokens")
    expect(lacking).to_contain_text("stream_options.include_usage")
