"""What has been spent of each cap, and lifting one. Each takes and returns plain JSON values."""

import asyncio
import heapq
import logging
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any

from spanward_collector.errors import UserError
from spanward_collector.scrubbing.attributes import scrub_attributes
from spanward_collector.service.gateway import Gateway
from spanward_processors.base.hashing import is_hash
from spanward_processors.base.matching import full_key
from spanward_processors.conventions.table import LONGEST_NAME
from spanward_processors.export.people import unless_removed
from spanward_processors.pools.caps import Account, Cap, is_used_up
from spanward_processors.pools.settings import period_at
from spanward_processors.pools.totals import PREFIX
from spanward_processors.run.records import PoolTotal

log = logging.getLogger(__name__)

Json = dict[str, Any]

_AT_ONCE, _PAUSE_SECONDS = 100, 0.001


async def list_caps(
    gateway: Gateway, value: str | None, per: str | None, limit: int, owns: Callable[[bytes], bool] = lambda _: True
) -> Json:
    """The fullest first. With no value it reads every total, in short steps."""
    pools, now, count = gateway.pipeline.pools, gateway.now(), 0
    fullest: list[tuple[float, bytes, int, Account, PoolTotal]] = []
    named = {one.id: one for one in accounts_of(gateway, value, per)} if value else {}
    suffixes = tuple(cap.suffix(now) for cap in _caps_per(gateway, per))
    for number, pool_id in enumerate(pools.totals.ids() if suffixes and not value else named, 1):
        if number % _AT_ONCE == 0:
            await asyncio.sleep(_PAUSE_SECONDS)
        if not (pool_id.endswith(suffixes) and owns(pool_id)):
            continue
        total = pools.totals.stored(pool_id, now)
        account = named.get(pool_id) or pools.caps.stored_account(pool_id, total.label, total.matched, now)
        if total.lasts and account:
            for index, pool in enumerate(account.pools):
                count += 1
                add = heapq.heappush if len(fullest) < limit else heapq.heappushpop
                add(fullest, (total.used / pool.limit, pool_id, index, account, total))
    fullest.sort(reverse=True)
    names = await _scrubbed(gateway, [(account, total.label) for *_, account, total in fullest])
    rows = [
        _row(account, index, total, name, now)
        for (_, _, index, account, total), name in zip(fullest, names, strict=True)
    ]
    return {"caps": rows, "count": count, "unreachable": []}


async def lift_caps(gateway: Gateway, value: str, per: str | None, by: str) -> Json:
    pools, now = gateway.pipeline.pools, gateway.now()
    lifted = [
        account
        for account in accounts_of(gateway, value, per)
        if any(is_used_up(account, pool, pools.total_of(account, now).used) for pool in account.pools)
    ]
    if not lifted:
        raise UserError("no cap is used up for that value")
    for account in lifted:
        pools.lift(account, account.id, now)
        log.info("%r has lifted the cap of %s for %s", by, account.pools[0].per, account.hash)
    await gateway.store.committer.caught_up()
    return {"lifted": [{"per": one.pools[0].per, "every": one.pools[0].every} for one in lifted]}


def accounts_of(gateway: Gateway, value: str, per: str | None) -> list[Account]:
    """`value` is a value of any cap's key, or its hash as the gateway shows it."""
    pools, now, accounts = gateway.pipeline.pools, gateway.now(), []
    for cap in _caps_per(gateway, per):
        if is_hash(value):
            total = pools.totals.get(pool_id := PREFIX + value.encode() + cap.suffix(now), now)
            accounts.append(pools.caps.stored_account(pool_id, total.label, total.matched, now))
        accounts.append(pools.caps.account(cap, value[:LONGEST_NAME], now))
    return [account for account in accounts if account]


def _caps_per(gateway: Gateway, per: str | None) -> list[Cap]:
    return [cap for cap in gateway.pipeline.pools.caps.pools if not per or full_key(per) == cap.per]


def _row(account: Account, index: int, total: PoolTotal, name: str, now: float) -> Json:
    assert account.cap
    pool, end = account.pools[index], datetime.fromtimestamp(period_at(account.cap.every, now)[1], UTC)
    number = float if pool.cost else int
    return {
        "per": pool.per,
        "value": name or account.hash,
        "hash": account.hash,
        "every": pool.every,
        "unit": account.cap.unit,
        "spent": number(total.spent),
        "used": number(total.used),
        "limit": pool.limit,
        "near": pool.near,
        "mode": pool.mode,
        "until": f"{end:%Y-%m-%dT%H:%M:%SZ}",
    }


async def _scrubbed(gateway: Gateway, labelled: Iterable[tuple[Account, str]]) -> list[str]:
    """Each label is scrubbed as its attribute. It is empty if that removes it, or the scrubber is down."""
    pairs = [(account.pools[0].per, label) for account, label in labelled]
    clean = await scrub_attributes(gateway.scrubber, {pair for pair in pairs if pair[1]})
    return [unless_removed(clean.get(pair)) for pair in pairs]
