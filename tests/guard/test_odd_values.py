"""Awkward arguments, results and errors neither stop an undo nor change what the caller gets."""

import asyncio
import enum
from collections import UserDict
from dataclasses import dataclass

import pytest

from spanward_guard import Escalated
from tests.guard.world import Afterwards, failing


class Level(enum.Enum):
    OPAQUE = object()


class Closed(UserDict):
    def __iter__(self):
        raise OSError("the cursor is closed")


class EmptyError(Exception):
    def __len__(self):
        return 0


class UnprintableError(Exception):
    def __str__(self):
        raise AttributeError


class LazyError(Exception):
    @property
    def response(self):
        raise RuntimeError("there is no response")


def set_of_a_local_class():
    @dataclass(frozen=True)
    class Seat:
        row: int

    return {Seat(1)}


@pytest.mark.parametrize("value", [set_of_a_local_class(), Level.OPAQUE, Closed(), [10**5000]], ids=type)
def test_a_value_that_cannot_be_written_or_rebuilt_reaches_the_undo(guard, command, value):
    calls = []
    keep = guard.tool(lambda value: value, name="keep", undo=calls.append)
    with failing(guard.run()):
        assert keep(value) is value
    assert calls[0].arguments["value"] is calls[0].result is value
    with guard.run() as run:
        keep(value)
    assert command("rollback", run.id) == (0, f"{run.id} rolled_back\n")


@pytest.mark.parametrize("kind", [EmptyError, UnprintableError, LazyError, StopIteration])
def test_an_odd_error_undoes_its_branch_and_its_run_and_goes_on_up(guard, world, kind):
    make = world.tool(undo=world.remove, probe=world.find)
    world.fail("make c", kind(), kind())
    with pytest.raises(kind), guard.run() as run:
        make("a")
        with pytest.raises(kind), run.branch("plan"):
            make("b"), make("c")
        assert world.things == ["a"]
        make("c")
    assert (world.things, run.status) == ([], "rolled_back")


def test_an_empty_error_stops_a_commit(guard, world):
    world.fail("make mail", EmptyError())
    with pytest.raises(EmptyError), guard.run() as run:
        world.tool(deferred=True, probe=world.find)("mail")
    assert run.status == "rolled_back"


def test_a_blocking_undo_that_raises_stop_iteration_does_not_hang_an_async_run(guard, world):
    async def agent():
        async with guard.run() as run:
            world.tool(undo=world.remove)("a")
            await asyncio.wait_for(run.arollback(), 5)

    world.fail("remove a", StopIteration())
    asyncio.run(agent())
    assert world.things == []


def test_a_call_on_another_object_is_not_taken_for_one_in_doubt(guard, world):
    first, second, make = object(), object(), world.tool(probe=world.find)
    world.fail(f"make {first}", Afterwards(TimeoutError()))
    world.fail(f"find {first}", *[OSError()] * 3)
    with guard.run():
        with pytest.raises(TimeoutError):
            make(first)
        with pytest.raises(Escalated):
            make(second)
        assert make(first) == f"id of {first}"
    assert world.things == [first]
