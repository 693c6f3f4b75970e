"""A busy gateway gathers its exports, but not the first of a run that fails."""

import asyncio

from spanward_collector.exporters.local.reading import read_run
from spanward_collector.service import linger
from spanward_collector.spool.folder import DataFolder
from spanward_processors.export.pending import Workspace
from spanward_processors.otlp.signals import RawRequest
from tests.support.inprocess import running, until
from tests.support.spans import Received, new_trace, request, span


def test_later_spans_wait_for_company_until_another_run_fails_or_the_gateway_stops(tmp_path, monkeypatch):
    monkeypatch.setattr(linger, "_LONGEST_SECONDS", 10**6)
    monkeypatch.setattr(linger, "_SHORTEST_SHARE", 0)
    first, second = new_trace(), new_trace()

    async def live():
        async with running(tmp_path) as gateway:

            async def send(one):
                await gateway.accept([RawRequest.of(request(one))])

            def delivered():
                return gateway.store.ledger.get("delivered", "hot/local")

            await send(span(first, 2, error="no"))
            await until(lambda: delivered() == 1)
            await send(span(first, 3))
            await asyncio.sleep(0.3)
            assert delivered() == 1
            await send(span(second, 2, error="no"))
            await until(lambda: delivered() == 3)
            await send(span(second, 3))
            await gateway.drain()

    asyncio.run(live())
    for trace in (first, second):
        (got := Received()).requests = read_run(DataFolder(tmp_path), trace, Workspace.HOT).requests
        assert got.numbers(trace) == [2, 3]
