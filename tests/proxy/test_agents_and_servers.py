"""Runs are found in the many shapes that agents give a history, and that servers give a reply."""

import json
import secrets

import pytest

from tests.proxy.test_finding_runs import side_by_side
from tests.support.provider import APIS, CHAT, MESSAGES, RESPONSES, Turn, looking_up
from tests.support.proxied import Agent, ask

USAGE = {"prompt_tokens": 90, "completion_tokens": 10}


def in_parallel(_, request):
    place = len(request.get("messages") or request["input"])
    return Turn((("lookup", {"order": place}), ("weather", {"day": place}), ("lookup", {"order": -place})))


def chunks(*deltas, finish=None, **more):
    """A turn of Chat Completions. Each delta is a chunk, and may name its choice."""
    events = [
        {"choices": [{"index": delta.get("choice", 0), "delta": delta, "finish_reason": finish}]} | more
        for delta in deltas
    ]
    return Turn(body="".join(f"data: {one}\n\n" for one in [*map(json.dumps, events), "[DONE]"]).encode())


def call_of(number, call_id=None):
    call_id = f"call_{secrets.token_hex(12)}" if call_id is None else call_id
    return {"id": call_id, "function": {"name": "lookup", "arguments": json.dumps({"order": number})}}


def loop(proxied, turn_of, **options):
    """How many calls are answered. `turn_of(number)` gives the provider's turn, and the calls that the agent keeps."""
    history = [{"role": "user", "content": "Find the order."}]
    for number in range(12):
        turn, calls = turn_of(number)
        proxied.provider.script = lambda *_, turn=turn: turn
        with ask(proxied.base + CHAT, {"messages": history} | options) as reply:
            if reply.status != 200:
                break
            assert reply.read() == turn.body
        history.append({"role": "assistant", "tool_calls": calls})
        history += [{"role": "tool", "tool_call_id": one["id"], "content": f"row {number}"} for one in calls]
    return len(proxied.provider.heard)


@pytest.mark.parametrize("call_id", ["call_0", "call_Ab3dEf6hIj9lMn2p"])
@pytest.mark.parametrize("api", APIS)
def test_equal_agents_whose_parallel_calls_all_have_one_id_have_a_budget_each(proxied, api, call_id):
    proxied.provider.new_id, proxied.provider.script = lambda prefix: call_id, in_parallel
    agents = [Agent(proxied.base, api) for _ in range(2)]
    assert agents[0].run(3) == 3 and side_by_side(agents) == [5, 8]
    assert agents[0].say("Try the archive.").run(1) == 1 and agents[1].run() == 0


@pytest.mark.parametrize("is_referred_to", [False, True])
def test_each_result_counts_where_it_follows_its_own_call(proxied, is_referred_to):
    def interleave(agent):
        calls = [{"type": "item_reference", "id": one["id"]} if is_referred_to else one for one in agent.history[-6:-3]]
        thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "AAAA"}
        agent.history[-6:] = [thought, *(one for pair in zip(calls, agent.history[-3:], strict=True) for one in pair)]

    proxied.provider.script = in_parallel
    (agent := Agent(proxied.base, RESPONSES)).tidy = interleave
    agent.tool = lambda *_: "Done."  # with other arguments each time, that is no loop
    assert agent.run() == 8
    assert proxied.wait_for("spanward.summary")[0]["spanward.run.tool_calls"] == 24


@pytest.mark.parametrize("api", [CHAT, MESSAGES])
def test_an_agent_that_begins_each_reply_for_the_model_keeps_its_run(proxied, api):
    def prefill(agent):
        agent.history = [one for one in agent.history if one["content"] != "Next, I"]
        agent.history.append({"role": "assistant", "content": "Next, I"})

    prefill(agent := Agent(proxied.base, api))
    agent.tidy = prefill
    assert (agent.run(), agent.run(), agent.say("Try the archive.").run(1)) == (8, 0, 1)


@pytest.mark.parametrize("api", APIS)
def test_a_chat_whose_answers_come_through_a_tool_has_a_run_for_each_message(proxied, api):
    proxied.provider.script = lambda number, _: Turn((("final_result", {"answer": number}),))
    agent = Agent(proxied.base, api)
    assert all(agent.say(f"Question {number}?").step() for number in range(11))


@pytest.mark.parametrize("in_one_prompt", [False, True])
def test_a_result_in_plain_text_may_be_appended_to_the_models_words(proxied, in_one_prompt):
    def observe(agent):
        agent.history[-1]["content"] += f"\nObservation: row {secrets.token_hex(4)}\n"
        if in_one_prompt:
            agent.history[0]["content"] += "Thought: " + agent.history.pop()["content"]

    proxied.provider.script = lambda number, _: Turn(text=f"I must look.\nAction: lookup\nAction Input: {number}")
    (agent := Agent(proxied.base, stop=["\nObservation"])).tidy = observe
    assert sum(agent.run() for _ in range(10)) == 8


def test_a_short_example_in_a_prompt_joins_no_conversation(proxied):
    proxied.provider.script = lambda *_: Turn(text="Yes")
    for number in range(3):
        agent = Agent(proxied.base, task="Is 2 even?")
        agent.history.append({"role": "assistant", "content": "Yes"})
        agent.say(f"Is {2 * number + 4} even?").run()
    assert len({one["gen_ai.conversation.id"] for one in proxied.wait_for("chat", 3)}) == 3


def test_a_conversation_that_the_provider_stores_is_named_by_its_id(proxied):
    agent = Agent(proxied.base, RESPONSES, conversation={"id": "conv_7"})
    agent.tidy = lambda agent: vars(agent).update(history=agent.history[-1:])
    assert agent.run() == 8
    assert {one["gen_ai.conversation.id"] for one in proxied.wait_for("chat", 8)} == {"conv_7"}


def test_a_retry_after_a_cut_stream_keeps_its_run(proxied):
    proxied.provider.script = lambda number, _: looking_up(number, between=lambda piece: number != 3 or piece < 3)
    agent = Agent(proxied.base, stream=True)
    agent.run(2)
    with pytest.raises(Exception, match="IncompleteRead"):
        agent.step()
    assert agent.run() in (5, 6)


def test_a_server_that_puts_the_usage_in_every_chunk(proxied):
    def turn_of(number):
        calls = [call_of(number)]
        return chunks({"role": "assistant", "content": ""}, {"tool_calls": calls}, usage=USAGE), calls

    assert loop(proxied, turn_of, stream=True) == 8


def test_a_server_that_gives_a_finish_reason_before_its_last_chunk(proxied):
    def turn_of(number):
        calls = [call_of(number)]
        turn = chunks({"content": "Let me look."}, {"tool_calls": calls}, finish="stop")
        # So long that it comes in several packets
        return Turn(body=turn.body.replace(b"\n\n", b"\n\n:" + b" " * 300_000 + b"\n\n", 1)), calls

    assert loop(proxied, turn_of, stream=True) == 8


def test_a_server_that_streams_parallel_calls_with_no_index_and_no_id(proxied):
    def turn_of(number):
        calls = [call_of(number, ""), call_of(number + 100, "")]
        return chunks(*({"tool_calls": [call]} for call in calls)), calls

    assert loop(proxied, turn_of, stream=True) == 8


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("is_custom", [False, True])
def test_an_agent_may_go_on_with_any_choice_and_any_kind_of_call(proxied, stream, is_custom):
    def turn_of(number):
        calls = [call_of(number), call_of(number + 100)]
        if is_custom:
            calls = [{"id": one["id"], "custom": {"name": "sql", "input": f"SELECT {number}"}} for one in calls]
        deltas = [{"choice": index, "tool_calls": [call]} for index, call in enumerate(calls)]
        whole = {"choices": [{"index": one["choice"], "message": one} for one in deltas], "usage": USAGE}
        return chunks(*deltas) if stream else Turn(body=json.dumps(whole).encode()), calls[1:]

    assert loop(proxied, turn_of, stream=stream, n=2) == 8


def test_the_older_function_call_is_a_tool_call(proxied):
    message = {"role": "assistant", "content": None, "function_call": call_of(7)["function"]}
    whole = {"id": "1", "choices": [{"message": message, "finish_reason": "function_call"}], "usage": USAGE}
    proxied.provider.script, agent = lambda *_: Turn(body=json.dumps(whole).encode()), Agent(proxied.base)
    agent.tidy = lambda agent: agent.history.append({"role": "function", "name": "lookup", "content": "Error: none"})
    assert sum(agent.run() for _ in range(4)) == 2 and "lookup failed" in agent.refusal["message"]


def test_a_search_for_tools_is_known_by_its_call_id(proxied):
    def script(number, _):
        call = {"type": "tool_search_call", "call_id": f"call_{secrets.token_hex(12)}", "arguments": {"query": number}}
        return Turn(body=json.dumps({"output": [call | {"id": f"tsc_{secrets.token_hex(12)}"}]}).encode())

    proxied.provider.script, history = script, [{"role": "user", "content": "Find a tool."}]
    while (reply := ask(proxied.base + RESPONSES, {"input": history})).status == 200 and len(history) < 24:
        (call,) = json.load(reply)["output"]
        del call["id"]
        history += call, {"type": "tool_search_output", "call_id": call["call_id"], "tools": []}
    assert len(proxied.provider.heard) == 8


def test_an_answer_is_final_though_the_provider_ran_a_tool_for_it(proxied):
    output = [
        {"type": "shell_call", "call_id": "call_1", "action": {"commands": ["date"]}},
        {"type": "shell_call_output", "call_id": "call_1", "output": [{"stdout": "Friday"}]},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "It is Friday."}]},
    ]
    proxied.provider.script = lambda *_: Turn(body=json.dumps({"status": "completed", "output": output}).encode())
    ask(proxied.base + RESPONSES, {"input": "What day is it?"}).read()
    assert proxied.wait_for("spanward.summary")[0]["spanward.run.turns"] == 1
