"""Posts spans and log records to the ingestion endpoint of Application Insights."""

import asyncio
import gzip
import time
from collections.abc import Sequence

import aiohttp
import orjson

from spanward_collector.exporters.backends.application_insights.answers import outcome_of, without_keys
from spanward_collector.exporters.backends.application_insights.envelopes import envelope_of
from spanward_collector.exporters.backends.application_insights.items import Item, items_in
from spanward_collector.exporters.backends.application_insights.settings import ApplicationInsightsSettings
from spanward_collector.exporters.backends.application_insights.weights import Weights
from spanward_collector.exporters.base import Accepted, Outcome, Rejected, Retry, explained
from spanward_collector.net.http import new_session, post
from spanward_processors.export.chunks import Chunk
from spanward_processors.otlp.signals import Signal

_FULL_REQUEST_BYTES = 3_000_000
_LONGEST_REPLY = 16 << 20  # it may have an error for every item


class ApplicationInsightsExporter:
    def __init__(self, settings: ApplicationInsightsSettings) -> None:
        self._connection = settings.connection
        self._weights = Weights()
        headers = {"content-type": "application/json", "content-encoding": "gzip"}
        self._session = new_session(None, headers)

    async def export(self, signal: Signal, chunks: Sequence[Chunk]) -> Outcome:
        if signal is Signal.METRICS:  # only when another destination's rejected exports are resent
            return Rejected("metrics are not sent to Application Insights")
        body, sent, unsent = await asyncio.to_thread(self._request, chunks)
        if not sent:
            return Accepted()
        try:
            reply = await post(self._session, f"{self._connection.endpoint}/v2.1/track", body, most=_LONGEST_REPLY)
        except (aiohttp.ClientError, OSError) as error:
            return Retry(explained(type(error).__name__, without_keys(str(error))))
        return await asyncio.to_thread(outcome_of, reply, sent, unsent)

    async def close(self) -> None:
        await self._session.close()

    def _request(self, chunks: Sequence[Chunk]) -> tuple[bytes, list[Item], list[Item]]:
        """A body, the items in it, and the others. Each envelope repeats its resource, so a small batch can grow."""
        items, now = list(items_in(chunks, self._weights)), time.time_ns()
        envelopes, size = list[bytes](), 0
        while len(envelopes) < len(items) and size < _FULL_REQUEST_BYTES:
            envelopes.append(orjson.dumps(envelope_of(items[len(envelopes)], self._connection.key, now)))
            size += len(envelopes[-1])
        return gzip.compress(b"[%b]" % b",".join(envelopes), 1), items[: len(envelopes)], items[len(envelopes) :]
