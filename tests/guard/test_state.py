"""Shared documents and locks."""

import asyncio
import contextvars
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest
from cryptography.fernet import Fernet

from spanward_guard import JournalError
from spanward_guard.state import Conflict, Document, LockBusy, LockLost, State


@pytest.fixture
def state(guard):
    return State(guard)


@pytest.fixture
def sql(guard):
    def execute(statement):
        with guard._services.journal.database.transaction() as connection:
            result = connection.exec_driver_sql(statement)
            return result.all() if result.returns_rows else None

    return execute


@pytest.fixture
def outstay(sql):
    return lambda: sql("update spanward_locks set lease_until = lease_until - 100")


def told(spans, name):
    """The attributes of each such span, by the last part of their keys."""
    found = (span for span in spans.get_finished_spans() if span.name == f"spanward.{name}")
    return [{key.rpartition(".")[2]: value for key, value in span.attributes.items()} for span in found]


def elsewhere(function, *arguments, **options):
    """As another agent, which is in none of our blocks."""
    return contextvars.Context().run(function, *arguments, **options)


def take_and_release(state, name):
    with state.lock(name, wait_seconds=0) as lock:
        return lock.token


def test_a_write_names_the_version_that_it_replaces(state, spans):
    assert state.get("plan", []) == Document([], 0)
    assert state.set("plan", {"day": date(2024, 2, 29)}, version=0) == 1
    for stale in (0, 2):
        with pytest.raises(Conflict, match=f"plan is at version 1, not {stale}"):
            state.set("plan", "other", version=stale)
    assert state.get("plan") == Document({"day": date(2024, 2, 29)}, 1)
    assert [one["outcome"] for one in told(spans, "state")] == ["read", "written", "conflict", "conflict", "read"]


def test_a_deleted_document_does_not_give_out_its_versions_again(state, sql):
    state.delete("plan", version=state.set("plan", "private", version=0))
    assert (state.get("plan", "none"), "private" in str(sql("select * from spanward_documents"))) == (
        Document("none", 2),
        False,
    )
    assert state.update("plan", lambda steps: [*steps, "a"], []) == Document(["a"], 3)


def test_an_update_starts_again_from_what_another_wrote(state, spans):
    def add(steps):
        if not steps:
            steps.append("a change to the default")
            state.set("plan", ["theirs"], version=0)
        return [*steps, "mine"]

    default = []
    assert (state.update("plan", add, default), default) == (Document(["theirs", "mine"], 2), [])
    assert told(spans, "state")[-1].items() >= {"conflicts": 1, "read_version": 1, "version": 2}.items()


def test_an_update_that_never_wins_gives_up(state):
    with pytest.raises(Conflict):
        state.update("count", lambda _: state.set("count", 0, version=None), wait_seconds=0.02)


@pytest.mark.parametrize("change", [lambda steps: steps.append("a"), lambda steps: [object()]], ids=["none", "object"])
def test_what_would_lose_the_value_is_refused(state, change):
    state.set("plan", ["kept"], version=0)
    with pytest.raises(TypeError):
        state.update("plan", change)
    assert state.get("plan") == Document(["kept"], 1)


def test_threads_and_tasks_lose_no_update(state):
    async def add(count):
        await asyncio.sleep(0)
        return count + 1

    async def tasks():
        await asyncio.gather(*(state.aupdate("count", add, 0) for _ in range(10)))

    with ThreadPoolExecutor(4) as threads:
        updates = [threads.submit(state.update, "count", lambda count: count + 1, 0) for _ in range(20)]
        asyncio.run(tasks())
    assert (len({update.result().value for update in updates}), state.get("count")) == (20, Document(30, 30))


@pytest.mark.parametrize("is_overtaken", [True, False])
def test_one_span_shows_whether_an_overwrite_lost_an_update(state, spans, is_overtaken):
    async def overwrite():
        await state.aget("plan")
        if is_overtaken:
            elsewhere(state.set, "plan", "theirs", version=0)
        await state.aset("plan", "mine", version=None)

    asyncio.run(overwrite())
    write = told(spans, "state")[-1]
    assert (write["checked"], write["version"] > write["read_version"] + 1) == (False, is_overtaken)


def test_names_and_values_stay_out_of_metadata_and_can_be_encrypted(new_guard, sql, spans):
    state, name = State(new_guard(journal_key=Fernet.generate_key().decode())), "private\x00\ud800" * 1000
    with state.lock(name):
        state.set(name, "private", version=0)
        assert "private" not in str(sql("select * from spanward_documents") + sql("select * from spanward_locks"))
    assert state.get(name).value == "private"
    ended = spans.get_finished_spans()
    telling = {key for span in ended for key, value in span.attributes.items() if "private" in str(value)}
    assert telling == {"spanward.content.name"}
    with pytest.raises(JournalError, match="encrypted"):
        State(new_guard()).get(name)


def test_a_lock_has_one_holder_and_rising_tokens(state, spans):
    with state.lock("plan") as first:
        with pytest.raises(LockBusy):
            elsewhere(take_and_release, state, "plan")
        assert (take_and_release(state, "another"), state.sweep()) == (1, [])
    assert (first.token, take_and_release(state, "plan")) == (1, 2)
    assert [one["outcome"] for one in told(spans, "lock")] == ["busy", "released", "released", "released"]


def test_tasks_take_turns(state):
    async def add():
        async with state.lock("count") as lock:
            count = await state.aget("count", 0)
            await lock.arenew()
            await state.aset("count", count.value + 1, version=None)

    async def tasks():
        await asyncio.gather(*(add() for _ in range(5)))

    asyncio.run(tasks())
    assert state.get("count").value == 5


def test_a_holder_that_outstays_its_lease_is_replaced_and_refused(guard, state, outstay, spans):
    with pytest.raises(LockLost), guard.run() as run, state.lock("plan") as stalled:
        outstay()
        assert elsewhere(take_and_release, state, "plan") == stalled.token + 1
        with ThreadPoolExecutor() as threads:
            write = threads.submit(run.bind(state.set), "plan", "stale", version=None)
            assert [type(one.exception()) for one in (write, threads.submit(stalled.renew))] == [LockLost] * 2
    assert (state.get("plan").version, told(spans, "state")[0]["outcome"]) == (0, "fenced")
    assert [(one["outcome"], one.get("took_over")) for one in told(spans, "lock")] == [
        ("released", True),
        ("expired", None),
    ]


def test_a_sweep_frees_a_lock_once_and_says_so_in_the_holders_trace(guard, state, outstay, spans):
    with pytest.raises(LockLost), guard.run() as run, state.lock("plan"):
        outstay()
        assert (elsewhere(state.sweep), asyncio.run(state.asweep())) == (["plan"], [])
    (span,) = (span for span in spans.get_finished_spans() if span.name == "spanward.lock.reclaim")
    (reclaim,), (lock,) = told(spans, "lock.reclaim"), told(spans, "lock")
    assert span.context.trace_id == int(run.trace_id, 16)
    assert (reclaim["id"], reclaim["reclaimed_by"], reclaim["overdue_seconds"] >= 70) == (lock["id"], "sweep", True)


def test_renewing_extends_the_lease(state, sql):
    with state.lock("plan", lease_seconds=1000) as lock:
        sql("update spanward_locks set lease_until = lease_until - 900")
        lock.renew()
        sql("update spanward_locks set lease_until = lease_until - 900")
        assert state.sweep() == []


def test_an_error_releases_the_lock_and_what_outlives_the_block_is_not_fenced(state):
    with pytest.raises(ZeroDivisionError), state.lock("plan"):
        inside = contextvars.copy_context()
        raise ZeroDivisionError
    assert (inside.run(state.set, "plan", "a", version=0), take_and_release(state, "plan")) == (1, 2)
