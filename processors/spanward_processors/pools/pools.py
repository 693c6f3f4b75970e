"""Charges the pools for what runs use, and holds the runs against them. This is all there is to it on one gateway."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from spanward_processors.breaker.breaker import TripDecision
from spanward_processors.breaker.rules import Breach
from spanward_processors.pools import usage
from spanward_processors.pools.caps import Account, Cap, Caps, breach, checksum, is_used_up, may_be_a_persons
from spanward_processors.pools.quotas import MINUTE, Load, Quotas, Stop, quota_breach, quotas_for, runs_to_stop
from spanward_processors.pools.settings import Pool, period_at
from spanward_processors.pools.totals import PoolTotals
from spanward_processors.run.records import Charge, PoolTotal, Totals
from spanward_processors.run.spool import Spool
from spanward_processors.run.state import Run


class Runs(Protocol):
    """What pools need of the pipeline."""

    def open_run(self, trace_id: bytes) -> Run | None: ...

    def is_open(self, trace_id: bytes) -> bool: ...

    def known_run(self, trace_id: bytes) -> Run | None: ...

    def trip(self, run: Run, decision: TripDecision | None, now: float) -> None: ...

    def warn(self, run: Run, near: Breach, now: float) -> None: ...


Key = tuple[Cap | None, str]
"""Names a total by its cap and its value. A conversation's has no cap."""


class Reading(NamedTuple):
    """What a run has used so far."""

    by_consumer: usage.ByConsumer
    by_total: dict[Key, float]
    items: int
    """How many spans and log records it has."""


class Pools:
    def __init__(self, spool: Spool, runs: Runs) -> None:
        self.totals, self.quotas = PoolTotals(spool), Quotas(spool)
        self.is_on = False
        self._runs = runs

    def configure(self, pools: Sequence[Pool], caps: Caps) -> None:
        self.caps, self.is_on = caps, bool(pools)
        self._quota_pools = [pool for pool in pools if pool.tokens_per_minute]

    def forget_all(self) -> None:
        """Makes it read the spool again."""
        self.totals.forget_all()
        self.quotas.forget_all()

    def read(self, run: Run, now: float) -> Reading:
        tally, by_total = run.tally, dict[Key, float]()
        used = usage.of_model_spans(tally)
        if tally.conversation and self.caps.of_conversations:
            by_total[None, tally.conversation] = sum([one.tokens for one in used.values()])
        for cap in self.caps.pools:
            recent = usage.in_period(tally, used, period_at(cap.every, now)[0])
            for value, amount in usage.by_value(tally, recent, cap.per, in_tokens=cap.unit == "tokens").items():
                by_total[cap, value] = amount
        return Reading(used, by_total, len(tally.parents) + tally.logs)

    def charge(self, run: Run, before: Reading, now: float) -> None:
        """The run that this stops may be another one."""
        after, to_hold = self.read(run, now), list[Key]()
        for key in before.by_total | after.by_total:
            gained = after.by_total.get(key, 0) - before.by_total.get(key, 0)
            if gained and (account := self.caps.account(*key, now, run.tally.user)):
                self._add(account, run, gained, now)
            # A repeated span, or a late one from an earlier period, does not show that the run is still going.
            if gained > 0 or (after.items > before.items and not _ended_before_period(run, key[0], now)):
                to_hold.append(key)
        if to_hold and _has_work_to_stop(run):
            self._hold(run, self._accounts(run, to_hold, now), now)
        if self._quota_pools and run.tally.end / 1e9 > now - MINUTE:  # an exporter's backlog is no burst
            for consumer, used in after.by_consumer.items():
                earlier = before.by_consumer.get(consumer)
                if tokens := used.tokens - (earlier.tokens if earlier else 0):
                    for name, pool in quotas_for(self._quota_pools, [consumer]).items():
                        self.quotas.add(name, Charge(now, run.trace_id, tokens))
                        self._hold_quota(name, pool, run, now)

    def at_checkpoint(self, run: Run, now: float) -> None:
        self._decide(run, self._accounts(run, self.read(run, now).by_total, now), now)

    def is_blind(self, run: Run, totals: Totals, now: float) -> bool:
        """Whether the run has spent something that a cap could not count."""
        if not (totals.tokens or totals.unpriced):
            return False
        used = usage.in_period(run.tally, usage.of_model_spans(run.tally), start=0)
        for cap in self.caps.pools:
            values = usage.by_value(run.tally, used, cap.per, in_tokens=True)
            is_unmeasured = not totals.tokens if cap.unit == "tokens" else totals.unpriced
            if not values or (is_unmeasured and any(self.caps.account(cap, value, now) for value in values)):
                return True
        return False

    def total_of(self, account: Account, now: float) -> PoolTotal:
        return self.totals.get(account.id, now, account.charged_under)

    def lift(self, account: Account, home: bytes, now: float) -> None:
        """Gives it its whole limit again."""
        total = self.total_of(account, now)
        # Only a run can tell whether the value is a person's id.
        self._store(account._replace(label=total.label), replace(total, home=home, lifted=total.spent), now)

    def lift_conversation(self, run: Run, now: float) -> None:
        if run.tally.conversation and (account := self.caps.account(None, run.tally.conversation, now)):
            self.lift(account, run.trace_id, now)

    def erase(self, hashes: Sequence[str]) -> int:
        """Deletes the totals of the people whose ids have these hashes, and returns how many there were."""
        return sum(self.totals.erase(one.encode(), may_be_a_persons) for one in hashes)

    def _add(self, account: Account, run: Run, amount: float, now: float) -> None:
        before = self.total_of(account, now)
        self._store(account, after := self.totals.added(before, run.trace_id, amount), now)
        self._warn_if_near(account, run, before.used, after.used, now)

    def _store(self, account: Account, total: PoolTotal, now: float) -> None:
        matched = tuple([checksum(pool) for pool in account.pools if pool.values])
        lasts = account.until - now
        self.totals.store(account.id, replace(total, at=now, lasts=lasts, label=account.label, matched=matched))

    def _hold(self, run: Run, accounts: Iterable[Account], now: float) -> None:
        self._decide(run, accounts, now)

    def _hold_quota(self, name: str, pool: Pool, charged: Run, now: float) -> None:
        if self.quotas.total(name, now) >= pool.near * pool.limit:
            self._stop(name, pool, islice(runs_to_stop(self._load(name, pool, now, 1, charged)), 1), now, charged)

    def _accounts(self, run: Run, keys: Iterable[Key], now: float) -> Iterator[Account]:
        """Those that could stop the run."""
        for cap, value in () if run.breaker.trip else keys:
            if not (cap and run.breaker.is_exempt) and (account := self.caps.account(cap, value, now, run.tally.user)):
                yield account

    def _decide(self, run: Run, accounts: Iterable[Account], now: float) -> None:
        over = [
            (account, pool, used)
            for account in accounts
            for pool in account.pools
            if is_used_up(account, pool, used := self.total_of(account, now).used) and not _is_stopped(run, pool)
        ]
        if over:
            # Of those that stop the run, the one that does so for longest says when the run may try again.
            account, pool, used = max(over, key=lambda one: (one[1].mode == "enforce", one[0].until))
            self._runs.trip(run, TripDecision(breach(account, pool, used, now), pool.mode == "enforce"), now)

    def _load(self, name: str, pool: Pool, now: float, enough: int, charged: Run | None = None) -> Load:
        def can_stop(trace_id: bytes) -> bool:
            """One that is not at hand is stopped at a later charge, and no other in its place."""
            is_away = self._runs.is_open(trace_id) and not self._runs.open_run(trace_id)
            return is_away or bool(self._stoppable(pool, now, charged, trace_id))

        return self.quotas.load(name, pool, now, can_stop, enough)

    def _stop(self, name: str, pool: Pool, stops: Iterable[Stop], now: float, charged: Run | None = None) -> None:
        for stop in stops:
            if run := self._stoppable(pool, now, charged, stop.trace_id):
                self._runs.trip(run, TripDecision(quota_breach(name, pool, stop, now), pool.mode == "enforce"), now)

    def _stoppable(self, pool: Pool, now: float, charged: Run | None, trace_id: bytes) -> Run | None:
        run = charged if charged and charged.trace_id == trace_id else self._runs.open_run(trace_id)
        is_over = not run or _is_stopped(run, pool) or run.has_root or run.breaker.lifted_at > now - MINUTE
        return None if is_over else run

    def _warn_if_near(self, account: Account, run: Run, before: float, after: float, now: float) -> None:
        for pool in account.pools if account.cap else ():
            if before < round(pool.near * pool.limit, 9) <= after < pool.limit:
                self._runs.warn(run, breach(account, pool, after, now), now)


def _has_work_to_stop(run: Run) -> bool:
    """A user's ordinary requests have none. An agent's spans may have expired, or be still to come."""
    return run.tally.shows_an_agent or bool(run.tally.spending.carried.turns or run.tally.spending.reservations)


def _ended_before_period(run: Run, cap: Cap | None, now: float) -> bool:
    return cap is not None and 0 < run.tally.end < period_at(cap.every, now)[0] * 10**9


def _is_stopped(run: Run, pool: Pool) -> bool:
    return bool(run.breaker.trip or (run.breaker.observed_trip and pool.mode == "observe"))
