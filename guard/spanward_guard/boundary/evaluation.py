"""The span of one check, and the event with its result, as OpenTelemetry's GenAI conventions have them."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

from opentelemetry.trace import Span

from spanward_guard.telemetry import Telemetry, prefixed


@dataclass(frozen=True)
class Place:
    """Where content is checked."""

    kind: Literal["prompt", "handoff", "tool_arguments", "tool_result", "tool_error"]
    tool: str = ""


@dataclass(frozen=True)
class Evaluation:
    span: Span
    name: str
    started: float = field(default_factory=time.perf_counter)

    def record(
        self, label: Literal["pass", "fail", "error", "skipped"], reason: str = "", score: float | None = None
    ) -> None:
        """The gateway keeps a run that has the label `fail`."""
        result = {"name": self.name, "score.label": label, "score.value": score, "explanation": reason or None}
        attributes = {f"gen_ai.evaluation.{key}": value for key, value in result.items() if value is not None}
        latency = prefixed("guardrail", {"latency_ms": (time.perf_counter() - self.started) * 1000})
        self.span.add_event("gen_ai.evaluation.result", attributes | latency)


@contextmanager
def evaluating(
    telemetry: Telemetry, kind: str, name: str, place: Place, *, inline: bool = True, enforced: bool = True
) -> Iterator[Evaluation]:
    attributes: dict[str, Any] = {
        "gen_ai.operation.name": "apply_guardrail",
        "gen_ai.guardian.name": name,
        "gen_ai.security.target.type": place.kind,
        **({"gen_ai.tool.name": place.tool} if place.tool else {}),
        **prefixed("guardrail", {"inline": inline, "enforced": enforced}),
    }
    with telemetry.span(kind, attributes) as span:
        yield Evaluation(span, name)
