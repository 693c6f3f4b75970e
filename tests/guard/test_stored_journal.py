"""A journal as an earlier release wrote it must stay readable. Add a file for each new format, and change none."""

import contextlib
import sqlite3
from datetime import date
from pathlib import Path


def test_a_crashed_run_in_format_1_is_recovered(guard, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "effects.db")) as connection:
        connection.executescript(Path(__file__).with_name("journal-format-1.sql").read_text())
    undone = []
    guard.tool(lambda day: None, name="book", undo=undone.append)
    guard.tool(lambda: None, name="confirm", deferred=True)
    assert guard.recover() == {"trip": "rolled_back"}
    assert [(call.arguments, call.result) for call in undone] == [({"day": date(2024, 2, 29)}, ("room", 7))]
