"""Budgets wider than a run: a quota that many share, and a conversation that spans many.

Charges go to the spool under an id made from the pool's name, so they outlive a restart.
"""

import hashlib
import heapq
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Self

from pydantic import Field, model_validator

from spanward_processors.base.matching import Patterns, matches
from spanward_processors.base.settings import Count, Settings, Share
from spanward_processors.breaker.breaker import TripDecision
from spanward_processors.breaker.budget import Mode
from spanward_processors.breaker.rules import Breach
from spanward_processors.run.records import Charge
from spanward_processors.run.spool import Retention, Spool
from spanward_processors.run.state import Run

POOL_RULES = _QUOTA, _CONVERSATION = "tokens_per_minute", "conversation_tokens"
_MINUTE = 60
_MOST_CACHED = 10_000
_HEAVIEST_CONSIDERED = 50
_SECOND_RUN_SHARE = 0.25


class Pool(Settings):
    """Name one of `service`, `model` and `conversation`. Each value that matches has a pool of its own."""

    service: Patterns = Field((), description="The services that each get `tokens_per_minute`.")
    model: Patterns = Field((), description="The requested models that each get `tokens_per_minute`.")
    conversation: Patterns = Field((), description="The conversation or session ids that each get `tokens`.")
    tokens_per_minute: Count | None = Field(None, description="The shared quota.")
    near: Share = Field(0.8, description="At this share of the quota, the run that uses most is stopped.")
    tokens: Count | None = Field(None, description="The total for one conversation.")
    mode: Mode = Field("enforce", description="`observe` reports the trip and stops nothing.")

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        given = {
            name for name in ("service", "model", "conversation", "tokens_per_minute", "tokens") if getattr(self, name)
        }
        if given not in ({"service", "tokens_per_minute"}, {"model", "tokens_per_minute"}, {"conversation", "tokens"}):
            raise ValueError("a pool is a service or a model with tokens_per_minute, or a conversation with tokens")
        return self


class PoolUsage(NamedTuple):
    """What a run has used so far. Pools are charged the difference between two of these."""

    by_consumer: dict[tuple[str, str], int]
    of_conversation: int

    @classmethod
    def of(cls, run: Run) -> "PoolUsage":
        tokens = dict((spending := run.tally.spending).charged)
        for consumer, usage in spending.turns.usage_by_consumer.items():
            tokens[consumer] = max(usage.tokens, tokens.get(consumer, 0))
        return cls(tokens, sum(tokens.values()) if run.tally.conversation else 0)


class _Window:
    """The last minute of one quota."""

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
        while self._charges and abs(now - self._charges[0].at) >= _MINUTE:
            charge = self._charges.popleft()
            self.total -= charge.tokens
            self.by_run[charge.trace_id] -= charge.tokens
            if self.by_run[charge.trace_id] <= 0:
                del self.by_run[charge.trace_id]


class _Total(NamedTuple):
    """Of one conversation."""

    tokens: int
    until: float
    """When the spool lets go of its charges."""


class Pools:
    def __init__(self, pools: Sequence[Pool], spool: Spool, run_of: Callable[[bytes], Run], remember: float) -> None:
        self._pools = pools
        self._spool = spool
        self._run_of = run_of
        self._remember = remember
        self._windows: OrderedDict[str, _Window] = OrderedDict()
        self._conversations: OrderedDict[str, _Total] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._pools)

    def charge(self, run: Run, before: PoolUsage, now: float) -> Iterator[tuple[Run, TripDecision]]:
        """Yields the runs to stop, which need not include this one."""
        after = PoolUsage.of(run)
        if (tokens := after.of_conversation - before.of_conversation) and self._conversation_pool(run):
            name = f"conversation {run.tally.conversation}"
            self._conversations[name] = _Total(self._conversation_total(name, now) + tokens, now + self._remember)
            self._store(name, Charge(now, run.trace_id, tokens), now + self._remember)
        if trip_decision := self.check_conversation(run, now):
            yield run, trip_decision
        if run.tally.end / 1e9 <= now - _MINUTE:  # an exporter's backlog is no burst
            return
        for (service, model), total in after.by_consumer.items():
            if tokens := total - before.by_consumer.get((service, model), 0):
                for name, pool in self._quotas(service, model).items():
                    window = self._window(name, now)
                    window.add(charge := Charge(now, run.trace_id, tokens))
                    self._store(f"{name} {int(now // _MINUTE)}", charge, now + _MINUTE)
                    yield from self._heaviest_run(name, pool, window, now)

    def check_conversation(self, run: Run, now: float) -> TripDecision | None:
        pool = self._conversation_pool(run)
        if not (pool and pool.tokens) or _is_stopped(run, pool):
            return None
        if (total := self._conversation_total(f"conversation {run.tally.conversation}", now)) <= pool.tokens:
            return None
        message = f"The conversation's {total:,} tokens are over the limit of {pool.tokens:,}."
        breach = Breach(_CONVERSATION, pool.tokens, total, round(now * 1e9), message)
        return TripDecision(breach, pool.mode == "enforce")

    def reset_conversation(self, run: Run) -> None:
        """A lift starts the run's conversation afresh."""
        if self._conversation_pool(run):
            name = f"conversation {run.tally.conversation}"
            self._spool.release(_spool_id(name))
            self._conversations.pop(name, None)

    def _heaviest_run(self, name: str, pool: Pool, window: _Window, now: float) -> Iterator[tuple[Run, TripDecision]]:
        limit = pool.tokens_per_minute or 0
        near, unexplained = pool.near * limit, window.total
        if window.total < near:
            return
        for trace_id, used in heapq.nlargest(_HEAVIEST_CONSIDERED, window.by_run.items(), key=lambda item: item[1]):
            run = self._run_of(trace_id)
            if _is_stopped(run, pool) or run.has_root or run.breaker.lifted_at > now - _MINUTE:
                unexplained -= used
                continue
            # The tokens of a run that has ended stay in the window for a minute. No other is stopped for those alone.
            if unexplained >= near or used >= _SECOND_RUN_SHARE * limit:
                message = f"The {name} used {window.total:,} of {limit:,} tokens a minute, and this run {used:,}."
                breach = Breach(_QUOTA, limit, window.total, round(now * 1e9), message)
                yield run, TripDecision(breach, pool.mode == "enforce")
            return

    def _quotas(self, service: str, model: str) -> dict[str, Pool]:
        """For each of the two, the first pool that matches."""
        quotas: dict[str, Pool] = {}
        for pool in self._pools:
            if matches(pool.service, service):
                quotas.setdefault(f"service {service}", pool)
            if matches(pool.model, model):
                quotas.setdefault(f"model {model}", pool)
        return quotas

    def _conversation_pool(self, run: Run) -> Pool | None:
        conversation = run.tally.conversation
        return next((pool for pool in self._pools if conversation and matches(pool.conversation, conversation)), None)

    def _window(self, name: str, now: float) -> _Window:
        if name not in self._windows:
            window = self._windows[name] = _Window()
            for minute in (int(now // _MINUTE) - 1, int(now // _MINUTE)):
                for charge in self._stored(f"{name} {minute}"):
                    window.add(charge)
        _touch(self._windows, name)
        self._windows[name].slide(now)
        return self._windows[name]

    def _conversation_total(self, name: str, now: float) -> int:
        total = self._conversations.get(name)
        if total is None or total.until <= now:
            charges = self._stored(name)
            until = (charges[-1].at if charges else now) + self._remember
            total = self._conversations[name] = _Total(sum(charge.tokens for charge in charges), until)
        _touch(self._conversations, name)
        return total.tokens

    def _store(self, name: str, charge: Charge, until: float) -> None:
        self._spool.append(_spool_id(name), charge)
        self._spool.retain(_spool_id(name), Retention(until))

    def _stored(self, name: str) -> list[Charge]:
        return [record for _, record in self._spool.read(_spool_id(name)) if isinstance(record, Charge)]


def _is_stopped(run: Run, pool: Pool) -> bool:
    return bool(run.breaker.trip or (run.breaker.observed_trip and pool.mode == "observe"))


def _spool_id(name: str) -> bytes:
    """Longer than a trace id, so that no sender can name it."""
    return hashlib.sha256(name.encode()).digest()


def _touch(cache: OrderedDict[str, _Window] | OrderedDict[str, _Total], name: str) -> None:
    cache.move_to_end(name)
    if len(cache) > _MOST_CACHED:
        cache.popitem(last=False)
