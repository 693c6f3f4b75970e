"""The admin port, with health, metrics and the console; and the control socket, for the data folder's owner alone."""

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from spanward_collector.admin.metrics import Metrics
from spanward_collector.console.sign_in import SignIn
from spanward_collector.console.site import add_console
from spanward_collector.errors import BusyError, UserError
from spanward_collector.net.access import is_admitted
from spanward_collector.net.listening import Addresses
from spanward_collector.service.dispatcher import Dispatcher
from spanward_collector.spool.outbox import SET_ASIDE


def admin_app(dispatcher: Dispatcher, metrics: Metrics, addresses: Addresses, sign_in: SignIn) -> web.Application:
    gateway = dispatcher.gateway

    async def health(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readiness(_: web.Request) -> web.Response:
        if reason := gateway.not_ready_reason() or (not gateway.scrubber.is_up and "the scrubber is starting"):
            return web.Response(status=503, text=f"{reason}\n")
        senders, outbox = gateway.destinations.senders, gateway.store.outbox
        behind = [f"{name} is behind\n" for name, sender in senders.items() if sender.last_error]
        refusing = [f"{name} has rejected exports\n" for name in senders if outbox.backlog(name, SET_ASIDE)]
        return web.Response(text="".join(["ready\n", *behind, *refusing]))

    async def exposition(request: web.Request) -> web.Response:
        if not is_admitted(gateway.policy.access.admin_tokens, request.headers.get("Authorization", "")):
            raise web.HTTPUnauthorized(text="a valid admin token is needed\n", headers={"WWW-Authenticate": "Bearer"})
        return web.Response(body=await metrics.scrape(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application()
    app.add_routes([web.get("/healthz", health), web.get("/readyz", readiness), web.get("/metrics", exposition)])
    add_console(app, dispatcher, addresses, sign_in)
    return app


def control_app(dispatcher: Dispatcher, sign_in: SignIn) -> web.Application:
    async def console(request: web.Request) -> web.Response:
        return web.json_response({"link": await sign_in.link(**await request.json())})

    async def operate(request: web.Request) -> web.Response:
        try:
            return web.json_response(await dispatcher.operate(request.match_info["name"], await request.json()))
        except (UserError, BusyError) as error:
            return web.Response(status=409, text=str(error))

    app = web.Application(client_max_size=16 << 20)
    app.add_routes([web.post("/console", console), web.post("/{name}", operate)])
    return app
