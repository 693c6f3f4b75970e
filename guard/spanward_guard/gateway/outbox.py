"""Collects ended spans, and exports those that no checkpoint has stored.

A span leaves with the next checkpoint of its trace or the next periodic export, whichever comes first, and is
forgotten only when the gateway has stored it. Two requests may so carry the same span; the gateway counts it once.
"""

import logging
import threading
import time

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTracePartialSuccess,
    ExportTraceServiceResponse,
)
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor

from spanward_guard.forks import ProcessBound, start_daemon
from spanward_guard.gateway.backlog import BATCH_SPANS, Backlog, Batch, body_of, in_batches
from spanward_guard.gateway.connection import Connection, UnacceptableError, UnavailableError

log = logging.getLogger("spanward_guard")

_EXPORT_EVERY_SECONDS = 1.0
_EXPORT_TIMEOUT_SECONDS = 10.0
_SHUTDOWN_MILLISECONDS = 3000


class Outbox(ProcessBound, SpanProcessor):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        super().__init__()

    def start_afresh(self) -> None:
        self.backlog = Backlog()
        self._lock = threading.Lock()
        self._batch_is_full = threading.Event()
        self._is_exporting = False

    def on_end(self, span: ReadableSpan) -> None:
        if not span.context.trace_flags.sampled:
            return
        self.backlog.add(span)
        if len(self.backlog) == BATCH_SPANS:
            self._batch_is_full.set()
        with self._lock:
            if not self._is_exporting:
                self._is_exporting = start_daemon(self._export_until_empty, "spanward-export")

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        deadline = time.monotonic() + timeout_millis / 1000
        for batch in in_batches(self.backlog.everything()):
            try:
                self._export(batch, deadline)
            except UnavailableError as error:
                self._connection.note_outage(error)
                self.backlog.postpone(batch)
                return False
        return True

    def shutdown(self) -> None:
        self.force_flush(_SHUTDOWN_MILLISECONDS)

    def _export_until_empty(self) -> None:
        while True:
            self._batch_is_full.wait(_EXPORT_EVERY_SECONDS)
            self._batch_is_full.clear()
            while self.force_flush() and len(self.backlog) >= BATCH_SPANS:
                pass
            with self._lock:
                if not self.backlog:
                    self._is_exporting = False
                    return

    def _export(self, batch: Batch, deadline: float) -> None:
        try:
            if (first := self._post(batch, deadline)).rejected_spans:
                # The reply does not say which. The gateway passes over the short copies of those that it took.
                self.backlog.shorten(batch)
                fate = "are dropped" if self._post(batch, deadline).rejected_spans else "lose their long values"
                log.warning("The gateway rejected spans, which %s: %s", fate, first.error_message)
        except UnacceptableError as why:
            for smaller in self.backlog.in_place_of(batch, why):
                self._export(smaller, deadline)
        self.backlog.forget(batch)

    def _post(self, batch: Batch, deadline: float) -> ExportTracePartialSuccess:
        seconds = min(deadline - time.monotonic(), _EXPORT_TIMEOUT_SECONDS)
        if seconds <= 0:
            raise UnavailableError("the export ran out of time")
        reply = self._connection.post("/v1/traces", body_of(batch), seconds)
        self._connection.note_answer()
        try:
            return ExportTraceServiceResponse.FromString(reply).partial_success
        except DecodeError:
            return ExportTracePartialSuccess()
