"""What the journal keeps, for how long, and from whom."""

import enum
from collections import namedtuple
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from uuid import uuid4

import pydantic
import pytest
import sqlalchemy
from cryptography.fernet import Fernet

from spanward_guard import JournalError
from tests.guard.world import failing

Point = namedtuple("Point", "x y")


class Plan(str, enum.Enum):  # noqa: UP042
    FREE = "free"


@dataclass(frozen=True, slots=True)
class Seat:
    plan: Plan


class Order(pydantic.BaseModel):
    seats: list[Seat]


@pytest.fixture
def sql(journal):
    engine = sqlalchemy.create_engine(journal)

    def execute(statement):
        with engine.begin() as connection:
            result = connection.exec_driver_sql(statement)
            return result.all() if result.returns_rows else None

    yield execute
    engine.dispose()


def test_the_intent_is_committed_before_the_effect(guard, sql):
    with guard.run():
        seen = guard.tool(lambda: sql("select state from spanward_events order by id"), name="peek")()
    assert [state for (state,) in seen] == ["open", "planned", "started"]


def test_nothing_happens_if_the_intent_cannot_be_written(guard, world, sql):
    make = world.tool(undo=world.remove)
    with pytest.raises(JournalError), guard.run():
        make("a")
        sql("alter table spanward_events rename to elsewhere")
        make("b")
    assert world.log == ["make a"]


def test_an_undo_in_another_process_gets_the_exact_inputs(guard, command):
    given = [
        *(None, True, 2**70, 0.1, float("inf"), "\x00\ud800é", b"\xff", Decimal("1.10"), uuid4(), Path("a/b")),
        *(datetime.now(timezone(timedelta(hours=2))), date(2024, 2, 29), timedelta(days=1)),
        *((1, [2]), {3}, {4: 5}, {"$": "tuple", "value": []}, Point(1, 2), Order(seats=[Seat(Plan.FREE)])),
    ]
    calls = []
    with guard.run() as run:
        guard.tool(lambda values: values, name="keep", undo=calls.append)(given)
    command("rollback", run.id)
    assert repr(calls[0].arguments["values"]) == repr(calls[0].result) == repr(given)


def test_what_cannot_or_must_not_be_written_stays_in_the_process(guard, sql):
    calls, connection, token, items = [], object(), uuid4().hex, ["as given"]
    tool = guard.tool(lambda connection, token, items: items.clear(), name="use", undo=calls.append, omit=["token"])
    with failing(guard.run()):
        tool(connection, token, items)
    assert calls[0].arguments == {"connection": connection, "token": token, "items": ["as given"]}
    assert token not in str(sql("select * from spanward_events"))


def test_a_deferred_call_is_not_made_without_its_arguments(guard, world):
    with guard.run() as run:
        world.tool(deferred=True, omit=["thing"])("mail"), run.pause()
    with pytest.raises(JournalError, match="lacks thing"), guard.run(id=run.id):
        pass
    assert world.log == []


def test_content_is_encrypted_and_keys_can_be_rotated(new_guard, world, sql, command):
    old, new = (Fernet.generate_key().decode() for _ in range(2))
    world.guard = new_guard(journal_key=old)
    with world.guard.run("private goal") as run:
        world.tool(undo=world.remove)("private thing"), run.pause()
    assert "private" not in str(sql("select * from spanward_events") + sql("select * from spanward_runs"))
    assert "encrypted=true" in command("show", run.id)[1]
    with pytest.raises(JournalError, match="another key"), new_guard(journal_key=new).run(id=run.id):
        pass
    world.guard = new_guard(journal_key=f"{new},{old}")
    world.tool(undo=world.remove)
    with failing(world.guard.run(id=run.id)):
        pass
    assert world.things == []


def test_only_finished_runs_expire(new_guard, world, sql):
    world.guard = guard = new_guard(keep_days=0)
    with guard.run(id="committed"):
        world.tool()("a")
    with failing(guard.run(id="escalated")):
        world.tool()("b")
    with guard.run(id="paused") as run:
        world.tool()("c"), run.pause()
    guard.recover()
    assert sorted(sql("select distinct run_id from spanward_events")) == [("escalated",), ("paused",)]


def test_an_erased_run_leaves_no_bytes_behind(guard, world, command, sql, tmp_path):
    thing = uuid4().hex
    with guard.run() as run:
        world.tool()(thing)
    assert command("erase", run.id)[0] == 0
    assert sql("select * from spanward_events") == []
    assert not any(thing.encode() in file.read_bytes() for file in tmp_path.iterdir())


def test_a_newer_format_is_refused(guard, new_guard, world, sql):
    with guard.run():
        world.tool()("a")
    sql("update spanward_format set version = version + 1")
    with pytest.raises(JournalError, match="has format 2; upgrade"):
        new_guard().recover()
