"""What is tried again, what is probed, and what never is."""

import asyncio
import contextlib
import inspect
import typing

import pytest

from spanward_guard import Escalated, NoRunError, Retry, current_call
from tests.guard.world import Afterwards, failing

TIMES_OUT = Afterwards(TimeoutError())


def test_a_request_that_never_left_is_retried_under_one_key(guard, world, audit):
    world.fail("make a", ConnectionRefusedError(), ConnectionRefusedError())
    with guard.run() as run:
        assert world.tool()("a") == "id of a"
    assert world.things == ["a"]
    assert world.keys == [audit(run.id)["actions"][0]["key"]] * 3


def test_a_genuine_failure_is_not_retried_and_calls_nobody(guard, world, outcomes):
    world.fail("make a", PermissionError())
    with pytest.raises(PermissionError), guard.run() as run:
        world.tool(undo=world.remove, probe=world.find)("a")
    assert (world.log, outcomes(run)) == (["make a"], ["failed"])


@pytest.mark.parametrize(
    ("error", "log"), [(TIMES_OUT, ["make a", "find a"]), (TimeoutError(), ["make a", "find a", "make a"])]
)
def test_the_probe_decides_an_ambiguous_write(guard, world, error, log):
    world.fail("make a", error)
    with guard.run():
        assert world.tool(probe=world.find)("a") == "id of a"
    assert (world.log, world.things) == (log, ["a"])


@pytest.mark.parametrize("idempotent", [True, "key"])
def test_an_idempotent_write_is_repeated_without_a_probe(guard, world, idempotent):
    world.fail("make a", TIMES_OUT)
    with guard.run() as run:
        world.tool(idempotent=idempotent)("a")
    assert (world.log, run.status) == (["make a"] * 2, "committed")


def test_neither_the_guard_nor_the_model_retries_blind(guard, world, outcomes):
    make = world.tool(undo=world.remove)
    world.fail("make a", TIMES_OUT)
    with guard.run() as run:
        with pytest.raises(TimeoutError):
            make("a")
        with pytest.raises(Escalated):
            make(thing="a")
    assert (world.log, outcomes(run)) == (["make a"], ["unknown outcome_unknown"])


def test_a_probe_that_works_later_closes_the_escalation(guard, world, outcomes):
    make = world.tool(probe=world.find)
    world.fail("make a", TIMES_OUT)
    world.fail("find a", *[OSError()] * 3)
    with guard.run() as run:
        with pytest.raises(TimeoutError):
            make("a")
        assert run.status == "escalated"
        assert make("a") == "id of a"
    assert (world.things, outcomes(run)) == (["a"], ["done"])


def test_a_probe_that_returns_nothing_is_no_answer(guard, world, outcomes):
    world.fail("make a", TimeoutError())
    with pytest.raises(TimeoutError), guard.run() as run:
        world.tool(probe=lambda call: None)("a")
    assert (world.log, outcomes(run)) == (["make a"], ["unknown outcome_unknown"])


def test_a_spent_budget_escalates_until_the_same_call_succeeds(guard, world, outcomes):
    make = world.tool()
    world.fail("make a", *[ConnectionRefusedError()] * 3)
    with guard.run() as run:
        with pytest.raises(ConnectionRefusedError):
            make("a")
        assert outcomes(run) == ["failed retry_budget_spent"]
        make("a")
    assert (outcomes(run), len(set(world.keys))) == (["failed", "done"], 1)


def test_the_budget_of_time_ends_the_attempts(guard, world):
    world.fail("make a", ConnectionRefusedError())
    with pytest.raises(ConnectionRefusedError), guard.run():
        world.tool(retry=Retry(seconds=1, first_delay=10))("a")
    assert world.log == ["make a"]


def test_a_refusal_does_not_clear_the_doubt_about_an_earlier_attempt(guard, world):
    world.fail("make a", TIMES_OUT, PermissionError())
    with pytest.raises(PermissionError), guard.run():
        world.tool(idempotent="key", undo=world.remove, probe=world.find)("a")
    assert world.things == []


def test_what_was_there_before_a_failed_call_is_not_undone(guard, world, outcomes):
    world.things.append("a")
    world.fail("make a", ValueError("it exists already"))
    with pytest.raises(ValueError, match="exists"), guard.run() as run:
        world.tool(undo=world.remove, probe=world.find)("a")
    assert (world.things, outcomes(run)) == (["a"], ["disputed outcome_unknown"])


@pytest.mark.parametrize(
    ("errors", "state"), [([TIMES_OUT, FileNotFoundError()], "done"), ([FileNotFoundError()], "failed")]
)
def test_not_found_is_success_only_for_a_repeated_delete(guard, world, outcomes, errors, state):
    delete = guard.tool(lambda: world.step("delete"), name="delete", effect="delete")
    world.fail("delete", *errors)
    with guard.run() as run, contextlib.suppress(FileNotFoundError):
        delete()
    assert outcomes(run) == [state]


def test_the_tools_hook_comes_before_the_guards(new_guard, world, audit):
    world.guard = guard = new_guard(classify=lambda error: "genuine")
    world.fail("make a", KeyError(), ConnectionRefusedError())
    make = world.tool(classify=lambda error: "transient" if isinstance(error, KeyError) else None)
    with pytest.raises(ConnectionRefusedError), guard.run() as run:
        make("a")
    classified = [event["details"] for event in audit(run.id)["events"] if event["state"] == "failed"]
    assert [(one["failure"], one["rule"]) for one in classified] == [("transient", "classify"), ("genuine", "classify")]


def test_equal_calls_that_both_succeed_are_two_effects(guard, world):
    make = world.tool(undo=world.remove)
    with failing(guard.run()):
        make("a"), make("a")
        assert (world.things, len(set(world.keys))) == (["a", "a"], 2)
    assert world.things == []


def test_a_read_is_retried_anywhere_and_is_recorded_when_its_run_ends(guard, world, tmp_path, outcomes):
    look = guard.tool(lambda: world.step("look", lambda: 7), name="look", effect="read")
    world.fail("look", TimeoutError(), None, TimeoutError())
    with guard.run("calls no tool"):
        pass
    assert look() == 7
    with guard.run() as run:
        assert look() == 7
        assert list(tmp_path.iterdir()) == []
    assert (world.log, guard.recover(), outcomes(run)) == (["look"] * 4, {}, ["done"])


def test_a_run_that_only_reads_can_do_without_the_journal(new_guard, tmp_path, caplog):
    (tmp_path / "file").touch()
    guard = new_guard(journal=f"sqlite:///{tmp_path}/file/effects.db")
    with guard.run() as run:
        guard.tool(lambda: None, name="look", effect="read")()
    assert (run.status, "was not recorded" in caplog.text) == ("committed", True)


def test_a_read_whose_budget_is_spent_escalates(guard, world, outcomes):
    world.fail("look", *[TimeoutError()] * 3)
    with pytest.raises(TimeoutError), guard.run() as run:
        guard.tool(lambda: world.step("look"), name="look", effect="read")()
    assert outcomes(run) == ["failed retry_budget_spent"]


def test_a_write_needs_an_open_run(guard, world):
    make = world.tool()
    with guard.run() as run:
        late = run.bind(make)
    for tool in (make, late):
        with pytest.raises(NoRunError):
            tool("a")
    assert world.log == []


def test_a_tool_looks_like_the_function_that_was_written(guard):
    async def invite(email: "str", /, *teams: int, retry: "Retry" = None, **extra: bool) -> dict:
        """Invites someone."""
        return dict(current_call().arguments)

    tool = guard.tool(invite)

    async def agent():
        async with guard.run():
            return await tool("ann", 1, 2, admin=True)

    assert asyncio.run(agent()) == {"email": "ann", "teams": (1, 2), "retry": None, "admin": True}
    assert inspect.isfunction(tool) and inspect.iscoroutinefunction(tool)
    for look in (inspect.signature, inspect.getdoc, typing.get_type_hints):
        assert look(tool) == look(invite)
    assert typing.get_type_hints(tool, tool.__globals__)["retry"] is Retry


@pytest.mark.parametrize(
    "options",
    [
        {"effect": "read", "undo": print},
        {"effect": "writes"},
        {"idempotent": "yes"},
        {"undo": print, "compensate": print},
        {"fallback": print},
        {"snapshot": print},
        {"capture": print},
        {"deferred": True, "undo": print, "capture": print},
        {"omit": ["nothing"]},
    ],
    ids=str,
)
def test_a_declaration_that_makes_no_sense_is_refused(world, options):
    with pytest.raises(ValueError, match="the tool make"):
        world.tool(**options)


def test_two_tools_cannot_share_a_name(guard, world):
    world.tool(), world.tool()
    with pytest.raises(ValueError, match="two tools"):
        guard.tool(lambda: None, name="make")


def test_a_tool_that_has_written_through_another_is_not_retried(guard, world):
    make = world.tool(undo=world.remove)

    @guard.tool
    def subagent():
        make("a")
        raise ConnectionRefusedError

    with pytest.raises(ConnectionRefusedError), guard.run() as run:
        subagent()
    assert (world.log, run.status) == (["make a", "remove a"], "rolled_back")
