"""The gateway of a worker: the ordinary one, with its spool mirrored and its time taken from the partitions."""

import asyncio
import math
from collections.abc import Awaitable, Callable

from spanward_collector.cluster.kafka.mirror import Mirror
from spanward_collector.cluster.kafka.streams import Streams
from spanward_collector.config.policy import GatewayPolicy
from spanward_collector.scrubbing.process import ScrubberProcess
from spanward_collector.service.gateway import Gateway
from spanward_collector.service.operations import undelivered_spans
from spanward_collector.spool.store import Store
from spanward_processors.export.queues import Priority
from spanward_processors.run.records import DecisionRecord


class WorkerGateway(Gateway):
    def __init__(self, policy: GatewayPolicy, store: Store, scrubber: ScrubberProcess, mirror: Mirror) -> None:
        super().__init__(policy, store, scrubber, mirror)
        self.mirror = mirror
        self.streams = Streams()
        self.last_error: Callable[[], str] = lambda: ""
        """Says why the brokers cannot be used, if that is so."""
        self.confirm: Callable[[bytes], Awaitable[bool]] | None = None
        """Asks the brokers whether a run is still this worker's."""
        store.outbox.observers.append(mirror.note_entry)

    def not_ready_reason(self) -> str:
        """Whatever holds up this worker, its receivers can go on producing."""
        return "the gateway is stopping" if self.is_stopping else self.last_error()

    def empty_spool(self) -> None:
        """Drops what an earlier process left, since its runs may have gone on elsewhere."""
        runs = self.store.runs
        for trace_id in runs.unfinished():
            self.hand_over(trace_id, is_unfinished=True)
        for trace_id, _ in runs.expired(math.inf, -1):
            if len(trace_id) == 16:
                runs.release(trace_id)

    def take_on(self, trace_id: bytes) -> None:
        """Accounts for a run that another worker began. What that one delivered is not this one's to send."""
        waiting, ledger = undelivered_spans(self, trace_id), self.store.ledger
        ledger.add("accepted", most := max(waiting.values(), default=0))
        ledger.add("settled", most - self.pipeline.runs[trace_id].unsettled_spans)
        for destination, spans in waiting.items():
            ledger.add("pruned", most - spans, destination)

    def hand_over(self, trace_id: bytes, *, is_unfinished: bool) -> None:
        if is_unfinished:
            self.store.ledger.add("settled", self.pipeline.runs[trace_id].unsettled_spans)
            for destination, spans in undelivered_spans(self, trace_id).items():
                self.store.ledger.add("pruned", spans, destination)
        self.pipeline.release(trace_id, None, 0)

    async def _before_export(self, priority: Priority) -> None:
        """A worker that has been frozen must not tell of a trip that the run's new owner may never make."""
        if priority is Priority.URGENT and self.confirm:
            runs = list(self.pipeline.queues.urgent)
            for trace_id, is_own in zip(runs, await asyncio.gather(*map(self.confirm, runs)), strict=True):
                if not is_own:
                    self.pipeline.queues.discard(trace_id)
        await super()._before_export(priority)

    def _settling_time(self, now: float) -> float:
        # Without room nothing more is read, so only settling can make some.
        return now if self.pipeline.is_full or self.capacity.shortage else self.streams.horizon(now)

    def _expire(self, trace_id: bytes, decision: DecisionRecord | None, now: float) -> None:
        self.mirror.evict(trace_id)
        self.pipeline.runs.forget(trace_id)
