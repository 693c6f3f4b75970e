"""What the proxy counts in each API, and what it stops."""

import json
import secrets
import time

import pytest

from tests.support.gateway import eventually
from tests.support.provider import APIS, CHAT, MESSAGES, RESPONSES, Turn, looking_up
from tests.support.proxied import KEY, Agent, ask
from tests.support.spans import model, new_trace, request, root, tool

each_way = pytest.mark.parametrize(("api", "stream"), [(api, stream) for api in APIS for stream in (False, True)])


def traceparent(trace):
    return {"traceparent": f"00-{trace.hex()}-{secrets.token_hex(8)}-01"}


@each_way
def test_a_runaway_is_refused_its_ninth_call(proxied, api, stream):
    agent = Agent(proxied.base, api, stream=stream)
    assert (agent.run(), len(proxied.provider.heard)) == (8, 8)
    assert (agent.refusal["status"], agent.refusal["type"]) == (400, "spanward_abort")
    assert agent.refusal["message"] == "Turn 9 is over the limit of 8 turns."
    (summary,) = proxied.wait_for("spanward.summary")
    totals = [summary[f"spanward.run.{name}"] for name in ("turns", "input_tokens", "output_tokens", "tool_calls")]
    assert totals == [8, 720, 80, 8]
    assert summary["spanward.breaker.agent_told"] and "spanward.breaker.blind" not in summary


@each_way
def test_tokens_stop_a_run(proxied, api, stream):
    proxied.provider.script = lambda number, _: looking_up(number, tokens=20_000)
    agent = Agent(proxied.base, api, stream=stream)
    assert agent.run() == 3 and "60,000 tokens" in agent.refusal["message"]


@each_way
def test_a_tool_that_keeps_failing_stops_a_run(proxied, api, stream):
    proxied.provider.script = lambda *_: looking_up(7)
    agent = Agent(proxied.base, api, stream=stream)
    agent.tool = lambda *_: "Error: there is no order 7"
    assert agent.run() == 2 and "lookup failed 2 times" in agent.refusal["message"]


@each_way
def test_a_run_with_parallel_calls_is_traced_and_scrubbed(proxied, api, stream):
    both = Turn((("lookup", {"order": 1}), ("weather", {"city": "Oslo"})))
    proxied.provider.script = lambda number, _: both if number == 1 else Turn()
    agent = Agent(proxied.base + "/user=u-17/agent=helper", api, stream=stream)
    agent.tool = lambda name, _: f"{name} for ines@example.org"
    assert agent.run() == 2
    (summary,) = proxied.wait_for("spanward.summary")
    assert (summary["spanward.run.agent"], summary["spanward.reasons"]) == ("helper", ["sampled"])
    (outer,) = proxied.spans("invoke_agent")
    assert {one.parent_span_id for name in ("chat", "execute_tool") for one in proxied.spans(name)} == {outer.span_id}
    tools = {one["gen_ai.tool.name"]: one for one in proxied.wait_for("execute_tool", 2)}
    assert json.loads(tools["weather"]["gen_ai.tool.call.arguments"]) == {"city": "Oslo"}
    assert tools["lookup"]["gen_ai.tool.call.result"] == "lookup for <EMAIL_ADDRESS>"
    first, last = proxied.wait_for("chat gpt-4o", 2)
    assert first["gen_ai.usage.cache_read.input_tokens"] == 45
    assert json.loads(first["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "Find the order of <EMAIL_ADDRESS>."}]}
    ]
    assert json.loads(last["gen_ai.output.messages"])[0]["parts"] == [{"type": "text", "content": Turn().text}]
    assert KEY not in proxied.backend and KEY not in proxied.gateway.log


@pytest.mark.parametrize("encoding", ["gzip", "zstd"])
@pytest.mark.parametrize(("api", "stream"), [(CHAT, False), (CHAT, True), (MESSAGES, False)])
def test_compressed_bodies_are_counted(proxied, api, stream, encoding):
    proxied.provider.encoding = encoding
    proxied.provider.script = lambda number, _: looking_up(number, tokens=20_000)
    headers = {"Content-Encoding": encoding, "Accept-Encoding": f"br, {encoding}"}
    assert Agent(proxied.base, api, stream=stream, headers=headers).run() == 3
    assert proxied.provider.heard[0].headers["Accept-Encoding"] == ("identity" if stream else encoding)


def test_azure_names_the_model_in_the_path(proxied):
    path = "/openai/deployments/prod-4o/chat/completions?api-version=2024-10-21"
    proxied.provider.script = lambda *_: Turn()
    assert ask(proxied.base + path, {"messages": []}, {"api-key": KEY}).status == 200
    (heard,) = proxied.provider.heard
    assert (heard.path, heard.headers["api-key"]) == (path, KEY)
    assert proxied.wait_for("chat")[0]["gen_ai.request.model"] == "prod-4o"


def test_the_tools_of_the_responses_api_that_have_no_name_are_counted(proxied):
    def script(number, _):
        call = {
            "type": "shell_call",
            "call_id": f"call_{secrets.token_hex(12)}",
            "action": {"commands": [f"ls {number}"]},
        }
        hosted = {"type": "mcp_call", "id": "mcp_1", "name": "search", "arguments": "{}", "output": "none"}
        return Turn(body=json.dumps({"id": f"r{number}", "status": "completed", "output": [hosted, call]}).encode())

    proxied.provider.script, history, statuses = script, [{"role": "user", "content": "Tidy up."}], []
    while (reply := ask(proxied.base + RESPONSES, {"input": history})).status == 200 and len(statuses) < 20:
        statuses.append(output := json.load(reply)["output"])
        history += [*output, {"type": "shell_call_output", "call_id": output[1]["call_id"], "output": str(output)}]
    assert len(statuses) == 8
    assert {one["gen_ai.tool.name"] for one in proxied.wait_for("execute_tool", 8)} == {"shell"}


def test_a_filtered_answer_is_a_guardrail_hit(proxied):
    filtered = {"choices": [{"message": {"content": None}, "finish_reason": "content_filter"}]}
    refused = {"error": {"code": "content_filter", "message": "The prompt was filtered."}}
    for status, body in ((200, filtered), (400, refused)):
        proxied.provider.script = lambda *_, status=status, body=body: Turn(
            status=status, body=json.dumps(body).encode()
        )
        assert Agent(proxied.base).send().status == status
    assert all("guardrail" in one["spanward.reasons"] for one in proxied.wait_for("spanward.summary", 2))


def test_what_the_agent_exports_itself_counts_once(proxied):
    trace, number = new_trace(), 2
    agent, exported = Agent(proxied.base, headers=traceparent(trace)), [root(trace)]
    while (began := time.time_ns()) and (calls := agent.step()):
        own_call = model(trace, number, 90, {"gen_ai.response.id": agent.response_id})
        own_call.start_time_unix_nano, own_call.end_time_unix_nano = began, (answered := time.time_ns())
        own_tool = tool(trace, number + 1, json.loads(calls[0]["function"]["arguments"]), "a row", tool_name="lookup")
        own_tool.start_time_unix_nano, own_tool.end_time_unix_nano = answered, time.time_ns()
        # Some come before the proxy's span of the same tool call, and some after.
        proxied.gateway.send(own_call, own_tool) if number % 4 else exported.extend([own_call, own_tool])
        number += 2
    proxied.gateway.send(*exported)
    summary = eventually(
        lambda: [one for one in proxied.backend.made(trace, "summary") if one["spanward.run.name"] == "run"]
    )[0]
    assert [summary[f"spanward.run.{name}"] for name in ("turns", "input_tokens", "tool_calls")] == [8, 720, 8]


@pytest.mark.parametrize("has_id", [True, False])
def test_a_call_that_the_agent_exports_in_a_trace_of_its_own_counts_once(proxied, has_id):
    proxied.provider.script = lambda *_: Turn(tokens=1234)
    trace, began, agent = new_trace(), time.time_ns(), Agent(proxied.base)
    agent.run()
    own = model(trace, 2, 1224, {"gen_ai.response.id": agent.response_id if has_id else None})
    own.start_time_unix_nano, own.end_time_unix_nano = began, time.time_ns()
    total = {"gen_ai.operation.name": "invoke_agent", "gen_ai.usage.input_tokens": 1224}
    proxied.gateway.send(request(own, root(trace, total), service=proxied.service))
    summaries = proxied.wait_for("spanward.summary", 2)
    assert sorted(one["spanward.run.input_tokens"] for one in summaries) == [0, 1224]
    assert not any("spanward.run.gap" in one or "spanward.breaker.blind" in one for one in summaries)
    assert proxied.gateway.metric("tokens_total", service=proxied.service) == 1234
    assert [one["spanward.counted_in"] for one in proxied.wait_for("chat") if "spanward.counted_in" in one] == [
        proxied.spans("chat gpt-4o")[0].trace_id.hex()
    ]


def test_a_guard_and_the_proxy_reserve_one_turn_between_them(proxied):
    trace = new_trace()
    agent = Agent(proxied.base, headers=traceparent(trace))
    while not proxied.gateway.checkpoint(trace, "model", call_id=secrets.token_hex(4))["abort"]:
        assert agent.step()
    assert len(proxied.provider.heard) == 8


def test_observe_mode_stops_nothing(new_proxied):
    proxied = new_proxied({"budgets": [{"when": {"service": "shop-*"}, "mode": "observe", "turns": 2}]})
    assert Agent(proxied.base).run(12) == 12
    assert proxied.wait_for("spanward.would_abort")[0]["spanward.breaker.rule"] == "turns"


def test_a_conversation_has_one_pool_over_its_runs(new_proxied):
    proxied = new_proxied({"pools": [{"conversation": "*", "tokens": 250}]})
    proxied.provider.script = lambda number, _: Turn(text=f"Answer {number}.")
    agent = Agent(proxied.base)
    assert [agent.say("And then?").run() for _ in range(4)] == [1, 1, 1, 0]
    assert "conversation's 300 tokens" in agent.refusal["message"]
    assert Agent(proxied.base).run() == 1


def test_a_person_can_abort_and_lift(proxied):
    agent, trace = Agent(proxied.base, headers=traceparent(trace := new_trace())), trace.hex()
    agent.run(3)
    proxied.gateway.command("abort", trace, "--reason", "It is mailing the wrong list.")
    assert agent.run() == 0 and agent.refusal["message"] == "It is mailing the wrong list."
    proxied.gateway.command("lift", trace)
    assert agent.run() == 8
    eventually(lambda: 11 in [one["spanward.run.turns"] for one in proxied.wait_for("spanward.summary")])
