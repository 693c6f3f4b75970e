"""Adds runs up into the tables of a report. Memory grows with the rows, not with the runs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from statistics import median

from spanward_processors.export.people import People
from spanward_processors.reports.failures import Cause, causes
from spanward_processors.reports.past import PastRun
from spanward_processors.reports.spending import Expense

Value = str | int | float | datetime | None

_MINUTE = 60 * 10**9
_SPENT = ("runs", "turns", "failed_calls", "input_tokens", "cached_tokens", "output_tokens", "cost", "unpriced_tokens")


@dataclass(frozen=True)
class Table:
    columns: tuple[str, ...]
    rows: list[tuple[Value, ...]]

    def as_objects(self) -> list[dict[str, Value]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]


@dataclass(slots=True)
class _Sum:
    runs: int = 0
    turns: int = 0
    failed_calls: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    """Of the calls whose cost is known."""
    unpriced_tokens: int = 0
    heaviest: tuple[int, bytes] = (0, b"")
    """The tokens and the id of the run that used most."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def add_run(self, trace_id: bytes, spent: Iterable[Expense]) -> None:
        self.runs, before = self.runs + 1, self.tokens
        for one in spent:
            self.turns += one.turns
            self.failed_calls += one.failed_calls
            self.input_tokens += one.usage.input
            self.cached_tokens += one.usage.cached
            self.output_tokens += one.usage.output
            self.unpriced_tokens += one.usage.tokens - one.usage.costed
            if one.usage.costed:
                self.cost = (self.cost or 0.0) + one.usage.cost
        self.heaviest = max(self.heaviest, (self.tokens - before, trace_id))

    def cells(self) -> tuple[Value, ...]:
        return tuple(round(self.cost, 9) if name == "cost" and self.cost else getattr(self, name) for name in _SPENT)


class Tables:
    def __init__(self, by: Sequence[str], scrubbed: Callable[[str], str]) -> None:
        """`by` has some of service, agent, model, user and conversation. Every name goes through `scrubbed`."""
        self._scrubbed = scrubbed
        self.unmeasured_runs = self.unsettled_runs = 0
        self._by, self._total = tuple(by), _Sum()
        self._users: dict[str, str] = {}
        """By their hash, those whose id is metadata in some run."""
        self._groups, self._minutes = defaultdict[tuple[str, ...], _Sum](_Sum), defaultdict[int, _Sum](_Sum)
        self._failures = Counter[tuple[str, Cause]]()
        self._latest: dict[tuple[str, Cause], tuple[int, bytes]] = {}
        self._sizes = defaultdict[str, Counter[str]](Counter)

    @property
    def runs(self) -> int:
        return self._total.runs

    @property
    def unpriced_tokens(self) -> int:
        return self._total.unpriced_tokens

    def add(self, past: PastRun, spent: list[Expense]) -> None:
        trace_id, service = past.run.trace_id, self._scrubbed(past.service)
        people = past.people if "user" in self._by or "conversation" in self._by else People()
        of_run = {"user": people.user_hash, "conversation": people.conversation}
        if people.user != people.user_hash:
            self._users[people.user_hash] = people.user
        if spent or past.is_agent_run:
            self._total.add_run(trace_id, spent)
        groups, minutes = defaultdict[tuple[str, ...], list[Expense]](list), defaultdict[int, list[Expense]](list)
        for one in spent:
            names = (of_run[name] if name in of_run else self._scrubbed(getattr(one, name)) for name in self._by)
            groups[tuple(names)].append(one)
            minutes[one.at // _MINUTE].append(one)
        for group, own in groups.items():
            self._groups[group].add_run(trace_id, own)
        for minute, own in minutes.items():
            self._minutes[minute].add_run(trace_id, own)
        for cause in {Cause(*map(self._scrubbed, cause)) for cause in causes(past)}:
            self._failures[key := (service, cause)] += 1
            self._latest[key] = max(self._latest.get(key, (0, b"")), (past.run.tally.start, trace_id))
        self.unsettled_runs += not (past.is_summarized or past.source_has_every_run)
        self._measure(past, service)

    def total(self) -> Table:
        return Table(_SPENT, [self._total.cells()])

    def usage(self) -> Table:
        ranked = sorted(self._groups.items(), key=lambda item: (-(item[1].cost or 0), -item[1].tokens, item[0]))
        rows = [(*(self._users.get(name, name) for name in group), *spent.cells()) for group, spent in ranked]
        return Table((*self._by, *_SPENT), rows)

    def bursts(self) -> Table:
        """Every minute in which a model was called, the busiest first."""
        usual = median([spent.tokens for spent in self._minutes.values()] or [0])
        rows: list[tuple[Value, ...]] = [
            (
                datetime.fromtimestamp(minute * 60, UTC),
                *spent.cells(),
                round(spent.tokens / usual, 2) if usual else None,
                spent.heaviest[1].hex(),
            )
            for minute, spent in sorted(self._minutes.items(), key=lambda item: (-item[1].tokens, item[0]))
        ]
        return Table(("minute", *_SPENT, "times_median", "heaviest_run"), rows)

    def failures(self) -> Table:
        ranked = sorted(self._failures.items(), key=lambda item: (-item[1], item[0]))
        rows: list[tuple[Value, ...]] = [
            (service, *cause, runs, self._latest[service, cause][1].hex()) for (service, cause), runs in ranked
        ]
        return Table(("service", *Cause._fields, "runs", "latest_run"), rows)

    def pruning(self) -> Table:
        columns = ("runs", "pruned_runs", "received_bytes", "kept_bytes", "saved_bytes")
        ranked = sorted(self._sizes.items(), key=lambda item: (-item[1]["saved_bytes"], item[0]))
        return Table(("service", *columns), [(service, *(sums[one] for one in columns)) for service, sums in ranked])

    def _measure(self, past: PastRun, service: str) -> None:
        whole, pruned = past.run.metering.payload_bytes, past.run.metering.metadata_bytes
        if past.is_summarized:
            whole, pruned = int(past.recorded("payload_bytes")), int(past.recorded("metadata_bytes"))
        if not whole:
            self.unmeasured_runs += 1
            return
        kept = whole if past.is_kept_in_full else pruned
        self._sizes[service].update(
            runs=1,
            pruned_runs=int(not past.is_kept_in_full),
            received_bytes=whole,
            kept_bytes=kept,
            saved_bytes=whole - kept,
        )
