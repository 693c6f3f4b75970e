"""Scrubs values that the gateway shows outside any span, such as a metric's label."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanward_collector.errors import BusyError
from spanward_collector.scrubbing.process import ScrubberProcess
from spanward_processors.otlp.signals import Signal, spans_in
from spanward_processors.otlp.values import key_values, plain_attributes
from spanward_processors.otlp.wire import Envelope
from spanward_processors.scrubbing.jobs import ScrubJob

Pair = tuple[str, str]

_AT_ONCE = 50


async def scrub_attributes(scrubber: ScrubberProcess, attributes: Iterable[Pair]) -> dict[Pair, Any]:
    """By key and value, what is left of the value, or None. While the scrubber is down, some are left out."""
    clean, remaining = dict[Pair, Any](), iter(attributes)
    with suppress(BusyError):
        while batch := list(islice(remaining, _AT_ONCE)):
            spans = (Span(attributes=key_values({key: value})).SerializeToString() for key, value in batch)
            job = ScrubJob([(Signal.TRACES, Envelope().wrap([span])) for span in spans], {})
            for pair, request in zip(batch, (await scrubber.screen(job)).requests, strict=True):
                spans_left = spans_in(ExportTraceServiceRequest.FromString(request))
                values = (value for span in spans_left for value in plain_attributes(span.attributes).values())
                clean[pair] = next(values, None)
    return clean
