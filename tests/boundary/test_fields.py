"""Whatever has named fields keeps its names, or the policy would not find them."""

import collections
import decimal
import pathlib
import sqlite3
import types
import uuid
from contextlib import closing

import attrs
import msgspec
import numpy as np
import pydantic
import pydantic.v1
import pytest
import sqlalchemy
from google.protobuf.struct_pb2 import Struct
from sqlalchemy import orm

from spanward_guard.screening import Screen, Withheld

NAME = "Ines Duarte"
FIELDS, REDACTED = {"id": 7, "fullName": NAME}, {"id": 7, "fullName": "<REDACTED>"}
QUERY = f"select 7 as id, '{NAME}' as fullName"
Pair = collections.namedtuple("Pair", FIELDS)


def sqlite_row(query=QUERY):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.row_factory = sqlite3.Row
        return connection.execute(query).fetchone()


def sqlalchemy_row():
    with sqlalchemy.create_engine("sqlite://", poolclass=sqlalchemy.NullPool).connect() as connection:
        return connection.exec_driver_sql(QUERY).one()


def protobuf_message():
    (message := Struct()).update(FIELDS)
    return message


class Plain:
    def __init__(self):
        self.id, self._fullName, self._hidden, self.pages = 7, NAME, NAME, iter([NAME])

    fullName = property(lambda self: self._fullName)  # noqa: N815

    def __str__(self):
        return NAME


class Numbered:
    __slots__ = ("id", "unset")


class Slotted(Numbered):
    __slots__ = ("fullName",)

    def __init__(self):
        self.id, self.fullName = 7, NAME


RECORDS = {
    "sqlite3": sqlite_row,
    "sqlalchemy": sqlalchemy_row,
    "named tuple": lambda: Pair(**FIELDS),
    "attrs": lambda: attrs.make_class("Person", list(FIELDS), slots=True)(**FIELDS),
    "msgspec": lambda: msgspec.defstruct("Person", list(FIELDS))(**FIELDS),
    "pydantic 1": lambda: pydantic.v1.create_model("Person", **FIELDS)(),
    "protobuf": protobuf_message,
    "numpy": lambda: np.array([(7, NAME)], dtype=[("id", int), ("fullName", "U20")])[0],
    "namespace": lambda: types.SimpleNamespace(**FIELDS),
    "items": FIELDS.items,
    "attributes": Plain,
    "slots": Slotted,
}


class Page(pydantic.BaseModel):
    found: list = pydantic.Field(alias="rows")


@pytest.mark.parametrize("kind", RECORDS)
def test_a_record_keeps_its_names(guard, kind):
    record = RECORDS[kind]()
    assert Screen(guard).handoff(record).content == REDACTED
    assert Screen(guard).handoff(Page(rows=[record])).content == {"rows": [REDACTED]}
    with pytest.raises(Withheld, match="restricted"):
        Screen(guard, "block").handoff([record])


def test_columns_that_share_a_name_all_stay(guard):
    row = sqlite_row(f"{QUERY}, 8 as id, 'Bo Lund' as fullName")
    seen = Screen(guard).handoff(row).content
    assert (seen["id"], "Lund" in str(seen), NAME in str(seen)) == ([7, 8], False, False)


def test_a_mapped_object_keeps_its_names_after_a_commit_and_within_its_relations(guard):
    class Base(orm.DeclarativeBase):
        pass

    class Person(Base):
        __tablename__ = "people"
        id = orm.mapped_column(sqlalchemy.Integer, primary_key=True)
        fullName = orm.mapped_column(sqlalchemy.Text)  # noqa: N815
        boss_id = orm.mapped_column(sqlalchemy.ForeignKey("people.id"))
        boss = orm.relationship("Person", remote_side="Person.id")

    Base.metadata.create_all(engine := sqlalchemy.create_engine("sqlite://"))
    with orm.Session(engine) as session:
        session.add(person := Person(**FIELDS, boss_id=7))
        session.commit()
        assert Screen(guard).handoff(person).content == REDACTED | {"boss_id": 7}
        assert person.boss is person
        assert Screen(guard).handoff(person).content == REDACTED | {"boss_id": 7, "boss": "<Person>"}
    engine.dispose()


def test_values_stay_values(guard):
    values = [uuid.UUID(int=0), decimal.Decimal("1.50"), pathlib.PurePosixPath("/a"), pydantic.SecretStr(NAME)]
    assert Screen(guard).handoff(values).content == list(map(str, values))
    assert Screen(guard).handoff([np.arange(2), np.int8(3)]).content == [[0, 1], 3]
