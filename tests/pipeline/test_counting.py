import itertools
import json
import random

import pytest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanward_processors.conventions.table import TABLE
from spanward_processors.otlp.values import key_values
from tests.support.spans import logs, model, request, root, span, tool
from tests.support.world import summary_of

NO_ID = {"gen_ai.response.id": None}
NO_USAGE = {"gen_ai.usage.input_tokens": None, "gen_ai.usage.output_tokens": None}


def spent(*items):
    summary = summary_of(*items)
    return summary["turns"], summary["input_tokens"]


def agent(trace, number, tokens, **more):
    return span(trace, number, {"gen_ai.operation.name": "invoke_agent", "gen_ai.usage.input_tokens": tokens}, **more)


def test_a_wrapper_and_its_retries_are_one_turn_in_any_order(trace):
    wrapper = model(trace, 2, attributes=NO_ID)
    refused = model(trace, 3, attributes=NO_ID | NO_USAGE, parent=2, error="429")
    for order in itertools.permutations([wrapper, refused, model(trace, 4, parent=2)]):
        assert spent(*order) == (1, 100)


def test_a_wrapper_lends_its_usage_to_a_call_that_has_none(trace):
    for order in itertools.permutations(
        [model(trace, 2, attributes=NO_ID), model(trace, 3, attributes=NO_USAGE, parent=2)]
    ):
        assert spent(*order) == (1, 100)


def test_two_instrumentations_without_response_ids_count_once(trace):
    first, second = (model(trace, number, attributes=NO_ID, at=2) for number in (2, 3))
    assert spent(request(first, scope="one"), request(second, scope="another")) == (1, 100)


@pytest.mark.parametrize("later", [0, 3, 11, 12, 13, 30])
def test_a_second_span_of_a_call_is_known_however_many_calls_came_between(trace, later):
    between = [one for n in range(10, 10 + 2 * later, 2) for one in (model(trace, n), tool(trace, n + 1, {"n": n}))]
    inner = model(trace, 2, parent=3), tool(trace, 4, {}, parent=5), model(trace, 6)
    outer = model(trace, 3, attributes=NO_ID, at=2), tool(trace, 5, {}, at=4), request(model(trace, 6), scope="other")
    outer[2].resource_spans[0].scope_spans[0].spans[0].span_id = (7).to_bytes(8)
    for first, last in (inner, outer), (outer, inner):
        summary = summary_of(*first, *between, *last)
        assert (summary["turns"], summary["tool_calls"]) == (2 + later, 1 + later)


def test_identical_calls_in_parallel_each_count(trace):
    assert spent(*(model(trace, number, attributes=NO_ID, at=2) for number in (2, 3, 4))) == (3, 300)


def test_a_server_that_repeats_its_response_id_hides_no_turns(trace):
    assert spent(*(model(trace, n, 100 * n, {"gen_ai.response.id": "fixed"}) for n in (2, 3))) == (2, 500)


def test_an_agents_total_counts_only_without_model_usage(trace):
    assert spent(agent(trace, 1, 900), model(trace, 2)) == (1, 100)
    assert spent(agent(trace, 1, 900), model(trace, 2, attributes=NO_USAGE)) == (1, 900)


def test_a_coordinators_total_includes_its_subagents(trace):
    assert spent(agent(trace, 1, 900), span(trace, 2), agent(trace, 3, 400, parent=2)) == (0, 900)
    assert spent(root(trace), agent(trace, 2, 300), agent(trace, 3, 400)) == (0, 700)


def test_parents_that_form_a_loop_do_no_harm(trace):
    assert spent(span(trace, 2, parent=3), span(trace, 3, parent=2), agent(trace, 4, 50, parent=3)) == (0, 50)


def test_usage_that_only_a_log_record_has_counts(trace):
    details = logs(trace, "", {"gen_ai.usage.input_tokens": 70}, event_name="gen_ai.client.inference.operation.details")
    assert spent(model(trace, 2, attributes=NO_USAGE), details) == (1, 70)


def test_embeddings_and_reasoning_add_nothing(trace):
    embedding = model(trace, 3, attributes={"gen_ai.operation.name": "embeddings"})
    summary = summary_of(model(trace, 2, attributes={"gen_ai.usage.reasoning.output_tokens": 6}), embedding)
    assert (summary["turns"], summary["input_tokens"], summary["output_tokens"]) == (1, 100, 10)


@pytest.mark.parametrize(
    "attributes",
    [
        {"llm.request.type": "chat", "gen_ai.usage.prompt_tokens": 42},
        {"openinference.span.kind": "LLM", "llm.token_count.prompt": "42"},
        {"ai.operationId": "ai.streamText.doStream", "ai.usage.promptTokens": 42.0},
        {"gen_ai.request.model": "old-model", "gen_ai.usage.total_tokens": 42},
    ],
)
def test_each_convention_names_a_turn(trace, attributes):
    assert spent(span(trace, 2, attributes)) == (1, 42)


def test_a_tool_call_seen_twice_counts_once_and_a_retry_twice(trace):
    same = {"gen_ai.tool.call.id": "call-1"}
    assert summary_of(tool(trace, 2), tool(trace, 3, parent=2, error="no"))["tool_calls"] == 1
    assert summary_of(*(tool(trace, n, attributes=same, at=2) for n in (2, 3)))["tool_calls"] == 1
    assert summary_of(*(tool(trace, n, attributes=same) for n in (2, 3)))["tool_calls"] == 2


@pytest.mark.parametrize(
    ("result", "failed"),
    [
        ({"isError": True, "content": []}, True),
        ({"status": "error", "error_message": "no such city"}, True),
        ({"error": "not found"}, True),
        ({"error": None, "rows": 3}, False),
        ({"job": 7, "status": "failed"}, False),
        ({"id": 1, "level": "warn", "host": "a", "error": "a line of the log that was searched"}, False),
    ],
)
def test_a_failure_can_be_returned_instead_of_raised(trace, result, failed):
    assert summary_of(tool(trace, 2, {}, json.dumps(result)))["reasons"] == ["error"] * failed


GUARDRAIL = {"openinference.span.kind": "GUARDRAIL"}


@pytest.mark.parametrize(
    ("attributes", "is_hit"),
    [
        ({"gen_ai.response.finish_reasons": ("stop", "content_filter")}, True),
        ({"gen_ai.response.finish_reasons": ("length",)}, False),
        ({"gen_ai.completion.0.finish_reason": "guardrail_intervened"}, True),
        ({"gen_ai.operation.name": "apply_guardrail", "gen_ai.security.decision.type": "deny"}, True),
        ({"gen_ai.operation.name": "apply_guardrail", "gen_ai.security.decision.type": "allow"}, False),
        (GUARDRAIL | {"output.value": '{"tripwire_triggered": true}'}, True),
        (GUARDRAIL | {"output.value": "FAIL: prompt injection"}, True),
        (GUARDRAIL | {"output.value": '{"passed": true}'}, False),
        (GUARDRAIL, False),
    ],
)
def test_guardrail_hits(trace, attributes, is_hit):
    assert summary_of(span(trace, 2, attributes))["reasons"] == ["guardrail"] * is_hit


@pytest.mark.parametrize(
    ("evaluation", "label", "is_hit"),
    [
        (None, "fail", True),
        ("relevance", "not_relevant", True),
        ("relevance", "pass", False),
        ("grounded", "false", True),
        ("Hallucination", "false", False),
        ("Hallucination", "true", True),
        ("hallucination_free", "true", False),
    ],
)
def test_an_evaluation_counts_as_an_event_and_as_a_log_record(trace, evaluation, label, is_hit):
    name = "gen_ai.evaluation.result"
    result = {"gen_ai.evaluation.name": evaluation, "gen_ai.evaluation.score.label": label}
    with_event = span(trace, 2, events=[Span.Event(name=name, attributes=key_values(result))])
    assert summary_of(with_event)["reasons"] == ["guardrail"] * is_hit
    assert summary_of(root(trace), logs(trace, "", result, event_name=name))["reasons"] == ["guardrail"] * is_hit


def test_a_prompt_that_the_provider_refuses_is_a_hit_and_no_turn(trace):
    summary = summary_of(model(trace, 2, attributes=NO_USAGE, error="400 {'code': 'content_filter'}"))
    assert (summary["turns"], summary["reasons"]) == (0, ["guardrail", "error"])


WORDS = [
    "chat", "execute_tool", "GUARDRAIL", "id", "parts", "kwargs", "output", "content", "role", "type", "data", "error",
    "status", "tool_call_response", "arguments", "input_str", "message", "function", "", "nan", "inf",
]  # fmt: skip


def nonsense(chance, depth=0):
    match chance.randrange(7 if depth < 4 else 4):
        case 0 | 1:
            return chance.choice(WORDS)
        case 2:
            return chance.choice([-1, 0, 2**63 - 1, 1e308, True, None])
        case 3:
            return "[" * 900 + "]" * 900
        case 4:
            return [nonsense(chance, depth + 1) for _ in range(chance.randrange(3))]
    return {chance.choice(WORDS): nonsense(chance, depth + 1) for _ in range(chance.randrange(5))}


def as_any_value(value, chance):
    if isinstance(value, dict | list) and chance.random() < 0.5:
        return AnyValue(string_value=json.dumps(value))
    if isinstance(value, dict):
        return AnyValue(
            kvlist_value={"values": [{"key": k, "value": as_any_value(v, chance)} for k, v in value.items()]}
        )
    if isinstance(value, list):
        return AnyValue(array_value={"values": [as_any_value(item, chance) for item in value]})
    return AnyValue(bytes_value=b"\xff") if value is None else key_values({"": value})[0].value


@pytest.mark.parametrize("seed", range(30))
def test_no_value_under_a_known_key_breaks_the_count(trace, seed):
    chance, keys = random.Random(seed), [key for names in TABLE.keys.values() for key in names[:2]]
    spans = []
    for number in range(2, 40):
        one = chance.choice([model, tool, span])(
            trace, number, parent=chance.randrange(1, 40), error=chance.choice([None, ""])
        )
        one.start_time_unix_nano = chance.choice([0, one.start_time_unix_nano, 2**64 - 1])
        for key in chance.sample(keys, 12):
            one.attributes.add(key=key, value=as_any_value(nonsense(chance), chance))
        spans.append(one)
    events = [
        logs(trace, json.dumps(nonsense(chance)), event_name=name) for name in ("gen_ai.choice", "gen_ai.tool.message")
    ]
    assert summary_of(*spans, *events, budgets=[{"duration": "1h", "tool_calls": 5}])["spans"] == 38


def test_a_wrapper_answers_for_the_attempt_that_has_no_span(trace):
    refused = model(trace, 3, attributes=NO_ID | NO_USAGE, parent=2, error="429")
    for order in itertools.permutations([model(trace, 2), refused]):
        assert spent(*order) == (1, 100)


def test_an_agent_span_that_names_no_operation_is_no_turn(trace):
    totals = {"gen_ai.agent.name": "helper", "gen_ai.request.model": "big-model", "gen_ai.usage.input_tokens": 200}
    assert spent(root(trace, totals), span(trace, 2), model(trace, 3, parent=2), model(trace, 4, parent=2)) == (2, 200)


def test_a_constant_response_id_hides_at_most_one_turn(trace):
    fixed = {"gen_ai.response.id": "fixed"}
    assert spent(*(model(trace, n, attributes=fixed | NO_USAGE) for n in range(2, 14))) == (12, 0)
    assert spent(*(model(trace, n, attributes=fixed) for n in range(2, 14))) == (11, 1100)


def test_a_tool_call_that_its_client_and_its_server_both_record_counts_once(trace):
    client, server = tool(trace, 2, {"a": 1}, error="no"), tool(trace, 4, {"a": 1}, error="no", parent=3, at=2)
    summary = summary_of(request(server, scope="server"), span(trace, 3, parent=2), request(client, scope="client"))
    assert (summary["tool_calls"], summary["reasons"]) == (1, ["error"])


def test_content_nested_without_end_is_still_counted(trace):
    deep = "[" * 1020 + "]" * 1020
    wrapped = '{"kwargs":{},"output":' * 1010 + "1" + "}" * 1010
    calls = [tool(trace, n, {"a": deep, "b": n}, wrapped, error="no") for n in (2, 3)]
    assert summary_of(*calls)["tool_failures"] == 2


@pytest.mark.parametrize(("failure", "rule"), [(None, "no_progress"), ("no such file", "repeated_failures")])
@pytest.mark.parametrize("at_once", [True, False])
def test_branches_that_call_the_model_at_once_are_different_agents(trace, failure, rule, at_once):
    spans = []
    for branch in range(10, 50, 10):
        spans.append(model(trace, branch + 1, parent=branch, at=2 if at_once else branch))
        spans.append(tool(trace, branch + 2, {"path": "README"}, "Hello", parent=branch, error=failure))
        spans.append(span(trace, branch))
    assert summary_of(*spans).get("rule") == (None if at_once else rule)
