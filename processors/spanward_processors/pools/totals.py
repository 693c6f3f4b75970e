"""What has been spent of each conversation's pool and each cap.

A total is the sum of shares, one for each gateway or Kafka partition. A gateway adds only to its own shares, and stores
them in the same commit as the spans. Shares only grow, so two copies of a total merge by taking the larger of each,
and a report that is lost, late or repeated does no harm. A charge is corrected when a later span describes the same
calls better, and such refunds are a second, negative share, which also only grows in size.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from spanward_processors.run.records import Charge, PoolTotal
from spanward_processors.run.spool import Retention, Spool

PREFIX = b"pool"
"""Of a total's id in the spool, which is longer than a trace id, so that no sender can name it."""

_MOST_CACHED = 10_000


class PoolTotals:
    def __init__(self, spool: Spool) -> None:
        self.source_of: Callable[[bytes], str] = lambda _: ""
        """Names the share that a trace adds to."""
        self._spool = spool
        self._cached: OrderedDict[bytes, PoolTotal] = OrderedDict()

    def get(self, pool_id: bytes, now: float, charged_under: bytes = b"") -> PoolTotal:
        if (total := self._cached.get(pool_id)) is None or (total.lasts and total.at + total.lasts <= now):
            total = self.stored(pool_id, now)
            shares: dict[str, float] = {}
            for _, charge in self._spool.read(charged_under) if charged_under else ():
                if isinstance(charge, Charge):
                    source = self.source_of(charge.trace_id)
                    shares[source] = shares.get(source, 0) + charge.tokens
            if shares:
                total = merged(total, PoolTotal(now, shares=shares))
        self.keep(pool_id, total)
        return total

    def stored(self, pool_id: bytes, now: float) -> PoolTotal:
        """A Kafka worker has a copy for each of its partitions that has added to the total."""
        total = PoolTotal(now)
        for _, record in self._spool.read(pool_id):
            if isinstance(record, PoolTotal) and now < record.at + record.lasts:
                total = merged(total, record)
        return total

    def keep(self, pool_id: bytes, total: PoolTotal) -> None:
        """In memory only."""
        self._cached[pool_id] = total
        self._cached.move_to_end(pool_id)
        if len(self._cached) > _MOST_CACHED:
            self._cached.popitem(last=False)

    def store(self, pool_id: bytes, total: PoolTotal) -> None:
        self.keep(pool_id, total)
        self._spool.replace(pool_id, total, Retention(total.at + total.lasts))

    def added(self, total: PoolTotal, trace_id: bytes, amount: float) -> PoolTotal:
        source = self.source_of(trace_id)
        if amount < 0:
            refunds = f"{source} refunds"
            source, amount = refunds, max(amount, -total.shares.get(source, 0) - total.shares.get(refunds, 0))
        share = round(total.shares.get(source, 0) + amount, 9)
        return replace(total, home=trace_id, shares=total.shares | {source: share})

    def ids(self, prefix: bytes = b"") -> Iterator[bytes]:
        return (one for one in self._spool.ids(PREFIX + prefix) if len(one) > 16)

    def erase(self, prefix: bytes, is_erased: Callable[[bytes, str], bool]) -> int:
        """Chooses totals by id and label, and returns how many of those were stored."""
        stored = [
            pool_id
            for pool_id in self.ids(prefix)
            if any(isinstance(one, PoolTotal) and is_erased(pool_id, one.label) for _, one in self._spool.read(pool_id))
        ]
        for pool_id in stored:
            self._spool.release(pool_id)
        for pool_id in [one for one in self._cached if one.startswith(PREFIX + prefix)]:
            del self._cached[pool_id]
        return len(stored)

    def forget_all(self) -> None:
        self._cached.clear()


def merged(ours: PoolTotal, theirs: PoolTotal) -> PoolTotal:
    newer = theirs if theirs.lasts and (theirs.at > ours.at or not ours.lasts) else ours
    larger = {source: max(share, ours.shares.get(source, 0), key=abs) for source, share in theirs.shares.items()}
    return replace(
        newer,
        shares=ours.shares | larger,
        lifted=max(ours.lifted, theirs.lifted),
        reviewed=max(ours.reviewed, theirs.reviewed),
    )
