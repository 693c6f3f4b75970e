"""The guard against a real gateway."""

import asyncio
import contextlib
import pickle
import secrets
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry import propagate
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from spanward_collector.commands.control import lift
from spanward_guard import Aborted, Guard
from tests.guard.world import failing
from tests.support.backend import Backend
from tests.support.gateway import ForkedGateway, eventually

TOKEN = secrets.token_hex()
HEADERS = {"Authorization": f"Bearer {TOKEN}"}
SUBAGENTS = """
import os, sys
from opentelemetry import context, propagate
from spanward_guard import Aborted, Guard

guard = Guard(timeout_seconds=60)
context.attach(propagate.extract({"traceparent": sys.argv[1]}))
guard.checkpoint("none")  # so that the children inherit an open connection
child = os.fork()
try:
    while True:
        guard.checkpoint("model")
        os.write(1, b"turn ")
except Aborted:
    child and os.wait()
"""


@pytest.fixture(scope="module")
def hot():
    with contextlib.closing(Backend()) as backend:
        yield backend


@pytest.fixture(scope="module")
def breaker():
    with contextlib.closing(Backend()) as backend:
        yield backend


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, hot, breaker):
    policy = {
        "access": {"send_tokens": [TOKEN]},
        "budgets": [
            {"name": "research", "when": {"agent": "research & é*"}, "turns": 20},
            {"name": "trial", "when": {"attributes": {"user.id": "a&b=é", "trial": True}}, "turns": 2},
            {"name": "default", "tool_calls": 50},
        ],
        "pools": [{"conversation": "*", "tokens": 1000}],
        "workspaces": {"hot": hot.workspace(), "breaker": breaker.workspace()},
    }
    with ForkedGateway(tmp_path_factory.mktemp("gateway"), policy) as gateway:
        yield gateway


@pytest.fixture
def guard(new_guard, gateway, provider):
    yield new_guard(gateway.http, headers=HEADERS, timeout_seconds=60)
    provider.shutdown()


@pytest.fixture
def call_model(provider):
    def call_model(tokens=10):
        usage = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": tokens}
        provider.get_tracer("agent").start_span("chat", attributes=usage).end()

    return call_model


def admitted(checkpoint):
    with contextlib.suppress(Aborted):
        return checkpoint("model") is not None
    return False


def test_a_loop_is_stopped_after_eight_turns_and_no_journal_is_made(guard, call_model, tmp_path):
    left = []
    with pytest.raises(Aborted) as caught, guard.run("loop") as run:
        for _ in range(20):
            left.append(run.checkpoint("model")["turns"])
            call_model()
    abort = pickle.loads(pickle.dumps(caught.value))
    assert (left, abort.rule, abort.limit, abort.observed) == ([7, 6, 5, 4, 3, 2, 1, 0], "turns", 8, 9)
    assert (str(abort), list(tmp_path.iterdir())) == (caught.value.message, [])


@pytest.mark.parametrize("wraps", [False, True], ids=["swallowed", "wrapped"])
def test_an_abort_that_a_framework_hid_still_rolls_back_and_reaches_the_caller(guard, world, call_model, wraps):
    with pytest.raises(Aborted) as caught, guard.run():
        world.tool(undo=world.remove)("a")
        call_model(50_001)
        assert not admitted(guard.checkpoint)
        if wraps:
            raise RuntimeError("the agent failed")
    assert (type(caught.value), caught.value.rule, world.things) == (Aborted, "tokens", [])


def test_a_call_id_reserves_one_turn_and_can_give_it_back(guard):
    with guard.run() as run:
        steps = ("model", "model", "none")
        assert [run.checkpoint(step, call_id="long & " * 50)["turns"] for step in steps] == [7, 7, 8]


def test_threads_and_tasks_share_one_budget(guard):
    async def fan_out():
        async with guard.run():
            answers.extend(
                await asyncio.gather(*(guard.acheckpoint("model") for _ in range(20)), return_exceptions=True)
            )

    answers = []
    with pytest.raises(Aborted):
        asyncio.run(fan_out())
    assert sum(isinstance(answer, dict) for answer in answers) == 8
    with pytest.raises(Aborted), guard.run() as run, ThreadPoolExecutor(20) as threads:
        answers = list(threads.map(admitted, [run.checkpoint] * 20))
    assert sum(answers) == 8


def test_forked_subagents_with_only_the_context_and_the_standard_variables_share_it_too(guard, gateway):
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": gateway.http,
        "OTEL_EXPORTER_OTLP_HEADERS": f"authorization=Bearer%20{TOKEN}",
    }
    with guard.run() as run:
        run.checkpoint("model")
        propagate.inject(carrier := {})
        turns = subprocess.check_output([sys.executable, "-c", SUBAGENTS, carrier["traceparent"]], env=variables)
    assert len(turns.split()) == 7


def test_a_lifted_run_goes_on_and_commits(guard, gateway, call_model):
    with guard.run() as run:
        call_model(50_001)
        assert not admitted(run.checkpoint)
        lift(run.trace_id, by="ann", data=gateway.data)
        assert admitted(run.checkpoint)
    assert run.status == "committed"


def test_runs_of_one_conversation_share_its_budget(guard, call_model):
    with pytest.raises(Aborted, match="conversation"):
        for _ in range(2):
            with guard.run(conversation="chat 7") as run:
                run.checkpoint("model")
                call_model(600)
                run.checkpoint("none")


def test_a_run_names_its_user_and_attributes_in_each_checkpoint(guard):
    with guard.run(user="a&b=é", attributes={"trial": True}), guard.run() as inner:
        assert inner.checkpoint("none")["turns"] == 2
    with pytest.raises(ValueError, match="too long"):
        guard.run(attributes={f"key-{number}": "x" * 200 for number in range(20)})


def test_spans_that_another_exporter_sends_as_well_count_once(guard, gateway, provider, call_model):
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{gateway.http}/v1/traces", headers=HEADERS)))
    guard.instrument(provider)
    with guard.run() as run:
        call_model(1000)
        assert run.checkpoint("none").items() >= {"turns": 7, "tokens": 49_000}.items()


def test_the_guards_spans_are_exported_and_are_no_turns_or_tool_calls(guard, world, hot, breaker):
    world.fail("make a", ConnectionRefusedError())
    with failing(guard.run()) as run:
        with failing(run.branch("plan")):
            world.tool(undo=world.remove)("a")
        world.tool("send")("mail")
        assert run.checkpoint("none") == {"turns": 8, "tokens": 50_000, "tool_calls": 50}
    trace = bytes.fromhex(run.trace_id)
    assert eventually(lambda: breaker.made(trace, "escalation"))[0]["spanward.escalation.half_done"] == "#2 send"
    assert eventually(lambda: len(hot.made(trace, "attempt")) == 3 and hot.made(trace, "undo"))


def test_a_block_is_a_guardrail_hit_to_the_gateway(guard, hot):
    with pytest.raises(Aborted), guard.run() as run:
        run.block("unsafe")
    summary = eventually(lambda: hot.made(bytes.fromhex(run.trace_id), "summary"))[0]
    assert "guardrail" in str(summary.values())


def test_a_run_has_a_budget_even_if_nothing_records_spans(gateway):
    with pytest.raises(Aborted), Guard(gateway.http, headers=HEADERS, timeout_seconds=60).run() as run:
        answers = [admitted(run.checkpoint) for _ in range(10)]
    assert sum(answers) == 8


def test_a_wrong_token_is_an_unavailable_gateway(gateway, caplog):
    with pytest.raises(Aborted) as caught, Guard(gateway.http, on_unavailable="abort", timeout_seconds=60).run() as run:
        run.checkpoint("model")
    assert (caught.value.rule, "HTTP 401" in caplog.text) == ("unavailable", True)


@pytest.mark.parametrize(
    ("name", "attributes", "turns"),
    [
        ("invoke_agent", {"gen_ai.agent.name": "research & é"}, 20),
        ("step", {"agent.name": "research & é" + "é" * 5000}, 20),
        ("research & é", {"openinference.span.kind": "AGENT"}, 20),
        ("research & é", {"mlflow.spanType": '"AGENT"'}, 20),
        ("research & é", {"openinference.span.kind": "CHAIN"}, 8),
        ("research & é", {"openinference.span.kind": "AGENT", "agent.name": "triage"}, 8),
    ],
)
def test_the_agent_of_an_open_span_chooses_the_budget(guard, provider, name, attributes, turns):
    tracer = provider.get_tracer("agent")
    with tracer.start_as_current_span(name) as span, guard.run() as run:
        span.set_attributes(attributes)
        crowd = [tracer.start_span("sub", attributes={"agent.name": f"{number:0100}"}) for number in range(200)]
        assert run.checkpoint("none")["turns"] == turns
        for one in crowd:
            one.end()


def test_a_checkpoint_can_name_an_agent_that_has_no_span_and_other_runs_keep_their_budget(guard, provider):
    elsewhere = provider.get_tracer("agent").start_span("other", attributes={"agent.name": "research & é"})
    with guard.run() as run:
        assert run.checkpoint("none")["turns"] == 8
        assert guard.checkpoint("none", agent="research & é")["turns"] == 20
    elsewhere.end()
