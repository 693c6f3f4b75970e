"""Who may use the console: a caller with an admin token, or a browser that signed in with one or by a link."""

import contextlib
import logging
import secrets
from pathlib import Path

from aiohttp import web
from pydantic import SecretStr

from spanward_collector.console.parameters import Credentials, parse
from spanward_collector.console.refusal import RefusalError
from spanward_collector.console.sessions import LIFETIME_SECONDS, Sessions
from spanward_collector.errors import UserError
from spanward_collector.net.access import as_token, is_admitted
from spanward_collector.net.listening import Addresses
from spanward_collector.service.gateway import Gateway
from spanward_collector.spool.keyring import write_private

log = logging.getLogger(__name__)

LINK_PARAMETER = "sign_in"


class SignIn:
    def __init__(self, gateway: Gateway, addresses: Addresses) -> None:
        self._gateway, self._addresses = gateway, addresses
        self._sessions = Sessions(gateway.store.folder.path / "sessions.json")
        self._generated: SecretStr | None = None

    @property
    def tokens(self) -> tuple[SecretStr, ...]:
        """The admin tokens of the policy, or else of the data folder. Empty only with `--allow-unauthenticated`."""
        configured = self._gateway.policy.access.admin_tokens
        if configured or not self._addresses.admin.is_loopback:
            return configured
        if self._generated is None:
            self._generated = _read_or_generate(self._gateway.store.folder.path / "admin.token")
        return (self._generated,)

    def admits(self, request: web.Request) -> bool:
        if is_admitted(self.tokens, request.headers.get("Authorization", "")):
            return True
        return self._sessions.token_of("cookie", self._cookie_in(request), self.tokens) is not None

    async def link(self, page: str = "") -> str:
        """Makes a sign-in link. It uses the host that alerts link to, since a cookie is good for one host only."""
        address = f"{self._console_url.rstrip('/')}/{page}"
        if not self.tokens:
            return address
        return f"{address}?{LINK_PARAMETER}={await self._sessions.begin('link', self.tokens[0])}"

    async def by_link(self, request: web.Request) -> web.Response:
        """Leads to the same page without the secret, so that it is in no Referer and no address that gets shared."""
        page = request.rel_url.without_query_params(LINK_PARAMETER)
        location = f"./{page.raw_name}?{page.raw_query_string}".removesuffix("?")  # a proxy may add a path
        response = web.Response(status=303, headers={"Location": location})
        if token := self._sessions.token_of("link", request.query[LINK_PARAMETER], self.tokens):
            await self._set_cookie(response, token, is_secure=self._console_url.startswith("https:"))
        return response

    async def by_token(self, request: web.Request) -> web.Response:
        offered = f"Bearer {parse(Credentials, await request.read()).token}"
        if not is_admitted(self.tokens, offered):
            raise RefusalError(401, "that is not an admin token of this gateway")
        response = web.json_response({})
        if token := next((one for one in self.tokens if is_admitted((one,), offered)), None):
            is_secure = request.secure or request.headers.get("Origin", "").startswith("https:")
            await self._set_cookie(response, token, is_secure=is_secure)
        return response

    async def sign_out(self, request: web.Request) -> web.Response:
        await self._sessions.end(self._cookie_in(request))
        (response := web.json_response({})).del_cookie(self._sessions.cookie_name)
        return response

    @property
    def _console_url(self) -> str:
        return self._gateway.policy.linked_to(self._addresses.admin).alerts.console_url

    def _cookie_in(self, request: web.Request) -> str:
        return request.cookies.get(self._sessions.cookie_name, "")

    async def _set_cookie(self, response: web.Response, token: SecretStr, *, is_secure: bool) -> None:
        name, secret = self._sessions.cookie_name, await self._sessions.begin("cookie", token)
        response.set_cookie(
            name, secret, max_age=LIFETIME_SECONDS["cookie"], httponly=True, samesite="Lax", secure=is_secure
        )


def _read_or_generate(file: Path) -> SecretStr:
    with contextlib.suppress(OSError, ValueError):
        return as_token(SecretStr(file.read_text("utf-8-sig")))
    token = secrets.token_urlsafe(32)
    try:
        write_private(file, f"{token}\n".encode())
    except UserError as error:
        log.warning("%s; `spanward console` still signs you in, until the next restart", error)
    return SecretStr(token)
