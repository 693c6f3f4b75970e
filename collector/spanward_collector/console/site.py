"""Puts the console together: its checks, its pages, signing in, and the API."""

from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler

from spanward_collector.console import cross_site
from spanward_collector.console.api import PREFIX, Api
from spanward_collector.console.assets import Assets
from spanward_collector.console.refusal import RefusalError
from spanward_collector.console.sign_in import LINK_PARAMETER, SignIn
from spanward_collector.console.views.manual import DOCS, manual_page
from spanward_collector.net.listening import Addresses
from spanward_collector.service.dispatcher import Dispatcher

_PAGES = ("/", "/runs", "/runs/", "/runs/{trace}", "/conversation", "/policy", "/setup")
_SESSION = f"{PREFIX}/session"


def add_console(app: web.Application, dispatcher: Dispatcher, addresses: Addresses, sign_in: SignIn) -> None:
    """Checks access to every path but those that the app has already."""
    site = _Site(dispatcher, addresses, sign_in, unchecked={resource.canonical for resource in app.router.resources()})
    app.middlewares.append(site.check_access)
    app.on_cleanup.append(lambda _: site.api.close())
    app.add_routes(web.get(path, site.page) for path in _PAGES)
    app.add_routes(web.get(path, site.manual) for path in ("/docs", "/docs/", "/docs/{topic}"))
    app.add_routes([web.get("/docs/images/{name}", site.image), web.get("/favicon.ico", site.assets.icon)])
    app.add_routes([web.get("/static/{release}/{name:.+}", site.assets.serve)])
    app.add_routes([web.post(_SESSION, sign_in.by_token), web.delete(_SESSION, sign_in.sign_out), *site.api.routes()])


class _Site:
    def __init__(self, dispatcher: Dispatcher, addresses: Addresses, sign_in: SignIn, unchecked: set[str]) -> None:
        self.api, self.assets = Api(dispatcher, addresses, sign_in), Assets()
        self._gateway = dispatcher.gateway
        self._host = addresses.admin.host.lower()
        self._unchecked = unchecked
        self._sign_in = sign_in

    @web.middleware
    async def check_access(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path in self._unchecked:
            return await handler(request)
        try:
            self._check(request)
            response = await handler(request)
        except RefusalError as refusal:
            response = self._refuse(request, refusal.status, str(refusal))
        except web.HTTPError as error:
            response = self._refuse(request, error.status, error.reason.lower())
        response.headers.update(cross_site.HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    async def page(self, request: web.Request) -> web.Response:
        if LINK_PARAMETER in request.query:
            return await self._sign_in.by_link(request)
        self._require_sign_in(request)
        return self._empty_page(request, 200)

    async def manual(self, request: web.Request) -> web.Response:
        if request.path == "/docs":  # links between the pages are relative
            return web.Response(status=308, headers={"Location": "docs/"})
        page = await self.api.views.ask(manual_page, request.match_info.get("topic", ""), self.assets.folder)
        return web.Response(body=page, content_type="text/html", charset="utf-8")

    async def image(self, request: web.Request) -> web.FileResponse:
        images = {file.name: file for file in DOCS.iterdir() if file.suffix in (".png", ".svg")}
        if not (file := images.get(request.match_info["name"])):
            raise web.HTTPNotFound
        return web.FileResponse(file)

    def _check(self, request: web.Request) -> None:
        policy = self._gateway.policy
        cross_site.check_host(request, (self._host, urlsplit(policy.alerts.console_url).hostname))
        cross_site.check_origin(request, policy.alerts.console_url)
        for_anyone = self.assets.serve, self.assets.icon, self.manual, self.image, self.page, self._sign_in.by_token
        if request.match_info.handler not in for_anyone:
            self._require_sign_in(request)

    def _require_sign_in(self, request: web.Request) -> None:
        if not self._sign_in.admits(request):
            is_configured = self._gateway.policy.access.admin_tokens
            source = "one of access.admin_tokens" if is_configured else "the one in admin.token, in the data folder"
            raise RefusalError(401, f"a valid admin token is needed: {source}; `spanward console` signs a browser in")

    def _refuse(self, request: web.Request, status: int, message: str) -> web.Response:
        if request.path.startswith("/api/"):
            response = web.json_response({"error": message}, status=status)
        elif status in (401, 404):  # the page asks for the token where it stands, so the address is not lost
            response = self._empty_page(request, status)
        else:
            response = web.Response(status=status, text=f"{message}\n")
        if status == 401:
            response.headers["WWW-Authenticate"] = "Bearer"
        return response

    def _empty_page(self, request: web.Request, status: int) -> web.Response:
        self.api.views.warm_up()
        return web.Response(status=status, text=self.assets.page(request.rel_url.raw_path), content_type="text/html")
