"""How far a worker has read each of its partitions, in offsets and in time.

A worker that is behind must not take a run for quiet, or let go of it, while its next span is waiting to be read.
So its pipeline goes by the time of the slowest partition, and by the wall clock only when all are read to the end.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from spanward_processors.otlp.signals import Signal

_RESUME = "resume="


class Mark(NamedTuple):
    """What is committed for one partition of one topic."""

    oldest: int
    """The first record that is still needed."""
    resume: int

    @property
    def metadata(self) -> str:
        return f"{_RESUME}{self.resume}"

    @classmethod
    def committed_as(cls, offset: int, metadata: str | None) -> "Mark":
        """An offset that a person has set has no metadata, and reading goes on from the offset itself."""
        offset, resume = max(offset, 0), (metadata or "").removeprefix(_RESUME)
        is_ours = resume != metadata and resume.isdecimal()
        return cls(offset, int(resume) if is_ours else offset)


@dataclass(eq=False, slots=True)
class Stream:
    signal: Signal
    partition: int
    mark: Mark | None = None
    """Safe to commit."""
    next: int = 0
    clock: float = -math.inf
    is_behind: bool = True
    is_read: bool = False
    is_paused: bool = False
    """Its signal is being pushed back."""


class Progress(NamedTuple):
    marks: dict[tuple[Signal, int], Mark]
    horizon: float = -math.inf
    """Every record from before this time is behind the marks."""
    epoch: int = 0


class Streams:
    def __init__(self) -> None:
        self.progress = Progress({})
        """Replaced whole, since the group's thread reads it."""
        self.epoch = 0
        """Rises whenever a partition is added."""
        self.listened_at = -math.inf
        """A partition that is read to its end has no unread record from before this time."""
        self._latest = -math.inf
        self._reached = Progress({})
        self._streams: dict[tuple[Signal, int], Stream] = {}

    def __iter__(self) -> Iterator[Stream]:
        return iter(self._streams.values())

    def get(self, signal: Signal, partition: int) -> Stream | None:
        return self._streams.get((signal, partition))

    def add(self, partition: int) -> list[Stream]:
        self.epoch += 1
        self._streams |= {(signal, partition): Stream(signal, partition) for signal in Signal}
        return self.of({partition})

    def of(self, partitions: set[int]) -> list[Stream]:
        return [stream for stream in self if stream.partition in partitions]

    def remove(self, partitions: set[int]) -> None:
        self._streams = {key: stream for key, stream in self._streams.items() if stream.partition not in partitions}
        self.publish()

    def time_of(self, stream: Stream, stamped: float, now: float) -> float:
        """The time of receipt of the next record. A producer's clock cannot move it back, or into the future."""
        since = self._read_to(stream)
        stream.clock, stream.is_behind = min(max(stamped, since), now), True
        self._latest = max(self._latest, stream.clock)
        return stream.clock

    def pause(self, stream: Stream) -> None:
        stream.clock, stream.is_behind, stream.is_paused = self._read_to(stream), True, True

    def horizon(self, now: float) -> float:
        """Runs do not wait for logs or metrics that are pushed back. Those come late, as they do at one gateway."""
        awaited = (stream for stream in self if stream.signal is Signal.TRACES or not stream.is_paused)
        return min([now, *map(self._read_to, awaited)])

    def lag(self, now: float) -> float:
        return now - min([now, *map(self._read_to, self)])

    def _read_to(self, stream: Stream) -> float:
        return stream.clock if stream.is_behind else self.listened_at

    def advance(self, reached: dict[Stream, int], asked_at: float, *, is_all: bool = True) -> None:
        """After a batch of records has been dealt with, which may not be all that the client had fetched.

        The client goes on fetching while the worker pauses, so the ends that it reports may be long out of date.
        """
        for stream, offset in reached.items():
            stream.next = offset
        self.listened_at = asked_at if is_all else max(self.listened_at, min(self._latest, asked_at))
        self._reached = Progress({}, self.horizon(asked_at), self.epoch)

    def snapshot(self) -> Callable[[Callable[[Stream], int | None]], None]:
        """Call the result once all that has been read by now is on pages, with each stream's oldest payload."""
        reached = [(stream, stream.next) for stream in self if stream.mark and stream.clock > -math.inf]
        then = self._reached

        def move_marks(oldest_of: Callable[[Stream], int | None]) -> None:
            for stream, resume in reached:
                if stream.mark:  # or its partition has been lost, and the pages with it
                    oldest = oldest_of(stream)
                    stream.mark = Mark(resume if oldest is None else min(oldest, resume), resume)
            self.progress = then._replace(marks=marks_of(self))

        return move_marks

    def publish(self) -> None:
        self.progress = self.progress._replace(marks=marks_of(self))


def marks_of(streams: Iterable[Stream]) -> dict[tuple[Signal, int], Mark]:
    return {(stream.signal, stream.partition): stream.mark for stream in streams if stream.mark}
