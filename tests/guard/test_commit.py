"""Effects that wait for the end of the run."""

import contextlib
import sqlite3

import pytest

from spanward_guard import Denied, Escalated, JournalError
from tests.guard.world import Afterwards, failing


@pytest.fixture
def send(world):
    return world.tool("send", deferred=True)


@pytest.fixture
def hold(world):
    return world.tool("hold", undo=world.remove, capture=world.capture)


@pytest.fixture
def database(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "shop.db")) as connection:
        connection.executescript("""
            pragma foreign_keys = on;
            create table orders (id integer primary key, follows references orders deferrable initially deferred);
        """)
        yield connection


def orders(database):
    assert not database.in_transaction
    return database.execute("select count(*) from orders").fetchone()[0]


def test_holds_are_captured_before_deferred_calls_run(guard, world, send, hold):
    with guard.run():
        assert "Queued" in send("mail")
        hold("money")
        assert world.log == ["make money"]
    assert world.log == ["make money", "capture money", "make mail"]


def test_an_abandoned_branch_sends_and_captures_nothing(guard, world, send, hold, outcomes):
    with guard.run() as run, failing(run.branch("plan")):
        send("mail"), hold("money")
    assert (world.log, outcomes(run)) == (["make money", "remove money"], ["dropped", "undone"])


def test_a_refused_first_capture_rolls_the_run_back(guard, world, send, hold):
    world.fail("capture money", PermissionError())
    with pytest.raises(PermissionError), guard.run() as run:
        send("mail"), hold("money")
    assert (world.things, run.status) == ([], "rolled_back")


@pytest.mark.parametrize(
    ("step", "errors", "states"),
    [
        ("capture money", [TimeoutError()] * 3, ["capturing retry_budget_spent", "waiting", "waiting"]),
        ("make mail", [PermissionError()], ["done", "failed no_clean_rollback", "waiting"]),
        ("make mail", [TimeoutError()], ["done", "unknown outcome_unknown", "waiting"]),
    ],
)
def test_a_commit_that_is_stuck_waits_for_a_person(guard, world, send, hold, outcomes, command, step, errors, states):
    world.fail(step, *errors)
    with pytest.raises(Escalated), guard.run() as run:
        hold("money"), send("mail"), send("receipt")
    assert (guard.recover(), outcomes(run)) == ({}, states)
    assert command("retry", run.id) == (0, f"{run.id} committed\n")
    assert world.things == ["money", "mail", "receipt"]


def test_what_may_have_been_captured_is_not_released(guard, world, hold, outcomes, command):
    world.fail("capture money", *[Afterwards(TimeoutError())] * 3)
    with pytest.raises(Escalated), guard.run() as run:
        hold("money")
    command("rollback", run.id), command("retry", run.id)
    assert (world.things, outcomes(run)) == (["money"], ["stranded no_clean_rollback"])


def test_a_joined_transaction_stands_or_falls_with_the_run(guard, database):
    with failing(guard.run()) as run:
        run.join(database).execute("insert into orders values (1, null)")
    assert orders(database) == 0
    with guard.run() as run:
        run.join(database).execute("insert into orders values (1, null)")
    assert orders(database) == 1


def test_a_transaction_that_cannot_commit_rolls_the_run_back(guard, world, send, hold, database):
    with pytest.raises(sqlite3.IntegrityError), guard.run() as run:
        hold("money"), send("mail")
        run.join(database).execute("insert into orders values (1, 99)")
    assert (orders(database), world.things, run.status) == (0, [], "rolled_back")


def test_a_transaction_does_not_outlive_a_pause(guard, world, send, database):
    with guard.run() as run:
        run.join(database), send("mail"), run.pause()
    with pytest.raises(JournalError, match="ended with its connection"), guard.run(id=run.id):
        pass
    assert world.log == []


def test_an_approval_comes_first_and_is_recorded(guard, world, audit):
    make = world.tool(approve=lambda call: "ann" if call.arguments["thing"] == "small" else None)
    with guard.run() as run:
        make("small")
        with pytest.raises(Denied):
            make("large")
    approvals = [(action["state"], action.get("approved_by")) for action in audit(run.id)["actions"]]
    assert (world.things, approvals) == (["small"], [("done", "ann"), ("dropped", None)])


def test_an_approval_can_pause_the_run(guard, world):
    answers = {}
    make = world.tool(approve=lambda call: answers["approver"])
    with pytest.raises(KeyError), guard.run(id="job", pause_on=[KeyError]) as run:
        make("a")
    assert (run.status, world.things) == ("paused", [])
    answers["approver"] = "ann"
    with guard.run(id="job"):
        make("a")
    assert world.things == ["a"]


@pytest.mark.parametrize(("calls", "status"), [(1, "paused"), (2, "committed")])
def test_a_swallowed_pause_holds_until_the_tool_is_called_again(guard, world, calls, status):
    make = world.tool()
    world.fail("make a", KeyError())
    with guard.run(pause_on=[KeyError]) as run:
        for _ in range(calls):
            with contextlib.suppress(KeyError):
                make("a")
    assert run.status == status
