"""Kept-alive HTTP to the gateway, and one warning for each outage."""

import json
import logging
import threading
from contextlib import suppress
from urllib.parse import urlsplit

import urllib3
from opentelemetry import context

from spanward_guard.forks import ProcessBound
from spanward_guard.gateway.address import Address

log = logging.getLogger("spanward_guard")

KEPT_CONNECTIONS = 16
_UNACCEPTABLE = (400, 413)
_LONGEST_MESSAGE = 200


class UnavailableError(Exception):
    """The gateway gave no answer that can be used."""


class UnacceptableError(UnavailableError):
    """These spans will never be taken."""


class Connection(ProcessBound):
    def __init__(self, address: Address) -> None:
        self._address = address
        self._prefix = urlsplit(address.url).path
        self._is_down = False
        super().__init__()

    def start_afresh(self) -> None:
        tls = {"ssl_context": self._address.tls} if self._address.tls else {}
        self._pool = urllib3.connection_from_url(self._address.url, maxsize=KEPT_CONNECTIONS, **tls)
        self._lock = threading.Lock()

    def post(self, path: str, spans: bytes, seconds: float) -> bytes:
        reply = self._send(path, spans, "application/x-protobuf", seconds)
        if reply.status != 200:
            kind = UnacceptableError if spans and reply.status in _UNACCEPTABLE else UnavailableError
            raise kind(f"HTTP {reply.status}")
        return reply.data

    def post_json(self, path: str, body: bytes, seconds: float) -> bytes:
        reply = self._send(path, body, "application/json", seconds)
        if reply.status != 200:
            raise UnavailableError(f"HTTP {reply.status}: {_message_in(reply.data)}".removesuffix(": "))
        return reply.data

    def _send(self, path: str, body: bytes, kind: str, seconds: float) -> "urllib3.BaseHTTPResponse":
        url, headers = self._prefix + path, {**self._address.headers, "content-type": kind}

        def once() -> "urllib3.BaseHTTPResponse":
            timeout = urllib3.Timeout(total=seconds)
            return self._pool.urlopen("POST", url, body, headers, retries=False, redirect=False, timeout=timeout)

        # An instrumented urllib3 would make a span of each request, and that span another request.
        quiet = context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        try:
            with suppress(urllib3.exceptions.ProtocolError):
                return once()
            return once()  # a kept connection was closed under us, and every request here is safe to repeat
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise UnavailableError(str(error)) from error
        finally:
            context.detach(quiet)

    def note_outage(self, cause: Exception) -> None:
        with self._lock:
            was_down, self._is_down = self._is_down, True
        if not was_down:
            log.warning("The Spanward gateway at %s is unavailable: %s", self._address.url, cause)

    def note_answer(self) -> None:
        if self._is_down:
            self._is_down = False
            log.info("The Spanward gateway at %s answers again", self._address.url)


def _message_in(refusal: bytes) -> str:
    try:
        return str(json.loads(refusal)["message"])[:_LONGEST_MESSAGE]
    except (ValueError, LookupError, TypeError):
        return ""
