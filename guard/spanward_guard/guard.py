"""The one object that an agent's code holds."""

import ssl
from collections.abc import Mapping

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from spanward_guard.gateway.address import find_address
from spanward_guard.gateway.checkpoints import Checkpoints, OnUnavailable, Question, Remaining, Step
from spanward_guard.gateway.connection import Connection
from spanward_guard.run import Run, current_run


class Guard:
    def __init__(
        self,
        endpoint: str | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        tls: ssl.SSLContext | None = None,
        on_unavailable: OnUnavailable = "continue",
        timeout_seconds: float = 2.0,
    ) -> None:
        address = find_address(endpoint, headers, tls)
        self._checkpoints = Checkpoints(Connection(address) if address else None, on_unavailable, timeout_seconds)
        self._tracer = trace.get_tracer("spanward_guard")
        self._providers: list[TracerProvider] = []

    def instrument(self, tracer_provider: TracerProvider) -> None:
        """Exports the provider's spans to the gateway, and hands over the ended ones at each checkpoint."""
        if tracer_provider in self._providers:
            return
        self._providers.append(tracer_provider)
        self._tracer = tracer_provider.get_tracer("spanward_guard")
        if self._checkpoints.outbox:
            tracer_provider.add_span_processor(self._checkpoints.outbox)

    def run(self, goal: str = "", *, conversation: str | None = None) -> Run:
        return Run(self._checkpoints, self._tracer, goal, conversation)

    def checkpoint(self, step: Step, *, call_id: str | None = None) -> Remaining:
        """Asks for the current run, or else the current trace. Returns what is left, or raises `Aborted`."""
        return self._checkpoints.ask(_question(step, call_id))

    async def acheckpoint(self, step: Step, *, call_id: str | None = None) -> Remaining:
        return await self._checkpoints.ask_async(_question(step, call_id))


def _question(step: Step, call_id: str | None) -> Question:
    if run := current_run.get():
        return Question(run._trace_id, step, call_id, run._conversation)
    return Question(trace.get_current_span().get_span_context().trace_id, step, call_id, None)
