"""A tool that is paused, aborted or tripped up by a reply may have written first."""

import contextlib
import errno

import pytest

from spanward_guard import Aborted, Escalated, JournalError, Refused, Retry
from spanward_guard.state import Conflict
from tests.guard.world import Afterwards, failing


class NeedsInputError(Exception):
    pass


class OwnError(Exception):
    pass


class NoSuchPlanError(Refused):
    pass


STOPS = [NeedsInputError(), Aborted("turns"), KeyError("id"), ValueError("12.50"), OwnError()]
STOPS += [OSError(number, "a later step") for number in (errno.EACCES, errno.EPERM, errno.ENOENT, errno.EEXIST)]


def call(guard, tool, *, then_fail=False):
    scope = guard.run(id="job", pause_on=[NeedsInputError])
    with failing(scope) if then_fail else scope as run, contextlib.suppress(*map(type, STOPS)):
        tool("a")
    return run


@pytest.mark.parametrize("error", STOPS, ids=repr)
@pytest.mark.parametrize("idempotent", [False, True])
def test_with_no_probe_a_rollback_escalates_it_and_does_not_call_it_again(guard, world, outcomes, error, idempotent):
    world.fail("make a", Afterwards(error))
    run = call(guard, world.tool(undo=world.remove, idempotent=idempotent), then_fail=True)
    assert (world.log, outcomes(run)) == (["make a"], ["unknown outcome_unknown"])


@pytest.mark.parametrize("has_written", [True, False])
@pytest.mark.parametrize("means", ["probe", "probe, idempotent", "snapshot"])
def test_a_pause_undoes_nothing_and_a_later_rollback_undoes_it(guard, world, means, has_written):
    options = {"snapshot": lambda call: None} if means == "snapshot" else {"probe": world.find}
    make = world.tool(undo=world.remove, idempotent="idempotent" in means, **options)
    world.fail("make a", Afterwards(NeedsInputError()) if has_written else NeedsInputError())
    assert (call(guard, make).status, guard.recover(), world.log) == ("paused", {}, ["make a"])
    with failing(guard.run(id="job")) as run:
        pass
    assert (run.status, world.things) == ("rolled_back", [])


@pytest.mark.parametrize("error", [NeedsInputError(), Afterwards(NeedsInputError())], ids=["asks first", "acts first"])
def test_a_probe_keeps_the_resumed_call_from_writing_twice(guard, world, error):
    make = world.tool(probe=world.find)
    world.fail("make a", error)
    assert ([call(guard, make).status for _ in range(2)], world.things) == (["paused", "committed"], ["a"])


def test_a_repeat_that_lands_answers_for_an_idempotent_call_that_slipped(guard, world, outcomes):
    make = world.tool(undo=world.remove, idempotent=True)
    world.fail("make a", Afterwards(KeyError("id")))
    with failing(guard.run()) as run:
        with pytest.raises(KeyError):
            make("a")
        make("a")
    assert (outcomes(run), world.things) == (["failed", "undone"], [])


def test_a_paused_call_is_probed_once_and_not_mistaken_for_a_later_one(guard, world):
    make = world.tool(undo=world.remove, probe=world.find, idempotent=True)
    world.fail("make a", NeedsInputError())
    with guard.run(pause_on=[NeedsInputError]) as run, failing(run.branch("first")), pytest.raises(NeedsInputError):
        make("a")
    with guard.run(id=run.id):
        world.tool("other")("a")
    assert (world.things, world.log.count("find a")) == (["a"], 1)


@pytest.mark.parametrize(
    ("error", "kind"),
    [(Refused("no"), None), (NoSuchPlanError(), None), (Conflict(), None), (KeyError("no such plan"), "genuine")],
    ids=repr,
)
def test_a_tool_that_says_no_calls_nobody(guard, world, outcomes, error, kind):
    world.fail("make a", error)
    with pytest.raises(type(error)), guard.run() as run:
        world.tool(undo=world.remove, classify=lambda error: kind)("a")
    assert (world.log, outcomes(run)) == (["make a"], ["failed"])


@pytest.mark.parametrize(("is_aborted", "things"), [(True, []), (False, ["a"])])
def test_a_subagent_that_pauses_leaves_the_verdict_to_its_parent(guard, new_guard, world, is_aborted, things):
    world.guard = subagent = new_guard()
    with subagent.run(id="task") as run:
        world.tool(undo=world.remove)("a"), run.pause()
    with subagent.run(id="task") as run:
        if is_aborted:
            run.rollback()
    assert world.things == things


@pytest.mark.parametrize("idempotent", [False, True])
@pytest.mark.parametrize("then", [None, Refused(), NeedsInputError()], ids=["acts", "declines", "is not answered"])
def test_a_tool_that_is_known_to_ask_before_it_acts_calls_nobody(guard, world, then, idempotent):
    make = world.tool(undo=world.remove, idempotent=idempotent, classify=lambda error: "genuine")
    world.fail("make a", NeedsInputError(), NeedsInputError(), then)
    assert [call(guard, make).status for _ in range(2)] == ["paused"] * 2
    with failing(guard.run(id="job")) as run, contextlib.suppress(Refused, NeedsInputError):
        make("a")
    assert (run.status, world.things) == ("rolled_back", [])


@pytest.mark.parametrize("is_inner_reached", [True, False])
def test_a_rollback_that_repeats_a_tool_does_not_repeat_its_inner_writes(guard, world, outcomes, is_inner_reached):
    make = world.tool(undo=world.remove)

    @guard.tool(idempotent=True, undo=lambda call: None, retry=Retry(attempts=1))
    def outer():
        world.step("begin"), make("a"), world.step("end")

    world.fail("end" if is_inner_reached else "begin", TimeoutError())
    with pytest.raises(TimeoutError), guard.run() as run:
        outer()
    assert (world.things, run.status, outcomes(run)[0].split()[0]) == ([], "escalated", "unknown")


def test_a_write_of_shared_state_that_lost_its_connection_may_have_landed(guard, world, outcomes):
    error = JournalError("the journal failed")
    error.__cause__ = ConnectionResetError()
    world.fail("make a", Afterwards(error))
    with pytest.raises(JournalError), guard.run() as run:
        world.tool(undo=world.remove)("a")
    assert outcomes(run) == ["unknown outcome_unknown"]


def test_a_write_that_paused_is_escalated_although_the_resumed_call_is_undone(guard, world, outcomes):
    make = world.tool(undo=world.remove)
    world.fail("make a", Afterwards(NeedsInputError()))
    call(guard, make)
    run = call(guard, make, then_fail=True)
    assert (world.things, outcomes(run)) == (["a"], ["unknown outcome_unknown", "undone"])


@pytest.mark.parametrize(("step", "state"), [("make a", "unknown"), ("capture a", "capturing")])
def test_an_unrecognised_error_stops_a_commit_and_undoes_nothing(guard, world, outcomes, step, state):
    options = {"deferred": True} if step == "make a" else {"capture": world.capture}
    world.fail(step, Afterwards(ValueError("12.50")))
    with pytest.raises(Escalated), guard.run() as run:
        world.tool("first", undo=world.remove)("b"), world.tool(undo=world.remove, **options)("a")
    assert (world.things, outcomes(run)) == (["b", "a"], ["done", f"{state} outcome_unknown"])
