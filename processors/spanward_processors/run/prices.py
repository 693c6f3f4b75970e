"""What tokens cost, at the user's prices or as reported."""

from collections.abc import Iterable

from pydantic import Field, NonNegativeFloat, RootModel

from spanward_processors.base.matching import matches
from spanward_processors.base.settings import Settings
from spanward_processors.conventions.info import Usage


class Price(Settings):
    """For a million tokens, in any one currency."""

    input: NonNegativeFloat = Field(description="Input that was not read from a cache.")
    output: NonNegativeFloat = Field(description="Output, reasoning included.")
    cached_input: NonNegativeFloat | None = Field(None, description="Cache reads. The default is `input`.")

    def of(self, usage: Usage) -> float:
        cached = self.input if self.cached_input is None else self.cached_input
        return ((usage.input - usage.cached) * self.input + usage.cached * cached + usage.output * self.output) / 1e6


class Prices(RootModel[dict[str, Price]], frozen=True):
    """By model. An exact name comes first, then the first pattern that matches."""

    root: dict[str, Price] = {}

    def find(self, model: str) -> Price | None:
        by_pattern = (price for pattern, price in self.root.items() if matches((pattern,), model))
        return self.root.get(model) or next(by_pattern, None)

    def cost(self, usage_by_model: Iterable[tuple[str, Usage]]) -> float:
        """For a model with no price here, the cost that its spans report."""
        total = 0.0
        for model, usage in usage_by_model:
            total += price.of(usage) if self.root and (price := self.find(model)) else usage.cost
        return round(total, 9)

    def covers(self, model: str, usage: Usage) -> bool:
        return usage.costed >= usage.tokens or self.find(model) is not None
