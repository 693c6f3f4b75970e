"""The spool's records are found again, whether their positions have been written or were still waiting."""

import asyncio
import random
from itertools import pairwise
from unittest.mock import Mock

import apsw
import pytest

from spanward_collector.errors import BusyError
from spanward_collector.spool import index, parts
from spanward_collector.spool.committer import Committer
from spanward_collector.spool.folder import DataFolder
from spanward_collector.spool.store import open_store
from spanward_collector.transactions import transaction
from spanward_processors.pools.totals import PoolTotals
from spanward_processors.run.records import PoolTotal, Spans
from spanward_processors.run.spool import Retention

TRACES = [bytes([number]) * 16 for number in range(1, 7)]


def wait_for(records, monkeypatch):
    for name, value in ("_LEAST_WAIT", records), ("_WAIT_FOR_EACH_RUN", 1), ("_MARK_EVERY", 3):
        monkeypatch.setattr(index, name, value)


@pytest.mark.parametrize("most_waiting", [5, 40, 1000])
@pytest.mark.parametrize("seed", range(3))
def test_records_are_read_alike_before_their_commit_after_it_and_after_a_restart(
    seed, most_waiting, tmp_path, monkeypatch
):
    wait_for(most_waiting, monkeypatch)
    monkeypatch.setattr(index, "_AT_ONCE", 4)
    chance, expected, unfinished = random.Random(seed), {trace: [] for trace in TRACES}, set()

    def check(runs):
        assert set(runs.unfinished()) == unfinished
        assert set(runs.ids(b"")) == {trace for trace in TRACES if expected[trace]}
        for trace, records in expected.items():
            skipped = chance.randrange(len(records) + 1)
            assert list(runs.read(trace, records[skipped - 1][0] if skipped else 0)) == records[skipped:]

    async def live(store):
        async with store.committer.running():
            for number in range(100):
                check(store.runs)
                (trace,), luck = chance.choices(TRACES, [1, 1, 2, 4, 8, 16]), chance.random()
                if luck < 0.05:
                    store.runs.release(trace)
                    expected[trace].clear()
                    unfinished.discard(trace)
                elif luck < 0.15:
                    store.runs.retain(trace, Retention(10))
                    unfinished.discard(trace)
                else:
                    record = Spans(1.0 + number + 100 * life, 1, b"metadata", chance.randbytes(20))
                    expected[trace].append((store.runs.append(trace, record), record))
                    unfinished.add(trace)
                if chance.random() < 0.2:
                    await store.committer.synced()
                    finished = {trace for trace in TRACES if expected[trace]} - unfinished
                    assert {trace for trace, _ in store.runs.expired(11, 10)} == finished

    for life in range(3):  # noqa: B007
        with open_store(DataFolder(tmp_path), None) as store:
            asyncio.run(live(store))


def crash_after_one_part(folder, monkeypatch, first_batch, second_batch):
    """The second batch finds the disk full, and only its first part is committed."""

    def commit_one_part(committer, statements):
        with monkeypatch.context() as patch:
            patch.setattr(parts, "transaction", Mock(side_effect=[transaction(committer._connection), apsw.FullError]))
            parts.commit_in_parts(committer._connection, statements)

    async def live(store):
        async with store.committer.running():
            first_batch(store.runs)
            await store.committer.synced()
            monkeypatch.setattr(Committer, "_commit", commit_one_part)
            second_batch(store.runs)
            with pytest.raises(BusyError):
                await store.committer.synced()

    with open_store(DataFolder(folder), None) as store:
        asyncio.run(live(store))


def fill(runs, trace, count):
    for _ in range(count):
        runs.append(trace, Spans(1.0, 1, b"metadata", b"payload"))


def test_a_batch_that_is_cut_short_hides_no_older_record(tmp_path, monkeypatch):
    wait_for(400, monkeypatch)
    old, long, new = TRACES[:3]
    crash_after_one_part(
        tmp_path,
        monkeypatch,
        lambda runs: (fill(runs, old, 1), fill(runs, long, 300)),
        lambda runs: (fill(runs, new, 300), fill(runs, long, 1), runs.release(long)),
    )
    with open_store(DataFolder(tmp_path), None) as store:
        assert store.runs.is_unfinished(old) and len(list(store.runs.read(old))) == 1


def test_a_record_is_found_though_the_spool_was_empty_and_the_clock_has_gone_back(tmp_path, monkeypatch):
    wait_for(400, monkeypatch)
    gone, new = TRACES[:2]

    async def live(store, batch):
        async with store.committer.running():
            batch(store.runs)

    for batch in (lambda runs: (fill(runs, gone, 10), runs.release(gone))), (lambda runs: fill(runs, new, 1)):
        with open_store(DataFolder(tmp_path), None) as store:
            asyncio.run(live(store, batch))
    with open_store(DataFolder(tmp_path), None) as store:
        assert store.runs.unfinished() == [new] and len(list(store.runs.read(new))) == 1


def test_a_batch_that_is_cut_short_leaves_no_position_without_its_record(tmp_path, monkeypatch):
    resting, settling = TRACES[:2]

    def first(runs):
        fill(runs, resting, 300)
        runs.retain(resting, Retention(10))
        fill(runs, settling, 3)

    def second(runs):
        fill(runs, settling, 1)
        runs.retain(settling, Retention(10))
        runs.release(resting)

    crash_after_one_part(tmp_path, monkeypatch, first, second)
    with open_store(DataFolder(tmp_path), None) as store:
        assert (len(list(store.runs.read(settling))), store.runs.latest_stored_time()) == (4, 1)


def test_runs_that_opened_together_have_their_positions_written_a_few_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(index, "_LEAST_WAIT", 0)
    traces, written = [number.to_bytes(16) for number in range(1, 101)], []

    async def live(store):
        async with store.committer.running():
            for number in range(1700):
                fill(store.runs, traces[number % 100], 1)
                if number % 10 == 0 and number > 1550:
                    await store.committer.synced()
                    written.append(store.runs._reader.execute("SELECT count(DISTINCT trace_id) FROM positions").get)

    with open_store(DataFolder(tmp_path), None) as store:
        asyncio.run(live(store))
    assert max(after - before for before, after in pairwise(written)) == 10


def test_what_is_left_of_a_run_whose_deletion_was_cut_short_expires(tmp_path, monkeypatch):
    trace = TRACES[0]
    crash_after_one_part(tmp_path, monkeypatch, lambda runs: fill(runs, trace, 300), lambda runs: runs.release(trace))
    with open_store(DataFolder(tmp_path), None) as store:
        assert 0 < len(list(store.runs.read(trace))) < 300
        assert (store.runs.unfinished(), list(store.runs.expired(1, 10))) == ([], [(trace, None)])


def test_a_batch_that_is_cut_short_loses_no_pools_total(tmp_path, monkeypatch):
    pools = [b"pool %d" % number for number in range(150)]

    def store_totals(spent):
        def batch(runs):
            for pool in pools:
                runs.replace(pool, PoolTotal(1.0, 100, shares={"": spent}), Retention(100))

        return batch

    crash_after_one_part(tmp_path, monkeypatch, store_totals(1), store_totals(2))
    with open_store(DataFolder(tmp_path), None) as store:
        assert {PoolTotals(store.runs).stored(pool, 2).spent for pool in pools} == {2}
