"""Has the gateway scrub a text, and remembers for each run what its rules have removed."""

import json
import weakref
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from spanward_guard.gateway.connection import Connection, UnavailableError

_MOST_KNOWN = 2000
"""The gateway keeps to this itself, but not across texts that it is asked about at the same time."""

_known: weakref.WeakKeyDictionary[object, dict[str, str]] = weakref.WeakKeyDictionary()
"""A value that a path removes from one result must also go from the prose of the next. The gateway stores nothing."""


@dataclass(frozen=True)
class Scrubbed:
    text: str
    labels: tuple[str, ...]


def scrub(connection: Connection | None, text: str, tool: str, run: object | None, seconds: float) -> Scrubbed:
    """Raises `UnavailableError`. What is remembered for `run` lasts as long as that object does."""
    if not connection:
        raise UnavailableError("Guard was given no endpoint, and OTEL_EXPORTER_OTLP_ENDPOINT names none")
    known = _known.setdefault(run, {}) if run else {}
    oldest = dict(islice(known.copy().items(), _MOST_KNOWN))
    request = json.dumps({"text": text, "tool": tool, "known": oldest}, ensure_ascii=False)
    body = connection.post_json("/v1/screen", request.encode(errors="replace"), seconds)
    with suppress(ValueError, LookupError, TypeError):
        match json.loads(body):
            case {"text": str(scrubbed), "found": list(found), "learned": dict(learned)}:
                known.update(learned)
                return Scrubbed(scrubbed, tuple(sorted({one["type"] for one in found})))
    raise UnavailableError("its reply is not a screening's")
