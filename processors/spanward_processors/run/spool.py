"""What the pipeline needs of a spool, and a spool in memory for dry runs."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple, Protocol

from spanward_processors.run.records import Record, Remembered


class Rest(NamedTuple):
    """A run has settled and no destination is owed anything. A new record ends its rest."""

    until: float
    is_success: bool = False
    """Its payloads are kept only in case of a late error, so they are the first to be given up for room."""
    keepsake: Remembered | None = None


class Spool(Protocol):
    """A read sees every earlier write, durable yet or not."""

    def append(self, trace_id: bytes, record: Record) -> int:
        """The record's position, which is higher than any before it."""

    def read(self, trace_id: bytes, after: int = 0, *, payloads: bool = True) -> Iterator[tuple[int, Record]]: ...

    def rest(self, trace_id: bytes, rest: Rest) -> None: ...

    def release(self, trace_id: bytes) -> None: ...


class MemorySpool:
    def __init__(self) -> None:
        self.records: dict[bytes, list[tuple[int, Record]]] = {}
        self.resting: dict[bytes, Rest] = {}
        self._positions = count(1)

    def append(self, trace_id: bytes, record: Record) -> int:
        self.resting.pop(trace_id, None)
        self.records.setdefault(trace_id, []).append((position := next(self._positions), record))
        return position

    def read(self, trace_id: bytes, after: int = 0, *, payloads: bool = True) -> Iterator[tuple[int, Record]]:
        return (entry for entry in self.records.get(trace_id, ()) if entry[0] > after)

    def rest(self, trace_id: bytes, rest: Rest) -> None:
        self.resting[trace_id] = rest

    def release(self, trace_id: bytes) -> None:
        self.records.pop(trace_id, None)
        self.resting.pop(trace_id, None)
