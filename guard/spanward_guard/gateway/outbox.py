"""Ended spans that the gateway has not stored yet.

A span leaves with the next checkpoint of its trace or the next periodic export, whichever comes first, and is
forgotten only when the gateway has stored it. Two requests may so carry the same span; the gateway counts it once.
"""

import logging
import threading
import time
from collections.abc import Iterable
from itertools import chain, islice

from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor

from spanward_guard.forks import ProcessBound, start_daemon
from spanward_guard.gateway.connection import Connection, UnacceptableError, UnavailableError

log = logging.getLogger("spanward_guard")

MOST_SPANS = 4096
_BATCH = 256
_EXPORT_EVERY_SECONDS = 1.0
_EXPORT_TIMEOUT_SECONDS = 10.0
_SHUTDOWN_MILLISECONDS = 3000


class Outbox(ProcessBound, SpanProcessor):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        super().__init__()

    def start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._by_trace: dict[int, dict[int, ReadableSpan]] = {}
        self._count = 0
        self._has_overflowed = False
        self._batch_is_full = threading.Event()
        self._is_exporting = False

    def on_end(self, span: ReadableSpan) -> None:
        if not span.context.trace_flags.sampled:
            return
        with self._lock:
            spans = self._by_trace.setdefault(span.context.trace_id, {})
            self._count += span.context.span_id not in spans
            spans[span.context.span_id] = span
            overflow = self._oldest(1) if self._count > MOST_SPANS else []
            if self._count == _BATCH:
                self._batch_is_full.set()
            if not self._is_exporting:
                self._is_exporting = start_daemon(self._export_until_empty, "spanward-export")
        if overflow:
            self.forget(overflow)
            if not self._has_overflowed:
                self._has_overflowed = True
                log.warning("More than %d spans are waiting for the gateway. The oldest are dropped.", MOST_SPANS)

    def of_trace(self, trace_id: int) -> list[ReadableSpan]:
        with self._lock:
            return list(self._by_trace.get(trace_id, {}).values())

    def forget(self, spans: Iterable[ReadableSpan]) -> None:
        with self._lock:
            for span in spans:
                waiting = self._by_trace.get(span.context.trace_id, {})
                self._count -= waiting.pop(span.context.span_id, None) is not None
                if not waiting:
                    self._by_trace.pop(span.context.trace_id, None)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        deadline = time.monotonic() + timeout_millis / 1000
        with self._lock:
            spans = self._oldest(self._count)
        try:
            for start in range(0, len(spans), _BATCH):
                self._export(spans[start : start + _BATCH], deadline)
        except UnavailableError as error:
            self._connection.note_outage(error)
            return False
        return True

    def shutdown(self) -> None:
        self.force_flush(_SHUTDOWN_MILLISECONDS)

    def _oldest(self, count: int) -> list[ReadableSpan]:
        return list(islice(chain.from_iterable(spans.values() for spans in self._by_trace.values()), count))

    def _export_until_empty(self) -> None:
        while True:
            self._batch_is_full.wait(_EXPORT_EVERY_SECONDS)
            self._batch_is_full.clear()
            while self.force_flush() and self._count >= _BATCH:
                pass
            with self._lock:
                if not self._count:
                    self._is_exporting = self._has_overflowed = False
                    return

    def _export(self, spans: list[ReadableSpan], deadline: float) -> None:
        seconds = min(deadline - time.monotonic(), _EXPORT_TIMEOUT_SECONDS)
        if seconds <= 0:
            raise UnavailableError("the export ran out of time")
        try:
            self._connection.post("/v1/traces", spans, seconds)
            self._connection.note_answer()
        except UnacceptableError as error:
            if half := len(spans) // 2:  # so that one bad span does not take the others with it
                self._export(spans[:half], deadline)
                self._export(spans[half:], deadline)
            else:
                log.warning("A span was dropped: %s", error)
        self.forget(spans)
