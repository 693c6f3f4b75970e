"""Asks the gateway whether a trace may take its next step, and remembers the refusals."""

import asyncio
import copy
import hashlib
import json
import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args
from urllib.parse import urlencode

from opentelemetry.sdk.trace import ReadableSpan

from spanward_guard.errors import Aborted
from spanward_guard.forks import ProcessBound
from spanward_guard.gateway.connection import KEPT_CONNECTIONS, Connection, UnacceptableError, UnavailableError
from spanward_guard.gateway.outbox import Outbox

Step = Literal["model", "tool", "none"]
OnUnavailable = Literal["continue", "abort"]
Remaining = dict[str, float]

UNAVAILABLE = "unavailable"
GUARDRAIL = "guardrail"
_SKIP_SECONDS = 5.0
_REMEMBERED_TRACES = 10_000
_LONGEST_ID = 200


@dataclass(frozen=True)
class CheckpointRequest:
    trace_id: int
    step: Step
    call_id: str | None
    conversation: str | None

    def __post_init__(self) -> None:
        if self.step not in get_args(Step):
            raise ValueError(f"the step must be 'model', 'tool' or 'none', not {self.step!r}")

    def as_path(self) -> str:
        # A model call always gets an id, so that a request that is sent twice reserves one turn.
        call_id = self.call_id or (secrets.token_hex(8) if self.step == "model" else None)
        ids = {"call_id": call_id, "conversation_id": self.conversation}
        query = {name: _short(str(value)) for name, value in ids.items() if value}
        return f"/v1/checkpoint?trace_id={self.trace_id:032x}&{urlencode({'next': self.step} | query)}"


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_ID else hashlib.sha256(text.encode()).hexdigest()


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
        self._connection, self._on_unavailable, self._seconds = connection, on_unavailable, seconds
        self._refusals: dict[int, _Refusal] = {}
        self._skip_until = 0.0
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
        if time.monotonic() < self._skip_until:
            return self._without_gateway(request.trace_id)
        asked_at = time.perf_counter_ns()
        try:
            answer = self._exchange(self._connection, self.outbox, request)
        except UnavailableError as error:
            self._connection.note_outage(error)
            if self._on_unavailable == "continue":
                self._skip_until = time.monotonic() + _SKIP_SECONDS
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

    def _exchange(self, connection: Connection, outbox: Outbox, request: CheckpointRequest) -> Aborted | Remaining:
        path = request.as_path()
        ended: list[ReadableSpan] = outbox.of_trace(request.trace_id)
        try:
            body = connection.post(path, ended, self._seconds)
        except UnacceptableError:
            ended = []  # the periodic export sorts the good from the bad
            body = connection.post(path, ended, self._seconds)
        try:
            reply = json.loads(body)
            abort, remaining = reply["abort"], dict(reply.get("remaining", {}))
            refusal = abort and Aborted(abort["rule"], abort["limit"], abort["observed"], abort["message"])
        except (ValueError, LookupError, TypeError) as error:
            raise UnavailableError("its reply is not a checkpoint's") from error
        if reply.get("spans_stored"):
            outbox.forget(ended)
            connection.note_answer()
        return refusal or remaining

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
