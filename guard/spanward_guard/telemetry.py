"""The guard's own spans. Names, ids and states go in their own namespaces, and all else under `spanward.content.`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from opentelemetry import context, trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

from spanward_guard.binding import without_tokens

_LONGEST_ERROR = 2000
_SAMPLED = trace.TraceFlags(trace.TraceFlags.SAMPLED)


class Telemetry:
    def __init__(self) -> None:
        self.provider: trace.TracerProvider | None = None
        self._tracer = trace.get_tracer("spanward_guard")

    def use(self, provider: trace.TracerProvider) -> None:
        self.provider, self._tracer = provider, provider.get_tracer("spanward_guard")

    @cached_property
    def _from_environment(self) -> Resource:
        return Resource.create()

    def agent(self) -> dict[str, str]:
        """The agent's name and version, as OpenTelemetry has them."""
        resource = getattr(self.provider or trace.get_tracer_provider(), "resource", None) or self._from_environment
        name, version = (str(resource.attributes.get(f"service.{key}", "")) for key in ("name", "version"))
        return {"agent": name, "version": version}

    @contextmanager
    def span(
        self, name: str, attributes: Mapping[str, Any], under: Mapping[str, Any] | None = None
    ) -> Iterator[trace.Span]:
        """`under` is a parent, as `ids_of` gives it. The span has a trace id even if nothing records it."""
        parent = under and trace.set_span_in_context(_stand_in(int(under["trace_id"], 16), int(under["span_id"], 16)))
        span = self._tracer.start_span(f"spanward.{name}", parent or None, attributes=attributes)
        if not span.get_span_context().is_valid:
            span = _stand_in(RandomIdGenerator().generate_trace_id(), RandomIdGenerator().generate_span_id())
        token = context.attach(trace.set_span_in_context(span))
        try:
            yield span
        finally:
            context.detach(token)
            span.end()


def ids_of(span: trace.Span) -> dict[str, str]:
    ids = span.get_span_context()
    return {"trace_id": f"{ids.trace_id:032x}", "span_id": f"{ids.span_id:016x}"}


def prefixed(namespace: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """Span attributes named `spanward.NAMESPACE.KEY`, without the values that are None."""
    return {
        f"spanward.{namespace}.{name}": without_tokens(value) if type(value) is str else value
        for name, value in values.items()
        if value is not None
    }


def describe_error(error: BaseException) -> str:
    try:
        return without_tokens(f"{type(error).__name__}: {error}")[:_LONGEST_ERROR].removesuffix(": ")
    except Exception:  # a broken __str__ must not stop a rollback
        return type(error).__name__


def mark_failed(span: trace.Span, error: BaseException) -> None:
    span.set_status(trace.StatusCode.ERROR)
    span.set_attributes({"error.type": type(error).__name__, "spanward.content.error": describe_error(error)})


def _stand_in(trace_id: int, span_id: int) -> trace.Span:
    return trace.NonRecordingSpan(trace.SpanContext(trace_id, span_id, is_remote=False, trace_flags=_SAMPLED))
