"""Finds the runs that pools would have stopped, by playing a recording in the order in which its spans ended."""

from collections.abc import Iterable, Iterator

from spanward_collector.history.scratch import Extent, ScratchFile, ScratchSpool
from spanward_processors.otlp.lazy import LAZY_ITEMS
from spanward_processors.otlp.signals import RawRequest, Signal
from spanward_processors.otlp.wire import unwrap
from spanward_processors.pipeline.pipeline import Pipeline
from spanward_processors.policy import Policy
from spanward_processors.pools.settings import POOL_RULES
from spanward_processors.run.records import Trip

_SECONDS_BETWEEN_EXPIRIES = 3600


def pool_trips(
    policy: Policy, requests: Iterable[tuple[Signal, bytes]], hash_key: bytes
) -> Iterator[tuple[bytes, Trip]]:
    """Every trip of each run that tripped a pool. Budgets apply too, since a run that one has stopped trips no pool."""
    spool = ScratchSpool()
    pipeline, expired_at = Pipeline(policy, (), spool, hash_key=hash_key), 0.0
    for now, request in _in_time_order(requests):
        if now >= expired_at + _SECONDS_BETWEEN_EXPIRIES:  # a conversation that has long been quiet starts afresh
            expired_at = now
            for owner in [owner for owner, until in spool.retained_until.items() if until <= now]:
                spool.release(owner)
        pipeline.accept(request, now)
        pipeline.advance(now, most=0)
    for trace_id in pipeline.deadlines:
        if (state := pipeline.runs[trace_id].breaker).trip or state.observed_trip:
            trips = [record for _, record in spool.read(trace_id) if isinstance(record, Trip)]
            if any(trip.rule in POOL_RULES for trip in trips):
                yield from ((trace_id, trip) for trip in trips)


def _in_time_order(requests: Iterable[tuple[Signal, bytes]]) -> Iterator[tuple[float, RawRequest]]:
    """Each span or log record alone, with its time in seconds. Of spans that end together, the inner one is first."""
    file, index = ScratchFile(), list[tuple[int, int, Extent, Signal]]()
    for signal, request in requests:
        for envelope, data in unwrap(request):
            item = LAZY_ITEMS[signal](data)
            if signal is Signal.TRACES:
                start, end = item.start_time_unix_nano, item.end_time_unix_nano
            else:
                start = end = item.time_unix_nano or item.observed_time_unix_nano
            index.append((end, -start, file.write(envelope.wrap([data])), signal))
    index.sort()
    for end, _, extent, signal in index:
        yield end / 1e9, RawRequest(signal, file.read(extent))
