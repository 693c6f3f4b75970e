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
from spanward_processors.proxy.linking import Names, Parent

OWN_HEADERS = "x-spanward-"
_KEYS = ("service", "user", "conversation", "agent", "token")
_MOST_NAMES = 32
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
    """From `/proxy/NAME/REST`, where `REST` may have segments of the form `key=value`."""
    name, *segments = request.rel_url.raw_path.split("/")[2:]
    given = {key: request.headers.get(OWN_HEADERS + key, "") for key in _KEYS}
    pairs = request.headers.getall(OWN_HEADERS + "attribute", [])
    path = ""
    for segment in [*filter(None, segments[:-1]), *segments[-1:]]:
        key, equals, _ = (pair := unquote(segment)).partition("=")
        if equals and (not path or _is_key(key, policy)):  # further on, an id may end in "="
            pairs.append(pair)
        else:
            path += f"/{segment}"
    for key, _, value in (pair.partition("=") for pair in pairs):
        key = key.lower() if key.lower() in _KEYS else key
        if not _is_key(key, policy) or len(given) == _MOST_NAMES:
            # It is not quoted, since it may be a mistyped token.
            raise RefusalError(400, "malformed", f"the base URL may name only {', '.join(_KEYS)} and attributes")
        given[key] = given.get(key) or value
    _admit(request, policy, given.pop("token"))
    if not (upstream := policy.proxy.get(name := name.lower())):
        listed = f"it has {', '.join(policy.proxy)}" if policy.proxy else "start it with --proxy NAME=URL"
        raise RefusalError(404, "unknown_upstream", f"the gateway has no upstream of that name; {listed}")
    decoded = path
    for _ in range(_MOST_DECODINGS):  # each server on the way may decode it once
        decoded = unquote(decoded)
    if _CLIMBS.search(decoded):
        raise RefusalError(400, "malformed", "the path may not contain ..")
    if "Upgrade" in request.headers and "websocket" in request.headers["Upgrade"].lower():
        raise RefusalError(426, "malformed", "the proxy cannot count a WebSocket; use plain HTTP")

    given["service"] = given["service"] or name
    given["conversation"] = given["conversation"] or next(filter(None, map(request.headers.get, _SESSION_HEADERS)), "")
    given = {_bounded(key): _bounded(value) for key, value in given.items()}
    own = {key: given.pop(key) for key in _KEYS if key in given}
    names = Names(**own, attributes=tuple(given.items()))
    found = _TRACEPARENT.fullmatch(request.headers.get("traceparent", "").lower())
    query = request.rel_url.raw_query_string
    url = URL(upstream.upstream + path + (f"?{query}" if query else ""), encoded=True)
    return Target(name, upstream, url, decoded, names, found and Parent(*map(bytes.fromhex, found.group(1, 2))))


def _is_key(key: str, policy: GatewayPolicy) -> bool:
    return key.lower() in _KEYS or "." in key or key in policy.kept_attributes


def _bounded(name: str) -> str:
    return name[:LONGEST_NAME].encode(errors="replace").decode()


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
