"""Gathers the metrics, and counts those of the gateway itself."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, product

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import Metric

from spanward_collector.admin.families import counter, gauge
from spanward_collector.admin.labels import Labels
from spanward_collector.admin.traffic import side_effects, traffic
from spanward_collector.proxy.receiver import Proxy
from spanward_collector.receivers.ingress import Ingress
from spanward_collector.spool.ledger import Entry
from spanward_collector.spool.outbox import SET_ASIDE
from spanward_processors.breaker.rules import RULES
from spanward_processors.findings.catalogue import SEVERITIES
from spanward_processors.otlp.wire import unwrap
from spanward_processors.pipeline.control import MANUAL
from spanward_processors.pools.settings import POOL_RULES
from spanward_processors.run import records
from spanward_processors.run.verdict import verdict_of

log = logging.getLogger(__name__)

_OUTCOMES: dict[Entry, str] = {
    "delivered": "Spans that the destination has taken.",
    "pruned": "Spans that the policy does not send to the destination.",
    "rejected": "Spans that the destination refused when they were first sent.",
    "recovered": "Rejected spans that the destination took at a later offer.",
    "dropped": "Spans dropped by on_full: drop_oldest, or erased on their way.",
}


@dataclass
class _Families:
    families: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


class Metrics:
    def __init__(self, ingress: Ingress, proxy: Proxy) -> None:
        self.reloads = Counter[str]({"applied": 0, "refused": 0})
        self._ingress, self._proxy = ingress, proxy
        self.started = time.time_ns()
        self._runs, self._blind = Counter[str](), Counter[str]()
        self._trips = Counter(dict.fromkeys(product([*RULES, *POOL_RULES, MANUAL], ("enforce", "observe")), 0))
        self._escalations = self._unheard = self._caps_near = 0
        self._labels = Labels(ingress.gateway)
        self._process = ProcessCollector(registry=None)
        ingress.gateway.store.runs.observers.append(self._observe)

    async def scrape(self) -> bytes:
        """Formats the metrics in a thread, because thousands of series would delay checkpoints."""
        return await asyncio.to_thread(
            generate_latest, _Families(chain(await self.snapshot(), self._process.collect()))
        )

    async def snapshot(self) -> Iterator[Metric]:
        await self._labels.scrub_new()
        return self.collect()

    def collect(self) -> Iterator[Metric]:
        """Copies the figures now, so that another thread may iterate over the result."""
        meter = self._ingress.gateway.pipeline.meter
        runs, models, tools = map(self._labels.rows, meter.tables)
        return chain(
            [*self._span_counts(), *self._health(), *self._incidents(), *self._ingress.dispatcher.collect()],
            list(self._proxied()),
            side_effects(meter.effects, meter.recent_effects(self._ingress.gateway.now())),
            traffic(runs, models, tools, meter.currency),
        )

    def _incidents(self) -> Iterator[Metric]:
        raised = self._ingress.gateway.pipeline.meter.findings
        findings = {(name, severity): raised[name] for name, severity in SEVERITIES.items()}
        yield counter("findings", "Runs with that finding.", findings, "name", "severity")
        yield counter("trips", "Breaker trips.", self._trips, "rule", "mode")
        yield counter("caps_near", "Times that a cap has passed its `near`.", self._caps_near)
        yield counter("unheard_aborts", "Aborts that no checkpoint told the agent of.", self._unheard)
        yield counter("escalations", "Escalations from the guard.", self._escalations)

    def _health(self) -> Iterator[Metric]:
        ingress, gateway = self._ingress, self._ingress.gateway
        senders, store = gateway.destinations.senders, gateway.store
        yield counter("requests", "Requests, by how they were answered.", ingress.requests, "signal", "outcome")
        yield counter(
            "items_refused", "Invalid or oversize items in accepted requests.", ingress.refused_items, "signal"
        )
        yield counter("runs", "Summaries of runs. A late span that adds a reason makes another.", self._runs, "verdict")
        meter = gateway.pipeline.meter
        dropped_runs = {rule.name: 0 for rule in gateway.policy.sampling.drop} | meter.dropped
        yield counter("dropped_runs", "Runs that a rule kept from every workspace.", dropped_runs, "rule")
        yield counter("thinned_errors", "Failed runs that a rate kept from hot.", meter.thinned_out)
        yield counter("blind_runs", "Runs that record too little for a rule to work.", self._blind, "rule")
        gaps = {key: series.count for key, series in self._labels.rows(meter.gaps).items()}
        yield counter("uncounted_runs", "Agents' runs that their traces leave uncounted.", gaps, "service", "gap")
        yield counter("removals", "Values that the scrubber removed.", gateway.removals, "type", "rule")
        yield counter("scrubber_restarts", "Deaths of the scrubber's process.", gateway.scrubber.restarts)
        yield counter("policy_reloads", "Changes of the policy.", self.reloads, "outcome")
        yield counter("payloads_given_up", "Settled runs whose payloads made room.", gateway.capacity.runs_given_up)
        yield gauge("open_traces", "Traces that have not settled.", len(gateway.pipeline.deadlines))
        yield gauge("spool_bytes", "The spool, apart from backlogs.", store.spooled_bytes)
        yield gauge("pushing_back", "1 while exports are refused for lack of room.", bool(gateway.not_ready_reason()))
        backlogs = {name: store.outbox.backlog(name) for name in senders}
        yield gauge("backlog_bytes", "Waiting and rejected data on disk.", backlogs, "destination")
        rejected = {name: store.outbox.backlog(name, SET_ASIDE) for name in senders}
        yield gauge("rejected_bytes", "Rejected exports on disk.", rejected, "destination")
        dropped = {name: store.outbox.rejected_dropped[name] for name in senders}
        yield counter("rejected_dropped", "Rejected exports that ran out of room or time.", dropped, "destination")
        yield gauge("stored_bytes", "The local workspaces and the register.", gateway.eviction.stored_bytes)
        yield counter("evicted", "What was deleted early to make room.", gateway.eviction.evicted, "what")
        are_up = {name: not sender.last_error for name, sender in senders.items()}
        yield gauge("destination_up", "0 while the last attempt has to be made again.", are_up, "destination")

    def _proxied(self) -> Iterator[Metric]:
        proxy = self._proxy
        yield counter("proxy_requests", "Requests to the model proxy.", proxy.requests, "upstream", "outcome")
        yield counter("proxy_gaps", "What the proxy left undone, so as not to fail a model call.", proxy.gaps, "gap")
        yield gauge("proxy_open_calls", "Requests that the proxy is passing on.", proxy.open_calls)

    def _span_counts(self) -> Iterator[Metric]:
        gateway = self._ingress.gateway
        ledger = gateway.store.ledger
        names = [route.destination for route in gateway.pipeline.routes if route.takes_runs]
        yield counter("spans_accepted", "Distinct spans written to the spool.", ledger.get("accepted"))
        for entry, meaning in _OUTCOMES.items():
            yield counter(f"spans_{entry}", meaning, {name: ledger.get(entry, name) for name in names}, "destination")
        waiting = {name: ledger.undecided(name) + gateway.store.outbox.spans[name] for name in names}
        yield gauge("spans_waiting", "Spans in open runs, or in the destination's queue.", waiting, "destination")

    def _observe(self, trace_id: bytes, record: records.Record) -> None:
        if isinstance(record, records.Spans):
            if record.escalations:
                self._escalations += len(list(unwrap(record.escalations)))
        elif isinstance(record, records.Trip):
            self._trips[record.rule, "enforce" if record.enforced else "observe"] += 1
        elif isinstance(record, records.Settle) and record.summary and not record.is_update:
            self._runs[verdict_of(record.reasons).name.lower()] += 1
            if record.blind:
                self._blind.update(record.blind)
        elif isinstance(record, records.CapNear):
            self._caps_near += 1
            log.warning("a cap is near its limit, in run %s. %s", trace_id.hex(), record.message)
        elif isinstance(record, records.AbortUnreported):
            self._unheard += 1
