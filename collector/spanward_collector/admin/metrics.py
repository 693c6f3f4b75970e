"""The gateway's Prometheus metrics. Every label's values come from the policy or the code, never from traffic."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from spanward_collector.receivers.door import Door
from spanward_collector.spool.ledger import Entry
from spanward_processors.run import records
from spanward_processors.run.verdict import verdict

_OUTCOMES: dict[Entry, str] = {
    "delivered": "Spans that the destination has taken.",
    "pruned": "Spans that the policy does not send to the destination.",
    "rejected": "Spans that the destination refused for good.",
    "dropped": "Spans dropped by on_full: drop_oldest, or erased on their way.",
}


class Metrics:
    def __init__(self, door: Door) -> None:
        self.reloads = Counter[str]({"applied": 0, "refused": 0})
        self._door = door
        self._runs, self._blind, self._trips = Counter[str](), Counter[str](), Counter[tuple[str, str]]()
        self._registry = CollectorRegistry(auto_describe=False)
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        door.gateway.store.runs.observers.append(self._observe)

    def exposition(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        yield from self._accounts()
        door, gateway = self._door, self._door.gateway
        senders, store = gateway.destinations.senders, gateway.store
        yield _counter("requests", "Requests, by how they were answered.", door.requests, "signal", "outcome")
        yield _counter("items_refused", "Invalid or oversize items in accepted requests.", door.refused_items, "signal")
        yield _counter("runs", "Summaries of runs; a late rise makes another.", self._runs, "verdict")
        yield _counter("trips", "Breaker trips.", self._trips, "rule", "mode")
        yield _counter("blind_runs", "Runs that record too little for a rule to work.", self._blind, "rule")
        yield _counter("removals", "Values that the scrubber removed.", gateway.removals, "type", "rule")
        yield _counter("scrubber_restarts", "Deaths of the scrubber's process.", gateway.scrubber.restarts)
        yield _counter("policy_reloads", "Changes of the policy.", self.reloads, "outcome")
        yield _counter("payloads_given_up", "Settled runs whose payloads made room.", gateway.room.runs_given_up)
        yield _gauge("open_traces", "Traces that have not settled.", len(gateway.pipeline.deadlines))
        yield _gauge("spool_bytes", "The spool, apart from backlogs.", store.spooled_bytes)
        yield _gauge("pushing_back", "1 while exports are refused for lack of room.", bool(gateway.obstacle()))
        backlogs = {name: store.outbox.backlog(name) for name in senders}
        yield _gauge("backlog_bytes", "Waiting and rejected data on disk.", backlogs, "destination")
        are_up = {name: not sender.trouble for name, sender in senders.items()}
        yield _gauge("destination_up", "0 while the last attempt has to be made again.", are_up, "destination")

    def _accounts(self) -> Iterator[Metric]:
        gateway = self._door.gateway
        ledger = gateway.store.ledger
        names = [route.destination for route in gateway.pipeline.routes if route.takes_runs]
        yield _counter("spans_accepted", "Distinct spans written to the spool.", ledger.get("accepted"))
        for entry, meaning in _OUTCOMES.items():
            yield _counter(f"spans_{entry}", meaning, {name: ledger.get(entry, name) for name in names}, "destination")
        waiting = {name: ledger.undecided(name) + gateway.store.outbox.spans[name] for name in names}
        yield _gauge("spans_waiting", "Spans in open runs, or in the destination's queue.", waiting, "destination")

    def _observe(self, _: bytes, record: records.Record) -> None:
        if isinstance(record, records.Trip):
            self._trips[record.rule, "enforce" if record.enforced else "observe"] += 1
        elif isinstance(record, records.Settle) and record.summary:
            self._runs[verdict(record.reasons).name.lower()] += 1
            self._blind.update(record.blind)


Values = Mapping[Any, float] | float


def _counter(name: str, meaning: str, values: Values, *labels: str) -> Metric:
    return _filled(CounterMetricFamily(f"spanward_{name}", meaning, labels=labels), values)


def _gauge(name: str, meaning: str, values: Values, *labels: str) -> Metric:
    return _filled(GaugeMetricFamily(f"spanward_{name}", meaning, labels=labels), values)


def _filled(family: CounterMetricFamily | GaugeMetricFamily, values: Values) -> Metric:
    for labels, value in values.items() if isinstance(values, Mapping) else [((), values)]:
        family.add_metric(labels if isinstance(labels, tuple) else [labels], value)
    return family
