"""Ended spans that the gateway has not stored yet, in bounded memory, and which of them it has counted.

A gateway that has no room counts a checkpoint's spans in memory alone, and names that tally in its reply. Later
checkpoints leave those spans out, until a reply names another tally.
"""

import logging
import re
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from opentelemetry.sdk.trace import ReadableSpan

from spanward_guard.gateway.connection import UnacceptableError
from spanward_guard.gateway.encoding import encode, encode_shortened, size_of

log = logging.getLogger("spanward_guard")

MOST_WHOLE_SPANS = 4096
MOST_WHOLE_BYTES = 256 << 20
MOST_SHORTENED_BYTES = 32 << 20
BATCH_SPANS = 256
_BATCH_BYTES = 900_000
"""A gateway that is short of memory still takes a checkpoint of 1 MiB."""
_ENTRY_BYTES = 400
_MAY_COUNT = re.compile(r"gen_ai|llm|token|usage|tool|openinference|traceloop|^ai\.|^spanward\.")
"""Attributes of model and tool calls. Only the gateway knows the conventions: this just says what is dropped last."""


@dataclass(eq=False, slots=True)
class Entry:
    trace_id: int
    span_id: int
    content: ReadableSpan | bytes
    """Bytes once it has been shortened."""
    size: int


Batch = list[Entry]


@dataclass
class _Trace:
    uncounted: dict[int, Entry] = field(default_factory=dict)
    counted: dict[int, Entry] = field(default_factory=dict)
    tally_id: str = ""

    def holds(self, entry: Entry) -> bool:
        return entry in (self.uncounted.get(entry.span_id), self.counted.get(entry.span_id))


class _Queue:
    """Entries by age, and their size."""

    def __init__(self) -> None:
        self.sizes: OrderedDict[Entry, int] = OrderedDict()
        self.size = 0

    def add(self, entry: Entry) -> None:
        self.sizes[entry] = entry.size
        self.size += entry.size

    def discard(self, entry: Entry) -> None:
        self.size -= self.sizes.pop(entry, 0)

    def pop_oldest(self) -> Entry:
        self.discard(entry := next(iter(self.sizes)))
        return entry


class Backlog:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._traces: dict[int, _Trace] = {}
        self._count = 0
        self._whole, self._short_calls, self._short_others = _Queue(), _Queue(), _Queue()
        self._warnings: set[str] = set()

    def __len__(self) -> int:
        return self._count

    def add(self, span: ReadableSpan) -> None:
        """Past the bound on whole spans the oldest are shortened, and past the bound on those they are dropped."""
        entry, overflow = Entry(span.context.trace_id, span.context.span_id, span, size_of(span)), []
        with self._lock:
            trace = self._traces.setdefault(entry.trace_id, _Trace())
            if entry.span_id in trace.uncounted or entry.span_id in trace.counted:
                return
            trace.uncounted[entry.span_id] = entry
            self._count += 1
            self._whole.add(entry)
            while len(self._whole.sizes) > MOST_WHOLE_SPANS or self._whole.size > MOST_WHOLE_BYTES:
                overflow.append(self._whole.pop_oldest())
        if overflow:
            self._warn("Too many spans are waiting for the gateway. The oldest lose their long values.")
            self.shorten(overflow)

    def everything(self) -> Batch:
        with self._lock:
            traces = self._traces.values()
            return [entry for trace in traces for entry in (*trace.counted.values(), *trace.uncounted.values())]

    def uncounted(self, trace_id: int) -> tuple[Batch, str]:
        """And the tally that has counted the trace's other spans, if there are any."""
        with self._lock:
            trace = self._traces.get(trace_id) or _Trace()
            return list(trace.uncounted.values()), trace.tally_id if trace.counted else ""

    def note_counted(self, trace_id: int, batch: Batch, tally_id: str) -> None:
        with self._lock:
            trace = self._traces.get(trace_id) or _Trace()
            if trace.tally_id != tally_id:
                trace.uncounted, trace.counted, trace.tally_id = trace.counted | trace.uncounted, {}, tally_id
            for entry in batch:
                if trace.uncounted.pop(entry.span_id, None):
                    trace.counted[entry.span_id] = entry

    def forget(self, batch: Batch) -> None:
        with self._lock:
            for entry in batch:
                self._remove(entry)

    def postpone(self, batch: Batch) -> None:
        """Puts their traces last, so that those of a dead cluster member do not hold up the others."""
        with self._lock:
            for trace_id in dict.fromkeys(entry.trace_id for entry in batch):
                if trace := self._traces.pop(trace_id, None):
                    self._traces[trace_id] = trace

    def in_place_of(self, refused: Batch, why: UnacceptableError) -> list[Batch]:
        """What to send next, so that one bad span neither takes the others with it nor escapes the budget."""
        if half := len(refused) // 2:
            return [refused[:half], refused[half:]]
        if isinstance(refused[0].content, bytes):
            self._warn(f"A span was dropped: {why}")
            self.forget(refused)
            return []
        self._warn(f"A span was refused, and is sent without its long values: {why}")
        self.shorten(refused)
        return [refused]

    def shorten(self, batch: Batch) -> None:
        for entry in batch:
            if isinstance(span := entry.content, bytes):
                continue
            try:
                content = encode_shortened(span)
            except UnacceptableError as why:
                self._warn(f"A span was dropped: {why}")
                content = b""
            may_count = any(map(_MAY_COUNT.search, span.attributes or ()))
            with self._lock:
                self._discard_from_queues(entry)
                entry.content, entry.size = content, len(content) + _ENTRY_BYTES
                if (trace := self._traces.get(entry.trace_id)) and trace.holds(entry):
                    (self._short_calls if may_count else self._short_others).add(entry)
        self._drop_overflow()

    def _drop_overflow(self) -> None:
        calls, others, has_dropped = self._short_calls, self._short_others, False
        with self._lock:
            while calls.size + others.size > MOST_SHORTENED_BYTES:
                self._remove((others if others.size else calls).pop_oldest())
                has_dropped = True
        if has_dropped:
            self._warn("Too many spans are waiting for the gateway. The oldest are dropped.")

    def _remove(self, entry: Entry) -> None:
        self._discard_from_queues(entry)
        if (trace := self._traces.get(entry.trace_id)) and trace.holds(entry):
            del (trace.counted if entry.span_id in trace.counted else trace.uncounted)[entry.span_id]
            self._count -= 1
            if not (trace.counted or trace.uncounted):
                del self._traces[entry.trace_id]
            if not self._traces:
                self._warnings.clear()

    def _discard_from_queues(self, entry: Entry) -> None:
        for queue in (self._whole, self._short_calls, self._short_others):
            queue.discard(entry)

    def _warn(self, message: str) -> None:
        """Once, until the backlog has been empty."""
        if message not in self._warnings:
            self._warnings.add(message)
            log.warning("%s", message)


def in_batches(entries: Iterable[Entry]) -> Iterator[Batch]:
    batch: Batch = []
    size = 0
    for entry in entries:
        if len(batch) == BATCH_SPANS or (batch and size + entry.size > _BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(entry)
        size += entry.size
    if batch:
        yield batch


def body_of(batch: Batch) -> bytes:
    contents = [entry.content for entry in batch]
    whole = encode([one for one in contents if not isinstance(one, bytes)])
    return b"".join([*(one for one in contents if isinstance(one, bytes)), whole])
