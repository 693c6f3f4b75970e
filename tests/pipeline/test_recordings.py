import random

import pytest

from tests.recordings import recordings
from tests.support.world import World


@pytest.mark.parametrize("recording", recordings(), ids=str)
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
    assert ("error" in summary["reasons"], "guardrail" in summary["reasons"]) == (truth["error"], truth["guardrail"])
    assert len(world.cold.spans(trace)) == summary["spans"]
    assert ("ORD-5521" in world.cold or "bicycle shop" in world.cold) <= bool(truth["trip"] or truth["guardrail"])
