"""A run, or several, read as one conversation."""

import json

import pytest
from playwright.sync_api import expect

from spanward_processors.otlp.signals import spans_in
from tests.recordings import recordings
from tests.support.pages import region
from tests.support.spans import model, new_trace, root, tool


def text(role, words):
    return {"role": role, "parts": [{"type": "text", "content": words}]}


def turn(trace, number, tokens, sent, answer):
    messages = {"gen_ai.input.messages": json.dumps(sent), "gen_ai.output.messages": json.dumps([answer])}
    return model(trace, number, tokens, messages | {"gen_ai.conversation.id": "chat/7"})


def test_several_runs_read_as_one_conversation_with_each_message_once(page, gateway, console, visit):
    first, second = new_trace(sampled=True), new_trace(sampled=True)
    asks = {"role": "assistant", "parts": [{"type": "tool_call", "id": "c1", "name": "stock", "arguments": {"n": 4}}]}
    answers = {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": "nine left"}]}
    said = [text("user", "yes"), asks, answers, text("assistant", "Shall I order?"), text("user", "yes")]
    gateway.send(
        root(first, name="ask"),
        turn(first, 2, 1000, said[:1], asks),
        tool(first, 3, {"n": 4}, "nine left", tool_name="stock"),
        turn(first, 4, 1500, said[:3], said[3]),
    )
    gateway.send(root(second, name="order"), turn(second, 2, 2000, said, text("assistant", "Ordered.")))
    for trace in (first, second):
        console.settled(trace)
    visit(first)
    entries = region(page, "Conversation").get_by_role("listitem")
    expect(entries).to_contain_text(["yes", "1,000 in context10 out$0.0020", "Shall I order?"])
    expect(entries.get_by_text("nine left")).to_be_hidden()
    entries.locator("summary").press("Enter")
    expect(entries.get_by_text("nine left")).to_be_visible()

    page.get_by_role("link", name="Read all its runs").click()
    expect(page.locator(".heading")).to_contain_text("2 runs3 turns4,530 tokens$0.0090")
    expect(entries).to_have_count(7)
    expect(entries).to_contain_text(["ask", "yes", "stock", "Shall I order?", "order", "yes", "Ordered."])
    page.get_by_role("link", name="2 runs").click()
    expect(page.locator(".run-link b")).to_have_text(["order", "ask"])


def test_data_in_a_message_is_shown_as_it_was_sent(page, gateway, console, visit):
    trace, lookalike = new_trace(sampled=True), {"name": "refund", "arguments": {"order": 7}}
    sent = [
        {"role": "user", "content": [1, 2, 3]},
        {"role": "user", "content": lookalike},
        {"role": "user", "parts": [{"type": "tool_call_response", "id": "a", "response": []}]},
        {"role": "tool", "parts": [{"text": "gone", "status": 404}]},
    ]
    gateway.send(root(trace), model(trace, 2, attributes={"gen_ai.input.messages": json.dumps(sent)}))
    console.settled(trace)
    visit(trace)
    expect(region(page, "Conversation").locator(".said")).to_have_text(
        [
            "user[ 1, 2, 3 ]",
            'user{ "name": "refund", "arguments": { "order": 7 } }',
            "tooltool result []",
            'tool{ "text": "gone", "status": 404 }',
        ]
    )


@pytest.mark.parametrize("framework", ["pydantic_ai", "google_adk_legacy", "autogen"])
def test_a_frameworks_run_has_each_call_once_and_in_its_role(page, gateway, console, visit, framework):
    (recording,) = (one for one in recordings() if str(one) == f"{framework}/one_tool_error")
    for one in (requests := recording.requests()):
        gateway.send(one)
    trace = next(spans_in(next(one for one in requests if hasattr(one, "resource_spans")))).trace_id
    console.settled(trace)
    visit(trace)
    speakers = region(page, "Conversation").get_by_role("heading", level=3)
    expect(speakers).to_have_text(["system", "user", "Turn 1", "Turn 2", "Turn 3", "Turn 4"])
    expect(page.locator(".row .kind.model")).to_have_count(4)
    page.get_by_role("treeitem", name="update_order").click()
    expect(region(page, "Span")).to_contain_text('"order_id": "BAD-7"')
    page.locator(".row .kind.model").nth(1).click()
    expect(region(page, "Span").locator(".message h3")).to_contain_text(["user", "assistant", "tool", "assistant"])
