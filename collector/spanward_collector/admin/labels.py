"""Label values come from traffic, so each goes through the scrubber before it is first shown."""

import asyncio
from contextlib import suppress

from spanward_collector.scrubbing.attributes import scrub_attributes
from spanward_collector.service.gateway import Gateway
from spanward_processors.metering.series import OTHER, Series, Table

Rows = dict[tuple[str, ...], Series]

_KEYS = {
    "service": "service.name",
    "agent": "gen_ai.agent.name",
    "model": "gen_ai.request.model",
    "tool": "gen_ai.tool.name",
    "gap": "spanward.run.gap",
}
"""Each is scrubbed as that attribute, so that the policy's rules for it apply."""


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
            new = {(label, value) for label in values for value in values[label]} - self._scrubbed.keys()
            labels = {(_KEYS[label], value): label for label, value in new}
            for (key, value), clean in (await scrub_attributes(self._gateway.scrubber, labels)).items():
                self._scrubbed[labels[key, value], value] = OTHER if clean is None else clean

    def rows(self, table: Table) -> Rows:
        """Copies the table with scrubbed labels. Series with equal labels are summed, and unscrubbed ones left out."""
        rows: Rows = {}
        for key, series in table.items():
            with suppress(KeyError):
                shown = tuple([self._scrubbed[one] for one in zip(table.labels, key, strict=True)])
                rows[shown] = rows.get(shown, Series()) + series
        return rows
