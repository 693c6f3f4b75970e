"""What a request to the API may say. Anything else is refused with the name of the parameter."""

import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, Field, StringConstraints, ValidationError, model_validator

from spanward_collector.console.refusal import RefusalError
from spanward_collector.exporters.local.index import END_OF_TIME
from spanward_collector.exporters.local.ranking import By, Order
from spanward_collector.exporters.local.search import Size
from spanward_processors.base.settings import parse_duration
from spanward_processors.breaker.rules import RULES


def _nanoseconds(text: str) -> int:
    """A bare number is refused: it could be seconds ago, or seconds since 1970."""
    try:
        if text.endswith(("s", "m", "h", "d")):
            seconds = time.time() - parse_duration(text)
        else:
            moment = datetime.fromisoformat(text.strip().upper())
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except ValueError:
        raise ValueError("expected how long ago, such as 24h, or a time such as 2026-03-01T12:00:00Z") from None
    return min(round(max(seconds, 0) * 1e6) * 1000, END_OF_TIME)


def _place(cursor: str) -> tuple[int, bytes]:
    if not (found := re.fullmatch(r"([0-9]{1,19})-([0-9a-f]{32})", cursor)) or int(found[1]) > END_OF_TIME:
        raise ValueError("expected the `next` of the page before")
    return int(found[1]), bytes.fromhex(found[2])


Moment = Annotated[int, BeforeValidator(_nanoseconds)]
Cursor = Annotated[tuple[int, bytes], BeforeValidator(_place)]
MOST_SORTED = 10_000


class Parameters(BaseModel, extra="forbid", frozen=True, defer_build=True):
    pass


class Period(Parameters):
    since: Moment = 0
    until: Moment = END_OF_TIME
    service: str | None = None

    @model_validator(mode="after")
    def _runs_forwards(self) -> Self:
        if self.since >= self.until:
            raise ValueError("since must be before until")
        return self


class Filters(Period):
    words: str = Field("", max_length=2000)
    agent: str | None = None
    model: str | None = None
    user: str | None = None
    conversation: str | None = None
    reason: str | None = None
    rule: str | None = None
    finding: str | None = None
    tool: str | None = None


class Search(Filters):
    sort: Size | None = None
    limit: int = Field(50, ge=1, le=500)
    after: Cursor | Annotated[int, Field(ge=0, le=MOST_SORTED)] | None = None

    @model_validator(mode="after")
    def _goes_on_in_its_order(self) -> Self:
        if self.after is not None and isinstance(self.after, int) != bool(self.sort):
            raise ValueError("after: expected the `next` of the page before")
        return self


class Spend(Filters):
    by: By = "service"
    sort: Order = "cost"
    limit: int = Field(50, ge=1, le=500)


class BudgetChoice(Parameters):
    service: str | None = None
    budget: int | None = Field(None, ge=0)
    """Its place in the policy. Names need not differ."""


class WhatIf(Period, BudgetChoice):
    limits: dict[str, str] = {}
    """By rule, as typed."""
    show: Literal["stopped", "unknown"] = "stopped"
    limit: int = Field(50, ge=1, le=500)
    after: Cursor | None = None

    @model_validator(mode="before")
    @classmethod
    def _gathers_limits(cls, given: dict[str, Any]) -> dict[str, Any]:
        limits = {key: value for key, value in given.items() if key in RULES}
        return {"limits": limits} | {key: value for key, value in given.items() if key not in RULES}


class PageOfOpenRuns(Parameters):
    service: str | None = None
    limit: int = Field(20, ge=1, le=50)
    after: int = Field(0, ge=0)


class PageOfEntries(Parameters):
    limit: int = Field(100, ge=1, le=500)
    after: int = Field(0, ge=0)


class Conversation(PageOfEntries):
    id: str


class PageOfSpans(Parameters):
    limit: int = Field(1000, ge=1, le=5000)
    after: int = Field(0, ge=0)


class Action(Parameters):
    by: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]
    reason: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]


class Credentials(Parameters):
    token: str = Field(max_length=8192)


Parsed = TypeVar("Parsed", bound=Parameters)


def parse(kind: type[Parsed], given: Mapping[str, str] | bytes) -> Parsed:
    """Parses a JSON body, or a query string, in which empty values are ignored."""
    try:
        if isinstance(given, bytes):
            return kind.model_validate_json(given)
        return kind.model_validate({key: value for key, value in given.items() if value})
    except ValidationError as error:
        mistakes = ([*map(str, one["loc"][:1]), one["msg"].removeprefix("Value error, ")] for one in error.errors())
        raise RefusalError(400, "; ".join(map(": ".join, mistakes))) from None


def hex_digits(trace_id: str) -> str:
    """Normalizes a trace id or its prefix, which may be in either case and have dashes."""
    digits = trace_id.strip().lower().replace("-", "").removeprefix("0x")
    if not re.fullmatch("[0-9a-f]{6,32}", digits):
        raise RefusalError(400, "that is not a trace id, which has 32 hex digits; its first six or more will do")
    return digits
