"""The `pools` section of a policy."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from spanward_processors.base.matching import Patterns, full_key
from spanward_processors.base.settings import Count, Settings, Share
from spanward_processors.breaker.budget import Mode

POOL_RULES = QUOTA_RULE, CONVERSATION_RULE, SPEND_RULE = "tokens_per_minute", "conversation_tokens", "spend"

Every = Literal["hour", "day", "month"]

_ABOUT_A_PERSON = re.compile(
    r"user|customer|person|people|member|employee|account|client|caller|subject|owner|author|patient|student|login"
    r"|e.?mail|phone|key|token|(^|[._-])(sub|uid|upn|ip)($|[._-])",
    re.IGNORECASE,
)
_KINDS = (
    {"service", "tokens_per_minute"}, {"model", "tokens_per_minute"}, {"conversation", "tokens"},
    *({"per", "every", unit, *more} for unit in ("cost", "tokens") for more in ([], ["values"])),
)  # fmt: skip


class Pool(Settings):
    """Name one of `service`, `model`, `conversation` and `per`. Each value that matches has a pool of its own."""

    service: Patterns = Field((), description="The services that each get `tokens_per_minute`.")
    model: Patterns = Field((), description="The requested models that each get `tokens_per_minute`.")
    conversation: Patterns = Field((), description="The conversation or session ids that each get `tokens`.")
    per: Annotated[str, AfterValidator(full_key)] = Field(
        "",
        description="Makes it a cap for each value of this attribute, or for each `user`, `service`, `model` or "
        "`conversation`.",
    )
    values: Patterns = Field((), description="The values of `per` that the cap is for. The default is all.")
    every: Every | None = Field(None, description="A cap's period, by the calendar in UTC.")
    tokens_per_minute: Count | None = Field(None, description="The shared quota.")
    tokens: Count | None = Field(None, description="The total for one conversation, or for a cap's period.")
    cost: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = Field(
        None, description="The total for a cap's period, in `currency`."
    )
    near: Share = Field(
        0.8, description="At this share of a quota, the run that uses most is stopped. At this of a cap, it alerts."
    )
    mode: Mode = Field("enforce", description="`observe` reports the trip and stops nothing.")

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if {name for name, value in self if value and name not in ("near", "mode")} not in _KINDS:
            raise ValueError(
                "a pool is a service or a model with tokens_per_minute, a conversation with tokens, or a cap with "
                "per, every, and either cost or tokens"
            )
        return self

    @property
    def limit(self) -> float:
        return self.cost or self.tokens or self.tokens_per_minute or 0


def may_name_a_person(key: str) -> bool:
    return _ABOUT_A_PERSON.search(key) is not None


def period_at(every: Every, now: float) -> tuple[int, int]:
    """Its start and its end."""
    return _period(every, int(now // 3600) * 3600)


@lru_cache(maxsize=16)
def _period(every: Every, hour: int) -> tuple[int, int]:
    if every == "month":
        first = datetime.fromtimestamp(hour, UTC).replace(day=1, hour=0)
        return int(first.timestamp()), int((first + timedelta(31)).replace(day=1).timestamp())
    length = 3600 if every == "hour" else 86400
    return (start := hour // length * length), start + length
