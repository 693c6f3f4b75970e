"""The runs that have something pending, in the order in which they go to the scrubber."""

from collections import OrderedDict
from collections.abc import Iterator
from enum import Enum, auto

Queue = OrderedDict[bytes, None]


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
        self._queues = {Priority.URGENT: [self.urgent], Priority.BULK: [self.failing, self.settled]}

    def has_work(self, priority: Priority) -> bool:
        return any(self._queues[priority])

    def take(self, priority: Priority) -> Iterator[bytes]:
        queues = self._queues[priority]
        for queue in queues:
            while queue:
                trace_id = next(iter(queue))
                for each in queues:
                    each.pop(trace_id, None)
                yield trace_id

    def discard(self, trace_id: bytes) -> None:
        for queue in (self.urgent, self.failing, self.settled):
            queue.pop(trace_id, None)
