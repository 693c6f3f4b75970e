"""Puts the sections of a policy together."""

from functools import cached_property
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from spanward_processors.base.limits import Limits
from spanward_processors.base.matching import AGENT, MODEL, SERVICE, SPAN_NAME, USER, Condition, matches
from spanward_processors.base.settings import OneOrMore, Settings
from spanward_processors.breaker.budget import Budget
from spanward_processors.conventions.convention import Convention
from spanward_processors.conventions.table import MetadataSettings
from spanward_processors.findings.settings import FindingsSettings
from spanward_processors.metering.settings import MetricsSettings
from spanward_processors.pools.settings import Pool
from spanward_processors.pools.usage import KEYS_OF_THE_TALLY
from spanward_processors.run.list_prices import CURRENCY
from spanward_processors.run.prices import Prices
from spanward_processors.sampling.settings import PER_AGENT, SamplingSettings
from spanward_processors.scrubbing.settings import ScrubSettings


def _currency(name: str) -> str:
    if not (name.isascii() and name.isalpha() and len(name) <= 12):
        raise ValueError("expected a currency's code, such as USD or EUR")
    return name.upper()


class Policy(Settings):
    version: Annotated[Literal[1], BeforeValidator(lambda given: 1 if given == "1" else given)] = Field(
        1, description="Of the policy's format."
    )
    sampling: SamplingSettings = Field(SamplingSettings(), description="Which runs are kept, and when.")
    budgets: Annotated[tuple[Budget, ...], OneOrMore] = Field(
        (Budget(),),
        description="A list of budgets. The first whose `when` matches applies, and only the last may have no "
        "`when`. A limit that is `null` is off.",
    )
    pools: Annotated[tuple[Pool, ...], OneOrMore] = Field(
        (),
        description="A list of budgets that runs share. A pool has `service` or `model` with `tokens_per_minute`, or "
        "`conversation` with `tokens`, and the first that matches applies. Or it is a [cap](../guide/cost.md#caps), "
        "with `per`, `every`, and `cost` or `tokens`.",
    )
    prices: Prices = Field(
        Prices(),
        description="A map from a model's name or a pattern to the price of a million tokens, in the currency that "
        "the top-level key `currency` names (by default USD). These come before the built-in prices.",
    )
    currency: Annotated[str, AfterValidator(_currency)] = Field(
        CURRENCY, description="Of `prices` and of every cost. Built-in prices and reported costs apply only with USD."
    )
    findings: FindingsSettings = Field(
        FindingsSettings(), description="The checks for runs that went wrong without an error."
    )
    metrics: MetricsSettings = Field(MetricsSettings(), description="Bounds and export of the traffic metrics.")
    conventions: Annotated[tuple[Convention, ...], OneOrMore] = Field(
        (), description="A list that says how to read your own attributes."
    )
    metadata: MetadataSettings = Field(MetadataSettings(), description="What a pruned span keeps.")
    scrub: ScrubSettings = Field(ScrubSettings(), description="What is removed from everything that leaves.")
    limits: Limits = Field(Limits(), description="The largest input, and the room that the gateway takes.")

    @field_validator("budgets")
    @classmethod
    def _each_can_apply(cls, budgets: tuple[Budget, ...]) -> tuple[Budget, ...]:
        if general := [budget.name for budget in budgets[:-1] if not budget.when.conditions]:
            raise ValueError(f"the budget {general[0]} has no `when`, so those after it can never apply")
        return (*budgets, Budget()) if budgets and budgets[-1].when.conditions else budgets

    @cached_property
    def conditions(self) -> list[Condition]:
        sampling = self.sampling
        whens = [budget.when for budget in self.budgets] + [rule.when for rule in sampling.keep]
        whens += [rule.when for rule in sampling.drop] + [rule.when for rule in sampling.rates]
        return [condition for when in whens for condition in when.conditions]

    def met_by(self, subject: str, value: str) -> list[Condition]:
        return [one for one in self.conditions if one.subject == subject and matches(one.patterns, value)]

    @cached_property
    def cap_keys(self) -> tuple[str, ...]:
        """The attributes that spans are to be read for. They are read for the user in any case."""
        keys = {pool.per for pool in self.pools if pool.per} | {rule.per for rule in self.sampling.rates} - {PER_AGENT}
        return tuple(sorted(keys - KEYS_OF_THE_TALLY - {USER}))

    @cached_property
    def kept_attributes(self) -> frozenset[str]:
        """The keys that are worth remembering when a checkpoint names them."""
        return frozenset(
            {USER, SERVICE, MODEL, *self.cap_keys, *(one.subject for one in self.conditions)} - {AGENT, SPAN_NAME}
        )
