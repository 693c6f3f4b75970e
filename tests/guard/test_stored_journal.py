"""A journal as an earlier release wrote it must stay readable. Add a file for each new format, and change none."""

import contextlib
import sqlite3
from datetime import date
from pathlib import Path

import pytest

from spanward_guard import JournalError
from spanward_guard.state import Document, State


@pytest.fixture
def restore(tmp_path):
    def restore(dump):
        with contextlib.closing(sqlite3.connect(tmp_path / "effects.db")) as connection:
            connection.executescript(Path(__file__).with_name(dump).read_text())

    return restore


def test_a_crashed_run_in_format_1_is_recovered(guard, restore):
    restore("journal-format-1.sql")
    undone = []
    guard.tool(lambda day: None, name="book", undo=undone.append)
    guard.tool(lambda: None, name="confirm", deferred=True)
    assert guard.recover() == {"trip": "rolled_back"}
    assert [(call.arguments, call.result) for call in undone] == [({"day": date(2024, 2, 29)}, ("room", 7))]


@pytest.fixture
def unsettled(restore, world):
    restore("journal-format-1-unsettled.sql")
    world.tool(undo=world.remove)
    world.tool("hold", undo=world.remove, capture=world.capture)
    world.tool("send", deferred=True)


def test_stored_calls_that_may_have_written_are_not_called_rolled_back(guard, unsettled):
    statuses = guard.recover()
    assert [statuses[name] for name in ("value-error", "pause", "refusal")] == ["escalated", "escalated", "rolled_back"]


def test_a_stored_commit_that_was_cut_off_can_be_rolled_back(guard, world, unsettled, command):
    world.things += ["money"]
    assert guard.recover()["committing"] == "escalated"
    assert command("not-landed", "committing") == (0, "committing rolled_back\n")
    assert (world.things, "capture money" in world.log) == ([], False)


def test_a_stored_run_whose_transaction_is_gone_is_refused_before_an_approval(guard, world, unsettled, audit):
    with pytest.raises(JournalError, match="cannot be resumed"), guard.run(id="joined"):
        world.tool("pay", approve=lambda call: world.step("ask"))("bill")
    assert (world.log, audit("joined")["status"]) == (["remove money"], "rolled_back")


def test_shared_state_can_be_added_to_a_journal_in_format_1(guard, restore):
    restore("journal-format-1.sql")
    assert State(guard).update("count", lambda count: count + 1, 0) == Document(1, 1)
    assert [run.id for run in guard._services.journal.find()] == ["trip"]


def test_shared_state_in_format_1_is_read(guard, restore):
    restore("journal-format-1.sql"), restore("state-format-1.sql")
    state = State(guard)
    assert (state.get("plan"), state.sweep()) == (Document({"day": date(2024, 2, 29)}, 1), ["booking"])
    with state.lock("booking") as lock:
        assert lock.token == 2
