"""What the pipeline needs of a spool."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from spanward_processors.run.records import DecisionRecord, PoolTotal, Record


class Retention(NamedTuple):
    """How long a settled run is kept once nothing of it is pending. A new record ends that."""

    until: float
    is_success: bool = False
    """Its payloads are kept only in case of a late error, so they are the first to be given up for room."""
    decision: DecisionRecord | None = None


class Spool(Protocol):
    """A read sees every earlier write, durable yet or not."""

    def append(self, trace_id: bytes, record: Record) -> int:
        """The record's position, which is higher than any before it."""

    def read(self, trace_id: bytes, after: int = 0, *, payloads: bool = True) -> Iterator[tuple[int, Record]]: ...

    def retain(self, trace_id: bytes, retention: Retention) -> None: ...

    def replace(self, key: bytes, record: PoolTotal, retention: Retention) -> None:
        """Makes it the only record under that key, in one commit."""

    def ids(self, prefix: bytes) -> Iterator[bytes]:
        """Those that begin so. The spool may be used between two of them."""

    def release(self, trace_id: bytes) -> None: ...
