"""The JSON API. Each handler parses what is asked, adds what only the gateway knows, and relays a view."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import replace

import orjson
from aiohttp import web

from spanward_collector.config.proxy import base_url_variable
from spanward_collector.console import parameters
from spanward_collector.console.caps import CapsApi
from spanward_collector.console.demo import play_demo
from spanward_collector.console.in_force import describe_policy
from spanward_collector.console.live import LiveView
from spanward_collector.console.open_runs import OpenRuns
from spanward_collector.console.parameters import hex_digits, parse
from spanward_collector.console.refusal import RefusalError, refusing
from spanward_collector.console.sign_in import SignIn
from spanward_collector.console.view_process import ViewProcess
from spanward_collector.console.views import conversation, gaps, listing, overview, run, spans, what_if
from spanward_collector.console.views.sources import Live, Sources, can_abort
from spanward_collector.net.listening import Addresses
from spanward_collector.net.ring import Ring
from spanward_collector.service.dispatcher import Dispatcher
from spanward_collector.service.users import user_hashes
from spanward_processors.policy import Policy

log = logging.getLogger(__name__)

PREFIX = "/api/v1"
_COUNTING = ("budgets", "prices", "currency", "sampling", "conventions")


class Api:
    def __init__(self, dispatcher: Dispatcher, addresses: Addresses, sign_in: SignIn) -> None:
        self.views, self._slow_views = ViewProcess(), ViewProcess()
        """Views that read many runs have their own process, so that they never delay the page of one run."""
        self._dispatcher, self._gateway = dispatcher, dispatcher.gateway
        self._addresses, self._sign_in = addresses, sign_in
        self._live, self._caps = LiveView(dispatcher.gateway), CapsApi(dispatcher)
        self._open = OpenRuns(dispatcher.gateway, self._live)
        self._described: tuple[Policy, bytes] | None = None

    def routes(self) -> list[web.RouteDef]:
        reading = {
            "/overview": self._overview,
            "/health": self._health,
            "/open-runs": self._open_runs,
            "/filters": self._filters,
            "/runs": self._runs,
            "/spend": self._spend,
            "/caps": self._caps.list,
            "/runs/{trace}": self._run,
            "/runs/{trace}/spans": self._spans,
            "/runs/{trace}/spans/{span}": self._span,
            "/runs/{trace}/conversation": self._run_as_conversation,
            "/conversation": self._conversation,
            "/policy": self._policy,
            "/budget": self._budget,
            "/what-if": self._what_if,
            "/setup": self._setup,
            "/gaps": self._gaps,
        }
        return [
            *(web.get(PREFIX + path, _as_json(handler)) for path, handler in reading.items()),
            web.post(PREFIX + "/runs/{trace}/{action:abort|lift}", _as_json(self._act)),
            web.post(PREFIX + "/caps/lift", _as_json(self._caps.lift)),
            web.post(PREFIX + "/demo", _as_json(self._demo)),
        ]

    async def close(self) -> None:
        await self.views.close()
        await self._slow_views.close()

    @property
    def _sources(self) -> Sources:
        policy = self._gateway.policy
        local = tuple(name for one in policy.workspaces.destinations() if one.is_local for name in one.route.workspaces)
        counting = Policy.model_construct(**{name: getattr(policy, name) for name in _COUNTING})
        return Sources(self._gateway.store.folder, local, counting)

    async def _with_open_runs(self) -> Sources:
        return replace(self._sources, open_runs=await self._open.entries())

    async def _overview(self, request: web.Request) -> bytes:
        period = parse(parameters.Period, {**request.query, "since": request.query.get("since") or "24h"})
        return await self.views.ask(overview.overview, await self._with_open_runs(), period)

    async def _health(self, _: web.Request) -> bytes:
        return orjson.dumps(self._live.health())

    async def _open_runs(self, request: web.Request) -> bytes:
        return orjson.dumps(await self._open.page(parse(parameters.PageOfOpenRuns, request.query)))

    async def _filters(self, _: web.Request) -> bytes:
        return await self.views.ask(listing.filters, await self._with_open_runs())

    async def _runs(self, request: web.Request) -> bytes:
        search = parse(parameters.Search, request.query)
        views = self._slow_views if search.sort or search.words else self.views
        return await views.ask(listing.runs, await self._with_open_runs(), search, self._hashes_of(search.user))

    async def _spend(self, request: web.Request) -> bytes:
        asked = parse(parameters.Spend, request.query)
        return await self._slow_views.ask(
            listing.spend, await self._with_open_runs(), asked, self._hashes_of(asked.user)
        )

    def _hashes_of(self, user: str | None) -> list[str]:
        return user_hashes(self._gateway.policy, self._gateway.store.cipher, user) if user else []

    async def _run(self, request: web.Request) -> bytes:
        trace_id, live = await self._find(request)
        try:
            return await self.views.ask(run.describe_run, self._sources, trace_id, live)
        except RefusalError as refusal:
            if refusal.status == 404 and (owner := self._other_owner(trace_id)):
                raise RefusalError(404, f"that trace id belongs to the gateway {owner}; ask its console") from None
            raise

    async def _spans(self, request: web.Request) -> bytes:
        page = parse(parameters.PageOfSpans, request.query)
        return await self.views.ask(spans.waterfall, self._sources, *await self._find(request), page)

    async def _span(self, request: web.Request) -> bytes:
        span_id = request.match_info["span"].lower()
        return await self.views.ask(spans.describe_span, self._sources, *await self._find(request), span_id)

    async def _run_as_conversation(self, request: web.Request) -> bytes:
        page = parse(parameters.PageOfEntries, request.query)
        return await self.views.ask(conversation.of_run, self._sources, *await self._find(request), page)

    async def _conversation(self, request: web.Request) -> bytes:
        asked = parse(parameters.Conversation, request.query)
        return await self._slow_views.ask(conversation.of_runs, await self._with_open_runs(), asked)

    async def _budget(self, request: web.Request) -> bytes:
        return orjson.dumps(what_if.chosen_budget(self._gateway.policy, parse(parameters.BudgetChoice, request.query)))

    async def _demo(self, _: web.Request) -> bytes:
        with refusing():
            return orjson.dumps({"runs": await play_demo(self._dispatcher)})

    async def _policy(self, _: web.Request) -> bytes:
        if self._described is None or self._described[0] is not self._gateway.policy:
            self._described = self._gateway.policy, orjson.dumps(describe_policy(self._gateway.policy))
        return self._described[1]

    async def _what_if(self, request: web.Request) -> bytes:
        return await self._slow_views.ask(what_if.what_if, self._sources, parse(parameters.WhatIf, request.query))

    async def _setup(self, request: web.Request) -> bytes:
        access, addresses = self._gateway.policy.access, self._addresses
        endpoints = {
            name: str(
                request.url.origin()
                .with_scheme("https" if access.tls else "http")
                .with_host(request.url.host or "" if address.is_wildcard else address.host)
                .with_port(address.port)
            )
            for name, address in (("http", addresses.http), ("grpc", addresses.grpc))
        }
        needs = {"needs_send_token": bool(access.send_tokens), "needs_admin_token": bool(self._sign_in.tokens)}
        proxies = [
            {
                "name": name,
                "variable": base_url_variable(name, one),
                "url": f"{endpoints['http']}/proxy/{name}",
            }
            for name, one in self._gateway.policy.proxy.items()
        ]
        return orjson.dumps(
            {"endpoints": endpoints, "proxies": proxies, "local_workspaces": self._sources.local, **needs}
        )

    async def _gaps(self, _: web.Request) -> bytes:
        return await self._slow_views.ask(gaps.gaps, self._sources)

    async def _act(self, request: web.Request) -> bytes:
        name, trace = request.match_info["action"], hex_digits(request.match_info["trace"])
        if len(trace) != 32:
            raise RefusalError(400, "an action takes the whole trace id")
        action = parse(parameters.Action, await request.read())
        await self._gateway.fetch(bytes.fromhex(trace))
        known = self._gateway.pipeline.known_run(bytes.fromhex(trace))
        if name == "abort" and known and not can_abort(known):
            raise RefusalError(409, "the run has ended, so there is nothing left to stop")
        with refusing():
            await self._dispatcher.operate(name, {"trace": trace, "by": action.by, "reason": action.reason})
        log.info("%s of the run %s, through the console from %s", name, trace, request.remote)
        return b"{}"

    async def _find(self, request: web.Request) -> tuple[bytes, Live | None]:
        digits = hex_digits(request.match_info["trace"])
        if len(digits) == 32:
            trace_id = bytes.fromhex(digits)
        else:
            trace_id = await self.views.ask(listing.whole_trace_id, self._sources, digits)
        return trace_id, await self._live.run(trace_id)

    def _other_owner(self, trace_id: bytes) -> str | None:
        cluster = self._gateway.policy.cluster
        if cluster and cluster.peers and (owner := Ring(cluster.peers).owner_of(trace_id)) != cluster.name:
            return owner
        return None


def _as_json(handler: Callable[[web.Request], Awaitable[bytes]]) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def answer(request: web.Request) -> web.Response:
        return web.Response(body=await handler(request), content_type="application/json")

    return answer
