import asyncio

from spanward_collector.spool.folder import DataFolder
from spanward_collector.spool.store import open_store
from spanward_processors.run.records import PoolTotal
from spanward_processors.run.spool import Retention

KEPT, ERASED = b"pool" + bytes(28), b"pool" + bytes([1]) * 28


def test_a_replaced_record_is_read_alike_before_and_after_its_commit(tmp_path):
    def stored(runs):
        return {key: [record.lifted for _, record in runs.read(key)] for key in runs.ids(b"pool")}

    async def write(store):
        async with store.committer.running():
            for number in range(6):
                for key in (KEPT, ERASED):
                    store.runs.replace(key, PoolTotal(1.0, lifted=number), Retention(10 + number))
                assert stored(store.runs) == {KEPT: [number], ERASED: [number]}
                assert not list(store.runs.expired(9.5 + number, 5))
                if number % 2 == 0:
                    await store.committer.synced()
                    assert stored(store.runs) == {KEPT: [number], ERASED: [number]}
            store.runs.release(ERASED)
            assert stored(store.runs) == {KEPT: [5]}

    with open_store(DataFolder(tmp_path), None) as store:
        asyncio.run(write(store))
    with open_store(DataFolder(tmp_path), None) as store:
        assert (stored(store.runs), list(store.runs.expired(15, 5))) == ({KEPT: [5]}, [(KEPT, None)])
