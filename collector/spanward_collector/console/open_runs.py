"""Keeps a scrubbed row for each open run, while the console is in use. This runs on the gateway's loop."""

import asyncio
import heapq
import time
from typing import NamedTuple

import msgspec

from spanward_collector.console.live import PAUSE_SECONDS, LiveView
from spanward_collector.console.parameters import PageOfOpenRuns
from spanward_collector.console.views.listing import row
from spanward_collector.console.views.values import Json
from spanward_collector.exporters.local.index import Entry, amended
from spanward_collector.exporters.local.search import Listed
from spanward_collector.service.gateway import Gateway
from spanward_processors.export.chunks import Chunk, Content
from spanward_processors.otlp.signals import Signal
from spanward_processors.policy import Policy
from spanward_processors.run.state import Run

_AT_ONCE, _RANKED_AT_ONCE, _LONGEST_SECONDS, _KEPT_SECONDS = 10, 500, 3, 300
_FEW, _TIMES_REUSED = 50, 4
"""Of more than a few runs, what took a second to update serves for four. That bounds the console's use of the loop."""


class _Row(NamedTuple):
    deadline: float
    """Whatever happens to a run moves it."""
    entry: bytes
    service: str
    is_stopped: bool
    allowance: list[Json]
    at: float

    def fullness(self, now: float) -> float:
        shares = (
            (one["used"] + (one["rule"] == "duration") * (now - self.at)) / one["limit"] for one in self.allowance
        )
        return float(max(shares, default=0))

    def allowance_at(self, now: float) -> list[Json]:
        grown = {"duration": round(now - self.at, 1)}
        return [one | {"used": one["used"] + grown.get(one["rule"], 0)} for one in self.allowance]


class OpenRuns:
    def __init__(self, gateway: Gateway, live: LiveView) -> None:
        self._gateway, self._live = gateway, live
        self._rows: dict[bytes, _Row] = {}
        self._policy: Policy | None = None
        self._updating = asyncio.Lock()
        self._good_until = 0.0
        self._is_behind = False
        self._forgetting: asyncio.TimerHandle | None = None

    async def entries(self) -> bytes:
        await self._update()
        return b"[%b]" % b",".join(one.entry for one in self._rows.values())

    async def page(self, asked: PageOfOpenRuns) -> Json:
        """Those nearest to a limit first."""
        await self._update()
        now, end = self._gateway.now(), asked.after + asked.limit
        chosen, ranked = [one for one in self._rows.values() if asked.service in (None, one.service)], list[_Row]()
        for first in range(0, len(chosen), _RANKED_AT_ONCE):
            some = ranked + chosen[first : first + _RANKED_AT_ONCE]
            ranked = heapq.nlargest(end, some, key=lambda one: one.fullness(now))
            await asyncio.sleep(PAUSE_SECONDS)
        runs = [
            row(Listed(msgspec.json.decode(one.entry, type=Entry), [], is_open=True))
            | {"is_stopped": one.is_stopped, "allowance": one.allowance_at(now)}
            for one in ranked[asked.after :]
        ]
        uncounted = max(len(self._gateway.pipeline.deadlines) - len(self._rows), 0) if self._is_behind else 0
        return {"runs": runs, "count": len(chosen), "uncounted": uncounted, "next": end if end < len(chosen) else None}

    async def _update(self) -> None:
        asked_at, pipeline = time.monotonic(), self._gateway.pipeline
        async with self._updating:
            if asked_at < self._good_until:
                return
            began, deadlines = time.monotonic(), dict(pipeline.deadlines.items())
            kept = self._rows if self._policy is pipeline.policy else {}
            self._policy, self._rows = pipeline.policy, {key: one for key, one in kept.items() if key in deadlines}
            due = [key for key, at in deadlines.items() if key not in self._rows or self._rows[key].deadline != at]
            due.sort(key=lambda key: self._rows[key].at if key in self._rows else 0)
            for first in range(0, len(due), _AT_ONCE):
                if time.monotonic() - began > _LONGEST_SECONDS:
                    break
                await self._read({key: deadlines[key] for key in due[first : first + _AT_ONCE]})
                await asyncio.sleep(PAUSE_SECONDS)
            self._is_behind = any(key not in self._rows and key in pipeline.deadlines for key in due)
            took = time.monotonic() - began
            self._good_until = began + (_TIMES_REUSED * took if len(deadlines) > _FEW else 0)
            if self._forgetting:
                self._forgetting.cancel()
            self._forgetting = asyncio.get_running_loop().call_later(_KEPT_SECONDS, self._rows.clear)

    async def _read(self, deadlines: dict[bytes, float]) -> None:
        found = [await self._live.counted(trace_id) for trace_id in deadlines]
        runs, now = [run for run in found if run and run.is_open], self._gateway.now()
        states = [(run.breaker.trip is not None, self._live.allowance(run)) for run in runs]
        summaries = await self._live.scrubbed([self._live.summary(run) for run in runs], runs)
        for run, state, summary in zip(runs, states, summaries, strict=False):
            entry = _entry(run, summary)
            self._rows[run.trace_id] = _Row(
                deadlines[run.trace_id], msgspec.json.encode(entry), entry.service, *state, now
            )


def _entry(run: Run, summary: bytes) -> Entry:
    entry = amended(Entry(run.trace_id), [Chunk(run.trace_id, 0, Signal.TRACES, Content.SUMMARY, summary)])
    entry.name = entry.name if run.has_root else ""  # or its first call would name it
    return entry
