"""The agents at work in each trace. Their spans reach the gateway only at the end, too late to choose a budget."""

import threading
from weakref import WeakValueDictionary

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor

from spanward_guard.forks import ProcessBound

_NAME_KEYS = ("gen_ai.agent.name", "agent.name", "ai.telemetry.functionId")
_KIND_KEYS = (
    "gen_ai.operation.name",
    "openinference.span.kind",
    "traceloop.span.kind",
    "langfuse.observation.type",
    "mlflow.spanType",
)
_AGENT_KINDS = ("agent", "invoke_agent", "create_agent")
_OPENINFERENCE_LANGCHAIN = "openinference.instrumentation.langchain"
_REMEMBERED_TRACES = 10_000


class OpenSpans(ProcessBound, SpanProcessor):
    def __init__(self) -> None:
        # Weak, since a framework may drop a span without ending it.
        self._by_trace: dict[int, WeakValueDictionary[int, Span]] = {}
        super().__init__()

    def start_afresh(self) -> None:
        self._lock = threading.RLock()  # the garbage collector may end a span while this is held

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        with self._lock:
            self._by_trace.setdefault(span.context.trace_id, WeakValueDictionary())[span.context.span_id] = span
            if len(self._by_trace) > _REMEMBERED_TRACES:
                del self._by_trace[next(iter(self._by_trace))]

    def on_end(self, span: ReadableSpan) -> None:
        with self._lock:
            if (spans := self._by_trace.get(span.context.trace_id)) is not None:
                spans.pop(span.context.span_id, None)
                if not spans:
                    self._by_trace.pop(span.context.trace_id, None)

    def agents(self, trace_id: int) -> list[str]:
        """The earliest first. Spans are read when asked, as attributes are often set after the start."""
        with self._lock:
            references = spans.valuerefs() if (spans := self._by_trace.get(trace_id)) else []
        return [name for reference in references if (span := reference()) and (name := _agent_of(span))]


def _agent_of(span: Span) -> str:
    """As the gateway will read it: the agent's name, or else an agent span's name."""
    attributes = span.attributes or {}
    for key in _NAME_KEYS:
        if name := attributes.get(key):
            return str(name)
    # MLflow's values are JSON.
    is_agent = any(str(attributes.get(key)).strip('"').lower() in _AGENT_KINDS for key in _KIND_KEYS)
    if span.instrumentation_scope and span.instrumentation_scope.name == _OPENINFERENCE_LANGCHAIN:
        is_agent = "agent" in span.name.lower()  # its own rule, which it applies only at the end
    return span.name if is_agent else ""
