"""Pools on one gateway among several. Each pool has one owner, which adds up what all of them report.

The gateway of a run stores its own share at once, and reports it to the owner, whose reply has the whole. Only then is
the run held against the pool. If the owner does not answer, the run is held against what was last heard.
For a quota, the owner also chooses the runs to stop (`owned_quotas.py`).
"""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from spanward_processors.pools.caps import Account, Caps, may_be_a_persons
from spanward_processors.pools.owned_quotas import OwnedQuotas, QuotaReport
from spanward_processors.pools.pools import Pools, Runs
from spanward_processors.pools.quotas import Stop, quota_id, quotas_for, runs_to_stop
from spanward_processors.pools.settings import Pool
from spanward_processors.pools.totals import PREFIX, merged
from spanward_processors.run.records import PoolTotal
from spanward_processors.run.spool import Spool
from spanward_processors.run.state import Run

_MOST_AT_ONCE, _MOST_WAITING = 500, 50_000
_REFRESH_SECONDS = 1
"""How often a gateway reports on a quota that it has used."""
_SPARE_RUNS = 10
"""A report on a quota lists a run for each new charge, and this many for the charges of other gateways."""


class Report(Struct, frozen=True, omit_defaults=True):
    """Of a total or a quota, in either direction. It is sent to peers."""

    pool_id: bytes
    total: PoolTotal | None = None
    quota: QuotaReport | None = None
    stops: tuple[Stop, ...] = ()
    """In a reply, the runs of this gateway that the quota stops."""
    used_before: float = 0
    """In a reply, what the owner knew until this report. So only one gateway sees a cap come near."""


class _Quota(Struct):
    name: str
    pool: Pool
    since: float
    charges: int = 0
    decided: int = 0
    """How many of the charges the replies so far have covered."""


class Question(Struct):
    """A report, with what to do once it is answered."""

    report: Report
    about: Account | _Quota
    runs: set[bytes]


class SharedPools(Pools):
    def __init__(self, spool: Spool, runs: Runs, member: str, source_of: Callable[[bytes], str]) -> None:
        super().__init__(spool, runs)
        self.member, self.totals.source_of = member, source_of
        self._due: dict[bytes, tuple[Account, set[bytes]]] = {}
        self._unsent: OrderedDict[bytes, Account] = OrderedDict()
        """Totals whose owner has not confirmed the latest change."""
        self._in_use: dict[str, _Quota] = {}
        self._owned = OwnedQuotas()
        self._refreshed_at = 0.0

    @property
    def is_behind(self) -> bool:
        return len(self._due) >= _MOST_AT_ONCE

    def due(self, now: float) -> list[Question]:
        """What has changed since the last call. Once a second, also the quotas and what has gone unanswered."""
        if is_refresh := abs(now - self._refreshed_at) >= _REFRESH_SECONDS:
            self._refreshed_at = now
            for pool_id in list(islice(self._unsent, _MOST_AT_ONCE)):
                self._unsent.move_to_end(pool_id)
                self._due.setdefault(pool_id, (self._unsent[pool_id], set()))
            self._owned.expire(now)
        questions = [self.question(*self._due.pop(pool_id), now) for pool_id in list(islice(self._due, _MOST_AT_ONCE))]
        return questions + [
            self._about(one, now) for one in list(self._in_use.values()) if is_refresh or one.charges > one.decided
        ]

    def due_for(self, run: Run, now: float) -> list[Question]:
        """What a checkpoint of the run has to wait for."""
        reading, questions = self.read(run, now), []
        for key in reading.by_total:
            if account := self.caps.account(*key, now, run.tally.user):
                _, waiting = self._due.pop(account.id, (account, set[bytes]()))
                questions.append(self.question(account, waiting | {run.trace_id}, now))
        names = quotas_for(self._quota_pools, reading.by_consumer)
        return questions + [self._about(self._in_use[name], now) for name in names if name in self._in_use]

    def question(self, account: Account, runs: set[bytes], now: float) -> Question:
        return Question(Report(account.id, replace(self.total_of(account, now), home=b"")), account, runs)

    def answer(self, report: Report, member: str, now: float) -> Report:
        """As the pool's owner."""
        pool_id = report.pool_id
        if report.quota:
            return Report(pool_id, stops=self._owned.answer(pool_id, member, report.quota, now))
        assert report.total
        known = self.totals.get(pool_id, now)
        total = merged(known, report.total)
        if total.lasts and (total.spent, total.lifted) != (known.reviewed, known.lifted):
            self.totals.store(pool_id, total := replace(total, home=pool_id, reviewed=total.spent))
        return Report(pool_id, replace(total, home=b""), used_before=known.reviewed - total.lifted)

    def conclude(self, answered: Iterable[tuple[Question, Report | None]], now: float) -> None:
        """Takes in the replies, or their absence, and holds the runs that waited for them against the pools."""
        waited: dict[bytes, list[Account]] = {}
        for question, reply in answered:
            if isinstance(about := question.about, _Quota):
                assert question.report.quota
                self._conclude_quota(about, question.report.quota, reply, now)
                continue
            if reply and reply.total:
                self._take_in(question, about, reply.total, reply.used_before, now)
            for trace_id in question.runs:
                waited.setdefault(trace_id, []).append(about)
        for trace_id, accounts in waited.items():
            if run := self._runs.known_run(trace_id):
                self._decide(run, [one for one in accounts if not (one.cap and run.breaker.is_exempt)], now)

    def configure(self, pools: Sequence[Pool], caps: Caps) -> None:
        super().configure(pools, caps)
        self._in_use = {name: quota for name, quota in self._in_use.items() if quota.pool in pools}

    def erase(self, hashes: Sequence[str]) -> int:
        prefixes = tuple(PREFIX + one.encode() for one in hashes)
        for one in [*self._unsent.values(), *(account for account, _ in self._due.values())]:
            if one.id.startswith(prefixes) and may_be_a_persons(one.id, one.label):
                self._unsent.pop(one.id, None)
                self._due.pop(one.id, None)
        return super().erase(hashes)

    def _take_in(self, question: Question, account: Account, whole: PoolTotal, used_before: float, now: float) -> None:
        own = self.total_of(account, now)
        self.totals.keep(account.id, total := merged(own, whole))
        if (total.spent, total.lifted) == (whole.spent, whole.lifted):
            self._unsent.pop(account.id, None)
        if run := next(filter(None, map(self._runs.known_run, question.runs)), None):
            self._warn_if_near(account, run, used_before, whole.used, now)

    def _about(self, quota: _Quota, now: float) -> Question:
        load = self._load(quota.name, quota.pool, now, quota.charges - quota.decided + _SPARE_RUNS)
        if not load.total:
            del self._in_use[quota.name]
        report = QuotaReport(load, quota.charges, quota.since, now)
        return Question(Report(quota_id(quota.name), quota=report), quota, set())

    def _conclude_quota(self, quota: _Quota, asked: QuotaReport, reply: Report | None, now: float) -> None:
        new = max(asked.charges - quota.decided, 0)
        self._stop(quota.name, quota.pool, reply.stops if reply else islice(runs_to_stop(asked.load), new), now)
        quota.decided += new

    def _add(self, account: Account, run: Run, amount: float, now: float) -> None:
        self._store(account, self.totals.added(self.total_of(account, now), run.trace_id, amount), now)
        self._wait_for(account).add(run.trace_id)

    def _store(self, account: Account, total: PoolTotal, now: float) -> None:
        super()._store(account, total, now)
        self._wait_for(account)
        self._unsent[account.id] = account
        if len(self._unsent) > _MOST_WAITING:  # its share is stored, and goes with the next report
            self._unsent.popitem(last=False)

    def _hold(self, run: Run, accounts: Iterable[Account], now: float) -> None:
        for account in accounts:
            self._wait_for(account).add(run.trace_id)

    def _hold_quota(self, name: str, pool: Pool, charged: Run, now: float) -> None:
        quota = self._in_use.setdefault(name, _Quota(name, pool, now))
        quota.pool, quota.charges = pool, quota.charges + 1

    def _wait_for(self, account: Account) -> set[bytes]:
        if len(self._due) >= _MOST_WAITING and account.id not in self._due:
            return set()
        return self._due.setdefault(account.id, (account, set()))[1]
