"""Runs and branches that end badly leave nothing behind, or say what they left."""

import asyncio
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from spanward_guard import Aborted, Escalated, JournalError, NoRunError
from tests.guard.world import Afterwards, PlanError, failing


class NeedsInputError(Exception):
    pass


@pytest.fixture
def make(world):
    return world.tool(undo=world.remove)


@pytest.mark.parametrize("error", [PlanError(), Aborted("turns"), KeyboardInterrupt(), SystemExit()], ids=repr)
def test_an_exception_undoes_the_run_newest_first(guard, world, make, error):
    with pytest.raises(type(error)), guard.run() as run:
        make("a"), make("b")
        raise error
    assert (world.log, run.status) == (["make a", "make b", "remove b", "remove a"], "rolled_back")


def test_a_swallowed_block_stops_the_run_and_undoes_it(guard, world, make):
    with pytest.raises(Aborted, match="unsafe") as caught, guard.run() as run:
        make("a")
        for step in (lambda: guard.block("unsafe"), lambda: make("b"), lambda: run.checkpoint("model")):
            with pytest.raises(Aborted):
                step()
    assert (caught.value.rule, world.log) == ("guardrail", ["make a", "remove a"])


def test_a_block_inside_a_tool_undoes_that_tools_write(guard, world):
    @guard.tool(undo=world.remove, probe=world.find)
    def make(thing):
        world.things.append(thing)
        guard.block("unsafe output")

    with pytest.raises(Aborted), guard.run() as run:
        make("a")
    assert (world.things, run.status) == ([], "rolled_back")


def test_a_rollback_on_request_lets_the_run_go_on_with_new_keys(guard, world, make):
    with guard.run() as run:
        make("a")
        run.rollback()
        make("a")
    assert (world.log, len(set(world.keys))) == (["make a", "remove a", "make a"], 2)


def test_branches_nest_and_fall_with_their_parent(guard, world, make):
    with guard.run() as run:
        make("base")
        with failing(run.branch("first")):
            with run.branch("part"):
                make("kept")
            with failing(run.branch("part")):
                make("dropped")
            assert world.things == ["base", "kept"]
        with run.branch("second"):
            assert world.things == ["base"]
            make("other")
    assert world.things == ["base", "other"]


def test_no_branch_starts_on_the_remains_of_another(guard, world, make, outcomes):
    with pytest.raises(Escalated, match="#2 send"), guard.run() as run:
        with failing(run.branch("first")):
            make("a"), world.tool("send")("mail")
        with run.branch("second"):
            make("b")
    assert (world.things, outcomes(run)) == (["mail"], ["undone", "stranded no_clean_rollback"])


def test_a_run_inside_a_run_falls_with_it_unless_it_has_an_id(guard, world, make):
    with failing(guard.run()):
        with guard.run("subagent"):
            make("a")
        with guard.run("on its own", id="own"):
            make("b")
    assert world.things == ["b"]


@pytest.mark.parametrize("error", [Afterwards(ValueError()), Afterwards(TimeoutError())], ids=["genuine", "ambiguous"])
def test_a_tool_that_fails_half_way_is_restored_from_its_snapshot(guard, world, outcomes, error):
    def restore(call):
        world.things[:] = call.snapshot

    make = world.tool(snapshot=lambda call: world.things, undo=restore)
    world.fail("make b", error)
    with guard.run() as run:
        make("a")
        with pytest.raises(type(error.error)):
            make("b")
        assert world.things == ["a"]
    assert outcomes(run) == ["done", "undone"]


def test_a_branchs_snapshot_covers_what_no_tool_did(guard, world):
    def restore(call):
        world.things[:] = call.result

    save = guard.tool(lambda: world.things, name="save", undo=restore, idempotent=True)
    world.things.append("before")
    with guard.run() as run, failing(run.branch("edit", snapshot=save)):
        world.things.append("by hand")
    assert world.things == ["before"]


@pytest.mark.parametrize(
    ("errors", "undos", "state"),
    [
        ([RuntimeError(), TimeoutError()], 3, "undone"),
        ([Afterwards(TimeoutError()), FileNotFoundError()], 2, "undone"),
        ([FileNotFoundError()], 1, "stranded no_clean_rollback"),
        ([TimeoutError()] * 3, 3, "stranded no_clean_rollback"),
    ],
)
def test_an_undo_is_retried_and_its_failure_spares_the_others(guard, world, make, outcomes, errors, undos, state):
    world.fail("remove b", *errors)
    with failing(guard.run()) as run:
        make("a"), make("b")
    assert (world.log.count("remove b"), outcomes(run)) == (undos, ["undone", state])


@pytest.mark.parametrize(("failures", "state"), [(2, "undone"), (3, "stranded no_clean_rollback")])
def test_an_undo_is_not_repeated_because_its_check_cannot_tell(guard, world, outcomes, failures, state):
    world.fail("find a", *[TimeoutError()] * failures)
    with failing(guard.run()) as run:
        world.tool(undo=world.remove, fallback=world.remove, probe=world.find)("a")
    assert (world.log.count("remove a"), outcomes(run)) == (1, [state])


def test_an_undo_that_does_nothing_is_found_out_and_the_fallback_runs(guard, world, audit):
    make = world.tool(undo=lambda call: None, fallback=world.remove, probe=world.find)
    with failing(guard.run()) as run:
        make("a")
    action = audit(run.id)["actions"][0]
    assert (world.things, action["by_way_of"], action["verified"]) == ([], "fallback", True)


@pytest.mark.parametrize(("verdict", "state"), [(True, "undone"), (False, "stranded no_clean_rollback")])
def test_a_compensation_is_checked_by_verify_and_not_by_the_probe(guard, world, outcomes, verdict, state):
    refund = guard.tool(lambda call: world.step("refund"), name="refund")
    with failing(guard.run()) as run:
        world.tool(compensate=refund, probe=world.find, verify=lambda call: verdict)("charge")
    assert ("refund" in world.log, outcomes(run)) == (True, [state])


def test_ctrl_c_in_a_tool_is_probed_and_a_second_one_leaves_the_rest_to_recovery(guard, world):
    make = world.tool(undo=world.remove, probe=world.find)
    world.fail("make b", Afterwards(KeyboardInterrupt()))
    world.fail("remove a", KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt), guard.run() as run:
        make("a"), make("b")
    assert world.things == ["a"]
    assert (guard.recover(), world.things) == ({run.id: "rolled_back"}, [])


def test_a_pause_undoes_nothing_and_the_resumed_run_repeats_nothing(guard, world, make):
    def agent(error):
        with guard.run("goal", id="job", pause_on=[NeedsInputError]) as run, run.branch("plan"):
            assert make("a") == "id of a"
            raise error

    with pytest.raises(NeedsInputError):
        agent(NeedsInputError())
    assert (guard.recover(), world.log) == ({}, ["make a"])
    with pytest.raises(PlanError):
        agent(PlanError())
    assert world.log == ["make a", "remove a"]


def test_a_run_can_pause_without_an_exception_and_commits_only_once(guard, world):
    with guard.run() as run:
        world.tool(deferred=True)("mail")
        run.pause()
    assert (run.status, world.things) == ("paused", [])
    with guard.run(id=run.id), pytest.raises(JournalError, match="held by another"), guard.run(id=run.id):
        pass
    assert world.things == ["mail"]
    with pytest.raises(JournalError, match="is committed"), guard.run(id=run.id):
        pass


def test_bind_carries_the_branch_into_threads(guard, world, make):
    with guard.run() as run, ThreadPoolExecutor(8) as threads:
        with failing(run.branch("many")):
            list(threads.map(run.bind(make), "abcdefgh"))
            assert len(world.things) == 8
        assert isinstance(threads.submit(make, "unbound").exception(), NoRunError)
    assert world.things == []


def test_a_rollback_waits_for_the_tasks_in_flight(guard, world):
    async def remove(call):
        world.remove(call)

    @guard.tool(undo=remove)
    async def make(thing):
        await asyncio.sleep(0.1 * (thing == "slow"))
        world.step(f"make {thing}", lambda: world.things.append(thing))

    async def agent():
        async with guard.run():
            await asyncio.gather(make("slow"), make("bad"))

    world.fail("make bad", PermissionError())
    with pytest.raises(PermissionError):
        asyncio.run(agent())
    assert ("remove slow" in world.log, world.things) == (True, [])


def test_a_write_that_outlasts_the_wait_is_undone_when_it_lands(new_guard, world):
    guard, started, go_on = new_guard(lease_seconds=0.2), threading.Event(), threading.Event()

    @guard.tool(undo=world.remove, probe=world.find)
    def make(thing):
        started.set()
        go_on.wait()
        world.things.append(thing)

    with ThreadPoolExecutor() as threads:
        with failing(guard.run()) as run:
            straggler = threads.submit(run.bind(make), "a")
            started.wait()
        go_on.set()
    assert (type(straggler.exception()), world.things) == (JournalError, ["a"])
    assert (guard.recover(), world.things) == ({run.id: "rolled_back"}, [])


@pytest.mark.parametrize("times", [1, 2])
def test_cancellation_undoes_the_run_even_if_it_comes_again(guard, world, times):
    async def agent():
        landed, undoing, undone = asyncio.Event(), asyncio.Event(), asyncio.Event()

        async def remove(call):
            undoing.set()
            await asyncio.sleep(0.02)
            world.remove(call)
            undone.set()

        @guard.tool(undo=remove, probe=world.find)
        async def make(thing):
            world.things.append(thing)
            landed.set()
            await asyncio.Event().wait()

        async def work():
            async with guard.run():
                await make("a")

        task = asyncio.create_task(work())
        for moment in (landed, undoing)[:times]:
            await moment.wait()
            task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task
        await asyncio.wait_for(undone.wait(), 30)
        return task.cancelled()

    assert (asyncio.run(agent()), world.things) == (True, [])


def test_parallel_branches_fall_apart_and_a_blocking_run_can_await_an_undo(guard, world):
    async def remove(call):
        await asyncio.sleep(0)
        world.remove(call)

    make = world.tool(undo=remove)

    async def subagent(run, thing):
        async with run.branch(thing):
            make(thing)
            await asyncio.sleep(0)
            if thing == "bad":
                raise PlanError

    async def agent(run):
        await asyncio.gather(subagent(run, "bad"), subagent(run, "good"), return_exceptions=True)

    with failing(guard.run()) as run:
        asyncio.run(agent(run))
        assert world.things == ["good"]
    assert world.things == []


def test_a_resumed_run_tells_equal_calls_apart_by_their_branches(guard, world):
    invite = world.tool(deferred=True)
    for pauses in (True, False):
        with guard.run(id="job") as run:
            with failing(run.branch("first plan")):
                invite("ann")
            with run.branch("second plan"):
                invite("ann")
            if pauses:
                run.pause()
    assert world.things == ["ann"]


def test_a_branch_that_was_kept_before_a_pause_can_be_abandoned_after_it(guard, world, make):
    with guard.run(id="job") as run, run.branch("plan"):
        make("a"), run.pause()
    with guard.run(id="job") as run, failing(run.branch("plan")):
        make("a")
    assert world.log == ["make a", "remove a"]


def test_a_rolled_back_id_starts_again_under_new_keys(guard, world, make):
    with failing(guard.run(id="job")):
        make("a")
    with guard.run(id="job"):
        make("a")
    assert (world.things, len(set(world.keys))) == (["a"], 2)


def test_a_coroutine_hook_that_blocks_on_another_is_refused_and_does_not_hang(guard, new_guard, world, audit):
    async def remove(call):
        world.remove(call)

    async def end_the_subagent(_):
        with subagent.run(id="task") as task:
            task.rollback()

    world.guard = subagent = new_guard()
    with subagent.run(id="task") as task:
        world.tool(undo=remove)("a"), task.pause()
    with failing(guard.run()) as run:
        guard.tool(lambda: None, name="delegate", undo=end_the_subagent)()
    assert run.status == "escalated"
    assert "async with" in audit("task")["actions"][0]["error"]
