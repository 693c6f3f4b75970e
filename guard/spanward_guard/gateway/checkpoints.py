"""Asks the gateway whether a trace may take its next step, and remembers the refusals."""

import asyncio
import copy
import hashlib
import json
import secrets
import threading
import time
from collections import deque
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, get_args
from urllib.parse import urlencode

from spanward_guard.errors import Aborted
from spanward_guard.forks import ProcessBound
from spanward_guard.gateway.backlog import Backlog, body_of, in_batches
from spanward_guard.gateway.connection import KEPT_CONNECTIONS, Connection, UnacceptableError, UnavailableError
from spanward_guard.gateway.open_spans import OpenSpans
from spanward_guard.gateway.outbox import Outbox

Step = Literal["model", "tool", "none"]
OnUnavailable = Literal["continue", "abort"]
Remaining = dict[str, float]

UNAVAILABLE = "unavailable"
GUARDRAIL = "guardrail"
_SKIP_SECONDS = 5.0
_REMEMBERED_TRACES = 10_000
_LONGEST_ID = 200
_MOST_TALLIES = 3
_LONGEST_AGENTS_QUERY, _LONGEST_ATTRIBUTES_QUERY = 3000, 2500
"""Servers refuse a request line of about 8,000 bytes."""


@dataclass(frozen=True)
class CheckpointRequest:
    trace_id: int
    step: Step
    call_id: str | None
    conversation: str | None
    agent: str | None = None
    attributes: tuple[tuple[str, str], ...] = ()

    def __post_init__(self) -> None:
        if self.step not in get_args(Step):
            raise ValueError(f"the step must be 'model', 'tool' or 'none', not {self.step!r}")

    def as_path(self, tally_id: str, open_agents: list[str]) -> str:
        # A model call always gets an id, so that a request that is sent twice reserves one turn.
        call_id = self.call_id or (secrets.token_hex(8) if self.step == "model" else None)
        ids = {"call_id": call_id, "conversation_id": self.conversation, "tally_id": tally_id}
        query = {name: _short(str(value)) for name, value in ids.items() if value}
        agents = _agents_query([self.agent, *open_agents] if self.agent else open_agents)
        named = [("attribute", f"{key}={value}") for key, value in self.attributes]
        encoded = urlencode([("next", self.step), *query.items(), *named], errors="replace")
        return f"/v1/checkpoint?trace_id={self.trace_id:032x}&{encoded}{agents}"


def run_attributes(user: str | None, attributes: Mapping[str, object] | None) -> dict[str, str]:
    """As text, in the form that the gateway gives a span's values."""
    given = {**(attributes or {}), **({} if user is None else {"user.id": user})}
    texts = {
        str(key): str(value).lower() if isinstance(value, bool) else str(value)[:_LONGEST_ID]
        for key, value in given.items()
        if value is not None
    }
    if not all(key and "=" not in key for key in texts):
        raise ValueError("an attribute's key must not be empty or hold a `=`")
    if len(urlencode(texts, errors="replace")) > _LONGEST_ATTRIBUTES_QUERY:
        raise ValueError("the run's attributes are too long; name only those that the gateway's policy asks about")
    return texts


def _agents_query(names: list[str]) -> str:
    query = ""
    for name in dict.fromkeys(names):
        more = "&" + urlencode({"agent": str(name)[:_LONGEST_ID]}, errors="replace")
        if len(query) + len(more) <= _LONGEST_AGENTS_QUERY:
            query += more
    return query


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_ID else hashlib.sha256(text.encode()).hexdigest()


class _Reply(NamedTuple):
    abort: Aborted | None
    remaining: Remaining
    spans_stored: bool
    tally_id: str


def _parse(body: bytes) -> _Reply:
    try:
        reply = json.loads(body)
        abort, remaining = reply["abort"], dict(reply.get("remaining", {}))
        refusal = Aborted(abort["rule"], abort["limit"], abort["observed"], abort["message"]) if abort else None
        return _Reply(refusal, remaining, bool(reply.get("spans_stored")), str(reply.get("tally_id", "")))
    except (ValueError, LookupError, TypeError) as error:
        raise UnavailableError("its reply is not a checkpoint's") from error


class _Refusal(NamedTuple):
    abort: Aborted
    at: int


class Checkpoints(ProcessBound):
    def __init__(self, connection: Connection | None, on_unavailable: OnUnavailable, seconds: float) -> None:
        if on_unavailable not in get_args(OnUnavailable):
            raise ValueError(f"on_unavailable must be 'continue' or 'abort', not {on_unavailable!r}")
        if on_unavailable == "abort" and not connection:
            raise ValueError("on_unavailable='abort' needs the gateway's endpoint")
        if seconds <= 0:
            raise ValueError("timeout_seconds must be above zero")
        self.outbox = Outbox(connection) if connection else None
        self.open_spans = OpenSpans()
        self._connection, self._on_unavailable, self._seconds = connection, on_unavailable, seconds
        self._refusals: dict[int, _Refusal] = {}
        self._skip_until: dict[int, float] = {}
        super().__init__()

    def start_afresh(self) -> None:
        self._lock = threading.Lock()
        # Not the loop's own executor, which an agent's blocking tools may fill.
        self._threads = ThreadPoolExecutor(KEPT_CONNECTIONS, "spanward-checkpoint")

    def ask(self, request: CheckpointRequest) -> Remaining:
        if (block := self.refusal(request.trace_id)) and block.rule == GUARDRAIL:
            raise self.refuse(request.trace_id, block)
        if not (self._connection and self.outbox and request.trace_id):
            return {}
        if time.monotonic() < self._skip_until.get(request.trace_id, 0):
            return self._without_gateway(request.trace_id)
        asked_at = time.perf_counter_ns()
        try:
            answer = self._exchange(self._connection, self.outbox.backlog, request)
        except UnavailableError as error:
            self._connection.note_outage(error)
            if self._on_unavailable == "continue":
                self._skip(request.trace_id)
            return self._without_gateway(request.trace_id)
        if isinstance(answer, Aborted):
            raise self.refuse(request.trace_id, answer)
        self._note_lift(request.trace_id, asked_at)
        return answer

    async def ask_async(self, request: CheckpointRequest) -> Remaining:
        if not self._connection:
            return self.ask(request)
        return await asyncio.get_running_loop().run_in_executor(self._threads, self.ask, request)

    def refusal(self, trace_id: int, since: int = 0) -> Aborted | None:
        """The trace's standing refusal, if it was last given after `since` on `time.perf_counter_ns`."""
        refusal = self._refusals.get(trace_id)
        return copy.copy(refusal.abort) if refusal and refusal.at >= since else None

    def _exchange(self, connection: Connection, backlog: Backlog, request: CheckpointRequest) -> Aborted | Remaining:
        """Hands over the trace's uncounted spans in batches. The last one goes with the question."""
        agents = self.open_spans.agents(request.trace_id)
        for _ in range(_MOST_TALLIES):
            spans, tally_id = backlog.uncounted(request.trace_id)
            batches = deque(in_batches(spans))
            while True:
                batch = batches.popleft() if batches else []
                asked = replace(request, step="none", call_id=None) if batches else request
                try:
                    reply = _parse(connection.post(asked.as_path(tally_id, agents), body_of(batch), self._seconds))
                except UnacceptableError as why:
                    batches.extendleft(reversed(backlog.in_place_of(batch, why)))
                    continue
                if reply.spans_stored:
                    backlog.forget(batch)
                    if batch or not tally_id:  # or else the push-back may well go on
                        connection.note_answer()
                if tally_id or not reply.spans_stored:
                    backlog.note_counted(request.trace_id, batch, reply.tally_id)
                if reply.abort:
                    return reply.abort
                if tally_id and tally_id != reply.tally_id:
                    break  # the gateway has lost the counts of the spans that were left out
                if not batches:
                    return reply.remaining
                tally_id = reply.tally_id
        raise UnavailableError("it keeps losing the counts of spans that it has not stored")

    def _skip(self, trace_id: int) -> None:
        """For this trace alone, since the others may belong to cluster members that are well."""
        with self._lock:
            self._skip_until.pop(trace_id, None)
            self._skip_until[trace_id] = time.monotonic() + _SKIP_SECONDS
            if len(self._skip_until) > _REMEMBERED_TRACES:
                del self._skip_until[next(iter(self._skip_until))]

    def _without_gateway(self, trace_id: int) -> Remaining:
        """An outage lifts no abort."""
        if standing := self.refusal(trace_id):
            raise self.refuse(trace_id, standing)
        if self._on_unavailable == "abort":
            raise self.refuse(trace_id, Aborted(UNAVAILABLE, message="The Spanward gateway is unavailable."))
        return {}

    def refuse(self, trace_id: int, abort: Aborted) -> Aborted:
        """Remembers the refusal, and returns the exception to raise."""
        with self._lock:
            self._refusals[trace_id] = _Refusal(abort, time.perf_counter_ns())
            if len(self._refusals) > _REMEMBERED_TRACES:
                del self._refusals[next(iter(self._refusals))]
        return copy.copy(abort)  # the one that is raised gathers a traceback, which would pin the agent's frames

    def _note_lift(self, trace_id: int, asked_at: int) -> None:
        """Only a checkpoint that was sent after the refusal shows that a person has lifted it."""
        with self._lock:
            refusal = self._refusals.get(trace_id)
            if refusal and refusal.at < asked_at and refusal.abort.rule not in (UNAVAILABLE, GUARDRAIL):
                del self._refusals[trace_id]
