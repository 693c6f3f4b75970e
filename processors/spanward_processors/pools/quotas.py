"""Tokens a minute for a service or a model. Charges go to the spool, so that they outlive a restart."""

import hashlib
import heapq
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter

from msgspec import Struct

from spanward_processors.base.matching import matches
from spanward_processors.breaker.rules import Breach
from spanward_processors.pools.settings import QUOTA_RULE, Pool
from spanward_processors.run.records import Charge
from spanward_processors.run.spool import Retention, Spool
from spanward_processors.run.state import Run

MINUTE = 60

_MOST_CACHED = 10_000
_HEAVIEST_CONSIDERED = 50
_SECOND_RUN_SHARE = 0.25


class Load(Struct, frozen=True):
    """The last minute of a quota, on one gateway or on several. It is sent to peers."""

    total: int = 0
    heaviest: int = 0
    """The tokens of the run that used most, among those that can be stopped."""
    ended: int = 0
    """The tokens of heavier runs that have ended, are stopped or were just lifted."""

    def __add__(self, other: "Load") -> "Load":
        return Load(self.total + other.total, max(self.heaviest, other.heaviest), self.ended + other.ended)


class _Window:
    def __init__(self) -> None:
        self.total = 0
        self.by_run = Counter[bytes]()
        self._charges = deque[Charge]()

    def add(self, charge: Charge) -> None:
        self._charges.append(charge)
        self.total += charge.tokens
        self.by_run[charge.trace_id] += charge.tokens

    def slide(self, now: float) -> None:
        """A charge from the future was made before the clock was set back."""
        while self._charges and abs(now - self._charges[0].at) >= MINUTE:
            charge = self._charges.popleft()
            self.total -= charge.tokens
            self.by_run[charge.trace_id] -= charge.tokens
            if self.by_run[charge.trace_id] <= 0:
                del self.by_run[charge.trace_id]


class Quotas:
    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._windows: OrderedDict[str, _Window] = OrderedDict()

    def add(self, name: str, charge: Charge) -> None:
        self._window(name, charge.at).add(charge)
        self._spool.append(spool_id := quota_id(f"{name} {int(charge.at // MINUTE)}"), charge)
        self._spool.retain(spool_id, Retention(charge.at + MINUTE))

    def total(self, name: str, now: float) -> int:
        return self._window(name, now).total

    def load(self, name: str, now: float, stoppable: Callable[[bytes], Run | None]) -> tuple[Load, Run | None]:
        """With the heaviest run that can be stopped."""
        window, ended = self._window(name, now), 0
        for trace_id, used in heapq.nlargest(_HEAVIEST_CONSIDERED, window.by_run.items(), key=itemgetter(1)):
            if run := stoppable(trace_id):
                return Load(window.total, used, ended), run
            ended += used
        return Load(window.total, 0, ended), None

    def forget_all(self) -> None:
        self._windows.clear()

    def _window(self, name: str, now: float) -> _Window:
        if (window := self._windows.get(name)) is None:
            window = self._windows[name] = _Window()
            for minute in (int(now // MINUTE) - 1, int(now // MINUTE)):
                for _, record in self._spool.read(quota_id(f"{name} {minute}")):
                    if isinstance(record, Charge):
                        window.add(record)
        self._windows.move_to_end(name)
        if len(self._windows) > _MOST_CACHED:
            self._windows.popitem(last=False)
        window.slide(now)
        return window


def quotas_for(pools: Sequence[Pool], consumers: Iterable[tuple[str, str]]) -> dict[str, Pool]:
    """By name, for each service and each model, the first pool that matches."""
    quotas: dict[str, Pool] = {}
    for service, model in consumers:
        for pool in pools:
            if matches(pool.service, service):
                quotas.setdefault(f"service {service}", pool)
            if matches(pool.model, model):
                quotas.setdefault(f"model {model}", pool)
    return quotas


def quota_breach(name: str, pool: Pool, own: Load, elsewhere: Load, now: float) -> Breach | None:
    """If the heaviest run of this gateway is to be stopped."""
    whole, limit, near = own + elsewhere, pool.limit, pool.near * pool.limit
    if whole.total < near or own.heaviest < elsewhere.heaviest:
        return None
    # The tokens of a run that has ended stay in the window for a minute. No other is stopped for those alone.
    if whole.total - whole.ended < near and own.heaviest < _SECOND_RUN_SHARE * limit:
        return None
    message = f"The {name} used {whole.total:,} of {limit:,} tokens a minute, and this run {own.heaviest:,}."
    return Breach(QUOTA_RULE, limit, whole.total, round(now * 1e9), message)


def quota_id(name: str) -> bytes:
    """Longer than a trace id, so that no sender can name it."""
    return hashlib.sha256(name.encode()).digest()
