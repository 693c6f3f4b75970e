"""Every test of the tool layer again, on PostgreSQL, and what only a database server can do."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
import sqlalchemy

from spanward_guard import Escalated, Guard, JournalError
from tests.guard.test_commit import *  # noqa: F403
from tests.guard.test_escalations import *  # noqa: F403
from tests.guard.test_examples import *  # noqa: F403
from tests.guard.test_failures import classified
from tests.guard.test_journal import *  # noqa: F403
from tests.guard.test_odd_values import *  # noqa: F403
from tests.guard.test_recovery import *  # noqa: F403
from tests.guard.test_retries import *  # noqa: F403
from tests.guard.test_rollback import *  # noqa: F403
from tests.guard.test_stalls import *  # noqa: F403
from tests.guard.test_state import *  # noqa: F403
from tests.guard.world import failing


def cut_connections(journal):
    with psycopg.connect(journal) as connection:
        others = "datname = current_database() and pid <> pg_backend_pid()"
        connection.execute(f"select pg_terminate_backend(pid, 30000) from pg_stat_activity where {others}")


@pytest.fixture
def shop(journal):
    engine = sqlalchemy.create_engine(journal)
    with engine.begin() as connection:
        connection.exec_driver_sql("create table orders (id integer primary key); insert into orders values (1)")
    yield engine
    engine.dispose()


def test_hosts_can_make_the_tables_at_the_same_time(journal):
    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(lambda _: Guard(journal=journal).recover(), range(6))) == [{}] * 6


def test_a_run_outlives_the_journals_connections(guard, world, journal):
    make = world.tool(undo=world.remove)
    with failing(guard.run()) as run:
        make("a")
        cut_connections(journal)
        make("b")
    assert (run.status, world.things) == ("rolled_back", [])


def test_an_error_does_not_show_the_password(journal):
    password = sqlalchemy.make_url(journal).password
    with pytest.raises(JournalError) as caught:
        Guard(journal=f"{journal}_missing").recover()
    assert password not in str(caught.value)


def test_database_errors_are_classified_by_their_sqlstate(shop, journal):
    with shop.connect() as holder, shop.connect() as other:
        holder.exec_driver_sql("select * from orders for update")
        for statement, kind in [
            ("select * from orders for update nowait", "transient"),
            ("insert into orders values (1)", "genuine"),
        ]:
            assert classified(other.exec_driver_sql, statement).kind == kind
            other.rollback()
        holder.rollback()
        cut_connections(journal)
        assert classified(other.exec_driver_sql, "insert into orders values (2)").kind == "ambiguous"


def test_a_transaction_whose_commit_is_cut_off_holds_back_the_rest(guard, world, shop, journal, outcomes):
    with pytest.raises(Escalated), shop.connect() as connection, guard.run() as run:
        run.join(connection).exec_driver_sql("insert into orders values (2)")
        world.tool(deferred=True)("mail")
        cut_connections(journal)
    assert outcomes(run) == ["capturing outcome_unknown", "waiting"]
