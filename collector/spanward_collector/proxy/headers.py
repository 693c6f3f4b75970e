"""Which headers pass through the proxy, in each direction."""

from collections.abc import Container, Iterator, Mapping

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
_CREDENTIALS = ("Authorization", "Api-Key", "X-Api-Key", "X-Goog-Api-Key")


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


def credentials_in(headers: Mapping[str, str]) -> Iterator[str]:
    return filter(None, (headers.get(name, "").rpartition(" ")[2] for name in _CREDENTIALS))
