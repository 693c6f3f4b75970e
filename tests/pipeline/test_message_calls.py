"""Tool calls that only a model's messages tell of."""

import json
import random

import pytest

from tests.support.spans import model, root, span, tool
from tests.support.world import summary_of


def genai(call_id, arguments, result):
    return [
        {"role": "assistant", "parts": [{"type": "tool_call", "id": call_id, "name": "find", "arguments": arguments}]},
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": call_id, "response": result}]},
    ]


def chat_completions(call_id, arguments, result):
    call = {"id": call_id, "type": "function", "function": {"name": "find", "arguments": json.dumps(arguments)}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": call_id, "content": result}]


def responses(call_id, arguments, result):
    call = {"type": "function_call", "id": "fc", "call_id": call_id, "name": "find", "arguments": json.dumps(arguments)}
    return [call, {"type": "function_call_output", "call_id": call_id, "output": result}]


def anthropic(call_id, arguments, result):
    call = {"type": "tool_use", "id": call_id, "name": "find", "input": arguments}
    answer = {"type": "tool_result", "tool_use_id": call_id, "content": [{"type": "text", "text": result}]}
    return [{"role": "assistant", "content": [call]}, {"role": "user", "content": [answer]}]


def gemini(_, arguments, result):
    response = {"error" if result.startswith("Error") else "output": result}
    return [
        {"role": "model", "parts": [{"functionCall": {"name": "find", "args": arguments}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "find", "response": response}}]},
    ]


def conversation(trace, shape, steps, ids=lambda number: f"call_{number:020}", written=json.dumps):
    """After an earlier run's call, which is in every prompt and is not this run's."""
    history = [*shape("call_of_an_earlier_run", {}, "Error: old"), {"role": "assistant", "content": "Sorry."}]
    history.append({"role": "user", "content": "Find it."})
    spans = [model(trace, 10, attributes={"gen_ai.input.messages": written(history)})]
    for number, (arguments, result) in enumerate(steps, 2):
        history += shape(ids(number), arguments, result)
        spans.append(model(trace, 10 * number, attributes={"gen_ai.input.messages": written(history)}))
    return spans


def outcome(*spans):
    summary = summary_of(*spans)
    return summary["tool_calls"], summary["tool_failures"], summary.get("rule"), "error" in summary["reasons"]


@pytest.mark.parametrize("shape", [genai, chat_completions, responses, anthropic, gemini])
@pytest.mark.parametrize("ids", [lambda number: f"call_{number:020}", lambda _: "call_0"], ids=["unique", "reused"])
@pytest.mark.parametrize(
    ("steps", "due"),
    [
        ([({"page": page}, "found") for page in range(5)], (5, 0, None, False)),
        ([({"page": 1}, "found")] * 5, (5, 0, "no_progress", False)),
        ([({"page": 1}, "Error: no such page")] * 2, (2, 2, "repeated_failures", True)),
        ([({"page": page}, "Error: no such page") for page in range(3)], (3, 3, None, True)),
    ],
)
def test_each_shape_counts_each_call_once(trace, shape, ids, steps, due):
    spans = conversation(trace, shape, steps, ids)
    retried = model(trace, 19, attributes={"gen_ai.usage.output_tokens": 0}, error="")
    retried.attributes[-1].CopyFrom(spans[1].attributes[-1])
    retried.ClearField("status")
    random.Random(0).shuffle(spans := [*spans, retried])
    assert outcome(*spans) == due


def test_pythons_notation_is_read_after_a_long_result(trace):
    steps = [({"page": 1}, "long " * 20_000), ({"page": 2}, "found")]
    assert outcome(conversation(trace, chat_completions, steps, written=repr)[-1])[0] == 1


def test_pythons_notation_is_read_too(trace):
    steps = [({"text": "it's {'odd'}"}, "Error: no such page")] * 2
    assert outcome(*conversation(trace, chat_completions, steps, written=repr)) == (2, 2, "repeated_failures", True)


@pytest.mark.parametrize(("pages", "rule"), [((1, 2, 3), None), ((1, 1, 1), "repeated_failures")])
@pytest.mark.parametrize("seed", range(8))
def test_spans_without_content_or_ids_get_theirs_from_the_next_prompt(trace, pages, rule, seed):
    spans = conversation(trace, genai, [({"page": page}, "it went wrong") for page in pages])
    failed = {"error.type": "tool_error"}
    spans += [tool(trace, number, tool_name="shop.find", attributes=failed) for number in (15, 25, 35)]
    random.Random(seed).shuffle(spans)
    assert outcome(*spans, root(trace)) == (3, 3, rule, True)


def test_a_call_that_is_asked_for_and_never_answered_is_none(trace):
    asked = json.dumps(genai("call_1", {}, "")[:1])
    assert outcome(model(trace, 2, attributes={"gen_ai.output.messages": asked}))[0] == 0


def test_a_result_without_its_history_is_joined_to_the_answer_that_asked_for_it(trace):
    call, result = responses("call_00000000000001", {"page": 1}, "Error: no such page")
    first = model(trace, 2, attributes={"gen_ai.output.messages": json.dumps({"output": [call]})})
    second = model(trace, 3, attributes={"gen_ai.input.messages": json.dumps([result])})
    assert outcome(first, second) == outcome(second, first) == (1, 1, None, True)


@pytest.mark.parametrize("seed", range(5))
def test_nonsense_in_messages_is_passed_over(trace, seed):
    chance = random.Random(seed)
    words = [
        "role",
        "type",
        "content",
        "parts",
        "id",
        "name",
        "tool",
        "assistant",
        "tool_result",
        "tool_use",
        "input",
        "function",
        "arguments",
        "messages",
        "tool_calls",
        "tool_call_id",
        "usage",
        "args",
        "text",
        "output",
    ]

    def junk(depth):
        if depth == 0 or chance.random() < 0.2:
            return chance.choice([*words, None, 1, True, "", "[{'", "{"])
        inner = [junk(depth - 1) for _ in range(chance.randrange(5))]
        return inner if chance.random() < 0.3 else {chance.choice(words): one for one in inner}

    keys = ("input.value", "output.value", "gen_ai.input.messages", "llm.input_messages.0.message.role")
    calls = [{"openinference.span.kind": "LLM"} | {key: json.dumps(junk(5)) for key in keys} for _ in range(100)]
    assert summary_of(*(span(trace, number, call) for number, call in enumerate(calls, 2)))["spans"] == 100


@pytest.mark.parametrize("shape", [genai, chat_completions, responses, anthropic, gemini])
@pytest.mark.parametrize("written", [json.dumps, repr])
@pytest.mark.parametrize("result", ["found", "Error: no such page"])
def test_subagents_without_spans_are_told_apart_by_their_tasks(trace, shape, written, result):
    if written is repr and shape in (responses, gemini):
        written = json.dumps  # no assistant's role marks where their last turn begins
    spans = []
    for number in range(2, 6):
        history = [{"role": "user", "content": f"Check part {number}."}, *shape("call_0", {"page": 1}, result)]
        spans.append(model(trace, number, attributes={"gen_ai.input.messages": written(history)}))
    calls, _, rule, _ = outcome(*spans)
    assert (calls, rule) == (4, None)


def test_calls_without_ids_count_in_a_history_that_is_kept_short(trace):
    prompts = [json.dumps(gemini("", {"page": page}, "found")) for page in range(5)]
    spans = [model(trace, number, attributes={"gen_ai.input.messages": one}) for number, one in enumerate(prompts, 2)]
    assert outcome(*spans) == (5, 0, None, False)


def test_bedrocks_messages_are_read(trace):
    def bedrock(call_id, arguments, result):
        call = {"toolUse": {"toolUseId": call_id, "name": "find", "input": arguments}}
        answer = {"toolResult": {"toolUseId": call_id, "content": [{"json": {"error": result}}]}}
        return [{"role": "assistant", "content": [call]}, {"role": "user", "content": [answer]}]

    assert outcome(*conversation(trace, bedrock, [({"page": 1}, "gone")] * 2)) == (2, 2, "repeated_failures", True)


@pytest.mark.parametrize("seed", range(4))
def test_a_span_that_names_the_tool_otherwise_is_the_same_call_by_its_id(trace, seed):
    spans = conversation(trace, genai, [({"page": page}, "found") for page in range(2)])
    ids = {10 * number - 5: {"gen_ai.tool.call.id": f"call_{number:020}"} for number in (2, 3)}
    spans += [tool(trace, number, tool_name="Finder", attributes=own) for number, own in ids.items()]
    random.Random(seed).shuffle(spans)
    assert outcome(*spans) == (2, 0, None, False)


ASKED, ANSWERED = chat_completions("call_1", {}, "Error: gone")


@pytest.mark.parametrize(
    "history",
    [
        [ASKED, ANSWERED | {"role": "user"}],
        [ASKED, {"role": "assistant", "content": "I will look."}, ANSWERED],
        [ASKED, {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "call_1", "is_error": True}]}],
        [{"role": "model", "parts": [{"functionCall": {"name": "find"}}]}, gemini("", {}, "Error: gone")[1]],
    ],
)
def test_less_usual_messages_are_read(trace, history):
    assert outcome(model(trace, 2, attributes={"gen_ai.input.messages": json.dumps(history)})) == (1, 1, None, True)


@pytest.mark.parametrize("name", ["search", "find"])
def test_calls_without_spans_count_beside_another_tools_calls_that_have_them(trace, name):
    spans = conversation(trace, genai, [({"page": 1}, "Error: no such page")] * 2)
    spans.insert(0, model(trace, 2))
    for asking in spans[:-1]:
        asking.attributes.add(key="gen_ai.response.finish_reasons").value.string_value = "tool_calls"
    spans.insert(1, tool(trace, 3, {"page": 0}, "found", tool_name=name))
    assert outcome(*spans)[:3] == ((3, 2, "repeated_failures") if name == "search" else (1, 0, None))


def test_a_late_span_without_content_gets_its_error_from_messages_that_came_before_other_tools(trace):
    asked, answered = genai("call_" + "1" * 20, {"page": 1}, "Error: no")
    first = model(trace, 10, attributes={"gen_ai.output.messages": json.dumps([asked])})
    second = model(trace, 20, attributes={"gen_ai.input.messages": json.dumps([asked, answered])})
    others = [tool(trace, number, {"page": number}, "ok", tool_name="get") for number in (23, 24)]
    third = model(trace, 30, attributes={"gen_ai.input.messages": "[]"})
    late = tool(trace, 13, tool_name="find", attributes={"gen_ai.tool.call.id": "call_" + "1" * 20})
    summary = summary_of(first, second, *others, third, late, root(trace))
    assert (summary["tool_calls"], summary["tool_failures"]) == (3, 1)
