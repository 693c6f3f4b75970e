"""Label values come from traffic, so each goes through the scrubber before it is first shown."""

import asyncio
from contextlib import suppress
from itertools import islice

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanward_collector.errors import BusyError
from spanward_collector.service.gateway import Gateway
from spanward_processors.metering.series import OTHER, Series, Table
from spanward_processors.otlp.signals import Signal, spans_in
from spanward_processors.otlp.values import key_values
from spanward_processors.otlp.wire import Envelope
from spanward_processors.scrubbing.jobs import ScrubJob

Rows = dict[tuple[str, ...], Series]

_KEYS = {
    "service": "service.name",
    "agent": "gen_ai.agent.name",
    "model": "gen_ai.request.model",
    "tool": "gen_ai.tool.name",
    "gap": "spanward.run.gap",
}
"""Each is scrubbed as that attribute, so that the policy's rules for it apply."""
_AT_ONCE = 50


class Labels:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._scrubbed: dict[tuple[str, str], str] = {}
        self._settings = gateway.policy.scrub
        self._scrubbing = asyncio.Lock()

    async def scrub_new(self) -> None:
        """Scrubs the label values not seen before. If the scrubber is down, they wait for the next call."""
        async with self._scrubbing:
            if self._settings != (settings := self._gateway.policy.scrub):
                self._settings, self._scrubbed = settings, {}
            values = self._gateway.pipeline.meter.values
            new = iter({(label, value) for label in values for value in values[label]} - self._scrubbed.keys())
            with suppress(BusyError):
                while batch := list(islice(new, _AT_ONCE)):
                    job = ScrubJob([(Signal.TRACES, _request(*one)) for one in batch], {})
                    for one, clean in zip(batch, (await self._gateway.scrubber.screen(job)).requests, strict=True):
                        self._scrubbed[one] = _value_in(clean)

    def rows(self, table: Table) -> Rows:
        """Copies the table with scrubbed labels. Series with equal labels are summed, and unscrubbed ones left out."""
        rows: Rows = {}
        for key, series in table.items():
            with suppress(KeyError):
                shown = tuple([self._scrubbed[one] for one in zip(table.labels, key, strict=True)])
                rows[shown] = rows.get(shown, Series()) + series
        return rows


def _request(label: str, value: str) -> bytes:
    return Envelope().wrap([Span(attributes=key_values({_KEYS[label]: value})).SerializeToString()])


def _value_in(request: bytes) -> str:
    spans = spans_in(ExportTraceServiceRequest.FromString(request))
    return next((pair.value.string_value for span in spans for pair in span.attributes), OTHER)
