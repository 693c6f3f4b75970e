"""One gateway's calls to another, over real sockets."""

import asyncio
import socket
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from spanward_collector.cluster.peers import Checkpoint, ControlRequest, Export, Peers
from spanward_collector.config.cluster import ClusterSettings
from spanward_collector.errors import BusyError
from spanward_collector.otlp.codec import decode_protobuf
from spanward_processors.otlp.signals import Signal
from spanward_processors.pipeline.control import CheckpointReply, CheckpointRequest
from spanward_processors.run.records import Trip
from tests.support.spans import new_trace

REQUEST_SIZE = 2 << 20
CHECKPOINT = Checkpoint(CheckpointRequest(new_trace(), "model"), b"")
ABORT = CheckpointReply(Trip(1.0, "turns", 8, 9, "Too many.", True, bytes(200_000)), {})


async def carry_out(asked):
    return decode_protobuf(asked.signal, asked.data).rejected if isinstance(asked, Export) else (ABORT, True)


@asynccontextmanager
async def peers_and_owner():
    peers, app = Peers(ClusterSettings(secret="s" * 32)), web.Application()
    app.add_routes([peers.route(carry_out, lambda: REQUEST_SIZE)])
    async with Server(app, host="127.0.0.1") as owner:
        try:
            yield peers, f"http://127.0.0.1:{owner.port}"
        finally:
            await peers.close()


def test_an_abort_with_a_large_span_arrives_while_many_wait_for_a_silent_peer():
    async def ask(silent):
        async with peers_and_owner() as (peers, owner):
            waiting = [asyncio.create_task(peers.ask(silent, CHECKPOINT, dict)) for _ in range(110)]
            await asyncio.sleep(0)
            assert await peers.ask(owner, CHECKPOINT, tuple[CheckpointReply, bool]) == (ABORT, True)
            assert all(task.cancel() for task in waiting)

    with socket.create_server(("127.0.0.1", 0), backlog=128) as listener:
        asyncio.run(ask(f"http://127.0.0.1:{listener.getsockname()[1]}"))


@pytest.mark.parametrize("asked", [ControlRequest("abort", "not hex", "me", ""), Export(Signal.TRACES, b"\xff\xff")])
def test_a_request_that_cannot_be_read_is_refused(asked):
    async def ask():
        async with peers_and_owner() as (peers, owner):
            await peers.ask(owner, asked, dict)

    with pytest.raises(BusyError, match="answered 400"):
        asyncio.run(ask())


def test_a_body_that_no_gateway_would_send_is_refused():
    async def ask(size):
        async with peers_and_owner() as (peers, owner):
            return await peers.ask(owner, Checkpoint(CHECKPOINT.question, bytes(size)), tuple[CheckpointReply, bool])

    assert asyncio.run(ask(REQUEST_SIZE)) == (ABORT, True)
    with pytest.raises(BusyError, match=r"limits\.request_size is smaller"):
        asyncio.run(ask(2 * REQUEST_SIZE))
