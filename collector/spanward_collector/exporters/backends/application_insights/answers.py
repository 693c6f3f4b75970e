"""Reads an answer of Application Insights, which can say of each item whether it was taken."""

from collections.abc import Sequence

import msgspec

from spanward_collector.exporters.backends.application_insights.items import Item, as_chunks
from spanward_collector.exporters.backends.application_insights.settings import GUID
from spanward_collector.exporters.base import Accepted, Outcome, Partial, Rejected, Retry, TooLarge, explained
from spanward_collector.net.http import GENERAL_REFUSALS, Reply

_OVER_DAILY_CAP = {402, 439}
_RETRYABLE = {408, 429, 500, 502, 503, 504} | _OVER_DAILY_CAP
_REDIRECTS = {301, 302, 303, 307, 308}
_DAILY_CAP_WAIT = 60
_UNCLEAR = "which did not say what became of each item"


class _Error(msgspec.Struct, rename="camel"):
    index: int
    status_code: int
    message: str | None = None


class _TrackResponse(msgspec.Struct, rename="camel"):
    items_accepted: int | None = None
    errors: list[_Error] | None = None


def outcome_of(reply: Reply, sent: Sequence[Item], unsent: Sequence[Item]) -> Outcome:
    """`unsent` are the items of the batch for which the request had no room."""
    response = _response_in(reply.body, len(sent))
    listed = {error.index: error for error in response.errors or ()}
    if not (reply.status == 200 or (listed and (reply.status == 206 or response.items_accepted))):
        return _of_whole_request(reply, list(listed.values()), len(sent) + len(unsent))
    if response.items_accepted is not None and response.items_accepted + len(listed) < len(sent):
        return Rejected(f"HTTP {reply.status}, {_UNCLEAR}", len(sent) + len(unsent))
    # An item that the resource's own sampling discards is listed too, with a status of 206.
    failed = [error for _, error in sorted(listed.items()) if error.status_code // 100 != 2]
    if not (failed or unsent):
        return Accepted()
    again = [error for error in failed if error.status_code in _RETRYABLE]
    refused = [error for error in failed if error.status_code not in _RETRYABLE]
    return Partial(
        unsent=as_chunks([*(sent[error.index] for error in again), *unsent]),
        retry=_retry(again[0].status_code, _why(reply, again), reply) if again else None,
        rejected=as_chunks(sent[error.index] for error in refused),
        why=_why(reply, refused) if refused else "",
    )


def without_keys(text: str) -> str:
    return GUID.sub("***", text)


def _response_in(body: bytes, sent: int) -> _TrackResponse:
    """Empty if it cannot be read, or is not of the items that were sent."""
    try:
        response = msgspec.json.decode(body, type=_TrackResponse, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return _TrackResponse()
    return response if all(0 <= error.index < sent for error in response.errors or ()) else _TrackResponse()


def _of_whole_request(reply: Reply, errors: list[_Error], items: int) -> Outcome:
    said = (errors[0].message or "") if errors else reply.body.decode(errors="replace")
    why = explained(f"HTTP {reply.status}", without_keys(said))
    if reply.status in _RETRYABLE:
        return _retry(reply.status, why, reply)
    if reply.status in _REDIRECTS:  # the backlog follows a corrected address
        return Retry(f"HTTP {reply.status}: the connection string needs the resource's own IngestionEndpoint")
    if reply.status == 206:
        return Rejected(f"HTTP 206, {_UNCLEAR}", items)
    return TooLarge(why) if reply.status == 413 else Rejected(why, is_general=reply.status in GENERAL_REFUSALS)


def _retry(status: int, why: str, reply: Reply) -> Retry:
    return Retry(why, reply.retry_after or (_DAILY_CAP_WAIT if status in _OVER_DAILY_CAP else 0))


def _why(reply: Reply, errors: list[_Error]) -> str:
    what = f"HTTP {reply.status}, with {errors[0].status_code} for {len(errors)} of the batch"
    return explained(what, without_keys(errors[0].message or ""))
