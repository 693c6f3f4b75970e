"""Which headers pass through the proxy, in each direction."""

import re
from collections.abc import Container, Iterator
from urllib.parse import unquote

from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy

from spanward_collector.net.compression import ENCODINGS
from spanward_collector.proxy.target import OWN_HEADERS

BODY = frozenset({"content-length", "content-encoding", "content-md5", "content-digest"})
"""They stop being true when the proxy changes the body."""

_HOP_BY_HOP = frozenset({
    "connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te", "trailer",
    "transfer-encoding", "upgrade", "http2-settings",
})  # fmt: skip
_FOR_THIS_HOST = frozenset({"host", "expect", "referer"})
"""A referrer would hold the base URL, and so the token."""
_NAMES_A_CREDENTIAL = re.compile("key|auth|token|secret|passw|sig|code", re.I)


def passed_on(headers: CIMultiDictProxy[str], left_out: Container[str] = ()) -> CIMultiDict[str]:
    named = {name.strip().lower() for value in headers.getall("Connection", ()) for name in value.split(",")}
    return CIMultiDict(
        (name, value)
        for name, value in headers.items()
        if (lower := name.lower()) not in _HOP_BY_HOP and lower not in named and lower not in left_out
    )


def for_upstream(headers: CIMultiDictProxy[str], *, reads_reply: bool) -> CIMultiDict[str]:
    own = {name.lower() for name in headers if name.lower().startswith(OWN_HEADERS)}
    passed = passed_on(headers, own | _FOR_THIS_HOST)
    if reads_reply:
        accepted = (one.strip() for one in ",".join(passed.popall("Accept-Encoding", [])).split(","))
        readable = [one for one in accepted if one.partition(";")[0].strip().lower() in ENCODINGS]
        passed["Accept-Encoding"] = ", ".join(readable) or "identity"
    return passed


def credentials_in(request: web.Request) -> Iterator[str]:
    """In its headers and its query, in each form that an upstream may quote."""
    query = [pair.partition("=")[::2] for pair in request.rel_url.raw_query_string.split("&")]
    for name, value in [*request.headers.items(), *query]:
        if _NAMES_A_CREDENTIAL.search(name):
            yield (secret := value.rpartition(" ")[2])
            yield unquote(secret)
