import asyncio
import contextlib
import dataclasses
import re
import subprocess
import sys
import threading
import types

import pytest

from spanward_guard import Aborted
from spanward_guard.guardrails import Guardrail, Verdict, background
from tests.support.gateway import eventually


def is_polite(text):
    return Verdict("rude" not in text, "judged by its words", 0.5)


async def is_polite_later(text):
    await asyncio.sleep(0)
    return "rude" not in text


@pytest.fixture
def labels(spans):
    events = lambda: [event for span in spans.get_finished_spans() for event in span.events]  # noqa: E731
    return lambda: [one.attributes["gen_ai.evaluation.score.label"] for one in events()]


@pytest.mark.parametrize("check", [is_polite, is_polite_later])
@pytest.mark.parametrize(("hop", "made"), [("arguments", ["make a"]), ("result", ["make a", "make rude"])])
def test_a_block_aborts_and_rolls_back_even_if_it_is_swallowed(guard, world, reasons, check, hop, made):
    guardrail = Guardrail(guard, check)
    make = getattr(guardrail, hop)(world.tool(undo=world.remove))
    with pytest.raises(Aborted, match=check.__name__) as caught, guard.run() as run:
        make("a")
        with contextlib.suppress(Aborted):
            make(thing="rude")
    assert (caught.value.rule, run.status, world.things) == ("guardrail", "rolled_back", [])
    assert [step for step in world.log if step.startswith("make")] == made
    assert "guardrail" in reasons(run)


@pytest.mark.parametrize("check", [is_polite, is_polite_later])
def test_with_asyncio(guard, labels, check):
    guardrail, sent = Guardrail(guard, check), []

    @guardrail.arguments(only=["body"])
    @guard.tool(undo=lambda call: sent.remove(call.result))
    async def send(to: str, body: str) -> str:
        sent.append(body)
        return body

    async def agent():
        async with guard.run():
            await guardrail.aprompt([{"role": "user", "content": "hello"}])
            await send("rudel", "hello")
            await send("ann", "rude")

    with pytest.raises(Aborted):
        asyncio.run(agent())
    assert (sent, labels()) == ([], ["pass", "pass", "fail"])


def test_observe_mode_stops_nothing_and_the_run_is_kept(guard, world, spans, reasons):
    with guard.run() as run:
        Guardrail(guard, is_polite, "observe", name="manners").arguments(world.tool())("rude")
    assert (run.status, world.things, reasons(run)) == ("committed", ["rude"], ["guardrail"])
    (span,) = [one for one in spans.get_finished_spans() if one.name == "spanward.guardrail"]
    (event,) = span.events
    assert dict(span.attributes) == {
        "gen_ai.operation.name": "apply_guardrail",
        "gen_ai.guardian.name": "manners",
        "gen_ai.security.target.type": "tool_arguments",
        "gen_ai.tool.name": "make",
        "spanward.guardrail.inline": True,
        "spanward.guardrail.enforced": False,
    }
    result = dict(event.attributes)
    assert 0 < result.pop("spanward.guardrail.latency_ms") * 1e6 <= span.end_time - span.start_time
    assert (event.name, [*result.values()]) == (
        "gen_ai.evaluation.result",
        ["manners", "fail", 0.5, "judged by its words"],
    )


def test_a_failure_after_the_fact_brings_back_a_run_that_had_settled(guard, provider, hot, cold, reasons):
    may_answer, seen = threading.Event(), []

    def slow(text):
        seen.append(text)
        return not may_answer.wait(60)

    guardrail, prompt = Guardrail(guard, slow, "background"), ["first"]
    with guard.run("the whole goal") as run:
        guardrail.prompt(prompt)
        prompt.append("second")
        Guardrail(guard, is_polite).prompt("hello")
    provider.force_flush()
    eventually(lambda: cold.made(bytes.fromhex(run.trace_id), "summary"))
    assert hot.made(bytes.fromhex(run.trace_id), "run") == []
    assert not guardrail.flush(0)
    may_answer.set()
    assert guardrail.flush()
    assert (run.status, seen, reasons(run)) == ("committed", ["first"], ["guardrail"])
    assert hot.made(bytes.fromhex(run.trace_id), "run")[0]["spanward.content.goal"] == "the whole goal"


@dataclasses.dataclass
class Post:
    body: str


class Letter:
    __slots__ = ("body",)

    def __init__(self, body):
        self.body = body


@pytest.mark.parametrize("hop", ["arguments", "result"])
@pytest.mark.parametrize("wrap", [str, Post, Letter, lambda text: [{"parts": (text,)}], lambda text: {text: 1}])
def test_a_check_sees_text_as_the_tool_does(guard, hop, wrap):
    text, seen = 'Returns are\nguaranteed,\t"safe" \\ é', []
    guardrail = Guardrail(guard, lambda text: seen.append(text) or not re.search(r"\bguaranteed\b", text))
    with pytest.raises(Aborted), guard.run():
        getattr(guardrail, hop)(lambda content, urgent=False: content)(wrap(text))
    assert text in seen[0]


def test_the_forms_in_which_a_check_gets_arguments(guard):
    def send(to, body): ...

    seen, context = [], Post(types.SimpleNamespace(client=Letter("a key")))
    for only, as_json in [((), False), (["body"], False), (["body"], True)]:
        Guardrail(guard, lambda text: not seen.append(text), as_json=as_json).arguments(send, only=only)("ann", "a\nb")
    assert seen == ["to:\nann\nbody:\na\nb", "a\nb", '{"body": "a\\nb"}']
    Guardrail(guard, lambda text: "a key" not in text).arguments(send)(context, "hello")


def broken(text):
    raise ConnectionError("the service is down")


@pytest.mark.parametrize("check", [broken, lambda text: None, lambda text: ["a finding"]])
def test_a_check_without_a_verdict_blocks_unless_told_otherwise(guard, labels, check):
    with guard.run() as run:
        Guardrail(guard, check, on_error="continue").prompt("hello")
        Guardrail(guard, check, "observe").prompt("hello")
    with pytest.raises(Aborted, match="the check failed with"), guard.run():
        Guardrail(guard, check).prompt("hello")
    assert (run.status, labels()) == ("committed", ["error"] * 3)


def test_an_undo_is_not_blocked(guard, world):
    guardrail = Guardrail(guard, lambda text: "remove" not in text)
    apologise = guardrail.arguments(world.tool("apologise"))
    with pytest.raises(Aborted), guard.run() as run:
        world.tool(compensate=lambda call: apologise("remove"))("a")
        guardrail.prompt("remove")
    assert (run.status, world.things) == ("rolled_back", ["a", "remove"])


def test_a_full_queue_skips_checks_and_never_holds_up_the_agent(guard, labels, monkeypatch):
    monkeypatch.setattr(background, "MOST_WAITING", 2)
    may_answer = threading.Event()
    guardrail = Guardrail(guard, lambda text: may_answer.wait(60), "background")
    for _ in range(10):
        guardrail.prompt("hello")
    assert set(labels()) == {"skipped"}
    may_answer.set()
    assert guardrail.flush()
    assert (len(labels()), set(labels())) == (10, {"skipped", "pass"})


SCRIPT = """
import asyncio, sys
from opentelemetry.sdk.trace import TracerProvider
from spanward_guard import Guard
from spanward_guard.guardrails import Guardrail

async def slow(text):
    await asyncio.sleep(0.2)
    return False

async def agent():
    async with guard.run() as run:
        await guardrail.aprompt("hello")
    print(run.trace_id)

guard = Guard(sys.argv[1], headers={"Authorization": sys.argv[2]})
guardrail = Guardrail(guard, slow, "background")
guard.instrument(TracerProvider())
asyncio.run(agent())
"""


def test_a_script_that_ends_waits_for_its_checks(gateway, token, hot):
    command = [sys.executable, "-c", SCRIPT, gateway.http, token["Authorization"]]
    trace = bytes.fromhex(subprocess.check_output(command, text=True, timeout=120))
    (span,) = eventually(lambda: hot.spans(trace, "spanward.guardrail"))
    assert span.events[0].attributes[1].value.string_value == "fail"


def test_mistakes_are_named(guard):
    def stream():
        yield

    guardrail = Guardrail(guard, is_polite)
    with pytest.raises(ValueError, match="the mode must be"):
        Guardrail(guard, is_polite, "inline")
    with pytest.raises(ValueError, match="has no argument body"):
        guardrail.arguments(is_polite, only=["body"])
    with pytest.raises(TypeError, match="is a generator"):
        guardrail.result(stream)
    with pytest.raises(TypeError, match="framework's decorator"):
        guardrail.result(object())
