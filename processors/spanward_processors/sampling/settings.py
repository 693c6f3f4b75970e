"""Which successes are kept: OpenTelemetry's consistent probability sampling, and the user's rules."""

import hashlib
from functools import cached_property
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from spanward_processors.base.matching import Match, full_key
from spanward_processors.base.settings import Count, Duration, Name, OneOrMore, Settings, Share
from spanward_processors.run.verdict import BUILT_IN_REASONS

PER_AGENT = "agent"
_RANDOM_BITS = 56


class KeepRule(Settings):
    """Sends a run to hot in full when everything that the rule names holds."""

    name: Name = Field(description="The reason that its runs get: up to 64 characters, and not the gateway's own.")
    when: Match = Field(Match(), description="Which runs it is for.")
    slower_than: Duration | None = Field(None, description="The run lasts longer than this.")
    tokens_above: Count | None = Field(None, description="Input plus output tokens.")

    @model_validator(mode="after")
    def _is_a_rule(self) -> Self:
        if self.name in BUILT_IN_REASONS:
            raise ValueError(f"the name {self.name} is one of the gateway's own reasons")
        if not self.when.conditions and self.slower_than is None and self.tokens_above is None:
            raise ValueError("a keep rule needs when, slower_than or tokens_above")
        return self


class DropRule(Settings):
    """Sends a run to no workspace, unless it has a reason to be kept other than the sample."""

    name: Name = Field(description="Its label in the metrics.")
    when: Match = Field(description="Which runs it is for.")

    @model_validator(mode="after")
    def _is_a_rule(self) -> Self:
        if not self.when.conditions:
            raise ValueError("a drop rule needs a when")
        return self


class RateRule(Settings):
    """Keeps about so many runs a minute for each value of a key."""

    per: Annotated[str, AfterValidator(full_key)] = Field(
        "service",
        min_length=1,
        description="An attribute, or `service`, `agent`, `model`, `user` or `conversation`.",
    )
    when: Match = Field(Match(), description="Which runs it is for, if not all.")
    successes_per_minute: float | None = Field(None, gt=0, lt=1e9, description="In place of `keep_successes`.")
    errors_per_minute: float | None = Field(None, gt=0, lt=1e9, description="Of the runs with one and the same error.")

    @model_validator(mode="after")
    def _is_a_rule(self) -> Self:
        if not (self.successes_per_minute or self.errors_per_minute):
            raise ValueError("a rate needs successes_per_minute or errors_per_minute")
        return self


class SamplingSettings(Settings):
    keep_successes: Share = Field(0.05, description="The share of plain successes that go to hot in full.")
    settle_after: Duration = Field(2, description="How long a run must be quiet after its root span before it settles.")
    idle_timeout: Duration = Field(600, description="How long a run with no root span must be quiet before it settles.")
    late_window: Duration = Field(600, description="How long a settled success can still be restored.")
    remember: Duration = Field(
        7 * 86400,
        description="How long after that the gateway remembers a run's abort and reasons, "
        "what a run with no root has spent, and a conversation's total.",
    )
    hash_ids: bool = Field(
        False, description="Hash trace ids that are not random before sampling. No `th` is written then."
    )
    keep: Annotated[tuple[KeepRule, ...], OneOrMore] = Field(
        (), description="Each rule needs a name and one of the other keys."
    )
    drop: Annotated[tuple[DropRule, ...], OneOrMore] = Field((), description="Rules for noise, such as health checks.")
    rates: Annotated[tuple[RateRule, ...], OneOrMore] = Field(
        (), description="The first that matches a run applies, for successes and for errors."
    )

    @cached_property
    def threshold(self) -> int:
        return threshold_of(self.keep_successes)

    def in_bucket(self, trace_id: bytes, randomness: int | None, threshold: int | None = None) -> bool:
        if randomness is None:
            source = hashlib.sha256(trace_id).digest() if self.hash_ids else trace_id
            randomness = int.from_bytes(source[-7:])
        return randomness >= (self.threshold if threshold is None else threshold)


def threshold_of(share: float) -> int:
    """Rounded to four hex digits, or to more where a small share would lose its precision."""
    exact = (1 << _RANDOM_BITS) - round(share * (1 << _RANDOM_BITS))
    digits = max(4, 3 + 14 - len(f"{exact:014x}".lstrip("f")))
    step = 1 << 4 * max(14 - digits, 0)
    return (exact + step // 2) // step * step
