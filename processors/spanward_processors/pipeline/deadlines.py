"""When each open run is next to be looked at."""

import heapq
import math
from collections.abc import Iterator


class Deadlines:
    """Postponing a deadline, which every new span does, costs no heap operation."""

    def __init__(self) -> None:
        self._due: dict[bytes, float] = {}
        self._heap: list[tuple[float, bytes]] = []

    def __len__(self) -> int:
        return len(self._due)

    def __contains__(self, trace_id: bytes) -> bool:
        return trace_id in self._due

    def __iter__(self) -> Iterator[bytes]:
        return iter(list(self._due))

    def items(self) -> list[tuple[bytes, float]]:
        return list(self._due.items())

    @property
    def earliest(self) -> float:
        return self._heap[0][0] if self._heap else math.inf

    def set(self, trace_id: bytes, due: float) -> None:
        before = self._due.get(trace_id)
        self._due[trace_id] = due
        if before is None or due < before:
            heapq.heappush(self._heap, (due, trace_id))
        if len(self._heap) > 2 * len(self._due) + 1000:  # mostly entries of runs that settled sooner
            self._heap = sorted((due, trace_id) for trace_id, due in self._due.items())

    def shift(self, seconds: float) -> None:
        self._due = {trace_id: due + seconds for trace_id, due in self._due.items()}
        self._heap = [(due + seconds, trace_id) for due, trace_id in self._heap]

    def discard(self, trace_id: bytes) -> None:
        self._due.pop(trace_id, None)

    def pop_due(self, now: float, most: float = math.inf) -> Iterator[bytes]:
        while most > 0 and self._heap and self._heap[0][0] <= now:
            _, trace_id = heapq.heappop(self._heap)
            if (due := self._due.get(trace_id)) is None:
                continue
            if due <= now:
                del self._due[trace_id]
                most -= 1
                yield trace_id
            else:
                heapq.heappush(self._heap, (due, trace_id))
