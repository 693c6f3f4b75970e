"""Effects that wait for the end of the run."""

import contextlib
import sqlite3
import threading
from types import SimpleNamespace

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


@pytest.mark.parametrize("is_raised", [False, True])
def test_a_run_with_an_open_transaction_cannot_pause(guard, world, send, hold, database, is_raised):
    pay = world.tool(approve=lambda call: {}["approver"])
    with pytest.raises(JournalError, match="cannot pause"), guard.run(pause_on=[KeyError]) as run:
        run.join(database).execute("insert into orders values (1, null)")
        hold("money"), send("mail")
        pay("bill") if is_raised else run.pause()
    assert (orders(database), world.things, run.status) == (0, [], "rolled_back")


def test_a_run_can_pause_once_its_transaction_is_rolled_back(guard, database):
    with guard.run() as run:
        with failing(run.branch("plan")):
            run.join(database)
        run.pause()
    with guard.run(id=run.id) as run:
        run.join(database).execute("insert into orders values (1, null)")
    assert (orders(database), run.status) == (1, "committed")


@pytest.mark.parametrize("step", ["commit", "capture money", "make mail"])
def test_a_person_can_say_that_the_first_step_of_a_commit_did_not_land(guard, world, send, hold, command, step):
    world.fail(step, *[TimeoutError()] * 3)
    with pytest.raises(Escalated), guard.run() as run:
        world.tool(undo=world.remove)("a"), send("mail")
        if step != "make mail":
            hold("money")
        if step == "commit":
            run.join(SimpleNamespace(commit=lambda: world.step("commit"), rollback=lambda: None))
    assert (command("not-landed", run.id), world.things) == ((0, f"{run.id} rolled_back\n"), [])


def test_a_later_step_of_a_commit_that_did_not_land_is_made_again(guard, world, send, hold, command):
    world.fail("make mail", TimeoutError())
    with pytest.raises(Escalated), guard.run() as run:
        hold("money"), send("mail")
    assert (command("not-landed", run.id), world.things) == ((0, f"{run.id} committed\n"), ["money", "mail"])


@pytest.mark.parametrize(("errors", "status", "things"), [(3, 0, []), (0, 1, ["money"])])
def test_only_a_capture_in_doubt_can_be_said_not_to_have_landed(guard, world, hold, command, errors, status, things):
    world.fail("capture money", *[TimeoutError()] * errors)
    with contextlib.suppress(Escalated), guard.run() as run:
        hold("money")
    assert command("rollback", run.id)[0] == 3
    assert (command("not-landed", run.id)[0], world.things) == (status, things)


def test_a_call_that_is_still_running_cannot_be_said_not_to_have_landed(new_guard, command):
    guard, started, release = new_guard(lease_seconds=0.2), threading.Event(), threading.Event()
    slow = guard.tool(lambda: started.set() or release.wait(10), name="slow")

    def straggle():
        with contextlib.suppress(JournalError):
            slow()

    with failing(guard.run()) as run:
        (thread := threading.Thread(target=run.bind(straggle))).start()
        started.wait(10)
    status, output = command("not-landed", run.id)
    release.set(), thread.join()
    assert (status, "is alive" in output) == (1, True)
    assert "has reported since" in command("not-landed", run.id)[1]


def test_one_of_two_calls_can_be_said_not_to_have_landed(guard, world, command, outcomes):
    make = world.tool(undo=world.remove)
    world.fail("make a", Afterwards(ValueError())), world.fail("make b", ValueError())
    with failing(guard.run()) as run:
        for thing in "ab":
            with contextlib.suppress(ValueError):
                make(thing)
    assert "no call #3 whose outcome is unknown" in command("not-landed", run.id, "--call", "3")[1]
    assert command("not-landed", run.id, "--call", "2")[0] == 3
    assert outcomes(run) == ["unknown outcome_unknown", "failed"]
    assert (command("rollback", run.id)[0], world.things, world.log.count("remove b")) == (0, [], 0)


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
