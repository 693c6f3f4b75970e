"""Real processes that are killed or stalled."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider

from spanward_guard import Guard
from tests.support.gateway import eventually

COMMITTED = ["captured", "mail", "money", "team"]
APP = """
import os, pathlib
from spanward_guard import Guard

guard = Guard(journal={journal!r}, lease_seconds=0.1)

@guard.tool(undo=lambda call: pathlib.Path(call.arguments["name"]).unlink())
def make(name):
    pathlib.Path(name).touch()

if __name__ == "__main__":
    with guard.run():
        make("thing")
        os._exit(1)
"""


def endings(outcomes):
    return {(outcome["status"], *outcome["things"]) for outcome in outcomes}


def test_a_kill_at_any_step_of_a_good_run_ends_clean_or_committed(play):
    outcomes = play("sweep", "commits")
    assert len(outcomes) > 35
    assert endings(outcomes) == {("unrecorded",), ("rolled_back",), ("committed", *COMMITTED)}


def test_a_kill_at_any_step_of_a_rollback_ends_clean(play):
    outcomes = play("sweep", "fails")
    assert endings(outcomes) == {("unrecorded",), ("rolled_back",)}
    assert not any({"make mail", "capture"} & set(outcome["log"]) for outcome in outcomes)


def test_what_a_kill_leaves_is_named_by_an_escalation(play):
    outcomes = play("sweep", "fails_after_an_undeclared_write")
    assert endings(outcomes) == {("unrecorded",), ("rolled_back",), ("escalated",), ("escalated", "fax")}
    assert all(one["half_done"] == (["undeclared"] if one["status"] == "escalated" else []) for one in outcomes)


def test_a_restart_with_the_same_id_goes_on_and_repeats_nothing_that_stands(play):
    (outcome,) = play("restart")
    assert endings([outcome]) == {("committed", *COMMITTED)}
    assert outcome["log"].count("make team") == outcome["log"].count("make money") == 1


def test_rival_recoverers_undo_each_thing_once(play):
    (outcome,) = play("rival_recoverers")
    assert sorted(outcome["log"]) == sorted(f"{verb} thing{n}" for verb in ("make", "remove") for n in range(12))


@pytest.mark.parametrize("step", ["before make team", "after make team"])
def test_a_stalled_process_that_wakes_cannot_go_on_and_its_last_write_is_undone(play, step):
    outcomes = play("stall", step)
    assert endings(outcomes) == {("rolled_back",)}
    assert outcomes[-1]["log"] == ["make team", "remove team"]


def test_a_live_run_keeps_its_lease_while_it_waits(new_guard, world):
    world.guard = guard = new_guard(lease_seconds=0.9)

    def lease():
        with guard._services.journal.database.transaction() as connection:
            return connection.exec_driver_sql("select lease_until from spanward_runs").scalar_one()

    with guard.run():
        world.tool()("a")
        first = lease()
        assert eventually(lambda: lease() > first)


def test_a_run_is_left_to_a_process_with_its_tools_unless_it_is_this_agents(journal, world, caplog):
    def agent(name):
        guard = Guard(journal=journal)
        guard.instrument(TracerProvider(resource=Resource({"service.name": name})))
        return guard

    world.guard = agent("onboarder")
    world.fail("remove a", KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt), world.guard.run() as run:
        world.tool(undo=world.remove)("a")
        raise KeyboardInterrupt
    assert (agent("another").recover(), "has these tools: make" in caplog.text) == ({}, True)
    assert agent("onboarder").recover() == {run.id: "escalated"}


def test_the_command_keeps_recovering(journal, tmp_path, cleanup):
    (tmp_path / "app.py").write_text(APP.format(journal=journal))
    command = [Path(sys.executable).with_name("spanward-guard"), "recover", "--app", "app:guard", "--every", "0.05"]
    recoverer = cleanup.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    cleanup.callback(recoverer.kill)
    subprocess.run([sys.executable, "app.py"], check=False)
    assert recoverer.stdout.readline().endswith(" rolled_back\n")
    assert (recoverer.poll(), (tmp_path / "thing").exists()) == (None, False)


def test_recovery_needs_no_tool_whose_calls_are_undone_already(guard, new_guard, world):
    world.fail("remove b", KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt), guard.run() as run:
        world.tool("current", undo=world.remove)("b")
        world.tool("retired", undo=world.remove)("a")
        raise KeyboardInterrupt
    world.guard = new_guard()
    world.tool("current", undo=world.remove)
    assert (asyncio.run(world.guard.arecover()), world.things) == ({run.id: "rolled_back"}, [])
