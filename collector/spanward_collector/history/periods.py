"""Times and periods as people type them. Without an offset they are in the machine's time zone."""

import re
from datetime import datetime, timedelta
from typing import NamedTuple

from spanward_collector.errors import UserError
from spanward_collector.exporters.local.index import END_OF_TIME
from spanward_processors.base.settings import parse_duration

_AGO = re.compile(r"(?:last[ -]?|-)?((?:\d+(?:\.\d+)? ?[smhdw])+)(?: ago)?")
_MONTH, _DAY = re.compile(r"\d{4}-\d\d"), re.compile(r"\d{4}-?\d\d-?\d\d")
_DAYS_BACK = {"today": 0, "yesterday": 1}
_LIKE_A_PERIOD = re.compile(r".*\.\..*|\d{1,4}[-/.]\d{1,2}([-/.]\d.*)?")


class Period(NamedTuple):
    """In nanoseconds since 1970. It holds its start, and not its end."""

    since: int = 0
    until: int = END_OF_TIME

    def holds(self, at: int) -> bool:
        return self.since <= at < self.until

    def within(self, other: "Period") -> "Period":
        return Period(max(self.since, other.since), min(self.until, other.until))


def between(since: str | None, until: str | None, now: datetime) -> Period:
    period = Period(_extent(since, now).since if since else 0, _extent(until, now).until if until else END_OF_TIME)
    if period.since >= period.until:
        raise UserError(f"the period from {since or 'the beginning'} to {until or 'now'} ends before it starts")
    return period


def looks_like_period(text: str) -> bool:
    text = text.strip().lower()
    return bool(text in _DAYS_BACK or _AGO.fullmatch(text) or _LIKE_A_PERIOD.fullmatch(text))


def parse_period(text: str, now: datetime) -> Period:
    """`FROM..TO`, where either may be left out; a day or a month; or the time since a moment."""
    since, dots, until = (part.strip() for part in text.partition(".."))
    if dots:
        return between(since, until, now)
    extent = _extent(since, now)
    return extent if extent.since < extent.until else Period(extent.since)


def _extent(text: str, now: datetime) -> Period:
    try:
        first, last = _bounds(text.strip().lower(), now)
        return Period(*(min(max(round(at.timestamp() * 1e6) * 1000, 0), END_OF_TIME) for at in (first, last)))
    except (ValueError, OverflowError):
        examples = "24h, 7d, yesterday, 2026-03, 2026-03-01 or 2026-03-01T14:30"
        raise UserError(f"{text!r} is not a time such as {examples}") from None


def _bounds(text: str, now: datetime) -> tuple[datetime, datetime]:
    if text == "now":
        return now, now
    if ago := _AGO.fullmatch(text):
        in_days = re.sub(r"([\d.]+)w", lambda weeks: f"{float(weeks[1]) * 7:f}d", ago[1].replace(" ", ""))
        return (at := datetime.fromtimestamp(now.timestamp() - parse_duration(in_days))), at
    if _MONTH.fullmatch(text):
        return (first := datetime.fromisoformat(f"{text}-01")), (first + timedelta(31)).replace(day=1)
    if text in _DAYS_BACK:
        text = (now.date() - timedelta(_DAYS_BACK[text])).isoformat()
    at = datetime.fromisoformat(text.upper())
    return at, at + timedelta(1) if _DAY.fullmatch(text) else at
