"""Keeps other sites out of the console: the checks of every request, and the headers of every answer."""

from collections.abc import Collection
from urllib.parse import urlsplit

from aiohttp import web

from spanward_collector.console.refusal import RefusalError
from spanward_collector.net.listening import is_loopback

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
HEADERS = {
    "Content-Security-Policy": _CONTENT_SECURITY_POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def check_host(request: web.Request, own_names: Collection[str | None]) -> None:
    """Another site can point a name of its own at this address, and the browser then lets it read the answers."""
    host = _host_in(request.headers.get("Host", ""))
    reached = request.get_extra_info("sockname", [""])[0]
    if not (host and (host in own_names or host == reached or is_loopback(host))):
        raise RefusalError(403, "this host name is foreign; if it is the console's, put it in alerts.console_url")


def check_origin(request: web.Request, console_url: str) -> None:
    """Another site may link to the console, and nothing more."""
    is_reading = request.method in ("GET", "HEAD")
    if is_reading and request.headers.get("Sec-Fetch-Mode") == "navigate":
        return
    is_foreign = request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none")
    if origin := request.headers.get("Origin"):
        # A proxy may have rewritten the Host header.
        is_foreign |= origin.partition("://")[2].lower() not in (request.host.lower(), _authority(console_url))
    if is_foreign:
        raise RefusalError(403, "the console takes no requests from other sites")
    if request.method == "POST" and request.content_type != "application/json":  # which no form can send
        raise RefusalError(415, "the body must be application/json")


def _authority(url: str) -> str:
    parts = urlsplit(url)
    return parts.netloc.lower().removesuffix(":443" if parts.scheme == "https" else ":80")


def _host_in(header: str) -> str | None:
    try:
        parts = urlsplit(f"//{header}")
        return parts.hostname if parts.netloc == header and "@" not in header and parts.port != 0 else None
    except ValueError:
        return None
