"""Classifies an error: is it worth another attempt, and may the call have taken effect?

Libraries are recognised by the names of their classes, so that none of them has to be installed.
"""

import errno
import logging
import re
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from email.utils import mktime_tz, parsedate_tz
from typing import Any, Literal, get_args

log = logging.getLogger("spanward_guard")

Kind = Literal["transient", "genuine", "ambiguous"]
Classify = Callable[[Exception], Kind | None]

UNRECOGNISED, _FILE_SYSTEM = "unrecognised", "file_system"
_LONGEST_CHAIN = 8

_BY_CLASS: dict[Kind, set[str]] = {
    # The request never left.
    "transient": {
        *("builtins.ConnectionRefusedError", "socket.gaierror", "smtplib.SMTPConnectError"),
        *("httpx.ConnectError", "httpx.ConnectTimeout", "httpx.PoolTimeout", "requests.ConnectTimeout"),
        *("urllib.ConnectTimeoutError", "aiohttp.ClientConnectorError", "sqlalchemy.TimeoutError"),
    },
    # The request may have been carried out.
    "ambiguous": {
        *("builtins.TimeoutError", "builtins.ConnectionError", "asyncio.TimeoutError", "concurrent.TimeoutError"),
        *("http.HTTPException", "ssl.SSLError", "json.JSONDecodeError", "subprocess.TimeoutExpired"),
        *("smtplib.SMTPServerDisconnected", "urllib.URLError", "urllib.ProtocolError", "urllib.TimeoutError"),
        *("httpx.TransportError", "httpx.DecodingError", "aiohttp.ClientConnectionError", "aiohttp.ClientPayloadError"),
        *("requests.ConnectionError", "requests.Timeout", "requests.ChunkedEncodingError", "requests.RetryError"),
        *("requests.ContentDecodingError", "sqlalchemy.DisconnectionError", "asyncio.IncompleteReadError"),
    },
    "genuine": {
        *("builtins.PermissionError", "ssl.SSLCertVerificationError", "smtplib.SMTPRecipientsRefused"),
        *("httpx.UnsupportedProtocol", "httpx.LocalProtocolError"),
        *("spanward_guard.JournalError", "spanward_guard.Denied", "spanward_guard.Escalated"),
        *("spanward_guard.Refused", "spanward_guard.IdentityError", "spanward_guard.Conflict"),
        "spanward_guard.LockBusy",
    },
}
_AMBIGUOUS_NAME = re.compile("timeout|timedout|deadline|connection(error|lost|closed|reset)|disconnect", re.IGNORECASE)
_AMBIGUOUS_ERRNO = (errno.EHOSTUNREACH, errno.EHOSTDOWN, errno.ENETUNREACH, errno.ENETDOWN, errno.ENETRESET)
_AMBIGUOUS_HTTP = {408, 425, 429, *range(500, 600)}
_AMBIGUOUS_GRPC = {
    "CANCELLED",
    "UNKNOWN",
    "DEADLINE_EXCEEDED",
    "RESOURCE_EXHAUSTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
}
_BY_SQLSTATE: dict[Kind, tuple[str, ...]] = {
    "transient": ("40001", "40P01", "55P03", "53300", "57P03", "08001", "08004"),
    "ambiguous": ("08", "57", "40003"),
}


@dataclass(frozen=True)
class Failure:
    kind: Kind
    rule: str
    """Which rule decided the kind, such as `http.503`."""
    retry_after: float = 0
    is_not_found: bool = False

    @property
    def is_final(self) -> bool:
        """Whether another attempt is known to fail too."""
        return self.kind == "genuine" and self.rule != UNRECOGNISED

    @property
    def is_refusal(self) -> bool:
        """Whether the error says that nothing changed. Other errors that are not retried may follow the effect."""
        return self.is_final and self.rule != _FILE_SYSTEM


def classify_error(error: Exception, hooks: Sequence[Classify] = ()) -> Failure:
    """`ambiguous` here means that the call may have landed. Whether that matters is up to the tool's declaration."""
    failure = Failure("genuine", UNRECOGNISED)
    with suppress(Exception):  # looking into an error runs its code, whose failure must not take its place
        failure = _by_rules(error) or failure
    for hook in hooks:
        try:
            kind = hook(error)
            if kind not in (None, *get_args(Kind)):
                raise ValueError(f"{kind!r} is no kind of failure")
        except Exception:
            log.exception("A classify hook failed, and is passed over")
            continue
        if kind:
            return replace(failure, kind=kind, rule="classify")
    return failure


def _by_rules(error: Exception) -> Failure | None:
    causes = list(_causes(error))
    found = [failure for cause in causes if (failure := _recognise(cause))]
    if not found:
        return _by_caught_error(error) or next(filter(None, map(_by_signs, causes)), None)
    failure = found[0]
    if failure.rule in ("requests.ConnectionError", "urllib.URLError"):  # these wrap errors of every kind
        failure = next((inner for inner in found if inner.kind != "ambiguous"), failure)
    if failure.rule == "spanward_guard.JournalError":  # a write of shared state may have lost only its reply
        failure = next((inner for inner in found if inner.kind == "ambiguous"), failure)
    if failure.kind == "transient" and error.__context__ not in causes:  # the tool may have tried twice by itself
        return _by_caught_error(error) or failure
    return failure


def _by_signs(error: BaseException) -> Failure | None:
    """Signs, in an error that no rule knows, that the call may have landed."""
    if members := getattr(error, "exceptions", None):
        return next((failure for failure in map(classify_error, members) if failure.kind == "ambiguous"), None)
    if isinstance(error, OSError) and error.errno in _AMBIGUOUS_ERRNO:
        return Failure("ambiguous", "network")
    if any(_AMBIGUOUS_NAME.search(kind.__name__) for kind in type(error).__mro__):
        return Failure("ambiguous", "class_name")
    return None


def _causes(error: BaseException) -> Iterator[BaseException]:
    for _ in range(_LONGEST_CHAIN):
        yield error
        wrapped = (error.__cause__, getattr(error, "reason", None), *error.args[:1])
        if (inner := next((one for one in wrapped if isinstance(one, BaseException)), None)) is None:
            return
        error = inner


def _by_caught_error(error: Exception) -> Failure | None:
    """A tool that catches a time-out and raises an error of its own has still timed out."""
    caught = error.__context__
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if isinstance(caught, Exception) and caught.__traceback__ and caught.__traceback__.tb_frame in frames:
        failure = classify_error(caught)
        return failure if failure.kind == "ambiguous" else None
    return None


def _recognise(error: Any) -> Failure | None:
    # Without digits, urllib3 reads as urllib, psycopg2 as psycopg and httpx2 as httpx.
    names = [f"{kind.__module__.partition('.')[0].rstrip('23')}.{kind.__name__}" for kind in type(error).__mro__]
    by_protocol = _http(error) or _grpc(error, names) or _database(error, names) or _smtp(error)
    return by_protocol or _file_system(error) or _by_class(names)


def _file_system(error: BaseException) -> Failure | None:
    """The system refuses one step, and even `shutil.move` takes several.

    A `PermissionError` with no `errno` is not the system's: it is the tool that says no.
    """
    if isinstance(error, FileNotFoundError | FileExistsError) or (isinstance(error, PermissionError) and error.errno):
        return Failure("genuine", _FILE_SYSTEM, is_not_found=isinstance(error, FileNotFoundError))
    return None


def _by_class(names: list[str]) -> Failure | None:
    for name in names:
        for kind, known in _BY_CLASS.items():
            if name in known:
                return Failure(kind, name)
    return None


def _http(error: Any) -> Failure | None:
    for source in (getattr(error, "response", None), error):
        status = getattr(source, "status_code", None) or getattr(source, "status", None)
        if isinstance(status, int) and 400 <= status < 600:
            asked = (getattr(source, "headers", None) or {}).get("Retry-After", "")
            kind: Kind = "ambiguous" if status in _AMBIGUOUS_HTTP else "genuine"
            return Failure(kind, f"http.{status}", _seconds_until(str(asked)), is_not_found=status in (404, 410))
    return None


def _seconds_until(retry_after: str) -> float:
    try:
        return max(0.0, float(retry_after))
    except ValueError:
        date = parsedate_tz(retry_after)
        return max(0.0, mktime_tz(date) - time.time()) if date else 0.0


def _grpc(error: Any, names: list[str]) -> Failure | None:
    if "grpc.RpcError" not in names or not hasattr(error, "code"):
        return None
    code = error.code().name
    kind: Kind = "transient" if code == "ABORTED" else "ambiguous" if code in _AMBIGUOUS_GRPC else "genuine"
    return Failure(kind, f"grpc.{code}", is_not_found=code == "NOT_FOUND")


def _database(error: Any, names: list[str]) -> Failure | None:
    if not {"sqlalchemy.DBAPIError", "sqlite.Error", "psycopg.Error"}.intersection(names):
        return None
    driver_error = getattr(error, "orig", error)
    if state := getattr(driver_error, "sqlstate", None) or getattr(driver_error, "pgcode", None):
        kinds = (kind for kind, prefixes in _BY_SQLSTATE.items() if state.startswith(prefixes))
        return Failure(next(kinds, "genuine"), f"sqlstate.{state}")
    if type(driver_error).__module__ == "sqlite3":
        is_locked = "is locked" in str(driver_error)
        return Failure("transient", "sqlite.locked") if is_locked else Failure("genuine", "sqlite")
    if getattr(error, "connection_invalidated", False) or type(driver_error).__name__ == "OperationalError":
        return Failure("ambiguous", "database.connection")
    return Failure("genuine", "database")


def _smtp(error: Any) -> Failure | None:
    code = getattr(error, "smtp_code", None)
    if isinstance(code, int) and code >= 400:
        return Failure("transient" if code < 500 else "genuine", f"smtp.{code}")
    return None
