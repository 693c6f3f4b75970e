"""Remembers which run each reply belongs to, until a request answers it.

A link is kept in the spool under a key that both the reply and its answer give. Where replies cannot be told apart, one
key has several links, and each is handed to one request.
"""

from msgspec import Struct
from msgspec.structs import replace

from spanward_processors.run.records import Link
from spanward_processors.run.spool import Retention, Spool

_MOST_WAITING, _MOST_OTHERS = 1000, 16
_SECONDS_TO_RETRY = 3600


class Answer(Struct, frozen=True):
    """Digests of a request, to hold against those in a link."""

    task: int
    before: int
    place: int
    own: int
    """Of the whole request, which a retry shares."""
    said: int
    lines: tuple[int, ...] = ()


class Claim(Struct, frozen=True, tag=True):
    key: bytes
    answer: Answer
    is_unique: bool
    """No other reply gives this key."""


class Put(Struct, frozen=True, tag=True):
    key: bytes
    link: Link


LinkRequest = Claim | Put


def carry_out(asked: LinkRequest, spool: Spool, now: float) -> Link | None:
    """A claim returns the link as it was before."""
    stored = [record for _, record in spool.read(asked.key) if isinstance(record, Link)]
    links = {link.span_id: link for link in stored}
    found = None
    if isinstance(asked, Put):
        changed = asked.link
    elif not (found := _best([link for link in links.values() if link.until > now], asked)) or found.answer:
        return found
    else:
        changed = replace(found, answer=asked.answer.own, said=asked.answer.said, until=now + _SECONDS_TO_RETRY)
    links[changed.span_id] = changed
    kept, to_write = _worth_keeping(list(links.values()), now), [changed]
    if len(stored) > 2 * len(kept) + _MOST_OTHERS:
        spool.release(asked.key)
        to_write = kept
    for link in to_write:
        spool.append(asked.key, link)
    if to_write:
        spool.retain(asked.key, Retention(max([link.until for link in kept], default=now)))
    return found


def _best(links: list[Link], claim: Claim) -> Link | None:
    answer, lines = claim.answer, set(claim.answer.lines)

    def is_same_history(link: Link) -> bool:
        return (link.task, link.last, link.items) == (answer.task, answer.before, answer.place)

    def may_be_meant(link: Link) -> bool:
        if link.lines:
            return not lines.isdisjoint(link.lines) and link.answer in (0, answer.own)
        return claim.is_unique or link.answer in (0, answer.own) or is_same_history(link)

    def rank(link: Link) -> tuple[object, ...]:
        # A history that is trimmed to its task looks like any first request, so that alone proves nothing.
        is_exact = is_same_history(link) and link.last != link.task
        return is_exact, link.task == answer.task, not link.answer, link.last == answer.before, link.at

    return max(filter(may_be_meant, links), key=rank, default=None)


def _worth_keeping(links: list[Link], now: float) -> list[Link]:
    waiting, others = list[Link](), list[Link]()
    for link in sorted(links, key=lambda link: link.at):
        if link.until > now:
            (waiting if link.is_refused or not (link.answer or link.is_final) else others).append(link)
    return waiting[-_MOST_WAITING:] + others[-_MOST_OTHERS:]
