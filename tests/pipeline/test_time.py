"""Neither a long pause nor a clock that is set back gives a run anything."""

import pytest

from tests.support.spans import model, new_trace, tool
from tests.support.world import World

HOUR = 3600


def pause(world):
    """Until the spool has let go of a run with no root."""
    world.wait(601)
    world.wait(601)


def test_reserved_turns_outlast_a_long_pause(world, trace):
    for number in range(8):
        assert world.ask(trace, "model", call_id=str(number)) is None
    pause(world)
    assert world.ask(trace, "model", call_id="7") is None
    assert world.ask(trace, "model") == "turns"


def test_a_span_that_comes_after_the_pause_closes_its_reservation(world, trace):
    world.ask(trace, "model")
    pause(world)
    world.send(model(trace, 2))
    world.ask(trace, "none")
    assert world.answer.remaining["turns"] == 7


@pytest.mark.parametrize("step", [model, tool])
def test_the_duration_outlasts_a_long_pause(trace, step):
    world = World(budgets={"duration": "15m"})
    world.send(step(trace, 2))
    pause(world)
    assert world.ask(trace, "tool") == "duration"


def test_the_duration_by_the_spans_own_times_outlasts_it_too(trace):
    world = World(budgets={"duration": "15m"})
    world.send(model(trace, 2))
    pause(world)
    world.send(model(trace, 3, at=1_202_000))
    assert world.trip(trace) == "duration"


def test_tokens_from_before_the_clock_was_set_back_leave_a_quota(trace):
    world, other = World(pools={"model": "*", "tokens_per_minute": 10_000}), new_trace()
    world.send(model(trace, 2, 7000))
    world.now -= HOUR
    world.send(model(other, 2, 2000))
    assert (world.trip(trace), world.trip(other)) == (None, None)
