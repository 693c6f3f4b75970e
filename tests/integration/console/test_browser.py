"""Getting into the console and about in it, in real Chromium."""

import json
import os
import re
import signal
import ssl
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect

from spanward_collector.net.ring import Ring
from tests.gateway.test_access import certificate
from tests.support.console import Console
from tests.support.gateway import eventually
from tests.support.otelcol import free_addresses
from tests.support.pages import fits_its_width, refresh, region
from tests.support.spans import logs, model, new_trace, request, root, span, tool, turns
from tests.support.webhook import Hook

EXAMPLES = Path(__file__).parents[3] / "examples"
MARKUP = """"'></script><img src=x onerror=alert(1)><i class=injected>[a](javascript:alert(1))"""


def test_an_alerts_link_leads_through_signing_in_to_the_cause(page, serve, new_backend, token):
    hook, policy = new_backend(Hook), {"access": {"admin_tokens": [token]}}
    gateway = serve(policy)
    gateway.set_policy(policy | {"alerts": {"console_url": gateway.admin, "webhooks": [hook.settings()]}})
    gateway.process.send_signal(signal.SIGHUP)
    eventually(lambda: len(Console(gateway, token).get("health")["destinations"]) == 4)
    environment = os.environ | {"OTEL_EXPORTER_OTLP_ENDPOINT": gateway.http}
    subprocess.run([sys.executable, EXAMPLES / "guarded_agent.py"], env=environment, check=True)
    message = eventually(lambda: hook.about("travel-agent"))[0]

    page.goto(message["advice_url"])
    expect(page.locator(":target")).to_have_text("A run was stopped")
    page.goto(link := message["alerts"][0]["url"])
    page.get_by_label("Admin token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not an admin token")
    page.get_by_label("Admin token").fill(token)
    page.keyboard.press("Enter")
    expect(region(page, "Cause")).to_contain_text("the tool charge_card failed 2 times in the same way")
    assert page.url == link
    for answer in ("24,960 tokens", "All undone", "A checkpoint told it to stop"):
        expect(page.locator(".figures")).to_contain_text(answer)
    calls = region(page, "The calls that tripped the breaker")
    expect(calls.locator(".changed")).to_have_text(['"attempt": 1', '"attempt": 2'])
    expect(calls.locator("mark").first).to_have_text("<EMAIL_ADDRESS>")
    assert "robin.hale" not in page.content()
    expect(region(page, "Side effects").get_by_role("row", name="book_hotel")).to_contain_text("Casa do Rio")

    page.get_by_role("link", name="What to do").click()
    expect(page.locator(":target")).to_have_text("A run was stopped")
    assert page.url == message["advice_url"]
    page.go_back()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Admin token")).to_be_visible()


def test_the_printed_link_signs_in_over_a_restart_and_beside_another_gateway(page, serve, gateway):
    own, trace, referrers = serve(), new_trace(), []
    assert own.checkpoint(trace, "model", *turns(trace, 8))["abort"]
    page.context.on("request", lambda asked: referrers.append(asked.headers.get("referer", "")))
    page.goto(alerts_link := f"{own.admin}/runs/{trace.hex()}")
    expect(page.locator("main")).to_contain_text("spanward console")

    (tab := page.context.new_page()).goto(own.sign_in_link(trace.hex()))
    expect(region(tab, "Cause")).to_contain_text("turn 9 is over the limit")
    assert tab.url == alerts_link
    assert [one for one in referrers if "sign_in" in one] == []
    page.evaluate("dispatchEvent(new Event('focus'))")  # without a screen, no tab ever loses the focus
    expect(region(page, "Cause")).to_be_visible()

    tab.goto(gateway.sign_in_link())
    expect(tab.get_by_role("button", name="Sign out")).to_be_visible()
    own.restart()
    page.reload()
    expect(region(page, "Cause")).to_be_visible()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert tab.reload().status == 200


def test_a_run_is_found_lifted_and_aborted_by_keyboard_alone(page, gateway, visit):
    trace = new_trace()
    assert gateway.checkpoint(trace, "model", *turns(trace, 8))["abort"]
    page.goto(f"{gateway.admin}/runs")
    expect(page.get_by_role("heading", name="Runs")).to_be_visible()
    page.keyboard.type(f"/00-{trace.hex()}-00f067aa0ba902b7-01\n")
    expect(region(page, "Cause")).to_contain_text("turn 9 is over the limit")
    for _ in range(3):
        page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="Lift…")).to_be_focused()
    page.keyboard.press("Enter")
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_have_count(0)
    assert gateway.checkpoint(trace, "none")["abort"]

    page.keyboard.type("\nAda")
    page.keyboard.press("Tab")
    page.keyboard.type("It needs more turns.\n")
    expect(page.locator(".sentence")).to_have_text("Lifted by Ada: It needs more turns.")
    assert gateway.checkpoint(trace, "model")["abort"] is None
    expect(page.get_by_role("button", name="Abort…")).to_be_focused()
    page.keyboard.type("\nIt does not.\n")
    expect(region(page, "Cause")).to_contain_text("Aborted by Ada: It does not.")
    assert gateway.checkpoint(trace, "model")["abort"]["rule"] == "manual"


def test_the_timeline_moves_by_keyboard_and_its_address_keeps_the_span(page, gateway, visit):
    trace = new_trace()
    result = '{"id": 12345678901234567891, "inner": "{\\"deep\\": []}"}'
    helper = span(trace, 2, {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "helper"})
    calls = [tool(trace, number, {"n": number}, result, parent=2) for number in range(3, 300)]
    gateway.send(root(trace, error="gave up"), helper, *calls)
    Console(gateway).settled(trace)
    page.goto(f"{gateway.admin}/runs/{trace.hex()}")
    page.get_by_role("tree").press("End")
    expect(region(page, "Span")).to_contain_text('"n": 299')
    page.reload()
    expect(region(page, "Span")).to_contain_text('"n": 299')
    expect(region(page, "Span")).to_contain_text('"id": 12345678901234567891, "inner": { "deep": [] }')
    expect(page.get_by_role("treeitem", selected=True)).to_be_in_viewport()
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("ArrowLeft")
    expect(page.get_by_role("treeitem")).to_have_count(2)


def test_filters_and_the_what_if_are_in_the_address(page, gateway, visit):
    short, long = new_trace(), new_trace()
    spans = root(short, name="short"), root(long, name="long"), *turns(short, 2), *turns(long, 5)
    gateway.send(request(*spans, service="depot"))
    for trace in (short, long):
        Console(gateway).settled(trace)
    page.goto(f"{gateway.admin}/runs")
    page.get_by_label("Service").select_option("depot")
    expect(page.locator(".run-link")).to_have_count(2)
    assert page.url == f"{gateway.admin}/runs?service=depot"
    page.goto(f"{gateway.admin}/policy?service=depot")
    page.get_by_label("Turns").fill("4")
    page.keyboard.press("Enter")
    expect(page.locator(".run-link b")).to_have_text(["long"])
    page.reload()
    expect(region(page, "What if")).to_contain_text("1 of 2 stored runs (50%) would have been stopped")


def test_a_narrow_screen_keeps_the_time_the_tokens_the_state_and_the_whole_endpoint(page, gateway, visit):
    gateway.send(request(model(trace := new_trace(), 2, 4990), tool(trace, 3, error="down"), service="kiosk"))
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{gateway.admin}/runs?service=kiosk")
    expect(page.locator("tbody")).to_contain_text(re.compile(r"\d\d:\d\d:\d\d"), use_inner_text=True)
    expect(page.locator("tbody")).to_contain_text("5K tokens", use_inner_text=True)
    page.goto(f"{gateway.admin}/?service=kiosk")
    expect(region(page, "Open runs").get_by_role("row", name="kiosk")).to_contain_text("Error", use_inner_text=True)
    page.goto(f"{gateway.admin}/setup")
    assert page.locator(".lines pre").first.evaluate("lines => lines.scrollWidth <= lines.clientWidth")
    assert fits_its_width(page)


def test_one_of_several_gateways_lifts_over_tls_and_names_the_owner_of_another_run(browser, serve, tmp_path, token):
    authority, _ = certificate(tmp_path, "ours")
    access = {"admin_tokens": [token], "tls": {"cert_file": "ours.pem", "key_file": "ours.key"}}
    peers = {name: f"https://{address}" for name, address in zip(("here", "there"), free_addresses(2), strict=True)}
    cluster = {"secret": token * 2, "name": "here", "peers": peers}
    gateway = serve({"access": access, "cluster": cluster}, tls=ssl.create_default_context(cafile=authority))
    own, other = (next(one for one in iter(new_trace, None) if Ring(peers).owner_of(one) == name) for name in peers)
    assert gateway.checkpoint(own, "model", *turns(own, 8))["abort"]
    with browser.new_context(ignore_https_errors=True) as context:
        (page := context.new_page()).goto(f"{gateway.admin}/runs/{own.hex()}")
        page.get_by_label("Admin token").fill(token)
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Lift…").click()
        page.get_by_label("Your name").fill("Ada")
        page.get_by_label("Reason").press_sequentially("It is sound.\n")
        expect(region(page, "Cause")).to_contain_text("Lifted by Ada")
        assert [cookie["secure"] for cookie in context.cookies()] == [True]
        page.goto(f"{gateway.admin}/runs/{other.hex()}")
        expect(page.locator("main")).to_contain_text("belongs to the gateway there")


def send_markup(gateway):
    """A stopped run and an open one, with markup wherever an agent or an operator can write."""
    trace, still_open = new_trace(), new_trace()
    parts = [{"type": "text", "content": MARKUP}, {"type": "tool_call", "name": MARKUP, "arguments": {MARKUP: MARKUP}}]
    said = {"gen_ai.input.messages": json.dumps([{"role": MARKUP, "parts": parts}]), "gen_ai.request.model": MARKUP}
    agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": MARKUP, MARKUP: MARKUP}
    agent |= {"user.id": MARKUP, "gen_ai.conversation.id": MARKUP}
    keys = ("effect.run", "effect.name", "effect.state", "effect.by_way_of", "branch.name", "content.error")
    effect = {f"spanward.{key}": MARKUP for key in (*keys, "escalation.record", "escalation.cause")}
    event = {"name": MARKUP, "attributes": [{"key": MARKUP, "value": {"string_value": MARKUP}}]}
    failing = {"tool_name": MARKUP, "error": MARKUP, "attributes": {"error.type": MARKUP}}
    spans = [
        root(trace, agent, name=MARKUP, events=[event]),
        model(trace, 2, attributes=said, name=MARKUP),
        *(tool(trace, number, {MARKUP: MARKUP}, MARKUP, **failing) for number in (3, 4)),
        span(trace, 5, effect, name="spanward.undo"),
        span(trace, 6, effect, name="spanward.escalation"),
        span(trace, 7, name=f"spanward.{MARKUP}", error=MARKUP),
        span(still_open, 2, agent),
    ]
    gateway.send(logs(trace, MARKUP, {MARKUP: MARKUP}, span_id=(2).to_bytes(8)))
    gateway.send(request(*spans, service=MARKUP, scope=MARKUP))
    Console(gateway).settled(trace)
    for action in (f"{trace.hex()}/lift", f"{still_open.hex()}/abort"):
        assert Console(gateway).ask(f"runs/{action}", {"by": MARKUP, "reason": MARKUP})[0] == 200
    return trace


def test_markup_in_every_field_stays_text(page, gateway, visit):
    trace = send_markup(gateway)
    page.set_viewport_size({"width": 390, "height": 800})

    def is_text(where):
        expect(where).to_contain_text(MARKUP[:40])
        assert page.locator("main :is(img, script, .injected, [href^=javascript])").count() == 0
        assert fits_its_width(page)

    lists = "/", "/runs", "/setup", f"/policy?tokens=1&service={MARKUP}", f"/runs?tool={MARKUP}&since=1h"
    for path in (*lists, f"/conversation?id={MARKUP[1:]}", f"/runs/{trace.hex()}"):
        page.goto(gateway.admin + path)
        is_text(page.locator("main"))
    for name in ("Cause", "Side effects", "Exception tree", "Conversation"):
        is_text(region(page, name))
    spans = Console(gateway).get(f"runs/{trace.hex()}/spans")["spans"]
    assert len(spans) == 9
    for one in spans:
        page.locator(f"#span-{one['span_id']}").dispatch_event("click")
        expect(region(page, "Span").get_by_role("heading", level=2)).to_have_text(one["name"])
        page.evaluate("document.querySelectorAll('details').forEach((fold) => (fold.open = true))")
        is_text(region(page, "Span"))


def test_the_manual_has_an_index_images_and_an_icon_for_anyone(page, gateway):
    failed = []
    page.on("response", lambda reply: reply.status >= 400 and "/docs" in reply.url and failed.append(reply.url))
    page.goto(gateway.admin)
    page.get_by_role("link", name="Manual").click()
    expect(page.locator("main li")).to_have_count(len(list(EXAMPLES.parent.glob("docs/*/*.md"))))
    for name in ("The console", "Architecture"):
        page.goto(f"{gateway.admin}/docs")
        page.get_by_role("link", name=name, exact=True).click()
        page.wait_for_function("() => document.querySelector('main img')?.naturalWidth > 0")
    page.goto(f"{gateway.admin}/docs/policy")
    expect(page.locator("main")).not_to_contain_text("<!--")
    icons = page.locator("link[rel=icon]").evaluate("link => link.href"), f"{gateway.admin}/favicon.ico"
    assert ([page.request.get(icon).status for icon in icons], failed) == ([200, 200], [])


def test_the_abort_dialog_does_not_outlive_its_page(page, gateway, visit):
    gateway.send(request(model(trace := new_trace(), 2), service="dialog"))
    visit("/runs?service=dialog")
    page.locator(".run-link").click()
    page.get_by_role("button", name="Abort…").click()
    expect(page.locator("dialog")).to_be_visible()
    page.go_back()
    expect(page.locator("dialog")).to_have_count(0)
    assert gateway.checkpoint(trace, "none")["abort"] is None


def test_signing_out_clears_the_screen_when_the_session_has_ended(page, visit):
    visit("/policy")
    expect(region(page, "Budgets")).to_be_visible()
    page.context.clear_cookies()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Admin token")).to_be_visible()


def test_an_outage_is_told_until_it_is_over_and_signing_out_outlasts_one(page, gateway, console, visit):
    gateway.send(request(root(trace := new_trace(), error="no"), service="outage"))
    console.settled(trace)
    visit(trace)
    expect(region(page, "Span")).to_contain_text("outage")
    page.context.set_offline(True)
    refresh(page)
    expect(page.locator("#notice")).to_contain_text("The gateway does not answer")
    page.get_by_role("treeitem").first.click()
    page.context.set_offline(False)
    expect(page.locator("body")).not_to_contain_text("does not answer")

    page.context.set_offline(True)
    page.get_by_role("button", name="Sign out").click()
    expect(page.locator("main")).to_contain_text("Your session ends as soon as it does")
    expect(page.locator("main")).not_to_contain_text("outage")
    page.context.set_offline(False)
    expect(page.get_by_label("Admin token")).to_be_visible()


def test_a_refresh_leaves_the_readers_work_alone(page, gateway, visit):
    trace = new_trace()
    gateway.send(request(model(trace, 2), tool(trace, 3, {"q": 1}, error="down"), service="busy"))
    visit(trace)
    (call := region(page, "Conversation").locator("details")).locator("summary").click()
    (fold := region(page, "Span").locator("details").first).locator("summary").click()
    top = fold.bounding_box()["y"]
    gateway.send(request(span(trace, 4, name="later"), service="busy"))
    expect(page.get_by_role("treeitem", name="later")).to_be_attached()
    for one in (call, fold):
        expect(one).to_have_attribute("open", "")
    expect(fold.locator("summary")).to_be_focused()
    assert abs(fold.bounding_box()["y"] - top) < 2

    visit("/runs?service=busy")
    page.get_by_label("User").fill("half typ")
    page.get_by_label("User").evaluate("input => (input.isTheSame = true)")
    page.get_by_label("Tool").evaluate("list => (list.isTheSame = true)")
    gateway.send(request(tool(new_trace(), 2, tool_name="brand_new", error="no"), service="busy"))
    refresh(page)
    expect(page.locator(".run-link")).to_have_count(2)
    expect(page.get_by_label("User")).to_be_focused()
    expect(page.get_by_label("User")).to_have_value("half typ")
    assert page.get_by_label("Tool").evaluate("list => list.isTheSame")


def test_an_empty_list_fills_and_paging_and_going_back_keep_the_place(page, gateway, console, visit):
    visit("/runs?service=many")
    expect(region(page, "Runs")).to_contain_text("No run matches")
    traces = [new_trace() for _ in range(100)]
    gateway.send(request(*map(root, traces), service="many"))
    expect(page.locator(".run-link")).to_have_count(50)
    console.settled(traces[-1])
    page.get_by_role("link", name="Older").click()
    expect(page.get_by_role("link", name="Newest")).to_be_attached()
    expect(page.locator(".run-link").first).to_be_in_viewport()
    page.locator(".run-link").nth(40).click()
    expect(region(page, "Cause")).to_be_visible()
    page.go_back()
    expect(page.locator(".run-link").nth(40)).to_be_focused()
    expect(page.locator(".run-link").nth(40)).to_be_in_viewport()
