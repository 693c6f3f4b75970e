import random

import pytest

from spanward_processors.conventions.events import spans_of_events
from spanward_processors.otlp.signals import REQUEST_TYPES, RawRequest, Signal, spans_in
from tests.recordings import recordings
from tests.support.world import World


@pytest.mark.parametrize("recording", recordings() + recordings("more_recordings"), ids=str)
@pytest.mark.parametrize("order", ["as sent", "shuffled, twice, with restarts"])
def test_real_frameworks_are_counted_as_they_ran(recording, order):
    world, truth, requests = World(), recording.truth, recording.requests()
    if order != "as sent":
        requests += recording.requests()
        random.Random(str(recording)).shuffle(requests)
    for number, request in enumerate(requests):
        world.send(request)
        if order != "as sent" and number % 3 == 0:
            world.restart()
    world.settle()

    trace = world.cold.spans()[0].trace_id
    summary = world.summary(trace)
    counts = ["input_tokens", "output_tokens", "tool_calls", "tool_failures"]
    assert [summary[name] for name in ["turns", *counts]] == [truth[name] for name in ["model_calls", *counts]]
    assert world.trip(trace) == truth["trip"]
    if summary.get("model", "").removeprefix("openai/").startswith("gpt-4o"):
        assert summary["cost"] == pytest.approx((2.5 * truth["input_tokens"] + 10 * truth["output_tokens"]) / 1e6)
    assert ("error" in summary["reasons"], "guardrail" in summary["reasons"]) == (truth["error"], truth["guardrail"])
    assert len(world.cold.spans(trace)) == summary["spans"]
    assert ("ORD-5521" in world.cold or "bicycle shop" in world.cold) <= bool(truth["trip"] or truth["guardrail"])


@pytest.mark.parametrize("recording", recordings("coding_agents"), ids=str)
def test_a_coding_agents_events_are_counted_once(recording):
    world, truth = World(), recording.truth
    for request in recording.requests() * 2:
        for spans in spans_of_events(world.pipeline.intake.reader, RawRequest.of(request)):
            world.send(REQUEST_TYPES[spans.signal].FromString(spans.data))
        world.send(request)
    world.wait(601)

    traces = [one for one in world.cold.requests if type(one) is REQUEST_TYPES[Signal.TRACES]]
    (trace,) = {span.trace_id for one in traces for span in spans_in(one) if span.name.startswith("spanward.event.")}
    summary = world.summary(trace)
    for name, due in {"turns": "model_calls", "input_tokens": "input_tokens", "output_tokens": "output_tokens"}.items():
        assert summary[name] == truth[due] + truth["side_calls"][due]
    assert [summary["tool_calls"], summary["tool_failures"]] == [truth["tool_calls"], truth["tool_failures"]]
    assert ("error" in summary["reasons"]) == truth["error"]
    if str(recording) == "claude_code/retry_loop":  # by default it records no arguments
        assert (world.trip(trace), "repeated_failures" in summary["blind"]) == (None, True)
    else:
        assert world.trip(trace) == truth["trip"]
