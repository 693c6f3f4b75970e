"""The model proxy beside LiteLLM's, in front of one scripted upstream. Usage: [latency | streams | sizes]...

LiteLLM only passes calls on: it has one worker, and no database, budgets or callbacks. Spanward has its default policy,
and carries the design load of other spans while the latency is measured.

After changing litellm.in: `uv pip compile --universal --python-version 3.11 --no-header --no-annotate`
"""

import asyncio
import contextlib
import itertools
import json
import random
import secrets
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import aiohttp
import psutil

from bench.latency import RATE
from bench.rig import MEGABYTE, Rig, rig
from bench.traffic import batches
from tests.integration.frameworks.environments import locked
from tests.support.gateway import Gateway, eventually
from tests.support.otelcol import free_addresses
from tests.support.provider import CHAT

SECONDS, TURNS, STREAMS = 60, 8, 500
WORDS = Path(__file__).parents[1].joinpath("docs", "guide", "budgets.md").read_text().split()
KEY = f"sk-{secrets.token_hex(16)}"
FETCHED = "MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES"
OFFLINE = {f"LITELLM_LOCAL_{name}": "True" for name in FETCHED}

Message = dict[str, object]


class Server(NamedTuple):
    url: str
    pid: int

    def megabytes(self) -> float:
        return sum(one.memory_info().rss for one in self._processes()) / MEGABYTE

    def cpu_seconds(self) -> float:
        return sum(sum(one.cpu_times()[:2]) for one in self._processes())

    def _processes(self) -> list[psutil.Process]:
        return [main := psutil.Process(self.pid), *main.children()]


def history(kilobytes: int) -> list[Message]:
    """Messages of a kilobyte each, the last a user's."""
    roles = itertools.cycle(("user", "assistant"))
    return [{"role": next(roles), "content": " ".join(random.choices(WORDS, k=160))} for _ in range(kilobytes)][::-1]


def session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers={"Authorization": f"Bearer {KEY}"})


async def turn(client: aiohttp.ClientSession, url: str, messages: list[Message], **options: object) -> float:
    """Returns the seconds to the first byte of the body, and adds the call and its result to the messages."""
    body, began = json.dumps({"model": "gpt-4o", "messages": messages} | options).encode(), time.perf_counter()
    async with client.post(url + CHAT, data=aiohttp.BytesPayload(body, content_type="application/json")) as reply:
        said, took = await reply.content.readany(), time.perf_counter() - began
        said += await reply.content.read()
    if reply.status != 200 or b'"call_' not in said:
        raise RuntimeError(f"{url} answered {reply.status}: {said[:300]!r}")
    call_id = "call_" + said.partition(b'"call_')[2].partition(b'"')[0].decode()
    function = {"name": "lookup", "arguments": json.dumps({"order": len(messages)})}
    messages.append({"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": function}]})
    messages.append({"role": "tool", "tool_call_id": call_id} | {"content": history(1)[0]["content"]})
    return took


def first_bytes(urls: dict[str, str]) -> dict[tuple[str, bool], list[float]]:
    """Runs of eight turns, on a prompt of 20 kB. The servers take turns, so that they meet the same noise."""

    async def measure() -> dict[tuple[str, bool], list[float]]:
        took, end = {key: [] for key in itertools.product(urls, (True, False))}, time.monotonic() + SECONDS
        async with session() as client:
            while time.monotonic() < end:
                for (name, stream), times in took.items():
                    messages = history(20)
                    for _ in range(TURNS):
                        times.append(await turn(client, urls[name], messages, stream=stream))
                        await asyncio.sleep(random.expovariate(100))
        return {key: times[TURNS:] for key, times in took.items()}

    return asyncio.run(measure())


def latency(running: Rig, direct: str, servers: dict[str, Server]) -> None:
    urls = {"direct": direct} | {name: server.url for name, server in servers.items()}
    with ProcessPoolExecutor(1) as apart:  # from the threads that make the load
        running.send(next(load := batches(spans_each=30)))
        measuring = apart.submit(first_bytes, urls)
        held = running.send_steadily(load, RATE, SECONDS)
    cuts = {key: statistics.quantiles(times, n=100, method="inclusive") for key, times in measuring.result().items()}
    for name, stream in itertools.product(servers, (True, False)):
        median, high = ((cuts[name, stream][cut] - cuts["direct", stream][49]) * 1000 for cut in (49, 98))
        count, kind = len(measuring.result()[name, stream]), "streamed" if stream else "whole"
        print(f"{name}, {kind}: adds {median:.1f} ms at the median, {high:.1f} at the 99th percentile, of {count}")
    print(f"beside {held:.0f} spans/s", flush=True)


def streams(_: Rig, __: str, servers: dict[str, Server]) -> None:
    """What 500 slow streams, each on a prompt of 100 kB and opened over five seconds, add to resident memory."""

    async def measure(server: Server) -> float:
        async with session() as client:
            await turn(client, server.url, history(100), stream=True)
            before, open_streams = server.megabytes(), []
            for _ in range(STREAMS):
                opening = turn(client, server.url, history(100), stream=True, model="slow")
                open_streams.append(asyncio.ensure_future(opening))
                await asyncio.sleep(5 / STREAMS)
            peak, ending = before, asyncio.gather(*open_streams)
            while not any(one.done() for one in open_streams):
                peak = max(peak, server.megabytes())
                await asyncio.sleep(0.25)
            await ending
        return peak - before

    for name, server in servers.items():
        cpu = server.cpu_seconds()
        added = asyncio.run(measure(server))
        print(f"{name}: {STREAMS} streams add {added:.0f} MB and take {server.cpu_seconds() - cpu:.1f} s", flush=True)


def sizes(_: Rig, __: str, servers: dict[str, Server]) -> None:
    """The CPU time of a request, with all that becomes of its spans."""

    async def measure(server: Server, kilobytes: int, count: int) -> None:
        async with session() as client:
            for _ in range(count):
                await turn(client, server.url, history(kilobytes))

    for (name, server), (kilobytes, count) in itertools.product(
        servers.items(), ((10, 300), (100, 100), (1000, 20), (10_000, 4))
    ):
        cpu = server.cpu_seconds()
        asyncio.run(measure(server, kilobytes, count))
        time.sleep(1)
        print(f"{name}: {(server.cpu_seconds() - cpu) / count * 1000:.1f} ms of CPU for {kilobytes:,} kB", flush=True)


@contextlib.contextmanager
def listening(address: str, *command: object, **options: object) -> Iterator[Server]:
    host, port = address.split(":")

    def is_up() -> bool:
        with socket.socket() as probe:
            return not probe.connect_ex((host, int(port)))

    with subprocess.Popen([*map(str, command), port], stdout=subprocess.DEVNULL, **options) as process:
        try:
            eventually(is_up, 120)
            yield Server(f"http://{address}", process.pid)
        finally:
            process.kill()


def main(names: list[str]) -> None:
    litellm, addresses = locked("litellm", Path(__file__).with_name("litellm.lock")), free_addresses(2)
    with (
        listening(addresses[0], sys.executable, "-m", "bench.upstream") as upstream,
        rig(Gateway, proxy={"models": {"upstream": upstream.url}}) as running,  # on the same Python as LiteLLM
    ):
        model = {"api_base": f"{upstream.url}/v1", "api_key": KEY}
        models = [
            {"model_name": one, "litellm_params": model | {"model": f"openai/{one}"}} for one in ("gpt-4o", "slow")
        ]
        (settings := running.gateway.folder / "litellm.yaml").write_text(json.dumps({"model_list": models}))
        offline = litellm.variables | OFFLINE | {"LITELLM_MASTER_KEY": KEY, "PYTHONPATH": ""}
        command = litellm.python.with_name("litellm"), "--config", settings, "--host", "127.0.0.1", "--port"
        with listening(addresses[1], *command, env=offline, stderr=subprocess.DEVNULL) as other:
            own = Server(f"{running.gateway.http}/proxy/models", running.gateway.process.pid)
            for name in names:
                {"latency": latency, "streams": streams, "sizes": sizes}[name](
                    running, upstream.url, {"Spanward": own, "LiteLLM": other}
                )


if __name__ == "__main__":
    main(sys.argv[1:] or ["streams", "latency", "sizes"])
