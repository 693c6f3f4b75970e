"""SQLite's WAL-reset bug needs WAL mode, and a checkpoint that runs beside a write."""

import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from spanward_guard import Guard, JournalError
from spanward_guard.state import State

HOLD = """
import sqlite3, sys
connection = sqlite3.connect(sys.argv[1])
connection.execute("PRAGMA journal_mode = WAL")
connection.execute("CREATE TABLE IF NOT EXISTS other (x)")
connection.execute("SELECT * FROM other").fetchall()
print(flush=True)
sys.stdin.read()
"""


@pytest.fixture
def file(tmp_path):
    return tmp_path / "effects.db"


@contextmanager
def held_in_wal(file):
    with subprocess.Popen([sys.executable, "-c", HOLD, file], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        yield holder


def pragma(file, name):
    with closing(sqlite3.connect(file)) as connection:
        return connection.execute(f"PRAGMA {name}").fetchone()[0]


def count(guard):
    return State(guard).update("count", lambda count: count + 1, 0).value


def test_a_new_journal_is_not_in_wal_mode(guard, file):
    assert (count(guard), pragma(file, "journal_mode")) == (1, "delete")


@pytest.mark.parametrize("is_open_already", [False, True])
def test_a_file_leaves_wal_mode_once_the_process_that_held_it_has_gone(new_guard, file, is_open_already):
    guards = [new_guard(), new_guard()]
    before = [count(guard) for guard in guards if is_open_already]
    with held_in_wal(file) as holder:
        during = [count(guard) for guard in guards * 20]
        assert pragma(file, "journal_mode") == "wal"
        assert file.with_name("effects.db-wal").stat().st_size < 40 * 4096, "the log is checkpointed and reused"
        holder.kill()
    counts = [*before, *during, count(guards[0])]
    assert counts == list(range(1, len(counts) + 1))
    assert (pragma(file, "journal_mode"), pragma(file, "integrity_check")) == ("delete", "ok")


def test_nobody_can_write_during_a_checkpoint(guard, file, monkeypatch):
    connect, could_write = sqlite3.connect, []

    def try_to_write(statement):
        if "wal_checkpoint" in statement:
            with closing(connect(file, timeout=0)) as writer:
                try:
                    writer.execute("BEGIN IMMEDIATE")
                except sqlite3.OperationalError:
                    could_write.append(False)
                else:
                    could_write.append(True)

    def traced(*args, **kwargs):
        connection = connect(*args, **kwargs)
        connection.set_trace_callback(try_to_write)
        return connection

    monkeypatch.setattr(sqlite3, "connect", traced)
    with held_in_wal(file):
        count(guard)
        with guard._services.journal.database.transaction() as connection:
            assert connection.exec_driver_sql("PRAGMA wal_autocheckpoint").scalar_one() == 0
    assert set(could_write) == {False}


def test_erasing_leaves_no_bytes_in_a_log(guard, world, command, file):
    with held_in_wal(file):
        with guard.run() as run:
            world.tool()("a private thing")
        assert command("erase", run.id)[0] == 0
        assert not any(b"a private thing" in one.read_bytes() for one in file.parent.iterdir())


def test_a_journal_that_cannot_be_looked_at_does_not_pass_for_an_empty_one(tmp_path):
    folder = tmp_path / ("long" * 100)  # unlike a lack of permission, this stops root too
    with pytest.raises(JournalError, match="name too long"):
        Guard(journal=f"sqlite:///{folder}/effects.db").recover()
