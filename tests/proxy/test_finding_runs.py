"""Which requests make one run, with no header to say so."""

import itertools
import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.proxy.test_counting import traceparent
from tests.support.gateway import eventually
from tests.support.provider import APIS, CHAT, MESSAGES, RESPONSES, Turn, looking_up
from tests.support.proxied import Agent
from tests.support.spans import attributes_of, new_trace

SUMMARY = "Notes so far:\nThe customer wants to know where the order is.\nThe first orders were not the customer's."


def same_every_time(provider, call_id="call_0"):
    """Its ids never change, and equal requests get equal replies."""
    provider.new_id = lambda prefix: call_id
    provider.script = lambda _, request: looking_up(len(request.get("messages") or request["input"]))


def side_by_side(agents, most=20):
    """Each takes a step in turn."""
    done, going = [0] * len(agents), dict(enumerate(agents))
    for _ in range(most):
        going = {number: agent for number, agent in going.items() if agent.step()}
        for number in going:
            done[number] += 1
    return done


def keep_last_exchange(agent):
    agent.history[1:-2] = []


def summarise_all_but_last_exchange(agent):
    agent.history[:-2] = [{"role": "user", "content": f"So far, {secrets.token_hex(4)}."}]


@pytest.mark.parametrize("api", APIS)
def test_a_stopped_run_stays_stopped_and_the_person_goes_on_in_the_same_conversation(proxied, api):
    agent = Agent(proxied.base, api)
    assert [agent.run(), agent.run(), agent.run(), agent.say("Try the archive.").run()] == [8, 0, 0, 8]
    assert agent.say("Try the archive.").run() == 8
    proxied.wait_for("chat", 24)
    calls = proxied.spans("chat")
    assert len({attributes_of(one)["gen_ai.conversation.id"] for one in calls}) == 1
    assert len({one.trace_id for one in calls}) == 3


def test_a_person_who_interrupts_begins_a_run(proxied):
    agent = Agent(proxied.base)
    assert (agent.run(5), agent.say("No, the other order.").run()) == (5, 8)


def test_a_persons_words_may_share_a_message_with_the_results_that_were_refused(proxied):
    agent = Agent(proxied.base, MESSAGES)
    assert agent.run() == 8
    agent.history[-1]["content"].append({"type": "text", "text": "<system-reminder>Be brief.</system-reminder>"})
    assert agent.run() == 0
    agent.history[-1]["content"].append({"type": "text", "text": "Try the archive."})
    assert agent.run() == 8


@pytest.mark.parametrize(
    ("api", "add", "calls"),
    [
        (CHAT, lambda agent: agent.say(f"<environment_details>{secrets.token_hex(4)}</environment_details>"), 8),
        (CHAT, lambda agent: agent.say([{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}}]), 8),
        (CHAT, lambda agent: agent.history.append({"role": "system", "content": "Hurry."}), 8),
        (MESSAGES, lambda agent: agent.history[-1]["content"].append({"type": "text", "text": "What next?"}), 8),
        (CHAT, lambda agent: agent.say(f"You have {secrets.token_hex(4)} left."), 9),  # the first may be a person's
    ],
)
def test_an_agents_own_words_after_the_results_do_not_renew_the_budget(proxied, api, add, calls):
    agent = Agent(proxied.base, api)
    agent.tidy = add
    assert (agent.run(), agent.run()) == (calls, 0)


@pytest.mark.parametrize("call_id", ["call_0", "", "functions.lookup:0", "call_000000000000"])
def test_equal_agents_on_a_server_that_repeats_its_ids_have_a_budget_each(proxied, call_id):
    same_every_time(proxied.provider, call_id)
    agents = [Agent(proxied.base) for _ in range(3)]
    for agent in agents:
        agent.tool = lambda _, arguments: f"row {arguments['order']}"
    assert agents[0].run() == 8
    assert side_by_side(agents) == [0, 8, 8]


@pytest.mark.parametrize("api", APIS)
def test_many_equal_agents_at_once_have_a_budget_each(proxied, api):
    same_every_time(proxied.provider)
    with ThreadPoolExecutor(10) as pool:
        assert list(pool.map(lambda _: Agent(proxied.base, api).run(), range(10))) == [8] * 10


@pytest.mark.parametrize("tidy", [keep_last_exchange, summarise_all_but_last_exchange])
@pytest.mark.parametrize("repeats_ids", [False, True])
def test_a_shortened_history_keeps_its_run(proxied, tidy, repeats_ids):
    if repeats_ids:
        same_every_time(proxied.provider)
    agents = [Agent(proxied.base, task=f"Find order {number}.") for number in range(3)]
    for agent in agents:
        agent.tidy = tidy
    assert agents[0].run(3) == 3
    assert sum(side_by_side(agents)) == 5 + 8 + 8


def test_a_history_that_the_model_summarised_keeps_its_run(proxied):
    proxied.provider.script = lambda number, _: Turn(text=SUMMARY) if number == 4 else looking_up(number)
    agent = Agent(proxied.base)
    assert (agent.run(3), agent.say("Write a summary of your work so far.").run()) == (3, 1)
    assert Agent(proxied.base, task="Something else, which is long enough to be compared.").run(2) == 2
    assert Agent(proxied.base, task=f"This continues earlier work. Summary: {SUMMARY}\nGo on.").run() == 4


def test_a_history_that_was_rewritten_beyond_recognition_is_noticed(new_proxied):
    proxied = new_proxied({"sampling": {"idle_timeout": "300ms"}})
    agent = Agent(proxied.base)
    agent.run(2)
    agent.history[-2]["tool_calls"][0]["id"] = agent.history[-1]["tool_call_id"] = secrets.token_hex(12)
    agent.run(1)
    assert proxied.gateway.metric("proxy_gaps_total", gap="unlinked") == 1
    eventually(lambda: "A run through the proxy broke off" in proxied.gateway.log)


def test_an_agent_that_makes_up_the_ids_that_a_server_left_out_keeps_its_run(proxied):
    def name_the_call(agent):
        agent.history[-2]["tool_calls"][0]["id"] = agent.history[-1]["tool_call_id"] = secrets.token_hex(12)

    proxied.provider.new_id = lambda prefix: ""
    (agent := Agent(proxied.base)).tidy = name_the_call
    assert agent.run() == 8


@pytest.mark.parametrize("stream", [False, True])
def test_previous_response_id_stands_for_the_history(proxied, stream):
    def leave_history_to_server(agent):
        agent.history, agent.options["previous_response_id"] = agent.history[-1:], agent.response_id

    (agent := Agent(proxied.base, RESPONSES, stream=stream)).tidy = leave_history_to_server
    assert (agent.run(), agent.run(), agent.say("Try the archive.").run(2)) == (8, 0, 2)
    proxied.provider.script = lambda *_: looking_up(7)
    agent.tool = lambda *_: "Error: there is no order 7"
    assert agent.run() == 2 and "lookup failed" in agent.refusal["message"]


def test_an_agent_that_calls_tools_in_plain_text_is_one_run(proxied):
    proxied.provider.script = lambda number, _: Turn(text=f"Action: lookup\nAction Input: {number}")
    (agent := Agent(proxied.base, stop=["\nObservation:"])).tidy = lambda agent: agent.say("Observation: nothing")
    assert sum(agent.run() for _ in range(12)) == 8


def test_a_new_trace_for_each_call_does_not_renew_the_budget(proxied):
    first = new_trace()
    agent = Agent(proxied.base, headers=traceparent(first))
    agent.tidy = lambda agent: agent.headers.update(traceparent(new_trace()))
    assert agent.run() == 8
    proxied.wait_for("chat", 8)
    assert [(one.trace_id, len(one.links)) for one in proxied.spans("chat")] == [(first, 0)] + [(first, 1)] * 7


def test_subagents_in_one_trace_share_its_budget_and_are_no_loop(proxied):
    proxied.provider.script = lambda *_: looking_up(1)
    agents = [
        Agent(proxied.base, task=f"Part {number}.", headers=header)
        for header in [traceparent(new_trace())]
        for number in range(4)
    ]
    for agent in agents:
        agent.tool = lambda *_: "the same file"
    assert side_by_side(agents) == [2] * 4 and "Turn 9" in agents[0].refusal["message"]


def test_a_trace_whose_root_never_comes_settles_after_its_final_answer(proxied):
    proxied.provider.script = lambda number, _: looking_up(number) if number % 2 else Turn()
    header = traceparent(new_trace())
    for rounds in (1, 2):
        assert Agent(proxied.base, headers=header).run() == 2
        turns = [one["spanward.run.turns"] for one in proxied.wait_for("spanward.summary", rounds)]
    assert turns == [2, 4]


def test_errors_of_the_provider_spend_nothing_and_merge_nothing(proxied):
    same_every_time(proxied.provider)
    script, failures = proxied.provider.script, itertools.cycle([False, False, True])
    proxied.provider.script = lambda *given: Turn(status=429) if next(failures) else script(*given)
    agents, answered = [Agent(proxied.base), Agent(proxied.base)], [0, 0]
    for _ in range(20):
        answered = [before + bool(agent.step()) for before, agent in zip(answered, agents, strict=True)]
    assert answered == [8, 8]


def test_runs_and_refusals_outlast_a_kill(new_proxied):
    proxied = new_proxied()
    stopped, going = Agent(proxied.base), Agent(proxied.base)
    assert (stopped.run(), going.run(5)) == (8, 5)
    proxied.gateway.checkpoint(new_trace(), "model")  # it returns when all that came before is on disk
    proxied.gateway.restart()
    assert (stopped.run(), going.run()) == (0, 3)
