"""A journal as an earlier release wrote it must stay readable. Add a file for each new format, and change none."""

import contextlib
import sqlite3
from datetime import date
from pathlib import Path

import pytest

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
