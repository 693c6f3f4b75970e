"""The spool's records are found again, whether their positions have been written or were still waiting."""

import asyncio
import random

import pytest

from spanward_collector.spool import index
from spanward_collector.spool.folder import DataFolder
from spanward_collector.spool.store import open_store
from spanward_processors.run.records import Spans
from spanward_processors.run.spool import Retention

TRACES = [bytes([number]) * 16 for number in range(1, 7)]


@pytest.mark.parametrize("most_waiting", [5, 40, index.MOST_WAITING])
@pytest.mark.parametrize("seed", range(3))
def test_records_are_read_alike_before_their_commit_after_it_and_after_a_restart(
    seed, most_waiting, tmp_path, monkeypatch
):
    monkeypatch.setattr(index, "MOST_WAITING", most_waiting)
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
