"""How much goes into one request to a destination, and how long that request may take."""

from collections import deque
from collections.abc import Sequence

from msgspec.structs import replace

from spanward_collector.exporters.base import Retry
from spanward_processors.export.chunks import Chunk
from spanward_processors.otlp.signals import Signal
from spanward_processors.otlp.wire import unwrap, wrap_all

Batch = Sequence[Chunk]

_FAILURES_TO_SHRINK = 5
_SHRINKING, _GROWTH = 0.6, 3
_MOST_TIMEOUTS = 16
_SUCCESSES_TO_GROW = 20
_TINY_BYTES = 8 << 10
"""A request of this size does not fail because of its size."""


class BatchLimit:
    """Shrinks while requests fail, and grows after each success.

    A size that timed out or was too large is not tried again for a number of requests.
    """

    def __init__(self, largest: int, timeout: float) -> None:
        self.size = self._largest = largest
        self._successes_to_grow = 0
        self.timeout = self._usual_timeout = timeout
        self._failures = 0
        self._failed_alone = deque[int](maxlen=1000)
        self._suspects: set[int] = set()

    def succeeded(self, batch: Batch, seconds: float) -> None:
        self._failures = 0
        if self._successes_to_grow:
            self._successes_to_grow -= 1
        else:
            self.size = min(max(self.size, _GROWTH * size_of(batch)), self._largest)
        if seconds < self._usual_timeout / 2:
            self.timeout = self._usual_timeout
        if self._failed_alone:
            self._suspects = set(self._failed_alone)
            self._failed_alone.clear()

    def too_large(self, batch: Batch) -> bool:
        """Returns whether its size can be the true cause."""
        if size_of(batch) <= _TINY_BYTES:
            self.size, self._successes_to_grow = self._largest, 0
            return False
        self._shrink(batch, for_a_while=True)
        return True

    def failed(self, batch: Batch, retry: Retry) -> bool:
        """Returns whether the batch itself may be the cause. A backend that names a wait is only busy."""
        self._failures += 1
        if retry.after or not (retry.timed_out or self._failures >= _FAILURES_TO_SHRINK):
            return False
        self._shrink(batch, for_a_while=retry.timed_out)
        return True

    def failed_alone(self, batch: Batch, retry: Retry) -> bool:
        """For a batch that cannot be split. Returns whether it failed so before, and others have passed since."""
        if retry.timed_out and self.timeout < _MOST_TIMEOUTS * self._usual_timeout:
            self.timeout *= 2
            return False
        self._failed_alone.append(digest := hash(batch[0].data))
        return digest in self._suspects

    def _shrink(self, batch: Batch, *, for_a_while: bool) -> None:
        self.size = min(self.size, int(_SHRINKING * size_of(batch)))
        self._successes_to_grow = _SUCCESSES_TO_GROW if for_a_while and size_of(batch) > _TINY_BYTES else 0


def size_of(batch: Batch) -> int:
    return sum(len(chunk.data) for chunk in batch)


def spans_in(batch: Batch) -> int:
    """The number of spans in the batch that the ledger counts."""
    return sum(chunk.new_spans for chunk in batch)


def by_signal(chunks: Batch) -> dict[Signal, list[Chunk]]:
    return {signal: own for signal in Signal if (own := [one for one in chunks if one.signal is signal])}


def halves(batch: Batch) -> list[Batch]:
    """Splits the batch in two. Returns no batches for a single span, log record or metric."""
    if len(batch) > 1:
        return [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
    items = list(unwrap((chunk := batch[0]).data))
    if len(items) < 2:
        return []
    parts = items[: len(items) // 2], items[len(items) // 2 :]
    return [[replace(chunk, data=wrap_all(part), new_spans=len(part) if chunk.new_spans else 0)] for part in parts]
