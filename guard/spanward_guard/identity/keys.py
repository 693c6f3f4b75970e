"""The issuer's signing keys. They are read each hour, and the last good ones outlast an outage of a day."""

import logging
import math
import threading
from time import monotonic

import requests
from joserfc.errors import JoseError
from joserfc.jwk import KeySet

from spanward_guard.errors import IdentityError
from spanward_guard.forks import ProcessBound

log = logging.getLogger("spanward_guard")

_REFRESH_SECONDS = 3600
_RETRY_SECONDS = 60
_AT_MOST_EVERY_SECONDS = 10
_KEEP_SECONDS = 24 * 3600


class SigningKeys(ProcessBound):
    def __init__(self, url: str, timeout_seconds: float) -> None:
        self._url, self._timeout_seconds = url, timeout_seconds
        self._keys: KeySet | None = None
        self._read_at = self._tried_at = -math.inf
        super().__init__()

    def start_afresh(self) -> None:
        self._reading = threading.Lock()

    def current(self) -> KeySet:
        """While one caller waits for the issuer, the others use the keys that there are."""
        is_due = monotonic() - self._read_at > _REFRESH_SECONDS and monotonic() - self._tried_at > _RETRY_SECONDS
        keys = self._last_good()
        return keys if keys and (not is_due or self._reading.locked()) else self.latest()

    def latest(self) -> KeySet:
        """For a token whose key is not known."""
        with self._reading:
            keys = self._last_good()
            if keys and monotonic() - self._tried_at < _AT_MOST_EVERY_SECONDS:
                return keys
            try:
                keys = self._keys = self._read()
                self._read_at = monotonic()
            except IdentityError as error:
                if not keys:
                    raise
                log.warning("The last good signing keys stay in use, since %s", error)
            finally:
                self._tried_at = monotonic()
            return keys

    def _last_good(self) -> KeySet | None:
        return self._keys if monotonic() - self._read_at < _KEEP_SECONDS else None

    def _read(self) -> KeySet:
        try:
            reply = requests.get(self._url, timeout=self._timeout_seconds, allow_redirects=False)
            reply.raise_for_status()
            return KeySet.import_key_set(reply.json())
        except (requests.RequestException, JoseError, ValueError, LookupError, TypeError) as error:
            why = type(error).__name__
        raise IdentityError(f"the issuer's keys could not be read from {self._url}: {why}")
