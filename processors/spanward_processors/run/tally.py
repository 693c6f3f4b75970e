"""Adds up what the spans and log records of one run say."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Self

from msgspec import Struct, field
from msgspec.structs import replace
from opentelemetry.proto.resource.v1.resource_pb2 import Resource

from spanward_processors.base.effort import if_quick
from spanward_processors.base.matching import SERVICE, USER, Condition
from spanward_processors.conventions.calls import error_hash
from spanward_processors.conventions.info import (
    PROXY_SCOPE,
    USER_KEY,
    Agent,
    Check,
    CountedElsewhere,
    GuardSpan,
    MessageToolCall,
    Pairs,
    SpanInfo,
    Total,
    Usage,
)
from spanward_processors.otlp.values import key_values, plain_attributes
from spanward_processors.run.agents import Callers
from spanward_processors.run.ancestry import Ancestry
from spanward_processors.run.guard_activity import GuardActivity
from spanward_processors.run.prices import Pricer
from spanward_processors.run.records import Totals
from spanward_processors.run.reservations import Reservations
from spanward_processors.run.schema_state import SchemaState
from spanward_processors.run.shared import EMPTY, EMPTY_LIST, shared
from spanward_processors.run.tool_calls import ToolCalls
from spanward_processors.run.turns import Turns

# Bytes in memory, rounded up from tracemalloc's figures for recorded runs.
_RUN_WEIGHT, _SPAN_WEIGHT, _CALL_WEIGHT, _MENTION_WEIGHT = 2500, 150, 560, 600
_LONGEST_CACHED, _MOST_ERRORS, _MANY_REPORTS = 4000, 16, 100
_NOTHING = Totals()
_NO_PARENT = (b"", bytes(8))


class Spending(Struct, eq=False, gc=False):
    """What a run has spent since it began, or since its last lift."""

    _parents: Mapping[bytes, bytes]
    turns: Turns
    tool_calls: ToolCalls
    callers: Callers
    carried: Totals = _NOTHING
    """The totals of the run's earlier spans, which have expired from the spool."""
    reservations: Reservations = field(default_factory=Reservations)
    charged: dict[tuple[str, str], Usage] = EMPTY
    """By service and model, what pools were charged for spans that were counted but not stored."""
    reported: dict[bytes, Total] = EMPTY
    has_logged_calls: bool = False
    is_counted_elsewhere: bool = False
    """The proxy has counted its model calls in another run."""
    weight: int = 0
    """It grows with every call."""
    failure_weight: int = 0
    """The part of that which is of failed tool calls."""
    judged_weight: int = -1
    """What it was when the breaker last looked."""
    _of_reported: tuple[int, Totals] | None = None
    """The totals take a pass over `reported`, so they are kept with the size that the run then had."""

    @classmethod
    def new(cls, parents: Mapping[bytes, bytes], agents: Mapping[bytes, Agent]) -> Self:
        tool_calls = ToolCalls(turns := Turns())
        return cls(parents, turns, tool_calls, Callers(parents, agents, tool_calls, turns))

    def add(self, info: SpanInfo, pricer: Pricer) -> None:
        self.weight += _CALL_WEIGHT
        if info.model_call:
            if self.turns.add(info.model_call, pricer):
                self.reservations.close_oldest(answered=info.model_call.answered)
        elif call := info.tool_call:
            self.tool_calls.add(call)
            self.weight += (size := len(call.arguments or b"") + len(call.result or b"") + len(call.error or ""))
            if call.error is not None:
                self.failure_weight += _CALL_WEIGHT + size
        elif info.total and (info.total.is_call or info.total.usage.tokens):
            if info.total.is_call and not self.turns and info.total.id not in self.reported:
                self.reservations.close_oldest(answered=True)
            usage = pricer.total(info.total.model, info.total.usage, info.start, is_one_call=info.total.is_call)
            self.reported |= {info.total.id: replace(info.total, usage=usage)}
            self.has_logged_calls |= info.total.is_call

    @property
    def calls(self) -> int:
        return self.turns.answered + len(self.tool_calls)

    def usage_by_model(self, *, conclusive: bool) -> list[tuple[str, Usage]]:
        """Totals reported elsewhere count only once no model span with usage is to be expected."""
        if self.turns.tokens or self.is_counted_elsewhere or not conclusive:
            return [(model, usage) for (_, model), usage in self.turns.usage_by_consumer.items()]
        return [(total.model, total.usage) for total in self.distinct_totals()]

    def distinct_totals(self) -> list[Total]:
        """What is reported away from model spans, with no call counted twice."""
        logged = [total for total in self.reported.values() if total.is_call and total.usage.tokens]
        return logged or self._outermost_totals()

    def totals(self, *, conclusive: bool = True) -> Totals:
        if not (conclusive and len(self.reported) > _MANY_REPORTS):
            own = self._own_totals(conclusive=conclusive)
        elif self._of_reported and self._of_reported[0] == self.weight + len(self._parents):
            own = self._of_reported[1]
        else:
            self._of_reported = self.weight + len(self._parents), (own := self._own_totals(conclusive=True))
        return own if self.carried == _NOTHING else self.carried + own

    def _own_totals(self, *, conclusive: bool) -> Totals:
        calls = self.tool_calls
        turns = self.turns.answered if conclusive else self.turns.certain
        if conclusive and not turns and not self.turns:
            turns = sum(total.is_call for total in self.reported.values())
        read = written = 0
        cost, unpriced = 0.0, self.turns.without_usage if self.turns.tokens else 0
        for _, usage in self.usage_by_model(conclusive=conclusive):
            read, written, cost = read + usage.input, written + usage.output, cost + usage.cost
            unpriced += usage.costed < usage.input + usage.output
        unpriced = unpriced if read or written else turns
        return Totals(turns, read, written, len(calls.in_order), calls.failures, round(cost, 9), unpriced)

    def _outermost_totals(self) -> list[Total]:
        """A coordinator's total includes its subagents'."""
        totals = Ancestry(self._parents, self.reported)
        return [total for total in self.reported.values() if not totals.above(total.id)]


class Tally(Struct, eq=False, gc=False):
    parents: dict[bytes, bytes]
    """The parent's id for every span received, by span id."""
    agents: dict[bytes, Agent]
    spending: Spending
    before_lift: Totals = _NOTHING
    lifted: tuple[Spending, ...] = ()
    """What was spent before each lift. It is kept until the run settles and the metrics count it."""
    root_id: bytes = b""
    has_root: bool = False
    name: str = ""
    resource: bytes = b""
    conversation: str = ""
    start: int = 0
    end: int = 0
    root_end: int = 0
    start_before: int = 0
    """The earliest start among the spans that the spool has let go of."""
    failed: bool = False
    root_failed: bool = False
    errors: tuple[int, ...] = ()
    """The first few that differ, as in `SpanInfo.error`."""
    guardrail: bool = False
    hints_at_model: bool = False
    logs: int = 0
    log_digests: dict[bytes, None] = EMPTY
    proxied_spans: int = 0
    randomness: int | None = None
    outcomes: dict[Condition, bool] = EMPTY
    attributes: Mapping[str, str] = EMPTY
    """The first value of the user, and of each attribute that the policy needs. It is replaced, never changed."""
    checks: list[Check] = EMPTY_LIST
    guard_activity: GuardActivity | None = None
    schema_state: SchemaState | None = None
    deferred: tuple[Callable[["Tally"], None], ...] = ()
    """What was too slow to do as its spans came. A thread does it before the run is judged."""
    id: str = ""
    """Set by a checkpoint, so that the agent can tell when the tally has been rebuilt."""
    _by_model_before_lift: Mapping[str, Usage] = EMPTY
    _other_weight: int = 0
    _has_called_model: bool = False

    @classmethod
    def new(cls) -> Self:
        parents: dict[bytes, bytes] = {}
        agents: dict[bytes, Agent] = {}
        return cls(parents, agents, Spending.new(parents, agents))

    def add(self, info: SpanInfo, pricer: Pricer) -> None:
        if info.span_id:
            self.parents[info.span_id] = info.parent_id
            if info.origin.scope == PROXY_SCOPE:
                self.proxied_spans += 1
            if (awaited := self.spending.callers.awaited) and info.span_id in awaited:
                calls = self.spending.tool_calls
                calls.changed_since = min(calls.changed_since, awaited.pop(info.span_id))
            if info.end > self.end:
                self.end = info.end
            if info.start < self.start or info.parent_id in _NO_PARENT or not self.start:
                self._note_root_and_start(info)
        if info.model_call or info.tool_call or info.total:
            self.spending.add(info, pricer)
            # A run belongs to the service that calls the model, not to the web server in front of it.
            if not self._has_called_model and info.model_call:
                self.resource, self._has_called_model = info.origin.pruned.resource, True
        elif info.hints_at_model:
            self.hints_at_model = True
        if info.role:
            self._add_role(info.span_id, info.role)
        if info.failed or info.guardrail or info.conversation or info.outcomes or info.randomness is not None:
            self._note(info)
        if info.attributes:
            self.learn(info.attributes)

    def learn(self, attributes: Pairs) -> None:
        had_user = USER in self.attributes
        for key, value in attributes:
            if key not in self.attributes and not (had_user and key == USER_KEY):
                self.attributes = {**self.attributes, key: value}
                if key == SERVICE and not self.resource:
                    self.resource = Resource(attributes=key_values({key: value})).SerializeToString()

    def read_messages(self, infos: Sequence[SpanInfo]) -> None:
        if self.deferred or (told := if_quick(lambda: _mentions_in(infos))) is None:
            self.deferred += (lambda tally: tally._add_mentions(_mentions_in(infos)),)
        else:
            self._add_mentions(told)

    def finish_deferred(self) -> None:
        if deferred := self.deferred:
            self.deferred = ()
            for work in deferred:
                work(self)

    def _add_mentions(self, told: Iterable[tuple[MessageToolCall, SpanInfo]]) -> None:
        spending = self.spending
        for mention, info in told:
            failures = spending.tool_calls.failures
            spending.tool_calls.mention(mention, info)
            spending.weight += (weight := _MENTION_WEIGHT + len(mention.arguments or b"") + len(mention.result or b""))
            if spending.tool_calls.failures > failures:
                spending.failure_weight += weight
                self._note_error(error_hash(mention.name, mention.error or ""))
            self.failed = self.failed or spending.tool_calls.failures > 0

    def _note_error(self, error: int) -> None:
        self.failed = True
        if error not in self.errors and len(self.errors) < _MOST_ERRORS:
            self.errors += (error,)

    def _add_role(self, span_id: bytes, role: Agent | Check | GuardSpan | CountedElsewhere) -> None:
        self._other_weight += _CALL_WEIGHT
        if isinstance(role, Agent):
            self.agents[span_id] = role
        elif isinstance(role, Check):
            self.checks += [role]
        elif isinstance(role, CountedElsewhere):
            self.spending.is_counted_elsewhere = True
        else:
            self.guard_activity = self.guard_activity or GuardActivity()
            self.guard_activity.add(role)

    def _note(self, info: SpanInfo) -> None:
        if info.failed:
            self._note_error(info.error)
        self.guardrail |= info.guardrail
        self.conversation = self.conversation or info.conversation
        if self.randomness is None:
            self.randomness = info.randomness
        for condition, is_met in info.outcomes:
            if is_met or condition not in self.outcomes:
                self.outcomes |= {condition: is_met}

    def _note_root_and_start(self, info: SpanInfo) -> None:
        """Until the root comes, the earliest span stands in for it."""
        is_root = info.parent_id in _NO_PARENT
        if is_root or not self.root_id:
            self.name, self.root_id = shared(info.name[:200]), info.span_id if is_root else b""
            if not self._has_called_model:
                self.resource = info.origin.pruned.resource
        if is_root:
            self.has_root = True
            self.root_failed, self.root_end = self.root_failed or info.failed, info.end
        self.start = min(self.start or info.start, info.start or self.start)

    @property
    def weight(self) -> int:
        weight = _RUN_WEIGHT + _SPAN_WEIGHT * len(self.parents) + self.spending.weight + self._other_weight
        weight += _SPAN_WEIGHT * (len(self.log_digests) + len(self.spending.reservations.call_ids))
        return weight + self.schema_state.weight + self.schema_state.held if self.schema_state else weight

    @property
    def service(self) -> str:
        return _service_in(self.resource) if len(self.resource) > _LONGEST_CACHED else _cached_service_in(self.resource)

    @property
    def user(self) -> str:
        return self.attributes.get(USER, "")

    @property
    def agent(self) -> str:
        """The outermost one's name. Where no agent has a span of its own, the model calls may name one."""
        if self.agents:
            return max(self.agents.values()).name
        return next((turn.agent for turn in self.spending.turns.in_order()), "")

    @property
    def shows_an_agent(self) -> bool:
        """Whether the spans so far are an agent's and not, say, a web server's."""
        spending = self.spending
        has_calls = spending.turns or spending.tool_calls or spending.reported
        return bool(has_calls or self.agents or self.guard_activity)

    @property
    def misses_model_calls(self) -> bool:
        """It looks like an agent's run, and none of its spans is known as a model call."""
        spending = self.spending
        if spending.turns or spending.has_logged_calls or spending.is_counted_elsewhere:
            return False
        if spending.carried.turns or self.lifted:
            return False
        return bool(
            self.hints_at_model or spending.reported or self.is_guarded or (self.agents and spending.tool_calls)
        )

    @property
    def is_guarded(self) -> bool:
        return bool(self.spending.reservations or self.guard_activity)

    @property
    def first_start(self) -> int:
        return min(self.start_before or self.start, self.start or self.start_before)

    @property
    def seconds(self) -> float:
        return max(self.end - self.start, 0) / 1e9 if self.start else 0

    @property
    def end_of_work(self) -> int:
        """A recovery or a person's decision may come hours after the agent's work, and is no part of that."""
        return self.root_end if self.guard_activity and self.guard_activity.recovered_at >= self.end else self.end

    @property
    def outermost_id(self) -> bytes:
        """The root; or, while that is still running, the highest span that is known of."""
        if self.root_id:
            return self.root_id
        span_id = next(iter(self.parents), b"")
        for _ in self.parents:  # bounded, for ids that form a loop
            if span_id not in self.parents:
                break
            span_id = self.parents[span_id]
        return span_id

    def totals(self) -> Totals:
        spent = self.spending.totals()
        if not (spent.turns or spent.tokens) and self.misses_model_calls:
            spent = replace(spent, unpriced=1)
        return spent if self.before_lift == _NOTHING else self.before_lift + spent

    def usage_by_model(self) -> dict[str, Usage]:
        """Lifts included. It lacks the spans that the spool has let go of."""
        by_model = dict(self._by_model_before_lift)
        for model, usage in self.spending.usage_by_model(conclusive=True):
            by_model[model] = by_model[model] + usage if model in by_model else usage
        return by_model

    def start_afresh(self) -> None:
        self.finish_deferred()
        self.before_lift, self._by_model_before_lift = self.before_lift + self.spending.totals(), self.usage_by_model()
        self.lifted += (self.spending,)
        self.spending = Spending.new(self.parents, self.agents)


def _mentions_in(infos: Iterable[SpanInfo]) -> list[tuple[MessageToolCall, SpanInfo]]:
    """Messages that cannot be read cost only themselves: their span may have been acknowledged by now."""
    told = []
    for info in infos:
        with suppress(Exception):
            told += [(mention, info) for mention in info.mentions()] if info.mentions else []
    return told


def _service_in(resource: bytes) -> str:
    return str(plain_attributes(Resource.FromString(resource).attributes).get("service.name", ""))


_cached_service_in = lru_cache(maxsize=256)(_service_in)
