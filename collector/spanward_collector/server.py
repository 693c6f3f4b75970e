"""The life of `spanward serve` and of `spanward worker`: listen, recover, run, drain."""

import asyncio
import contextlib
import gc
import logging
import os
import signal
import socket
import ssl
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace
from pathlib import Path

from aiohttp import web

from spanward_collector.admin.export import export_metrics
from spanward_collector.admin.metrics import Metrics
from spanward_collector.admin.routes import admin_app, control_app
from spanward_collector.config.loading import load_policy
from spanward_collector.config.policy import GatewayPolicy
from spanward_collector.config.proxy import Upstreams
from spanward_collector.console.sign_in import SignIn
from spanward_collector.memory import tune_memory
from spanward_collector.net.listening import Addresses
from spanward_collector.proxy.receiver import Proxy
from spanward_collector.receivers.grpc import grpc_receiver
from spanward_collector.receivers.http import http_receiver
from spanward_collector.receivers.ingress import Ingress
from spanward_collector.service.dispatcher import Dispatcher
from spanward_collector.service.reloading import Reloader
from spanward_collector.service.retention import keep_retention
from spanward_collector.spool.folder import DataFolder
from spanward_collector.spool.store import Store, open_store

log = logging.getLogger(__name__)

_REQUEST_GRACE_SECONDS = 1

Announce = Callable[[Addresses, GatewayPolicy, str], None]
OpenDispatcher = Callable[[GatewayPolicy, Store], Awaitable[Dispatcher]]


async def serve(
    policy_file: Path,
    upstreams: Upstreams,
    folder: DataFolder,
    addresses: Addresses,
    announce: Announce,
    open_dispatcher: OpenDispatcher,
) -> None:
    def load() -> GatewayPolicy:
        return load_policy(policy_file).linked_to(addresses.admin).with_upstreams(upstreams)

    reloader, stop = Reloader(policy_file, load), asyncio.Event()
    for number, event in ((signal.SIGTERM, stop), (signal.SIGINT, stop), (signal.SIGHUP, reloader.requested)):
        asyncio.get_running_loop().add_signal_handler(number, event.set)
    policy = load()
    addresses.check_access(policy.access)
    _tune_interpreter()

    async with contextlib.AsyncExitStack() as stack:
        store = stack.enter_context(open_store(folder, policy.access.spool_key_file))
        await stack.enter_async_context(store.committer.running())
        dispatcher = await open_dispatcher(policy, store)
        stack.push_async_callback(dispatcher.close)
        gateway, tasks = dispatcher.gateway, await stack.enter_async_context(asyncio.TaskGroup())
        loops = await stack.enter_async_context(gateway.running(tasks))
        ingress = Ingress(gateway, dispatcher)
        proxy = await stack.enter_async_context(contextlib.aclosing(Proxy(dispatcher)))
        metrics = Metrics(ingress, proxy)
        bound, sign_in = await stack.enter_async_context(_listening(ingress, proxy, metrics, addresses))
        await gateway.scrubber.use(await gateway.scrubber.spawn(policy.scrub), policy.scrub)
        watching = reloader.watch(gateway, addresses, tasks, metrics.reloads)
        loops += map(tasks.create_task, [keep_retention(gateway), watching, export_metrics(gateway, metrics)])
        link = await sign_in.link()
        async with dispatcher.running(bound, tasks):
            announce(bound, policy, link)
            await stop.wait()
            stop.clear()
            gateway.is_stopping = True
            await proxy.drain(stop)
            log.info("stopping; delivering for up to %g s first", gateway.policy.limits.drain_time)
        await gateway.drain()


def _tune_interpreter() -> None:
    gc.freeze()
    tune_memory()
    # The committing thread needs the interpreter for a moment between any two statements.
    sys.setswitchinterval(0.002)


@contextlib.asynccontextmanager
async def _listening(
    ingress: Ingress, proxy: Proxy, metrics: Metrics, addresses: Addresses
) -> AsyncIterator[tuple[Addresses, SignIn]]:
    gateway, tls = ingress.gateway, ingress.gateway.policy.access.tls
    async with contextlib.AsyncExitStack() as stack:
        http, admin = (stack.enter_context(address.bind()) for address in (addresses.http, addresses.admin))
        addresses.grpc.bind().close()  # gRPC's own error would not say why
        receiving = grpc_receiver(ingress, str(addresses.grpc), tls, _REQUEST_GRACE_SECONDS)
        grpc_port = await stack.enter_async_context(receiving)
        control = stack.enter_context(_control_socket(gateway.store.folder))
        bound = Addresses(
            replace(addresses.grpc, port=grpc_port),
            replace(addresses.http, port=http.getsockname()[1]),
            replace(addresses.admin, port=admin.getsockname()[1]),
        )
        ingress.dispatcher.extend(receiver := http_receiver(ingress))
        receiver.add_routes([proxy.route()])
        sign_in = SignIn(gateway, bound)
        dispatcher, admin_tls = ingress.dispatcher, tls.context(verify_clients=False) if tls else None
        await stack.enter_async_context(_site(receiver, http, tls.context() if tls else None))
        await stack.enter_async_context(_site(admin_app(dispatcher, metrics, bound, sign_in), admin, admin_tls))
        await stack.enter_async_context(_site(control_app(dispatcher, sign_in), control, None))
        yield bound, sign_in


@contextlib.asynccontextmanager
async def _site(app: web.Application, listener: socket.socket, tls: ssl.SSLContext | None) -> AsyncIterator[None]:
    runner = web.AppRunner(app, access_log=None, auto_decompress=False, shutdown_timeout=_REQUEST_GRACE_SECONDS)
    await runner.setup()
    try:
        await web.SockSite(runner, listener, ssl_context=tls).start()
        yield
    finally:
        await runner.cleanup()


def _control_socket(folder: DataFolder) -> socket.socket:
    listener, path = socket.socket(socket.AF_UNIX), Path(folder.control_socket.name)
    with contextlib.chdir(folder.path):  # a socket's path may be only about a hundred bytes long
        path.unlink(missing_ok=True)
        listener.bind(os.fspath(path))
        path.chmod(0o600)
    return listener
