"""The table of conventions, and what is read by it."""

import itertools
import json

import pytest

from spanward_processors.conventions.reader import describe
from spanward_processors.conventions.table import CONVENTIONS
from spanward_processors.otlp.values import key_values
from tests.support.spans import PAYLOAD, model, new_trace, request, root, span, tool
from tests.support.world import World, summary_of

ACME = {
    "kinds": {"acme.step": {"model": "think"}, "span.name": {"tool": "do *"}},
    "fields": {
        "request_model": "acme.engine", "input_tokens": "acme.read", "output_tokens": "acme.written",
        "tool": "acme.action", "arguments": "acme.with", "succeeded": "acme.ok", "cost": "acme.dollars",
    },
}  # fmt: skip


def counts(summary):
    return [summary[name] for name in ("turns", "input_tokens", "output_tokens", "tool_calls", "tool_failures")]


def test_a_policys_convention_counts_and_its_metadata_counts_again(trace):
    thought = {"acme.step": "Think", "acme.engine": "big", "acme.read": "70", "acme.written": 5, "acme.dollars": 0.25}
    done = {"acme.action": "search", "acme.with": PAYLOAD, "acme.ok": False}
    world = World(conventions=[ACME])
    world.send(span(trace, 2, thought), span(trace, 3, done, name="do it"), root(trace))
    world.settle()
    assert (counts(world.summary(trace)), world.summary(trace)["cost"]) == ([1, 70, 5, 1, 1], 0.25)
    assert PAYLOAD not in world.cold
    assert counts(summary_of(*world.cold.spans(trace), conventions=[ACME])) == [1, 70, 5, 1, 1]


def test_rank_decides_between_keys_and_any_hit_or_failure_wins():
    pairs = [("llm.token_count.prompt", 1), ("gen_ai.usage.input_tokens", 2), ("gen_ai.operation.name", "chat")]
    pairs += [("guardrail.action", "block"), ("guardrail.status", "ok")]
    for ordered in itertools.islice(itertools.permutations(pairs), 0, None, 7):
        summary = summary_of(span(new_trace(), 2, dict(ordered)))
        assert (summary["input_tokens"], summary["reasons"]) == (2, ["guardrail"])
    for ordered in itertools.permutations([("tool.status", "error"), ("gen_ai.tool.status", "success")]):
        assert summary_of(tool(new_trace(), 2, attributes=dict(ordered)))["tool_failures"] == 1


def test_every_built_in_convention_ranks_after_a_policys():
    assert min(convention.rank for convention in CONVENTIONS) > 0


def test_a_coding_agents_bare_keys_mean_nothing_on_other_spans(world, trace):
    world.send(span(trace, 2, {"model": PAYLOAD, "tool_name": "x", "success": False}), root(trace))
    world.settle()
    assert (counts(world.summary(trace)), PAYLOAD in world.cold) == ([0] * 5, False)


def test_a_response_id_is_metadata_only_on_a_model_call(world, trace):
    world.send(model(trace, 2), tool(trace, 3, attributes={"gen_ai.response.id": "cus_1042"}), root(trace))
    world.settle()
    assert ("answer-2" in world.cold, "cus_1042" in world.cold) == (True, False)


@pytest.mark.parametrize(
    ("usage", "due"),
    [
        (
            {"input_tokens": 30, "cache_read_input_tokens": 900, "cache_creation_input_tokens": 70, "output_tokens": 5},
            (1000, 5),
        ),
        ({"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 900}, "completion_tokens": 5}, (1000, 5)),
        (
            {"input": 600, "input_cached_tokens": 400, "output": 5, "output_reasoning_tokens": 4, "total": 1009},
            (1000, 9),
        ),
        (
            {"promptTokenCount": 1000, "candidatesTokenCount": 50, "thoughtsTokenCount": 20, "totalTokenCount": 1070},
            (1000, 70),
        ),
        ({"inputTokens": 1000, "cacheReadInputTokens": 20, "outputTokens": 50, "totalTokens": 1070}, (1020, 50)),
        (
            {"input": 1000, "input_cached_tokens": 20, "output": 5, "output_reasoning_tokens": 20, "total": 1025},
            (1000, 25),
        ),
        (
            {
                "input_tokens": 1000,
                "output_tokens": 50,
                "output_token_details": {"reasoning": 20},
                "total_tokens": 1050,
            },
            (1000, 50),
        ),
        ({"input": [], "output": "many", "total": -1}, (0, 0)),
    ],
)
def test_the_cache_and_reasoning_are_added_only_where_they_were_left_out(trace, usage, due):
    call = {"langfuse.observation.type": "generation", "langfuse.observation.usage_details": json.dumps(usage)}
    assert tuple(counts(summary_of(span(trace, 2, call)))[1:3]) == due


def test_usage_inside_a_response_can_be_counted_again_from_metadata(world, trace):
    response = json.dumps({"model": "big", "choices": [{"text": PAYLOAD}], "usage": {"prompt_tokens": 70}})
    world.send(span(trace, 2, {"openinference.span.kind": "LLM", "output.value": response}), root(trace))
    world.settle()
    assert (summary_of(*world.cold.spans(trace))["input_tokens"], PAYLOAD in world.cold) == (70, False)


def test_a_price_comes_before_a_reported_cost_and_a_partial_one_is_blind(trace):
    costed, budgets = model(trace, 2, 1000, {"llm.cost.total": 0.5}), [{"cost": 0.4}]
    assert summary_of(costed, budgets=budgets)["rule"] == "cost"
    assert summary_of(costed, prices={"*": {"input": 100, "output": 0}})["cost"] == 0.1
    assert "cost" in summary_of(costed, model(trace, 3), budgets=[{"cost": 9}])["blind"]


@pytest.mark.parametrize(
    "call",
    [
        {"gen_ai.operation.name": "rerank", "gen_ai.provider.name": "cohere", "gen_ai.request.model": "v3"},
        {"gen_ai.operation.name": "chat", "gen_ai.request.model": "amazon.titan-embed-text-v2"},
        {"gen_ai.operation.name": "fetch_response", "gen_ai.response.model": "o3", "gen_ai.response.id": "slow"},
        {"openinference.span.kind": "LLM", "llm.model_name": "big", "output.value": "{}"},
    ],
)
def test_lookups_polls_and_wrappers_are_no_turns(trace, call):
    summary = summary_of(*(span(trace, number, call) for number in range(2, 14)), model(trace, 14))
    assert (summary["turns"], summary.get("rule")) == (1, None)


def test_a_poll_brings_the_usage_of_its_call(trace):
    about = {"gen_ai.response.model": "o3", "gen_ai.response.id": "slow"}
    done = {"gen_ai.operation.name": "fetch_response", "gen_ai.usage.input_tokens": 70, "gen_ai.usage.output_tokens": 5}
    started = span(trace, 2, about | {"gen_ai.operation.name": "chat"}, name="chat")
    assert counts(summary_of(started, span(trace, 3, about | done)))[:3] == [1, 70, 5]


@pytest.mark.parametrize("kind", ["langgraph.errors.GraphInterrupt", "pydantic_ai.exceptions.ApprovalRequired"])
def test_a_pause_for_a_person_is_no_failure(trace, kind):
    raised = [{"name": "exception", "attributes": key_values({"exception.type": kind})}]
    calls = [tool(trace, number, {"room": 1}, error="paused", events=raised) for number in range(2, 8)]
    summary = summary_of(*calls, root(trace, error=f"{kind}: who signs?"))
    assert (summary["tool_calls"], summary["tool_failures"], summary["reasons"]) == (6, 0, [])


def test_an_mcp_request_is_part_of_the_call_above_it_in_any_order(trace):
    mcp = {"mcp.method.name": "tools/call"}
    server = tool(trace, 4, tool_name="up", attributes=mcp, parent=3, at=90, error="no such order")
    for spans in itertools.permutations(
        [tool(trace, 2, {}, tool_name="look_up"), span(trace, 3, mcp, parent=2), server]
    ):
        assert counts(summary_of(*spans))[3:] == [1, 1]


@pytest.mark.parametrize(
    ("spans", "gap"),
    [
        (lambda trace: [span(trace, 2, {"acme.prompt_tokens": 9}), root(trace)], "unknown_convention"),
        (
            lambda trace: [span(trace, 2, {"url.full": "https://x.example/v1/messages"}), root(trace)],
            "unknown_convention",
        ),
        (
            lambda trace: [span(trace, 2, {"url.full": "https://x.example/v1/orders"}), root(trace, name="POST /chat")],
            None,
        ),
        (lambda trace: [tool(trace, 2, {}, "done"), root(trace)], None),
        (
            lambda trace: [model(trace, 1, attributes={"gen_ai.response.finish_reasons": "tool_calls"})],
            "single_call_traces",
        ),
        (lambda trace: [model(trace, 1)], None),
    ],
)
def test_a_run_that_cannot_be_counted_says_so(trace, spans, gap):
    summary = summary_of(*spans(trace))
    assert summary.get("gap") == gap
    assert summary.get("blind", []) == ["turns", "tokens", "repeated_failures", "no_progress"] * (
        gap == "unknown_convention"
    )


def test_a_guarded_run_without_model_spans_and_a_service_of_lone_calls_are_named(world, trace):
    world.ask(trace, "model")
    world.send(root(trace))
    for _ in range(5):
        world.send(request(model(new_trace(), 1), service="lone"))
    world.settle()
    assert set(world.pipeline.meter.gaps) == {("shop", "no_model_spans"), ("lone", "single_call_traces")}


def test_the_loop_rules_are_blind_to_tool_calls_that_nothing_records(trace):
    asking = model(trace, 2, attributes={"gen_ai.response.finish_reasons": "tool_calls"})
    assert summary_of(asking, model(trace, 3))["blind"] == ["repeated_failures", "no_progress"]


@pytest.mark.parametrize("mask", ["{}", '"[MASKED]"', "REDACTED", "***", "<fully masked due to failed mask function>"])
def test_calls_whose_content_is_masked_are_no_loop(trace, mask):
    masked = {"gen_ai.tool.call.arguments": mask, "gen_ai.tool.call.result": mask}
    summary = summary_of(model(trace, 2), *(tool(trace, number, attributes=masked) for number in range(3, 9)))
    assert (summary["tool_calls"], summary.get("rule"), summary["blind"]) == (6, None, ["no_progress"])


def test_polls_that_are_recorded_as_calls_are_no_turns(trace):
    poll = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "o3", "gen_ai.response.id": "slow"}
    spans = [span(trace, number, poll, name="chat") for number in range(2, 40)]
    spans.append(model(trace, 40, attributes=poll))
    assert counts(summary_of(*spans))[:3] == counts(summary_of(*reversed(spans)))[:3] == [1, 100, 10]


@pytest.mark.parametrize(
    "usage",
    [
        {"input": 30, "output": 5, "input_cache_creation_5m": 900, "input_cache_creation_1h": 70},
        {"input": 30, "output": 5, "total": 1005, "input_ephemeral_5m_input_tokens": 970},
        {"input": 30, "output": 5, "cache_creation_input_tokens": 970, "cache_creation": {"ephemeral_1h": 970}},
    ],
)
def test_cache_writes_that_are_split_by_lifetime_count_once(trace, usage):
    call = {"langfuse.observation.type": "generation", "langfuse.observation.usage_details": json.dumps(usage)}
    assert counts(summary_of(span(trace, 2, call)))[1:3] == [1000, 5]


@pytest.mark.parametrize(
    "response", [{"incomplete_details": {"reason": "content_filter"}}, {"promptFeedback": {"blockReason": "SAFETY"}}]
)
def test_a_filter_is_found_in_a_response_that_has_no_finish_reason(trace, response):
    call = span(trace, 2, {"mlflow.spanType": '"LLM"', "mlflow.spanOutputs": json.dumps(response)})
    assert summary_of(call)["reasons"] == ["guardrail"]


def test_a_client_and_a_server_with_one_instrumentation_tell_of_one_call(trace):
    sent = json.dumps({"tool_name": "search", "arguments": {"page": 1}})
    mcp = {"traceloop.span.kind": "tool", "traceloop.entity.name": "search", "traceloop.entity.input": sent}
    views = [
        request(tool(trace, 2, {"page": 1})),
        request(span(trace, 3, mcp, parent=2, at=2), scope="mcp"),
        request(span(trace, 5, mcp, parent=4, at=2), span(trace, 4, parent=3, at=2), service="server", scope="mcp"),
    ]
    assert {summary_of(*ordered)["tool_calls"] for ordered in itertools.permutations(views)} == {1}


def test_spring_ais_tool_calls_count(trace):
    call = {"gen_ai.operation.name": "framework", "spring.ai.kind": "tool_call", "spring.ai.tool.definition.name": "up"}
    call |= {"spring.ai.tool.call.arguments": '{"page": 1}', "spring.ai.tool.call.result": "found"}
    assert summary_of(*(span(trace, number, call) for number in range(2, 6)))["rule"] == "no_progress"


@pytest.mark.parametrize("prefix", ["langsmith.metadata", "traceloop.association.properties", "ai.telemetry.metadata"])
def test_a_users_own_metadata_is_payload_even_if_it_is_a_number(world, trace, prefix):
    world.send(model(trace, 2, attributes={f"{prefix}.phone": 4155550123}), root(trace))
    world.settle()
    assert (f"{prefix}.phone" in world.cold, "answer-2" in world.cold) == (False, True)


@pytest.mark.parametrize(
    ("attributes", "more", "is_gap"),
    [
        ({}, {"name": "SELECT llm_settings"}, False),
        ({"url.full": "https://x.example/v1/messages"}, {"name": "GET"}, False),
        ({"http.url": "https://x.example/v1/messages"}, {"name": "POST", "kind": "SPAN_KIND_SERVER"}, False),
        ({"ratelimit.tokens_used": 3, "auth.token.count": 1, "card.token.country": "NZ"}, {}, False),
        ({"gen_ai.request.model": "big"}, {}, True),
        ({"gen_ai.operation.name": "invoke_agent", "gen_ai.usage.input_tokens": 70}, {}, True),
    ],
)
def test_only_signs_of_a_model_call_make_a_gap(trace, attributes, more, is_gap):
    summary = summary_of(span(trace, 2, attributes, **more), root(trace))
    assert ("gap" in summary, "turns" in summary.get("blind", [])) == (is_gap, is_gap)


def test_openllmetry_names_the_conversation_and_the_user(trace):
    named = {"traceloop.association.properties.session_id": "s-1", "traceloop.association.properties.user_id": "nora"}
    info = describe(model(trace, 2, attributes=named))
    assert (info.conversation, info.subjects) == ("s-1", ("nora",))
