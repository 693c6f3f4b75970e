"""The runs that are owed to some destination, in the order in which they go to the scrubber."""

from collections import OrderedDict
from collections.abc import Iterator
from enum import Enum, auto

Queue = OrderedDict[bytes, None]


class Lane(Enum):
    """Each has one job at the scrubber at a time, so that an abort never waits behind payloads."""

    URGENT = auto()
    BULK = auto()


class Lanes:
    def __init__(self) -> None:
        self.notifying: Queue = OrderedDict()
        self.failing: Queue = OrderedDict()
        self.settled: Queue = OrderedDict()
        self._queues = {Lane.URGENT: [self.notifying], Lane.BULK: [self.failing, self.settled]}

    def has_work(self, lane: Lane) -> bool:
        return any(self._queues[lane])

    def take(self, lane: Lane) -> Iterator[bytes]:
        queues = self._queues[lane]
        for queue in queues:
            while queue:
                trace_id = next(iter(queue))
                for each in queues:
                    each.pop(trace_id, None)
                yield trace_id

    def discard(self, trace_id: bytes) -> None:
        for queue in (self.notifying, self.failing, self.settled):
            queue.pop(trace_id, None)
