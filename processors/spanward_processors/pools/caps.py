"""The totals that a run adds to: its conversation's, and one for each cap."""

import hashlib
import re
import zlib
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

from spanward_processors.base.hashing import keyed_hash
from spanward_processors.base.matching import CONVERSATION, MODEL, SERVICE, USER, matches
from spanward_processors.breaker.rules import Breach
from spanward_processors.conventions.info import Pairs
from spanward_processors.pools.settings import (
    CONVERSATION_RULE,
    SPEND_RULE,
    Every,
    Pool,
    may_name_a_person,
    period_at,
)
from spanward_processors.pools.totals import PREFIX

POOL, POOL_HASH, POOL_UNTIL = (f"spanward.breaker.{key}" for key in ("pool", "pool_hash", "pool_until"))
"""On the span of a cap's trip: its key, the value's hash if the value is not under that key, and the period's end."""

_GRACE_SECONDS = 3600
"""A cap's total outlasts its period by this, in case the clock is set back."""
_SUFFIX_BYTES = 11
_NOUNS = {USER: "user", SERVICE: "service", MODEL: "model", CONVERSATION: "conversation"}
_ADJECTIVES = {"hour": "hourly", "day": "daily", "month": "monthly"}


class Cap(NamedTuple):
    """What is added up. Pools that differ only in their limit, mode or `values` share the totals."""

    per: str
    every: Every
    unit: str
    """`tokens`, or a currency."""

    def suffix(self, now: float) -> bytes:
        """Of the ids of its totals in the present period."""
        return _suffix(*self, period_at(self.every, now)[0])

    def kept_until(self, now: float) -> float:
        return period_at(self.every, now)[1] + _GRACE_SECONDS


class Account(NamedTuple):
    """One total, and the pools that limit it."""

    id: bytes
    pools: Sequence[Pool]
    until: float
    """When the spool may let go of it."""
    cap: Cap | None = None
    label: str = ""
    """The value, unless it may be a person's id."""
    charged_under: bytes = b""
    """Where the spool's formats 1 and 2 have a conversation's charges."""

    @property
    def hash(self) -> str:
        return hash_in(self.id)


class Caps:
    def __init__(
        self, pools: Sequence[Pool], currency: str, remember: float, hash_key: bytes, is_user_key: Callable[[str], bool]
    ) -> None:
        self.pools: dict[Cap, list[Pool]] = {}
        for pool in pools:
            if pool.every:
                self.pools.setdefault(Cap(pool.per, pool.every, currency if pool.cost else "tokens"), []).append(pool)
        self.of_conversations = [pool for pool in pools if pool.conversation]
        self._hashed = {cap.per for cap in self.pools if is_user_key(cap.per) or may_name_a_person(cap.per)}
        self._remember, self._hash_key = remember, hash_key

    def account(self, cap: Cap | None, value: str, now: float, user: str = "") -> Account | None:
        """With no cap, it is that of the conversation. None if no pool is for the value."""
        if cap is None:
            pools = [pool for pool in self.of_conversations if matches(pool.conversation, value)][:1]
            pool_id, earlier = self._id(value, _suffix()), hashlib.sha256(f"conversation {value}".encode()).digest()
            return Account(pool_id, pools, now + self._remember, charged_under=earlier) if pools else None
        pools = _first_of_each_mode(one for one in self.pools[cap] if not one.values or matches(one.values, value))
        is_personal = cap.per in self._hashed or (cap.per not in (SERVICE, MODEL) and _names(value, user))
        label = "" if is_personal else value
        return Account(self._id(value, cap.suffix(now)), pools, cap.kept_until(now), cap, label) if pools else None

    def stored_account(self, pool_id: bytes, label: str, matched: Sequence[int], now: float) -> Account | None:
        """None unless it is of a cap in force, in the present period."""
        if not (cap := next((cap for cap in self.pools if pool_id.endswith(cap.suffix(now))), None)):
            return None
        if label:
            return self.account(cap, label, now)
        pools = _first_of_each_mode(
            pool
            for pool in self.pools[cap]
            if not pool.values
            or checksum(pool) in matched
            or any(self._id(value, cap.suffix(now)) == pool_id for value in pool.values)
        )
        return Account(pool_id, pools, cap.kept_until(now), cap) if pools else None

    def _id(self, value: str, suffix: bytes) -> bytes:
        return PREFIX + keyed_hash(self._hash_key, value).encode() + suffix


def hash_in(pool_id: bytes) -> str:
    return pool_id[len(PREFIX) : -_SUFFIX_BYTES].decode()


def may_be_a_persons(pool_id: bytes, label: str) -> bool:
    """A team or a conversation can have the same id as a user, and so the same hash."""
    return not label and not pool_id.endswith(_suffix())


def checksum(pool: Pool) -> int:
    return zlib.crc32(repr(pool.values).encode())


def is_used_up(account: Account, pool: Pool, used: float) -> bool:
    return used >= pool.limit if account.cap else used > pool.limit


def breach(account: Account, pool: Pool, used: float, now: float) -> Breach:
    """For a pool that is used up, or a cap that is near that. The message has no value, which may be personal."""
    at = round(now * 1e9)
    if not (cap := account.cap):
        message = f"The conversation's {used:,.0f} tokens are over the limit of {pool.limit:,}."
        return Breach(CONVERSATION_RULE, pool.limit, int(used), at, message)
    end = datetime.fromtimestamp(period_at(cap.every, now)[1], UTC)
    state = "used up" if is_used_up(account, pool, used) else f"{int(100 * used / pool.limit)}% used"
    message = (
        f"The {_ADJECTIVES[cap.every]} cap of {_amount(pool.limit)} {cap.unit} for this {_NOUNS.get(cap.per, cap.per)} "
        f"is {state}, with {_amount(used)} spent. It starts again at {end:%Y-%m-%d %H:%M} UTC."
    )
    whose = (cap.per, account.label) if account.label else (POOL_HASH, account.hash)
    attributes: Pairs = (POOL, cap.per), whose, (POOL_UNTIL, f"{end:%Y-%m-%dT%H:%M:%SZ}")
    return Breach(
        SPEND_RULE, pool.limit, round(used, 6) if pool.cost else int(used), at, message, attributes=attributes
    )


def _names(value: str, user: str) -> bool:
    """As `ada-sandbox` names `ada`, and `team-12` does not name `1`."""
    return bool(user) and user in value and bool(re.search(rf"(?<![^\W_]){re.escape(user)}(?![^\W_])", value))


def _amount(number: float) -> str:
    return f"{number:,.{2 if number >= 1 else 6}f}".rstrip("0").rstrip(".")


def _first_of_each_mode(pools: Iterable[Pool]) -> list[Pool]:
    """The enforced one first. One that only observes can then try out a lower limit beside it."""
    by_mode = {pool.mode: pool for pool in reversed([*pools])}
    return [pool for _, pool in sorted(by_mode.items())]


@lru_cache(maxsize=256)
def _suffix(*what: object) -> bytes:
    return hashlib.sha256(repr(what).encode()).digest()[:_SUFFIX_BYTES]
