"""One attempt at a goal: a span, and the checkpoints inside it."""

import time
from contextlib import ExitStack
from contextvars import ContextVar
from types import TracebackType

from opentelemetry import trace
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

from spanward_guard.errors import Aborted
from spanward_guard.gateway.checkpoints import Checkpoints, Question, Remaining, Step

current_run: ContextVar["Run | None"] = ContextVar("spanward_run", default=None)


class Run:
    """Made by `Guard.run`, for use in `with` or `async with`."""

    def __init__(self, checkpoints: Checkpoints, tracer: trace.Tracer, goal: str, conversation: str | None) -> None:
        self._checkpoints, self._tracer, self._goal, self._conversation = checkpoints, tracer, goal, conversation
        self._trace_id = 0

    @property
    def trace_id(self) -> str:
        return f"{self._trace_id:032x}"

    def checkpoint(self, step: Step, *, call_id: str | None = None) -> Remaining:
        """Returns what is left of each limit, or raises `Aborted`."""
        return self._checkpoints.ask(Question(self._trace_id, step, call_id, self._conversation))

    async def acheckpoint(self, step: Step, *, call_id: str | None = None) -> Remaining:
        return await self._checkpoints.ask_async(Question(self._trace_id, step, call_id, self._conversation))

    def __enter__(self) -> "Run":
        span = self._tracer.start_span("spanward.run", attributes={"spanward.content.goal": self._goal})
        if not span.get_span_context().is_valid:  # nothing records spans, but the gateway still needs an id
            ids, sampled = RandomIdGenerator(), trace.TraceFlags(trace.TraceFlags.SAMPLED)
            span = trace.NonRecordingSpan(
                trace.SpanContext(ids.generate_trace_id(), ids.generate_span_id(), False, sampled)
            )
        self._trace_id, self._opened_at = span.get_span_context().trace_id, time.perf_counter_ns()
        self._opened = ExitStack()
        self._opened.enter_context(trace.use_span(span, end_on_exit=True))
        self._opened.callback(current_run.reset, current_run.set(self))
        self._opened.push(self._raise_refusal)
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, at: TracebackType | None) -> None:
        self._opened.__exit__(kind, error, at)

    async def __aenter__(self) -> "Run":
        return self.__enter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, at: TracebackType | None
    ) -> None:
        self.__exit__(kind, error, at)

    def _raise_refusal(self, kind: type[BaseException] | None, error: BaseException | None, _: object) -> None:
        """Frameworks swallow an abort, or wrap it in an exception of their own."""
        refusal = self._checkpoints.refusal(self._trace_id, since=self._opened_at)
        if refusal and kind is not Aborted and isinstance(error, Exception | None):
            raise refusal from error
