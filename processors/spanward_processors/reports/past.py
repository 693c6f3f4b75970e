"""A run that is over, from a workspace or a recording: the pipeline's tally, and what a gateway said of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanward_processors.export import spans as own_spans
from spanward_processors.export.people import People
from spanward_processors.otlp.signals import Signal, logs_in, spans_in
from spanward_processors.otlp.values import as_count, as_text, plain_attributes
from spanward_processors.pipeline.intake import Intake
from spanward_processors.run.state import Run
from spanward_processors.run.verdict import BREAKER, ERROR, GUARDRAIL, SAMPLED

Requests = Sequence[tuple[Signal, bytes]]


@dataclass
class PastRun:
    run: Run
    requests: Requests
    source_has_every_run: bool = True
    """It comes from a place that has every run, as cold does and hot does not."""
    source_has_payloads: bool = True
    """It comes from a place that has the payloads of every sampled run, as hot does and cold does not."""
    read_people: Callable[[], People] = People
    """It is called only if they are asked for, since it may need the scrubber."""

    @classmethod
    def recounted(cls, intake: Intake, trace_id: bytes, requests: Requests) -> "PastRun":
        run = Run(trace_id)
        for signal, data in requests:
            intake.recount(run, signal, data)
        return cls(run, requests)

    @cached_property
    def spans(self) -> list[Span]:
        messages = (
            ExportTraceServiceRequest.FromString(data) for signal, data in self.requests if signal is Signal.TRACES
        )
        return [span for message in messages for span in spans_in(message)]

    @cached_property
    def _summary_spans(self) -> list[tuple[Span, dict[str, Any]]]:
        return [(span, plain_attributes(span.attributes)) for span in self.spans if span.name == own_spans.SUMMARY]

    @cached_property
    def _summaries(self) -> list[dict[str, Any]]:
        return [one for _, one in self._summary_spans if isinstance(one.get("spanward.reasons"), list)]

    @cached_property
    def logs(self) -> list[LogRecord]:
        return [log for signal, data in self.requests if signal is Signal.LOGS for log in logs_in(data)]

    @cached_property
    def people(self) -> People:
        return self.read_people()

    @property
    def service(self) -> str:
        return self.run.tally.service

    @property
    def agents(self) -> set[str]:
        tally = self.run.tally
        return {one.name for one in tally.agents.values()} | {turn.agent for turn in tally.spending.turns.in_order()}

    @property
    def is_agent_run(self) -> bool:
        return self.run.tally.shows_an_agent or bool(self.recorded("turns"))

    @property
    def is_summarized(self) -> bool:
        """Whether a gateway, which saw the whole run, has written a summary of it."""
        return bool(self._summaries)

    @cached_property
    def reasons(self) -> set[str]:
        if self.is_summarized:
            return self._listed("spanward.reasons")
        tally = self.run.tally
        seen = {ERROR: tally.failed, GUARDRAIL: tally.guardrail, BREAKER: bool(self.rules)}
        return {*self.run.reasons, *(reason for reason, holds in seen.items() if holds)}

    @property
    def is_kept_in_full(self) -> bool:
        """A rate may have left out a run that failed."""
        latest = self._summaries[-1] if self._summaries else {"spanward.sampling.thinned_out": self.run.is_thinned_out}
        return bool(self.reasons) and not latest.get("spanward.sampling.thinned_out")

    @property
    def findings(self) -> set[str]:
        return self._listed("spanward.findings") if self.is_summarized else set(self.run.findings.by_name)

    @cached_property
    def rules(self) -> set[str]:
        """The rules that aborted the run."""
        aborts = (plain_attributes(span.attributes) for span in self.spans if span.name == own_spans.ABORT)
        recorded = {as_text(one.get("spanward.breaker.rule")) for one in aborts}
        return recorded if recorded or self.is_summarized or not self.run.breaker.trip else {self.run.breaker.trip.rule}

    @property
    def is_unbiased(self) -> bool:
        """Whether the source would have this run whatever its outcome. The sample is chosen by trace id alone."""
        return self.source_has_every_run or SAMPLED in self.reasons

    @property
    def has_unbiased_payloads(self) -> bool:
        """Whether the source would have this run's payloads whatever its outcome."""
        return self.source_has_payloads and (
            SAMPLED in self.reasons or (self.source_has_every_run and not self.is_summarized)
        )

    def recorded(self, figure: str) -> float:
        """The highest value of that total in any summary, or zero."""
        values = (one.get(f"spanward.run.{figure}") for one in self._summaries)
        return max((value for value in values if isinstance(value, int | float) and 0 < value < 2**63), default=0)

    @cached_property
    def fullest_summary(self) -> tuple[Span, dict[str, Any]] | None:
        """The last of those that count the most tokens, with its attributes."""

        def tokens(summary: tuple[Span, dict[str, Any]]) -> int:
            return sum(as_count(summary[1].get(f"spanward.run.{kind}_tokens")) for kind in ("input", "output"))

        return max(reversed(self._summary_spans), key=tokens, default=None)

    def _listed(self, key: str) -> set[str]:
        return {as_text(name) for one in self._summaries if isinstance(one.get(key), list) for name in one[key]}
