"""A migration fails at its third step. The schema is as before, and the next run succeeds.

python examples/undo/migration.py [JOURNAL_URL [DATABASE_URL]]
"""

import sys
import tempfile

import sqlalchemy
from sqlalchemy.exc import IntegrityError

from spanward_guard import Call, Guard

folder = tempfile.TemporaryDirectory()
guard = Guard(journal=sys.argv[1] if sys.argv[1:] else f"sqlite:///{folder.name}/journal.db")
shop = sqlalchemy.create_engine(sys.argv[2] if sys.argv[2:] else f"sqlite:///{folder.name}/shop.db")

STEPS = [
    ("create table addresses (customer integer, city text)", "drop table if exists addresses"),
    ("create index customers_by_name on customers (name)", "drop index if exists customers_by_name"),
    ("create unique index one_email_each on customers (email)", "drop index if exists one_email_each"),
]


def execute(statement: str) -> None:
    with shop.begin() as connection:
        connection.exec_driver_sql(statement)


def step_down(call: Call) -> None:
    execute(call.arguments["down"])


@guard.tool(undo=step_down)
def step_up(up: str, down: str) -> None:
    execute(up)


def migrate() -> None:
    with guard.run("migrate the shop"):
        for up, down in STEPS:
            step_up(up, down)


def schema() -> str:
    inspector = sqlalchemy.inspect(shop)
    tables = [table for table in ("customers", "addresses") if inspector.has_table(table)]
    return ", ".join(tables + sorted(str(index["name"]) for index in inspector.get_indexes("customers")))


execute("create table customers (name text, email text)")
execute("insert into customers values ('Ann', 'ann@example.org'), ('Ann again', 'ann@example.org')")
print("before:", schema())
try:
    migrate()
except IntegrityError:
    print("after the third step failed:", schema())
execute("delete from customers where name = 'Ann again'")
migrate()
print("after the next run:", schema())
