"""Tokens a minute for a service or a model. Charges go to the spool, so that they outlive a restart."""

import hashlib
import heapq
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple

from msgspec import Struct

from spanward_processors.base.matching import matches
from spanward_processors.breaker.rules import Breach
from spanward_processors.pools.settings import QUOTA_RULE, Pool
from spanward_processors.run.records import Charge
from spanward_processors.run.spool import Retention, Spool

MINUTE = 60

_MOST_CACHED = 10_000
_HEAVIEST_CONSIDERED = 50
_SECOND_RUN_SHARE = 0.25


class Spender(NamedTuple):
    """A run, and its tokens of the last minute."""

    trace_id: bytes
    tokens: int
    can_stop: bool
    """False if it has ended, is stopped or was just lifted."""


class Load(Struct, frozen=True):
    """The last minute of a quota on one gateway. It is sent to peers."""

    total: int
    heaviest: list[Spender]
    """The heaviest first, and of equal ones the last to spend."""
    limit: float
    near: float
    """In tokens."""


class Stop(NamedTuple):
    """The decision to stop a run, with what it and all runs had used then."""

    trace_id: bytes
    tokens: int
    total: int


class _Window:
    def __init__(self) -> None:
        self.total = 0
        self.by_run: dict[bytes, int] = {}
        """In the order of their last charges."""
        self._charges = deque[Charge]()

    def add(self, charge: Charge) -> None:
        self._charges.append(charge)
        self.total += charge.tokens
        self.by_run[charge.trace_id] = self.by_run.pop(charge.trace_id, 0) + charge.tokens

    def slide(self, now: float) -> None:
        """A charge from the future was made before the clock was set back."""
        while self._charges and abs(now - self._charges[0].at) >= MINUTE:
            charge = self._charges.popleft()
            self.total -= charge.tokens
            self.by_run[charge.trace_id] = self.by_run.get(charge.trace_id, 0) - charge.tokens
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

    def load(self, name: str, pool: Pool, now: float, can_stop: Callable[[bytes], bool], enough: int) -> Load:
        """Lists runs until `enough` of them can be stopped, since finding that out may unpack a run."""
        window, heaviest = self._window(name, now), list[Spender]()
        for trace_id, used in heapq.nlargest(_HEAVIEST_CONSIDERED, reversed(window.by_run.items()), key=itemgetter(1)):
            heaviest.append(spender := Spender(trace_id, used, can_stop(trace_id)))
            if not (enough := enough - spender.can_stop):
                break
        return Load(window.total, heaviest, pool.limit, pool.near * pool.limit)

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


def runs_to_stop(load: Load) -> Iterator[Stop]:
    """The heaviest first. Each charge stops one of them at most."""
    remaining = load.total
    for run in load.heaviest if load.total >= load.near else ():
        if run.can_stop:
            # The tokens of a run that has ended stay in the window for a minute. No other is stopped for those alone.
            if remaining < load.near and run.tokens < _SECOND_RUN_SHARE * load.limit:
                return
            yield Stop(run.trace_id, run.tokens, load.total)
        remaining -= run.tokens


def quota_breach(name: str, pool: Pool, stop: Stop, now: float) -> Breach:
    message = f"The {name} used {stop.total:,} of {pool.limit:,} tokens a minute, and this run {stop.tokens:,}."
    return Breach(QUOTA_RULE, pool.limit, stop.total, round(now * 1e9), message)


def quota_id(name: str) -> bytes:
    """Longer than a trace id, so that no sender can name it."""
    return hashlib.sha256(name.encode()).digest()
