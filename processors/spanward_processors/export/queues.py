"""The runs that have something pending, in the order in which they go to the scrubber."""

from collections import OrderedDict
from collections.abc import Iterator
from enum import Enum, auto

Queue = OrderedDict[bytes, None]
RUNS_AT_ONCE = 300


class Priority(Enum):
    """Each has one job at the scrubber at a time, so that an abort never waits behind payloads."""

    URGENT = auto()
    BULK = auto()


class ExportQueues:
    def __init__(self) -> None:
        self.urgent: Queue = OrderedDict()
        self.failing: Queue = OrderedDict()
        """Runs with a reason other than sampling. They go ahead of the rest, which are in `settled`."""
        self.settled: Queue = OrderedDict()
        self.has_new_failure = False
        """A destination has had nothing yet of one of the failing runs."""
        self._queues = {Priority.URGENT: [self.urgent], Priority.BULK: [self.failing, self.settled]}

    def has_work(self, priority: Priority) -> bool:
        return any(self._queues[priority])

    @property
    def is_pressing(self) -> bool:
        """Whether the bulk should go now, and not wait for more."""
        return self.has_new_failure or len(self.failing) + len(self.settled) >= RUNS_AT_ONCE

    def take(self, priority: Priority) -> Iterator[bytes]:
        queues = self._queues[priority]
        self.has_new_failure &= priority is not Priority.BULK
        for queue in queues:
            while queue:
                trace_id = next(iter(queue))
                for each in queues:
                    each.pop(trace_id, None)
                yield trace_id

    def discard(self, trace_id: bytes) -> None:
        for queue in (self.urgent, self.failing, self.settled):
            queue.pop(trace_id, None)
