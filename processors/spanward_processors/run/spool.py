"""What the pipeline needs of a spool, and a spool in memory."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple, Protocol

from spanward_processors.run.records import DecisionRecord, Record


class Retention(NamedTuple):
    """A run has settled and no destination is owed anything. A new record ends its rest."""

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

    def release(self, trace_id: bytes) -> None: ...


class MemorySpool:
    def __init__(self) -> None:
        self.records: dict[bytes, list[tuple[int, Record]]] = {}
        self.retained: dict[bytes, Retention] = {}
        self._positions = count(1)

    def append(self, trace_id: bytes, record: Record) -> int:
        self.retained.pop(trace_id, None)
        self.records.setdefault(trace_id, []).append((position := next(self._positions), record))
        return position

    def read(self, trace_id: bytes, after: int = 0, *, payloads: bool = True) -> Iterator[tuple[int, Record]]:
        return (entry for entry in self.records.get(trace_id, ()) if entry[0] > after)

    def retain(self, trace_id: bytes, retention: Retention) -> None:
        self.retained[trace_id] = retention

    def release(self, trace_id: bytes) -> None:
        self.records.pop(trace_id, None)
        self.retained.pop(trace_id, None)
