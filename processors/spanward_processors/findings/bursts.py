"""A burst of 429s on one deployment. It goes by the spans' clock, so a recording shows it too."""

from bisect import insort
from collections import Counter, OrderedDict, deque
from itertools import repeat
from operator import attrgetter
from typing import Final

from msgspec import Struct

from spanward_processors.base.wording import counted
from spanward_processors.conventions.info import Deployment, ModelCall
from spanward_processors.findings.catalogue import SEVERITIES, Evidence
from spanward_processors.findings.deployments import DeploymentStore
from spanward_processors.findings.settings import RateLimitBurst
from spanward_processors.otlp.values import Attribute
from spanward_processors.run.records import Finding
from spanward_processors.run.spool import Spool

_MOST_CALLS, _MOST_DEPLOYMENTS, _SPARE_REFUSALS = 10_000, 1000, 100
_NAME: Final = "rate_limit_burst"
_SECONDS_LATE = 3600
"""How long a burst is remembered after its end, for spans that were held up."""

_was_throttled = attrgetter("was_throttled")


class _Refusals(Struct):
    ends: list[int] = []
    """The latest, in order."""
    burst: range = range(0)
    """The time within which a 429 belongs to the burst that was last reported."""

    def add(self, end: int, settings: RateLimitBurst) -> bool:
        """Whether this 429 makes a new burst."""
        window, ends = round(settings.within * 1e9), self.ends
        if end in self.burst:
            self.burst = range(min(self.burst.start, end - window), max(self.burst.stop, end + window))
            return False
        if len(ends) >= settings.calls + _SPARE_REFUSALS:  # the one furthest off goes, as clocks may be wrong
            ends.pop(0 if end - ends[0] >= ends[-1] - end else -1)
        insort(ends, end)
        for first, last in zip(ends, ends[settings.calls - 1 :], strict=False):
            if last - first <= window and first <= end <= last:
                self.burst = range(first - window, last + window)
                self.ends = [one for one in ends if one not in self.burst]
                return True
        return False


class Bursts:
    def __init__(self, spool: Spool) -> None:
        self._deployments = DeploymentStore(spool, "burst")
        self._calls = deque[tuple[bytes, ModelCall]](maxlen=_MOST_CALLS)
        self._refusals = OrderedDict[Deployment, _Refusals]()

    def watch(self, trace_id: bytes, calls: list[ModelCall], settings: RateLimitBurst, now: float) -> Evidence | None:
        """Call it once for each span. It reports a burst at the 429 that reaches the threshold."""
        self._calls.extend(zip(repeat(trace_id), calls))
        evidence = None
        for call in filter(_was_throttled, calls):
            if call.is_repeat:
                continue
            before = (refusals := self._refusals_of(call.deployment)).burst
            if refusals.add(call.end, settings) and not evidence:
                evidence = self._describe(call, settings)
            if (burst := refusals.burst) != before:
                extent = {"since": burst.start / 1e9, "until": burst.stop / 1e9}  # nanoseconds may not fit 64 bits
                note = Finding(now, _NAME, SEVERITIES[_NAME], "", (), {**extent})
                self._deployments.write(call.deployment, note, settings.within + _SECONDS_LATE)
        return evidence

    def _refusals_of(self, deployment: Deployment) -> _Refusals:
        refusals = self._refusals[deployment] = self._refusals.get(deployment) or self._load(deployment)
        self._refusals.move_to_end(deployment)
        if len(self._refusals) > _MOST_DEPLOYMENTS:
            self._refusals.popitem(last=False)
        return refusals

    def _load(self, deployment: Deployment) -> _Refusals:
        match self._deployments.read(deployment):
            case Finding(evidence={"since": float(since), "until": float(until)}):
                return _Refusals(burst=range(int(since * 1e9), int(until * 1e9)))
        return _Refusals()

    def _describe(self, refused: ModelCall, settings: RateLimitBurst) -> Evidence:
        deployment, since, used = refused.deployment, refused.end - settings.within * 1e9, Counter[bytes]()
        for trace_id, call in self._calls:
            if call.end >= since and call.start <= refused.end and call.deployment == deployment and not call.is_repeat:
                used[trace_id] += call.usage.tokens
        details: dict[str, Attribute] = {"deployment": deployment.name}
        message = f"The deployment {deployment} refused {counted(settings.calls, 'call')} within {settings.within:g} s"
        if used.total():
            ((heaviest, tokens),) = used.most_common(1)
            message += f", and the run {heaviest.hex()} had used most: {tokens:,} of {used.total():,} tokens"
            details |= {"heaviest_trace_id": heaviest.hex(), "heaviest_tokens": tokens}
        return Evidence(_NAME, f"{message}.", [refused.span_id], details)
