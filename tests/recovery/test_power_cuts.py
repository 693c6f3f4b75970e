"""The real gateway and the real SQLite, over a disk that tears writes and forgets what was not synced."""

import asyncio
import random

import pytest

from spanward_collector.exporters.local.reading import read_run
from spanward_collector.spool.committer import Committer
from spanward_collector.spool.folder import DataFolder
from spanward_processors.export.pending import Workspace
from spanward_processors.otlp.signals import RawRequest
from spanward_processors.pipeline.control import CheckpointRequest
from tests.recovery.disk import Disk
from tests.support.inprocess import running
from tests.support.spans import Received, model, request, root

LIVES, STEPS = 3, 25


class Simulation:
    def __init__(self, seed, folder):
        self.chance, self.folder = random.Random(seed), folder
        self.traces = [self.chance.randbytes(9) + bytes(7) for _ in range(5)]
        self.acknowledged, self.told = [], set()
        self.next_number = 2

    async def run(self):
        for life in range(LIVES):
            await self.live(self.folder / str(life), self.folder / str(life + 1))
        async with running(last := self.folder / str(LIVES), {"idle_timeout": 0}) as gateway:
            await gateway.drain()
            answers = [await gateway.checkpoint(CheckpointRequest(trace, "tool"), []) for trace in self.told]
        assert all(answer.abort for answer, _ in answers), "an abort was forgotten"
        ledger = gateway.store.ledger
        for name in ("hot/local", "cold/local"):
            assert ledger.get("delivered", name) + ledger.get("pruned", name) == ledger.get("accepted")
        self.verify(DataFolder(last))

    async def live(self, path, afterlife):
        """The power goes at some write or sync, or else just after the last acknowledgement."""
        changes_left, promised = None, None

        def cut_power():
            nonlocal promised
            if promised is None:
                promised = list(self.acknowledged), set(self.told)
                disk.after_power_cut(path, afterlife, random.Random(cut_seed))

        def on_change():
            nonlocal changes_left
            if changes_left is not None and (changes_left := changes_left - 1) == 0:
                cut_power()

        disk, cut_seed = Disk(on_change), self.chance.random()
        try:
            async with running(path) as gateway:
                changes_left = self.chance.randrange(1, 900)
                for _ in range(STEPS):
                    await asyncio.gather(*(self.step(gateway) for _ in range(self.chance.randrange(1, 3))))
                    gateway.pipeline.advance(
                        gateway.pipeline.deadlines.earliest if self.chance.random() < 0.1 else 0, 1
                    )
                with disk.lock:
                    cut_power()
        finally:
            disk.unregister()
        self.acknowledged, self.told = promised

    async def step(self, gateway):
        trace, luck = self.chance.choice(self.traces), self.chance.random()
        self.next_number += 1
        span = root(trace) if luck < 0.1 else model(trace, self.next_number, error="no" if luck > 0.95 else None)
        if self.chance.random() < 0.3:
            answer, _ = await gateway.checkpoint(CheckpointRequest(trace, "tool"), [RawRequest.of(request(span))])
            self.told |= {trace} if answer.abort else set()
        else:
            await gateway.accept([RawRequest.of(request(span))])
        self.acknowledged.append(span)

    def verify(self, folder):
        assert self.acknowledged
        for trace in self.traces:
            got = {workspace: Received() for workspace in Workspace}
            for workspace, received in got.items():
                received.requests = read_run(folder, trace, workspace).requests
            spans = [one for one in self.acknowledged if one.trace_id == trace]
            numbers = {int.from_bytes(one.span_id) for one in spans}
            assert numbers <= set(got[Workspace.COLD].numbers(trace)), "an acknowledged span was lost"
            if is_over_budget := len(numbers - {1}) > 8:
                assert len(got[Workspace.BREAKER].made(trace, "abort")) == 1, "a tally was lost"
            if is_over_budget or any(one.status.code for one in spans):
                assert numbers - {1} <= set(got[Workspace.HOT].in_full(trace)), "a payload was lost"


@pytest.mark.parametrize("seed", range(16))
def test_what_was_acknowledged_survives(seed, tmp_path):
    asyncio.run(Simulation(seed, tmp_path).run())


async def yield_only(_):
    await asyncio.sleep(0)


def never_sync(committer, connection, initialise=Committer.__init__):
    connection.pragma("synchronous", "off")
    initialise(committer, connection)


@pytest.mark.parametrize(("method", "sabotage"), [("synced", yield_only), ("__init__", never_sync)])
def test_the_simulation_catches_an_acknowledgement_before_the_sync(tmp_path, monkeypatch, method, sabotage):
    monkeypatch.setattr(Committer, method, sabotage)
    with pytest.raises(AssertionError, match=r"was lost|was forgotten"):
        for seed in range(16):
            asyncio.run(Simulation(seed, tmp_path / str(seed)).run())


def test_a_torn_last_write_is_cut_off(serve):
    gateway, trace = serve(), random.Random(1).randbytes(16)
    gateway.send(model(trace, 2))
    gateway.send(model(trace, 3))
    gateway.send(model(trace, 4))
    gateway.kill()
    with (gateway.data / "spool.db-wal").open("ab") as log:
        log.write(b"half of a write")
    gateway.start()
    assert gateway.checkpoint(trace, "none")["remaining"]["turns"] == 5
