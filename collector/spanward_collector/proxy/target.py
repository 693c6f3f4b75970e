"""Reads where a request to the proxy is going and who sent it, and turns away what must not get through."""

import ipaddress
import re
from dataclasses import dataclass
from urllib.parse import unquote

from aiohttp import web
from yarl import URL

from spanward_collector.config.policy import GatewayPolicy
from spanward_collector.config.proxy import Upstream
from spanward_collector.net.access import is_admitted
from spanward_collector.net.listening import is_loopback
from spanward_processors.conventions.table import LONGEST_NAME
from spanward_processors.proxy.finding import Names, Parent

OWN_HEADERS = "x-spanward-"
_KEYS = (*Names._fields, "token")
_SESSION_HEADERS = ("X-Claude-Code-Session-Id", "Session-Id", "Session_Id", "X-Session-Id", "X-LiteLLM-Session-Id")
_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]{2}(-.*)?")
_CLIMBS = re.compile(r"[/\\]\.\.+\s*([/\\;?#\0]|\Z)")
_MOST_DECODINGS = 3


class RefusalError(Exception):
    """The proxy answers in the upstream's place. The message is fit for the agent."""

    def __init__(self, status: int, outcome: str, message: str) -> None:
        super().__init__(message)
        self.status, self.outcome = status, outcome


@dataclass(frozen=True, slots=True)
class Target:
    name: str
    upstream: Upstream
    url: URL
    path: str
    """After the upstream's own, and decoded."""
    names: Names
    parent: Parent | None


def target_of(request: web.Request, policy: GatewayPolicy) -> Target:
    """From `/proxy/NAME/key=value/…/REST`."""
    name, *segments = request.rel_url.raw_path.split("/")[2:]
    given = {key: request.headers.get(OWN_HEADERS + key, "") for key in _KEYS}
    while segments and (not segments[0] or "=" in unquote(segments[0])):
        key, is_pair, value = unquote(segments.pop(0)).partition("=")
        if is_pair and key.lower() not in given:  # not quoted, since it may be a mistyped token
            raise RefusalError(400, "malformed", f"the base URL may name only: {', '.join(_KEYS)}")
        given[key.lower()] = given.get(key.lower()) or value
    _admit(request, policy, given["token"])
    if not (upstream := policy.proxy.get(name := name.lower())):
        listed = f"it has {', '.join(policy.proxy)}" if policy.proxy else "start it with --proxy NAME=URL"
        raise RefusalError(404, "unknown_upstream", f"the gateway has no upstream of that name; {listed}")
    path = decoded = "".join(f"/{segment}" for segment in segments)
    for _ in range(_MOST_DECODINGS):  # each server on the way may decode it once
        decoded = unquote(decoded)
    if _CLIMBS.search(decoded):
        raise RefusalError(400, "malformed", "the path may not contain ..")
    if "Upgrade" in request.headers and "websocket" in request.headers["Upgrade"].lower():
        raise RefusalError(426, "malformed", "the proxy cannot count a WebSocket; use plain HTTP")

    given["service"] = given["service"] or name
    given["conversation"] = given["conversation"] or next(filter(None, map(request.headers.get, _SESSION_HEADERS)), "")
    names = Names(*(given[key][:LONGEST_NAME].encode(errors="replace").decode() for key in Names._fields))
    found = _TRACEPARENT.fullmatch(request.headers.get("traceparent", "").lower())
    query = request.rel_url.raw_query_string
    url = URL(upstream.upstream + path + (f"?{query}" if query else ""), encoded=True)
    return Target(name, upstream, url, decoded, names, found and Parent(*map(bytes.fromhex, found.group(1, 2))))


def _admit(request: web.Request, policy: GatewayPolicy, token: str) -> None:
    if tokens := policy.access.send_tokens:
        if not is_admitted(tokens, f"Bearer {token}"):
            advice = "the proxy needs a token for sending: end the base URL with /token=TOKEN"
            raise RefusalError(401, "unauthenticated", advice)
    elif _is_from_a_web_page(request):
        raise RefusalError(403, "forbidden", "without access.send_tokens, the proxy takes no request from a web page")
    elif _is_for_a_foreign_name(request):
        raise RefusalError(403, "forbidden", "without access.send_tokens, use the gateway's address or localhost")


def _is_from_a_web_page(request: web.Request) -> bool:
    """Desktop applications send an origin of their own scheme."""
    if origin := request.headers.get("Origin", "").lower():
        return origin.startswith(("http:", "https:", "null"))
    return request.headers.get("Sec-Fetch-Site", "none") != "none"


def _is_for_a_foreign_name(request: web.Request) -> bool:
    """A site can point its own name at loopback, and the browser then sends its reads with no origin."""
    if not is_loopback(request.get_extra_info("sockname", [""])[0]):
        return False
    host = re.sub(r":\d*\Z", "", request.headers.get("Host", "localhost")).strip("[]").lower()
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return "." in host and not host.endswith((".localhost", ".internal", ".local"))
    return False
